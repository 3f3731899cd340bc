//! What can go wrong with storage and files.

use std::fmt::Display;

use bytesize::ByteSize;
use snafu::Snafu;

use crate::FileVersion;

/// The result of an operation on storage or files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error beneath one of ours, or a description if there is no such error.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What a caller should do about an error. Every lancepack crate sorts its errors into these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Storage failed. Trying again may help.
    Storage,
    /// A file is missing or does not hold what it should.
    Damaged,
    /// The request is wrong. Change it.
    Usage,
    /// The table needs something that lancepack does not do.
    Unsupported,
    /// Another writer changed the same thing. Plan again.
    Conflict,
    /// A commit may or may not have landed, and its files were kept. Look at the table before doing the work again.
    CommitUnknown,
    /// The job needs more memory than it was given.
    Memory,
    /// The caller asked to stop.
    Cancelled,
    /// lancepack has a bug. Trying again will not help; please report it.
    Internal,
}

/// A failure to read or write a file.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(display("{file} is missing"))]
    Missing { file: String },
    #[snafu(display("{file} already exists"))]
    AlreadyExists { file: String },
    #[snafu(display("cannot access {file}: {source}"))]
    Storage { file: String, source: Cause },
    #[snafu(display("cannot spill to {directory}: {source}"))]
    Spill { directory: String, source: std::io::Error },
    #[snafu(display("{file} is damaged or is not the kind of file it should be: {source}"))]
    Damaged { file: String, source: Cause },
    #[snafu(display("{file} uses {feature}, which is not supported"))]
    UnsupportedFile { file: String, feature: String },
    #[snafu(display("the path {path:?} does not stay inside {root}"))]
    EscapingPath { root: String, path: String },
    #[snafu(display("cannot use {uri} as a location: {problem}"))]
    BadLocation { uri: String, problem: String },
    #[snafu(display("{uri} is not supported: {reason}"))]
    UnsupportedStore { uri: String, reason: &'static str },
    #[snafu(display("unknown file version {name:?}; the known ones are legacy (0.1), 2.0, 2.1 and 2.2 (stable)"))]
    UnknownVersion { name: String },
    #[snafu(display("column {column:?} is not supported: {problem}"))]
    BadColumn { column: String, problem: String },
    #[snafu(display("file version {version} cannot hold column {column:?}: {reason}"))]
    Unrepresentable { column: String, version: FileVersion, reason: String },
    #[snafu(display("column {column:?} has more dictionary values than its keys can number at once"))]
    DictionaryOverflow { column: String },
    #[snafu(display("the rewritten {file} differs from its source in column {column:?} near row {row}"))]
    RewriteDiffers { file: String, column: String, row: u64 },
    #[snafu(display(
        "the memory limit of {} is too small for {job}, which needs a limit of {} MiB",
        ByteSize(*limit_bytes),
        needed_bytes.div_ceil(1 << 20)
    ))]
    MemoryLimit { job: String, needed_bytes: u64, limit_bytes: u64 },
    #[snafu(display("a worker failed unexpectedly: {message}"))]
    WorkerFailed { message: String },
    #[snafu(display("interrupted"))]
    Cancelled,
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::AlreadyExists { .. } | Self::Storage { .. } | Self::Spill { .. } => ErrorKind::Storage,
            Self::WorkerFailed { .. } => ErrorKind::Internal,
            Self::Missing { .. } | Self::Damaged { .. } | Self::EscapingPath { .. } | Self::RewriteDiffers { .. } => {
                ErrorKind::Damaged
            }
            Self::BadLocation { .. } | Self::UnknownVersion { .. } => ErrorKind::Usage,
            Self::UnsupportedFile { .. }
            | Self::UnsupportedStore { .. }
            | Self::BadColumn { .. }
            | Self::DictionaryOverflow { .. }
            | Self::Unrepresentable { .. } => ErrorKind::Unsupported,
            Self::MemoryLimit { .. } => ErrorKind::Memory,
            Self::Cancelled => ErrorKind::Cancelled,
        }
    }

    /// Reports that `file` does not hold what it should.
    pub fn damaged(file: impl Display, problem: impl Into<Cause>) -> Self {
        Self::Damaged { file: file.to_string(), source: problem.into() }
    }
}
