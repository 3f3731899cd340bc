//! Failures of a command, and their exit codes.

use std::path::PathBuf;

use lancepack::ErrorKind;
use snafu::Snafu;

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) const FAILURE: u8 = 1;
pub(crate) const USAGE: u8 = 2;
const UNSUPPORTED: u8 = 3;
const CONFLICT: u8 = 4;
/// What shells report for a command that Ctrl-C ended.
pub(crate) const INTERRUPTED: u8 = 130;

#[derive(Debug, Snafu)]
pub(crate) enum Error {
    #[snafu(display("{}", lancepack_text::Interface::Command.error(source)), context(false))]
    Operation { source: lancepack::Error },
    #[snafu(display("{message}"))]
    NoTable { message: String },
    #[snafu(display("--version needs one table, and this is a database"))]
    VersionOfDatabase,
    #[snafu(display("{} is not text in UTF-8 or UTF-16; save it as \"CSV UTF-8\"", path.display()))]
    NotText { path: PathBuf },
    #[snafu(display("cannot access {}: {source}", path.display()))]
    Io { path: PathBuf, source: std::io::Error },
    #[snafu(display("{} already has task files, which could be mistaken for these; name another directory", path.display()))]
    TasksExist { path: PathBuf },
    #[snafu(display("{} is no task or result file, since those have at most 2 GiB", path.display()))]
    FileTooLarge { path: PathBuf },
    #[snafu(display("cannot show or write the rows: {source}"), context(false))]
    Rows { source: arrow::error::ArrowError },
    #[snafu(display("{}", lancepack_text::BUG))]
    Bug,
}

impl From<lancepack_core::Error> for Error {
    fn from(error: lancepack_core::Error) -> Self {
        lancepack::Error::from(error).into()
    }
}

impl Error {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Operation { source } => source.kind(),
            Self::NoTable { .. } | Self::TasksExist { .. } | Self::FileTooLarge { .. } => ErrorKind::Usage,
            Self::VersionOfDatabase | Self::NotText { .. } => ErrorKind::Usage,
            Self::Io { .. } | Self::Rows { .. } => ErrorKind::Storage,
            Self::Bug => ErrorKind::Internal,
        }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self.kind() {
            ErrorKind::Usage => USAGE,
            ErrorKind::Unsupported => UNSUPPORTED,
            ErrorKind::Conflict => CONFLICT,
            ErrorKind::Cancelled => INTERRUPTED,
            _ => FAILURE,
        }
    }
}
