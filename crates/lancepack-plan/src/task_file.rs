//! The JSON that tasks and results of every kind are stored and sent as.

use lancepack_core::Cause;
use lancepack_table::Metadata;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// The version of a file's format. A file gets the oldest version that can express its content, so that a released
/// worker runs every task that it can, and refuses the others instead of ignoring a part of them.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Plain = 1,
    /// The file has an order to put rows in, or the permutation that a sort gave them.
    WithOrder = 2,
    /// The file asks for every value to be encoded afresh, or for managed blobs to be copied.
    WithCopyRules = 3,
}

impl Format {
    pub(crate) const NEWEST: Self = Self::WithCopyRules;
}

const NEWEST: u64 = Format::NEWEST as u64;

/// How a task knows the version that it was planned on by its content.
pub(crate) fn fingerprint(table: &Metadata) -> String {
    format!("{:016x}", table.fingerprint())
}

pub(crate) fn bad_file(file: &str, kind: &'static str, problem: impl Into<Cause>) -> Error {
    Error::BadFile { file: file.to_owned(), kind, source: problem.into() }
}

pub(crate) fn to_file(content: &impl Serialize, kind: &str, format: Format) -> String {
    let mut value = serde_json::to_value(content).expect("every key is text");
    value["format"] = format!("lancepack.{kind}").into();
    value["format_version"] = (format as u64).into();
    format!("{value}\n")
}

pub(crate) fn from_file<T: DeserializeOwned>(json: &[u8], kind: &'static str, file: &str) -> Result<T> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let value: Value = serde_json::from_slice(json).map_err(|error| bad_file(file, kind, error))?;
    match (
        value["format"].as_str().and_then(|format| format.strip_prefix("lancepack.")),
        value["format_version"].as_u64(),
    ) {
        (Some(found), _) if found != kind => Err(bad_file(file, kind, format!("it is a {found}"))),
        (Some(_), Some(1..=NEWEST)) => serde_json::from_value(value).map_err(|error| bad_file(file, kind, error)),
        (Some(_), Some(found)) => Err(Error::NewerFormat { file: file.to_owned(), found }),
        _ => Err(bad_file(file, kind, "it does not name its format")),
    }
}
