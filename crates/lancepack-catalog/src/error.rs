//! What can go wrong with a catalogue. Callers get these errors inside [`lancepack_table::Error::Catalog`].

use lancepack_core::{Cause, ErrorKind};
use lancepack_table::Version;
use snafu::Snafu;

/// A failure to find a table, or to commit through its catalogue.
#[derive(Debug, Snafu)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[snafu(transparent)]
    Request { source: Failure },
    #[snafu(display("there is no kind of namespace {kind:?}; the kinds are dir and rest"))]
    UnknownKind { kind: String },
    #[snafu(display("the namespace property {key} {problem}"))]
    BadProperty { key: String, problem: String },
    #[snafu(display("the namespace has no table {name}"))]
    NoSuchTable { name: String },
    #[snafu(display("the table {name} has been declared, but nothing has been written to it"))]
    OnlyDeclared { name: String },
    #[snafu(display("{name} may mean any of the tables {}; write it in one of those ways", tables.join(", ")))]
    AmbiguousName { name: String, tables: Vec<String> },
    #[snafu(display("a commit lock cannot be used with {table}, since a catalogue decides that table's commits"))]
    LockWithCatalog { table: String },
    #[snafu(display("the commit lock failed: {source}"))]
    Lock { source: Cause },
    #[snafu(display(
        "{table} is not supported as it is: its catalogue ends at version {recorded}, so someone has committed version \
         {listed} behind the catalogue's back. Save any rows that only the later versions have, and delete their manifests"
    ))]
    Unrecorded { table: String, listed: Version, recorded: Version },
    #[snafu(display("{file} is not supported: it is a catalogue of a later format, with the feature flags {flags}"))]
    LaterFormat { file: String, flags: String },
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Request { source } => match source.kind {
                FailureKind::Unsupported => ErrorKind::Unsupported,
                FailureKind::Misconfigured => ErrorKind::Usage,
                FailureKind::Elsewhere => ErrorKind::Conflict,
                _ => ErrorKind::Storage,
            },
            Self::Lock { .. } => ErrorKind::Storage,
            Self::Unrecorded { .. } | Self::LaterFormat { .. } => ErrorKind::Unsupported,
            Self::UnknownKind { .. } | Self::BadProperty { .. } | Self::LockWithCatalog { .. } => ErrorKind::Usage,
            Self::NoSuchTable { .. } | Self::OnlyDeclared { .. } | Self::AmbiguousName { .. } => ErrorKind::Usage,
        }
    }

    pub(crate) fn bad_property(key: &str, problem: impl ToString) -> lancepack_table::Error {
        Self::BadProperty { key: key.to_owned(), problem: problem.to_string() }.into()
    }
}

impl From<Error> for lancepack_table::Error {
    fn from(error: Error) -> Self {
        Self::Catalog { kind: error.kind(), source: error.into() }
    }
}

/// One request to a catalogue has failed.
#[derive(Debug, Snafu)]
#[snafu(display("{request}: {source}"))]
pub struct Failure {
    pub(crate) kind: FailureKind,
    request: String,
    source: Cause,
}

/// Why a request failed, which says whether it may have taken effect and whether to send it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// No answer came, or the service failed. Only after this kind may the request have taken effect.
    Unavailable,
    /// The service asks for fewer requests, or takes no connection.
    Throttled,
    /// There is no such namespace, table, branch or version.
    Missing,
    /// The version is not free.
    Taken,
    /// The service does not offer the request.
    Unsupported,
    /// The caller may not do this.
    Denied,
    /// The service takes the request to be wrong.
    Invalid,
    /// The options lead to no service that could answer.
    Misconfigured,
    /// The table's name now stands for a table in another place.
    Elsewhere,
}

impl FailureKind {
    /// What one of the error codes in Lance's specification of namespaces means.
    pub fn of_namespace_code(code: u64) -> Option<Self> {
        Some(match code {
            0 => Self::Unsupported,
            1 | 4 | 11 | 22 => Self::Missing,
            13 => Self::Invalid,
            14 => Self::Taken,
            15 | 16 => Self::Denied,
            17 | 18 => Self::Unavailable,
            21 => Self::Throttled,
            _ => return None,
        })
    }

    /// What an HTTP status means by itself. A bare 404 may come from any server, so it shows no table to be missing.
    pub(crate) fn of_status(status: u16) -> Self {
        match status {
            404..=406 | 501 => Self::Unsupported,
            401 | 403 => Self::Denied,
            409 => Self::Taken,
            429 => Self::Throttled,
            408 | 500.. => Self::Unavailable,
            _ => Self::Invalid,
        }
    }

    pub(crate) fn may_pass(self) -> bool {
        matches!(self, Self::Unavailable | Self::Throttled)
    }
}

impl Failure {
    /// A failure for the reason `source`, which must show no credential.
    pub fn new(kind: FailureKind, source: impl Into<Cause>) -> Self {
        Self { kind, request: "the catalogue failed".to_owned(), source: source.into() }
    }

    /// This failure, with words that say what could not be done.
    pub(crate) fn of(self, request: String) -> Self {
        Self { request, ..self }
    }
}

impl From<Failure> for lancepack_table::Error {
    fn from(source: Failure) -> Self {
        Error::Request { source }.into()
    }
}

/// The answer to a request, or `None` if it failed with `kind`.
pub(crate) fn unless<T>(kind: FailureKind, outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if failure.kind == kind => Ok(None),
        outcome => outcome.map(Some),
    }
}
