//! What the fuzz targets share.

/// The libraries below us panic on some bad bytes, and we catch that. libFuzzer's hook would abort before we could,
/// so it is replaced. A panic that escapes still aborts the run.
pub fn allow_caught_panics() {
    std::panic::set_hook(Box::new(|_| {}));
}
