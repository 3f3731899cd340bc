//! What one part of a repair has found and has decided, in words.

use std::collections::BTreeSet;

use super::RepairReport;
use crate::{Damage, Finding};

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
