//! The runtime of an operation, and its progress on a terminal. The Python package shares this.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use lancepack::{Engine, Progress};

/// How often progress is shown.
pub const TICK: Duration = Duration::from_millis(100);
/// The codec recurses once or more for each level of a nested column.
const STACK_BYTES: usize = 8 << 20;

/// The codec panics on some damaged files. Each such panic is caught, and reported as that file's damage.
pub fn silence_panics() {
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

/// A runtime with the engine's number of threads.
pub fn runtime(engine: &Engine) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(engine.threads())
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
}

/// A progress bar on standard error. It draws nothing unless that is a terminal.
#[derive(Clone)]
pub struct Bar(ProgressBar);

impl Bar {
    /// A bar that has not been drawn yet.
    pub fn new(visible: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg:22} {wide_bar} {bytes}/{total_bytes} {elapsed}");
        let bar = if visible { ProgressBar::new(0) } else { ProgressBar::hidden() };
        Self(bar.with_style(style.expect("the template is valid")))
    }

    /// Draws it.
    pub fn show(&mut self, progress: Progress) {
        if !self.0.is_finished() {
            self.0.set_length(progress.total_bytes);
            self.0.set_position(progress.done_bytes);
            self.0.set_message(progress.stage);
        }
    }

    /// Takes it off the screen for good.
    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}
