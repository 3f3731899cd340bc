//! Deletion files.
#![no_main]

use lancepack_rows::{DeletionFormat, DeletionVector};

libfuzzer_sys::fuzz_target!(init: lancepack_fuzz::allow_caught_panics(), |bytes: &[u8]| {
    for format in [DeletionFormat::Arrow, DeletionFormat::Roaring] {
        let _ = DeletionVector::decode(bytes, format, 100_000, "fuzz").map(|rows| rows.live_ranges(100_000).count());
    }
});
