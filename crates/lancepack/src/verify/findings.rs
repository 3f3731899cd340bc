//! The damage that a verification can find.

use std::collections::BTreeMap;
use std::fmt;

use lancepack_core::Error as FileError;
use lancepack_rows::FragmentId;
use lancepack_table::Version;
use uuid::Uuid;

use crate::{Error, Result};

/// One piece of damage.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("{damage}")]
#[non_exhaustive]
pub struct Finding {
    /// What is damaged.
    pub part: TablePart,
    /// What is wrong with the part's file.
    pub damage: Damage,
}

/// A part of a table that can be damaged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TablePart {
    /// The manifest of a version.
    Manifest(Version),
    /// The transaction that committed a version.
    Transaction(Version),
    /// A data file of a fragment, or a file that holds its blobs.
    DataFile(FragmentId),
    /// The record of which rows of a fragment are deleted.
    Deletions(FragmentId),
    /// The stable row ids of the latest version.
    RowIds,
    /// The index segment with this UUID.
    IndexSegment(Uuid),
    /// The record of the rewrites whose remap was deferred.
    ReuseIndex,
    /// The sibling dataset that holds the blobs of a balanced table.
    Sibling,
    /// A tag or a branch, or a file that it needs and the latest version does not.
    Reference,
}

/// What is wrong with a file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Damage {
    /// The file is not there.
    Missing { file: String },
    /// The file does not hold what it should.
    Corrupt { file: String, problem: String },
    /// The file is named by a path that leads out of the table.
    EscapingPath { root: String, path: String },
    /// The file has this `damage`, and is needed `by` a tag or a branch.
    Needed { by: String, damage: Box<Damage> },
}

impl Damage {
    pub(crate) fn of(error: &Error) -> Option<Self> {
        Some(match error.file_error()? {
            FileError::Missing { file } => Self::Missing { file: file.clone() },
            FileError::Damaged { file, source } => Self::Corrupt { file: file.clone(), problem: source.to_string() },
            FileError::EscapingPath { root, path } => Self::EscapingPath { root: root.clone(), path: path.clone() },
            _ => return None,
        })
    }
}

impl std::error::Error for Finding {}

/// Damage reads as the error that any other operation would give for it.
impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = match self.clone() {
            Damage::Needed { by, damage } => return write!(f, "the {by} is not whole: {damage}"),
            Damage::Missing { file } => FileError::Missing { file },
            Damage::Corrupt { file, problem } => FileError::damaged(file, problem),
            Damage::EscapingPath { root, path } => FileError::EscapingPath { root, path },
        };
        error.fmt(f)
    }
}

/// Findings in the order of their messages. Several checks may meet the same damage, and only the first finding is
/// kept.
#[derive(Default)]
pub(crate) struct Findings(BTreeMap<String, Finding>);

impl Findings {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, part: TablePart, damage: Damage) {
        let finding = Finding { part, damage };
        self.0.entry(finding.to_string()).or_insert(finding);
    }

    pub(crate) fn extend(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding.part, finding.damage));
    }

    /// Takes the outcome of checking `part`. Damage becomes a finding and gives `None`. Any other failure is passed on.
    pub(crate) fn note<T>(&mut self, part: TablePart, outcome: Result<T, impl Into<Error>>) -> Result<Option<T>> {
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error.into(),
        };
        self.add(part, Damage::of(&error).ok_or(error)?);
        Ok(None)
    }
}

impl IntoIterator for Findings {
    type Item = Finding;
    type IntoIter = std::collections::btree_map::IntoValues<String, Finding>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_values()
    }
}
