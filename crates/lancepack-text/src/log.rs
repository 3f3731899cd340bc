//! Turns the libraries' tracing spans and events into lines of a log.

use std::io;

use lancepack_core::message::sanitized;
use tracing::{Dispatch, Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

/// A subscriber that gives `write` one line for each event up to `level`, and for the end of each span.
///
/// `INFO` shows operations, plans and commits. `DEBUG` adds each stage, unit of work and request. Only lancepack's own
/// crates are logged, since others may print credentials.
pub fn logger(level: Level, write: impl Fn(Level, &str) + Send + Sync + 'static) -> Dispatch {
    let lines = tracing_subscriber::fmt::layer().with_writer(Lines(write)).with_target(false).with_level(false);
    let ours = Targets::new().with_target("lancepack", level);
    tracing_subscriber::registry().with(lines.with_span_events(FmtSpan::CLOSE).without_time()).with(ours).into()
}

struct Lines<F>(F);

/// The subscriber writes each event in one call.
struct Line<'a, F>(Level, &'a F);

impl<'a, F: Fn(Level, &str) + 'a> MakeWriter<'a> for Lines<F> {
    type Writer = Line<'a, F>;

    fn make_writer(&'a self) -> Self::Writer {
        Line(Level::INFO, &self.0)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Self::Writer {
        Line(*event.level(), &self.0)
    }
}

impl<F: Fn(Level, &str)> io::Write for Line<'_, F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.1(self.0, &sanitized(String::from_utf8_lossy(line).trim_end()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
