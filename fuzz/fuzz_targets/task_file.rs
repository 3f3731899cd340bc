//! Task and result files.
#![no_main]

use lancepack_plan::{Task, TaskResult};

libfuzzer_sys::fuzz_target!(init: lancepack_fuzz::allow_caught_panics(), |bytes: &[u8]| {
    let _ = Task::from_json(bytes, "fuzz");
    let _ = TaskResult::from_json(bytes, "fuzz").map(|result| (result.dropped_rows(), result.permutation()));
});
