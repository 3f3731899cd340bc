//! Mends a damaged table. The whole repair is planned first, so one that would lose rows is refused with nothing changed.
//!
//! The manifests are mended first, each in one step. Then the fragments and indices are, in one commit.

mod content;
mod data_files;
mod deletions;
mod evidence;
mod history;
mod indices;
mod new_file;
mod notes;
mod rebuild;
mod records;
mod report;
mod salvage;

use lancepack_fragment::ErrorKind;
use lancepack_table::{Conflict, Error as TableError, Snapshot, Table};

use self::content::ContentRepair;
pub(crate) use self::evidence::EVIDENCE_DIRECTORY;
use self::evidence::{are_being_written, damaged_entries, evidence_path, set_aside};
use self::notes::Notes;
pub use self::report::{RepairOptions, RepairReport};
use crate::engine::ROUNDS;
use crate::{Engine, Error, Result};

impl Engine {
    /// Finds a table's damage and mends it. A whole table is left untouched.
    ///
    /// It fails with [`Error::DataLoss`], and changes nothing, if rows would be lost or come back and the options do not
    /// accept that. Damage that cannot be mended is in the report's [`remaining`](RepairReport::remaining).
    pub async fn repair(&self, table: &Table, options: &RepairOptions) -> Result<RepairReport> {
        let mut report = RepairReport { table: table.store().uri(), dry_run: options.dry_run, ..Default::default() };
        for _ in 0..ROUNDS {
            // A handle remembers versions, and a repair may just have replaced some.
            match self.try_repair(&Table::open_store(table.store().clone()).await?, options, &mut report).await {
                Ok(true) => return Ok(report),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::Conflict => tracing::info!(%error, "planning again"),
                Err(error) => return Err(error),
            }
        }
        Err(Error::conflict(table.latest_version().await?, Conflict::ChangedDuringRepair))
    }

    /// Returns whether the repair is complete.
    async fn try_repair(&self, table: &Table, options: &RepairOptions, report: &mut RepairReport) -> Result<bool> {
        let history = self.plan_history_repair(table).await?;
        let content = ContentRepair::plan(self, &history.latest, &history.whole, !options.quick).await?;
        // Files that a cleanup took away together with their version are no damage.
        if content.has_work() && !history.has_work() && !history.latest.is_stored().await? {
            return Ok(false);
        }
        let both = &history.notes.damaged_files | &content.notes.damaged_files;
        let damaged = damaged_entries(table.store(), &both).await?;
        if are_being_written(table, &both, &damaged).await? {
            return Ok(false);
        }
        let losses = [&history.notes.losses[..], &content.notes.losses].concat();
        if !losses.is_empty() && !options.accept_data_loss && !options.dry_run {
            return Err(Error::DataLoss {
                problems: [&history.notes.problems[..], &content.notes.problems].concat(),
                losses,
            });
        }
        if !options.dry_run {
            set_aside(table.store(), &damaged, &self.workers).await?;
        }
        report.set_aside.extend(damaged.iter().map(evidence_path));
        report.set_aside.sort();
        report.set_aside.dedup();
        if history.has_work() && !options.dry_run {
            history.execute().await?;
            if content.has_work() {
                // The next round finds what stays damaged again.
                Notes { remaining: Vec::new(), ..history.notes }.add_to(report);
                return Ok(false);
            }
        }
        let committed = if content.has_work() && !options.dry_run { Some(content.commit().await?) } else { None };
        history.notes.add_to(report);
        content.notes.add_to(report);
        // A version cannot be changed, so what only a tag or a branch needs stays damaged.
        let mut checker = content.checker();
        checker.snapshot = committed.clone().unwrap_or(checker.snapshot);
        let mut of_references = Notes::default();
        of_references.cannot_mend(&Vec::from_iter(self.check_references(&checker).await?));
        of_references.add_to(report);
        if let Some(committed) = committed {
            report.commits.push(committed.version());
            content.fill_indices(&committed, report).await?;
        }
        Ok(true)
    }

    /// The latest version, after a commit that corrects an old writer's counts and coverage if it needs only that.
    pub(crate) async fn latest_corrected(&self, table: &Table) -> Result<Snapshot> {
        let latest = table.latest().await?;
        if matches!(latest.check_writable(), Err(TableError::OldWriterDefect { .. })) {
            let repair = ContentRepair::plan(self, &latest, &[], false).await?;
            if repair.has_work() && !repair.has_damage {
                return repair.commit().await;
            }
        }
        Ok(latest)
    }
}
