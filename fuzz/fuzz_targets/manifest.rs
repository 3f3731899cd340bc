//! Manifests, transactions and row id sequences.
#![no_main]

use lancepack_core::wire::short_footer;

libfuzzer_sys::fuzz_target!(init: lancepack_fuzz::allow_caught_panics(), |bytes: &[u8]| {
    lancepack_table::fuzzing::parse_everything(bytes);
    let framed = [&(bytes.len() as u32).to_le_bytes(), bytes, &short_footer(0, 2)].concat();
    lancepack_table::fuzzing::parse_everything(&framed);
});
