//! Shows the progress of an operation on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use lancepack_store::Progress;

/// How often progress is shown.
pub const TICK: Duration = Duration::from_millis(100);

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

    /// Draws the bar, unless it has been cleared.
    pub fn show(&self, progress: Progress) {
        if !self.0.is_finished() {
            self.0.set_length(progress.total_bytes);
            self.0.set_position(progress.done_bytes);
            self.0.set_message(progress.stage);
        }
    }

    /// Takes the bar off the screen for good.
    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}
