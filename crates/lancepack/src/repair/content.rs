//! Plans the repair of the latest version's fragments and indices, and commits it as one version.

use std::collections::BTreeSet;

use lancepack_index::BlankSegment;
use lancepack_plan::IndexOptions;
use lancepack_store::{UndoLog, Workers};
use lancepack_table::{IndexSegment, Mend, Snapshot, Version};
use uuid::Uuid;

use super::RepairReport;
use super::new_file::NewFile;
use super::report::Notes;
use crate::context::Context;
use crate::driver::Driver;
use crate::index::Indexing;
use crate::memory::workers_for_rewriting;
use crate::verify::{Checker, Findings, check_sibling};
use crate::work::roll_back_on_failure;
use crate::{Result, TablePart};

/// The plan for repairing fragments and indices. Each step of planning adds to it, and writes nothing.
pub(super) struct ContentRepair {
    pub workers: Workers,
    /// The version to repair, as it is stored.
    pub latest: Snapshot,
    /// The table's whole versions, in which lost files may have a substitute.
    pub history: Vec<Version>,
    pub is_deep: bool,
    pub mend: Mend,
    pub notes: Notes,
    pub new_files: Vec<NewFile>,
    /// The damaged segments, each with the empty segment that takes its place.
    pub blanks: Vec<(Uuid, BlankSegment)>,
    /// The names of the indices that lose rows, and have to take them in again.
    pub to_index: BTreeSet<String>,
    /// Whether the plan mends damage, beyond correcting what an old writer recorded wrongly.
    pub has_damage: bool,
}

impl ContentRepair {
    pub(super) async fn plan(workers: &Workers, latest: &Snapshot, history: &[Version], is_deep: bool) -> Result<Self> {
        latest.check_features_are_writable()?;
        let mut repair = Self {
            workers: workers.clone(),
            latest: latest.clone(),
            history: history.to_vec(),
            is_deep,
            mend: Mend::of(latest),
            notes: Notes::default(),
            new_files: Vec::new(),
            blanks: Vec::new(),
            to_index: BTreeSet::new(),
            has_damage: false,
        };
        repair.correct_counts().await?;
        let damaged = repair.find_damaged_fragments().await?;
        repair.plan_indices().await?;
        repair.plan_data_files(&damaged).await?;
        repair.plan_deletions(&damaged).await?;
        repair.correct_fragments(&damaged).await?;
        repair.check_the_rest(damaged.is_empty()).await?;
        Ok(repair)
    }

    /// Checks the version with the corrections so far.
    pub(super) fn checker(&self) -> Checker {
        Checker { snapshot: self.mend.preview(), deep: self.is_deep, workers: self.workers.clone() }
    }

    /// Takes a fragment out of the segments that `is_stale` names, and has it indexed again afterwards.
    pub(super) fn reindex(&mut self, position: usize, is_stale: impl Fn(&IndexSegment) -> bool) {
        let (snapshot, id) = (self.mend.preview(), self.latest.fragments()[position].id());
        let stale = snapshot.segments().iter().filter(|each| !each.is_system() && each.covers(id) && is_stale(each));
        self.to_index.extend(stale.map(|segment| segment.name().to_owned()));
        self.mend.uncover(id, is_stale);
    }

    async fn check_the_rest(&mut self, are_fragments_whole: bool) -> Result<()> {
        let (table, version) = (self.latest.table(), self.latest.version());
        let mut findings = Findings::default();
        // A version that is about to be rebuilt has no manifest to read its transaction from.
        if self.history.contains(&version) {
            findings.note(TablePart::Transaction(version), table.check_transaction(version).await)?;
        }
        if !findings.is_empty() {
            self.notes.found(&Vec::from_iter(findings));
            self.notes.actions.push("Commit a version with the same rows, whose transaction can be read.".to_owned());
        }
        let mut findings = check_sibling(&self.workers, &self.checker()).await?.1;
        if are_fragments_whole {
            findings.note(TablePart::RowIds, self.checker().check_row_ids().await)?;
        }
        self.notes.cannot_mend(&Vec::from_iter(findings));
        Ok(())
    }

    pub(super) fn has_work(&self) -> bool {
        !self.notes.actions.is_empty()
    }

    /// Writes the new files and commits. A failure removes the new files.
    pub(super) async fn commit(&self) -> Result<Snapshot> {
        let table = self.latest.table();
        table.check_can_commit().await?;
        let files = UndoLog::new(table.store());
        let commit = async {
            let workers = workers_for_rewriting(&self.workers, &self.latest, &[])?;
            let mut mend = self.mend.clone();
            self.workers.start_stage("rebuilding files", 0)?;
            for new in &self.new_files {
                let file = new.write(&files.store().child("data")?, &workers).await?;
                mend.replace_files(new.position, &new.replaces, Some(file));
            }
            for (segment, blank) in &self.blanks {
                let written = blank.write(&self.latest, files.store(), &workers).await?;
                mend.empty_segment(*segment, &written, blank.details());
            }
            self.workers.start_stage("committing", 0)?;
            Ok(mend.commit().await?)
        };
        roll_back_on_failure(commit.await, vec![files.clone()]).await
    }

    /// Adds the rows that indices have lost to them again. Until then, Lance answers for those rows by scanning them.
    pub(super) async fn fill_indices(
        &self,
        context: &Context,
        committed: &Snapshot,
        report: &mut RepairReport,
    ) -> Result<()> {
        let is_there = |name: &&String| committed.segments().iter().any(|segment| segment.name() == *name);
        let names = Vec::from_iter(self.to_index.iter().filter(is_there).cloned());
        if names.is_empty() {
            return Ok(());
        }
        let mut options = IndexOptions::default();
        options.names = Some(names);
        let mut driver = Driver::new(context, committed.clone());
        driver.drive(&mut Indexing::new(&options)).await?;
        report.commits.extend(&driver.tally.indexing.commits);
        for skipped in &driver.tally.indexing.skipped {
            let instead =
                skipped.instead.as_ref().map(|call| format!(" To add them, call {call}.")).unwrap_or_default();
            let (name, rows, reason) = (&skipped.name, skipped.unindexed_rows, &skipped.reason);
            report.actions.push(format!("Leave {rows} rows out of the index {name:?}, since {reason}.{instead}"));
        }
        Ok(())
    }
}
