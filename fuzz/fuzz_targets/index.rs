//! Posting lists, positions and sets of addresses.
#![no_main]

libfuzzer_sys::fuzz_target!(init: lancepack_fuzz::allow_caught_panics(), |bytes: &[u8]| {
    lancepack_index::fuzzing::parse_everything(bytes);
});
