//! The options of a repair, its report, and the notes from which the report is put together.

use std::collections::BTreeSet;

use lancepack_table::Version;
use serde::Serialize;

use crate::{Damage, Finding};

/// What a repair may do.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// Only reports what would be done, losses included.
    pub dry_run: bool,
    /// Goes ahead even where rows or values are lost, or deleted rows come back.
    pub accept_data_loss: bool,
    /// Decodes no page, and so finds only the damage that a verification finds without `deep`.
    pub quick: bool,
}

/// What a repair found and did, or would do. Each entry of its lists is a sentence.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct RepairReport {
    /// The table's name in its catalogue, or else its path or URI.
    pub table: String,
    /// Whether this was a dry run, which changes nothing.
    pub dry_run: bool,
    /// The damage that was found. The list is empty if the table was whole.
    pub problems: Vec<String>,
    /// The steps that mend the damage.
    pub actions: Vec<String>,
    /// The rows and values that the repair loses, and the deleted rows that come back.
    pub losses: Vec<String>,
    /// The damage that stays, because we know no way to mend it.
    pub remaining: Vec<String>,
    /// The paths in the table under which the damaged files are kept.
    pub set_aside: Vec<String>,
    /// The versions that were committed.
    pub commits: Vec<Version>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub problems: Vec<String>,
    pub actions: Vec<String>,
    pub losses: Vec<String>,
    pub remaining: Vec<String>,
    /// The absolute names of the files that are there, and do not hold what they should.
    pub damaged_files: BTreeSet<String>,
}

impl Notes {
    pub(super) fn found<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        for finding in findings {
            self.problems.push(finding.to_string());
            if let Damage::Corrupt { file, .. } = &finding.damage {
                self.damaged_files.insert(file.clone());
            }
        }
    }

    pub(super) fn cannot_mend<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        for finding in findings {
            self.problems.push(finding.to_string());
            self.remaining.push(finding.to_string());
        }
    }

    pub(super) fn add_to(&self, report: &mut RepairReport) {
        report.problems.extend_from_slice(&self.problems);
        report.actions.extend_from_slice(&self.actions);
        report.losses.extend_from_slice(&self.losses);
        report.remaining.extend_from_slice(&self.remaining);
    }
}
