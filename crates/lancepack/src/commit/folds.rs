//! Commits folded column files. No row moves, so no fragment id and no index changes.

use lancepack_plan::{Outcome, Work};
use lancepack_table::{FoldedFiles, Snapshot};

use crate::context::Context;
use crate::report::Tally;
use crate::work::Finished;
use crate::{Error, Result};

/// Returns the new version. Fails with a conflict if other writers have changed the files of every fold.
pub(crate) async fn commit_folds(
    context: &Context,
    planned: &Snapshot,
    latest: &Snapshot,
    batch: Vec<Finished>,
    tally: &mut Tally,
) -> Result<Snapshot> {
    let (mut changes, mut figures) = (Vec::new(), Vec::new());
    for Finished { work, outcome, files } in batch {
        let (Work::Fold(fold), Outcome::Folded(file, paths)) = (work, outcome) else {
            return Err(Error::wrong_result(planned));
        };
        figures.push((fold.files.len() as u64, file.size_bytes.unwrap_or(0), paths, files));
        let fragment = planned.fragment(fold.fragment).expect("it was planned there");
        changes.push(FoldedFiles::new(fragment, &fold.files, file));
    }
    context.workers.start_stage("committing", 0)?;
    let committed = latest.fold(&changes).await?;
    tracing::info!(version = %committed.version(), folds = changes.len(), "committed folded files");
    let report = &mut tally.compaction;
    report.commits.push(committed.version());
    for (change, (old_files, size_bytes, paths, files)) in changes.iter().zip(figures) {
        if change.is_in(&committed) {
            report.fragments_folded += 1;
            report.files_folded += old_files;
            report.files_removed += old_files;
            report.files_added += 1;
            report.bytes_written += size_bytes;
            report.paths += paths;
        } else {
            report.replanned += 1;
            files.roll_back().await;
        }
    }
    Ok(committed)
}
