//! Corrects what old, faulty writers recorded about fragments, and finds the fragments whose files are damaged.

use std::collections::HashSet;

use lancepack_fragment::Slice;
use lancepack_table::Fragment;

use super::content::ContentRepair;
use super::new_file::NewFile;
use crate::verify::check_fragments;
use crate::{Finding, Result};

/// A fragment with a file that is missing or damaged.
pub(super) struct DamagedFragment {
    /// The fragment's position among the latest version's fragments, whose ids may not be unique.
    pub position: usize,
    /// The fragment, with its counts corrected.
    pub fragment: Fragment,
    pub findings: Vec<Finding>,
}

impl ContentRepair {
    pub(super) async fn correct_counts(&mut self) -> Result<()> {
        if !self.latest.has_unreliable_counts() {
            return Ok(());
        }
        self.workers.start_stage("counting rows", 0)?;
        let latest = self.latest.clone();
        let recount = async move |fragment| latest.recounted(&fragment).await;
        let fragments =
            self.workers.map_reads(self.latest.table().store(), self.latest.fragments().to_vec(), recount).await?;
        fragments.into_iter().enumerate().for_each(|(position, fragment)| self.mend.set_fragment(position, fragment));
        self.notes.problems.push("the table was written before Lance counted rows reliably".to_owned());
        self.notes.actions.push("Record the numbers of rows and of deleted rows that the files have.".to_owned());
        Ok(())
    }

    /// Checks every fragment. If a fragment's files are whole and only its recorded counts are wrong, corrects the
    /// counts.
    pub(super) async fn find_damaged_fragments(&mut self) -> Result<Vec<DamagedFragment>> {
        let checker = self.checker();
        let findings = check_fragments(&self.workers, checker.clone()).await?;
        let mut damaged = Vec::new();
        for (position, findings) in findings.into_iter().enumerate().filter(|(_, findings)| !findings.is_empty()) {
            let findings = Vec::from_iter(findings);
            let fragment = checker.snapshot.fragments()[position].clone();
            let recounted = checker.snapshot.recounted(&fragment).await?;
            // A file with fewer rows than recorded may be the wrong file, unless the manifest also has its size.
            let loses_no_row = recounted.physical_rows() >= fragment.physical_rows() || fragment.size_bytes().is_some();
            if recounted != fragment
                && loses_no_row
                && checker.clone().check_fragment(recounted.clone()).await?.is_empty()
            {
                let (id, rows, deleted) = (fragment.id(), recounted.physical_rows(), recounted.deleted_rows());
                self.notes.problems.extend(findings.iter().map(Finding::to_string));
                self.notes
                    .actions
                    .push(format!("Record that fragment {id} has {rows} rows, of which {deleted} are deleted."));
                self.mend.set_fragment(position, recounted);
                continue;
            }
            self.has_damage = true;
            self.notes.found(&findings);
            damaged.push(DamagedFragment { position, fragment, findings });
        }
        Ok(damaged)
    }

    /// Mends fragments that share an id, and those whose files no current release reads together.
    pub(super) async fn correct_fragments(&mut self, damaged: &[DamagedFragment]) -> Result<()> {
        let snapshot = self.mend.preview();
        let mut ids = HashSet::new();
        for (position, fragment) in snapshot.fragments().iter().enumerate() {
            let id = fragment.id();
            let is_damaged = damaged.iter().any(|damaged| damaged.position == position);
            if !ids.insert(id) {
                // If its deletion file is damaged, that has been dealt with already.
                let deleted = snapshot.deletions(fragment).await;
                let deleted = deleted.or_else(|error| is_damaged.then(Default::default).ok_or(error))?;
                self.notes.problems.push(format!("two fragments have the id {id}"));
                self.notes.actions.push(format!("Give the second fragment {id} an id of its own."));
                self.mend.renumber(position, deleted);
                self.reindex(position, |_| true);
                self.has_damage = true;
            }
            let problem = match (fragment.has_a_field_twice(), snapshot.has_stray_files(fragment)) {
                (true, _) => format!("two files of fragment {id} claim one field"),
                (_, true) => {
                    format!("fragment {id} has files of the legacy format in a table of a later one, or the reverse")
                }
                _ => continue,
            };
            self.notes.problems.push(problem.clone());
            self.has_damage = true;
            if is_damaged {
                self.notes.remaining.push(format!("{problem}; repair the table once more"));
                continue;
            }
            // A field's id was used again after its column had been dropped, so the later file has the column of today.
            let mut files = snapshot.files_of(fragment)?;
            files.files.reverse();
            self.notes.actions.push(format!("Write fragment {id} again as one file, with each row in its place."));
            self.new_files.push(NewFile {
                position,
                replaces: fragment.files().map(|file| file.path).collect(),
                path: snapshot.new_data_path(),
                schema: snapshot.stored_schema().stored_in(&Vec::from_iter(fragment.field_ids())),
                version: snapshot.file_version(),
                slices: vec![Slice::new(files, Vec::from([0..fragment.physical_rows(); 1]))],
                sort: None,
            });
        }
        Ok(())
    }
}
