//! Prints reports, as text or as JSON. Every message leaves through here, and is made safe to show on the way.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use lancepack::{Engine, Run};
use lancepack_core::message::{escaped, sanitized};
use lancepack_text as text;
use lancepack_text::{Bar, printable};
use serde::Serialize;
use serde_json::{Value, json};
use tracing::{Dispatch, Level};

/// Prints a line. A closed pipe is no failure, since the work is done by then.
pub(crate) fn print(message: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", sanitized(&message.to_string()));
}

/// Prints a table's own rows. A URL in a row is the user's data, and is not redacted.
pub(crate) fn print_rows(rows: &str) {
    let _ = writeln!(std::io::stdout(), "{}", escaped(rows));
}

pub(crate) fn print_error(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", sanitized(&message.to_string()));
}

/// How a command's messages are written. Those of `maintain` are read long afterwards, so each has the time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Log {
    Plain,
    Timed,
}

impl Log {
    fn time(self) -> Option<String> {
        (self == Self::Timed).then(|| humantime::format_rfc3339_seconds(SystemTime::now()).to_string())
    }

    pub(crate) fn line(self, message: impl Display) -> String {
        let start = self.time().map_or_else(String::new, |time| format!("time={time} "));
        format!("{start}{}", message.to_string().replace('\n', &format!("\n{start}")))
    }

    pub(crate) fn object(self, mut object: Value) -> Value {
        if let Some(time) = self.time() {
            object["time"] = time.into();
        }
        object
    }

    pub(crate) fn warn(self, message: impl Display) {
        print_error(self.line(format_args!("warning: {message}")));
    }
}

/// The subscriber for as many `-v` as were given.
pub(crate) fn logger(verbosity: u8) -> Dispatch {
    let write = |level, line: &str| {
        print_error(format_args!("{} {level:>5} {line}", humantime::format_rfc3339_millis(SystemTime::now())));
    };
    match verbosity {
        0 => Dispatch::none(),
        1 => text::logger(Level::INFO, write),
        _ => text::logger(Level::DEBUG, write),
    }
}

pub(crate) struct Output {
    pub json: bool,
    pub bar: Bar,
    pub started: Instant,
    pub engine: Engine,
    pub run: Run,
    /// Whether any request has gone to an object store.
    pub is_remote: AtomicBool,
}

impl Output {
    /// Prints `value` as JSON or as text, and returns the exit code of success.
    pub(crate) fn show<T: Serialize>(&self, value: &T, render: impl FnOnce(&T) -> String) -> u8 {
        self.bar.clear();
        print(if self.json { self.with_traffic(json!(value)).to_string() } else { render(value) });
        0
    }

    /// Adds the requests that were made since the last object was printed, unless the run has made none at all.
    fn with_traffic(&self, mut value: serde_json::Value) -> serde_json::Value {
        let traffic = self.run.take_traffic();
        self.is_remote.fetch_or(traffic.requests > 0, Relaxed);
        if let Some(object) = value.as_object_mut().filter(|_| self.is_remote.load(Relaxed)) {
            object.insert("traffic".into(), json!(traffic));
        }
        value
    }

    pub(crate) fn timed<T: Serialize>(&self, report: &T, render: fn(&T, Duration) -> String) -> u8 {
        self.show(report, |report| render(report, self.started.elapsed()))
    }

    pub(crate) fn report(&self, report: &lancepack::Report) -> u8 {
        self.timed(report, text::report)
    }
}

const LONGEST_CELL: usize = 60;

pub(crate) fn rows_as_text(batch: &RecordBatch) -> Result<String, ArrowError> {
    let options = FormatOptions::new().with_null("null");
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let cell = |column: usize, row: usize| {
        let array = batch.column(column);
        let text = match array.data_type() {
            DataType::LargeBinary
                if array.is_valid(row) && array.as_binary::<i64>().value(row).len() > LONGEST_CELL =>
            {
                format!("<{}>", ByteSize(array.as_binary::<i64>().value(row).len() as u64))
            }
            _ => columns[column].value(row).to_string(),
        };
        printable(&text.char_indices().nth(LONGEST_CELL).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])))
    };
    let mut table = Table::new();
    table
        .load_preset(presets::UTF8_FULL_CONDENSED)
        .set_header(batch.schema().fields().iter().map(|field| printable(field.name())));
    table.add_rows((0..batch.num_rows()).map(|row| Vec::from_iter((0..columns.len()).map(|column| cell(column, row)))));
    Ok(table.to_string())
}

/// An object for each row.
pub(crate) fn rows_as_json(batch: &RecordBatch) -> Result<Value, ArrowError> {
    let mut writer = arrow_json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, arrow_json::writer::JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    serde_json::from_slice(&writer.into_inner()).map_err(|error| ArrowError::JsonError(error.to_string()))
}
