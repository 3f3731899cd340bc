//! Removes the versions and the files with traces, and finds out what keeps any of them.

use lancepack_plan::Stamps;
use lancepack_store::Entry;
use lancepack_table::Table;

use super::journal::Journal;
use super::report::{EraseOptions, EraseReport};
use crate::cleanup::Cleanup;
use crate::context::Context;
use crate::files::{FileSet, list_table, owner};
use crate::purge::{find_foreign_files, find_orphans, find_write_ahead_log, remove_side_copies};
use crate::{CleanupOptions, Result};

/// Cleans every branch up, and adds the outcome to `report`. Returns whether nothing that `journal` names is left.
pub(super) async fn remove_doomed(
    context: &Context,
    branches: &[Table],
    journal: &Journal,
    options: &EraseOptions,
    report: &mut EraseReport,
) -> Result<bool> {
    let doomed = FileSet::of_keys(journal.doomed.files.iter().cloned());
    let named = FileSet::of_keys(journal.doomed.files.union(&journal.doomed.named).cloned());
    let mut is_done = true;
    // A branch keeps files of the one that it started from, so it goes first.
    for table in Vec::from_iter(branches.iter().rev()) {
        let branch = table.main_directory().await?.1;
        let mut versions = Vec::new();
        for (_, version, fingerprint) in Vec::from_iter(journal.doomed.versions.iter().filter(|each| each.0 == branch))
        {
            versions.extend((table.stored_fingerprint(*version).await? == Some(*fingerprint)).then_some(*version));
        }
        let only_those = CleanupOptions {
            versions: Some(versions),
            delete_unverified: options.delete_unverified,
            assume_no_clones: options.assume_no_clones,
            ..Default::default()
        };
        let mut cleanup = Cleanup::new(context, &only_those);
        cleanup.erased = Some(&named);
        let cleaned = cleanup.run(table).await?;
        report.versions_removed += cleaned.report.versions_removed;
        report.bytes_freed += cleaned.report.bytes_freed;
        remove_side_copies(table, false).await?;

        let mut causes = Vec::from_iter(cleaned.report.kept_for_clones.iter().map(|clone| {
            format!("The clone {clone} needs files with the rows. Erase them there too, and then here again.")
        }));
        let name = table.name();
        let waits =
            |version| format!("A write in flight keeps version {version} of {name}. Erase again once it has ended.");
        causes.extend(cleaned.report.kept_for_writes.first().map(waits));
        let is_tagged = |version| format!("Version {version} of {name} has been tagged meanwhile. Erase again.");
        causes.extend(cleaned.report.kept_for_references.first().map(is_tagged));
        let files = list_table(table).await?.files;
        // The other sidecars of a data file with traces may live on as managed blobs.
        let is_doomed = |file: &&Entry| match file.path.ends_with(".blob") {
            true => FileSet::keys_of(&file.path).next().is_some_and(|key| journal.doomed.files.contains(&key)),
            false => doomed.may_contain(&file.path),
        };
        if let Some(file) = files.iter().find(is_doomed).filter(|_| causes.is_empty()) {
            let file = table.store().name_of(&file.path);
            causes.push(format!("{file} has held the rows, and a version that stays needs it, under other keys."));
        }
        is_done &= causes.is_empty();
        report.kept_by.extend(causes);

        let mut unnamed = cleaned.in_flight;
        unnamed.retain(|file| !named.may_contain(&file.path) && !is_left_by_erasure(file, journal));
        let orphans = find_orphans(&context.workers, table, unnamed).await?;
        // No version will have the rows by the next run, so only the journal makes that look at these files again.
        is_done &= orphans.is_none();
        report.has_unverified_files |= orphans.is_some();
        report.kept_by.extend(orphans);
    }
    Ok(is_done)
}

/// Describes what may have copies of any row, whatever the versions say.
pub(super) async fn find_copies(branches: &[Table]) -> Result<Vec<String>> {
    let mut copies = Vec::from_iter(find_foreign_files(&branches[0], false).await?);
    for table in branches {
        copies.extend(find_write_ahead_log(table).await?);
    }
    Ok(copies)
}

/// Whether an erasure that was killed may have written the file, which then has none of its rows.
fn is_left_by_erasure(file: &Entry, journal: &Journal) -> bool {
    let data_file = owner(&file.path).and_then(|owner| owner.strip_prefix("data/").map(str::to_owned));
    journal.unfinished_since.is_some_and(|since| file.modified >= since)
        && data_file.is_none_or(|name| Stamps::of(&name).is_purged)
}
