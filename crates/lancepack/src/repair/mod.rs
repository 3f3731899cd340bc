//! Mends a damaged table. The whole repair is planned first, so a repair that would lose rows is refused with nothing
//! changed.
//!
//! Lost manifests are rebuilt first, each in one atomic step. Then one commit mends the fragments and the indices.

mod content;
mod data_files;
mod deletions;
mod evidence;
mod history;
mod indices;
mod new_file;
mod rebuild;
mod records;
mod report;

use lancepack_core::ErrorKind;
use lancepack_table::{Conflict, Error as TableError, Snapshot, Table};

use self::content::ContentRepair;
pub(crate) use self::evidence::EVIDENCE_DIRECTORY;
use self::evidence::{are_being_written, back_up, damaged_entries, evidence_path};
use self::history::plan_history_repair;
use self::report::Notes;
pub use self::report::{RepairOptions, RepairReport};
use crate::context::{Context, ROUNDS};
use crate::memory::workers_for_reading;
use crate::protocol::{check_protocol, latest_checked};
use crate::verify::check_references;
use crate::{Error, Result};

pub(crate) struct Repair<'a> {
    pub context: &'a Context,
    pub options: &'a RepairOptions,
}

impl Repair<'_> {
    pub(crate) async fn run(&self, table: &Table) -> Result<RepairReport> {
        table.store().stop_sharing();
        let options = self.options;
        let mut report = RepairReport { table: table.name(), dry_run: options.dry_run, ..Default::default() };
        for _ in 0..ROUNDS {
            // A handle remembers versions, and a repair may just have replaced some.
            match self.try_repair(&table.reopened().await?, &mut report).await {
                Ok(true) => return Ok(report),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::Conflict => tracing::info!(%error, "planning again"),
                Err(error) => return Err(error),
            }
        }
        Err(Error::conflict(table.latest_version().await?, Conflict::ChangedDuringRepair))
    }

    /// Returns whether the repair is complete.
    async fn try_repair(&self, table: &Table, report: &mut RepairReport) -> Result<bool> {
        let (workers, options) = (&self.context.workers, self.options);
        let history = plan_history_repair(workers, table).await?;
        if !options.dry_run {
            check_protocol(self.context, &history.latest).await?;
        }
        let workers = &workers_for_reading(workers, &history.latest, 0)?;
        let content = ContentRepair::plan(workers, &history.latest, &history.whole, !options.quick).await?;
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
            back_up(table.store(), &damaged, workers).await?;
        }
        report.set_aside.extend(damaged.iter().map(evidence_path));
        report.set_aside.sort();
        report.set_aside.dedup();
        if history.has_work() && !options.dry_run {
            history.execute().await?;
            if content.has_work() {
                // The next round will report the remaining damage, so do not report it twice.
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
        of_references.cannot_mend(&Vec::from_iter(check_references(workers, &checker).await?));
        of_references.add_to(report);
        if let Some(committed) = committed {
            report.commits.push(committed.version());
            content.fill_indices(self.context, &committed, report).await?;
        }
        Ok(true)
    }
}

/// The latest version, for an operation that is to change it. If its only defect is an old writer's wrong counts or
/// coverage, a commit corrects that first.
pub(crate) async fn latest_corrected(context: &Context, table: &Table) -> Result<Snapshot> {
    let latest = latest_checked(context, table).await?;
    if matches!(latest.check_writable(), Err(TableError::OldWriterDefect { .. })) {
        let repair = ContentRepair::plan(&context.workers, &latest, &[], false).await?;
        if repair.has_work() && !repair.has_damage {
            return repair.commit().await;
        }
    }
    Ok(latest)
}
