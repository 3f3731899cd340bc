//! Carries out the folds of a plan: writes the columns of several data files of a fragment to one, and commits that.

use std::collections::HashMap;

use lancepack_fragment::{ErrorKind, FragmentReader, PathBytes, RewriteOptions, Slice, UndoLog, Workers};
use lancepack_fragment::{check_rewrite, rewrite};
use lancepack_plan::Fold;
use lancepack_table::{Conflict, DataFile, FoldedFiles, Fragment, Snapshot};

use super::batches::batch_lengths;
use super::execute::Compaction;
use crate::engine::snapshot_memory_bytes;
use crate::files::check_blobs;
use crate::run::{explain_missing_files, locate, roll_back_on_failure};
use crate::{Error, Result};

/// A fold commits no index, so it can afford smaller batches than a rewrite.
const BATCH_BYTES: u64 = 2 << 30;

/// A fold whose file is written.
struct Written {
    change: FoldedFiles,
    old_files: u64,
    size_bytes: u64,
    paths: PathBytes,
}

impl Compaction<'_> {
    /// Returns the latest version. With `verify`, each new file is compared with the old ones.
    pub(super) async fn fold(&mut self, mut latest: Snapshot, folds: Vec<Fold>, verify: bool) -> Result<Snapshot> {
        let source_bytes = Vec::from_iter(folds.iter().map(|fold| fold.source_bytes));
        let mut waiting = folds.into_iter();
        let mut total_bytes = source_bytes.iter().copied().fold(0, u64::saturating_add);
        for length in batch_lengths(&source_bytes, BATCH_BYTES, self.engine.threads()) {
            self.engine.start_stage("folding column files", std::mem::take(&mut total_bytes))?;
            let batch = with_fragments(&latest, waiting.by_ref().take(length));
            self.report.replanned += (length - batch.len()) as u64;
            if !batch.is_empty() {
                latest = self.fold_batch(latest, batch, verify).await?;
            }
        }
        Ok(latest)
    }

    async fn fold_batch(&mut self, read: Snapshot, batch: Vec<(Fragment, Fold)>, verify: bool) -> Result<Snapshot> {
        let data = read.table().store().child("data")?;
        let workers = self.engine.workers_for(&data, snapshot_memory_bytes(&read), "folding this table's files")?;
        let logs = Vec::from_iter(batch.iter().map(|_| UndoLog::new(&data)));
        let snapshot = read.clone();
        let shared_workers = workers.clone();
        let write = move |((fragment, fold), log)| {
            write_file(snapshot.clone(), fragment, fold, log, verify, shared_workers.clone())
        };
        let work = async {
            let written = workers.map(workers.threads(), batch.into_iter().zip(logs.clone()).collect(), write).await;
            let written = explain_missing_files(written, &read).await?;
            self.engine.start_stage("committing", 0)?;
            let changes = Vec::from_iter(written.iter().map(|each| each.change.clone()));
            Ok::<_, Error>((read.fold(&changes).await?, written))
        };
        let (committed, written) = match roll_back_on_failure(work.await, logs.clone()).await {
            Err(error)
                if error.kind() == ErrorKind::Conflict && error.conflict_reason() != Some(Conflict::TableReplaced) =>
            {
                self.report.replanned += logs.len() as u64;
                return Ok(read.refreshed().await?);
            }
            outcome => outcome?,
        };
        self.report.commits.push(committed.version());
        for (written, log) in written.into_iter().zip(logs) {
            if written.change.is_in(&committed) {
                self.report.fragments_folded += 1;
                self.report.files_folded += written.old_files;
                self.report.bytes_written += written.size_bytes;
                self.report.paths += written.paths;
            } else {
                self.report.replanned += 1;
                log.roll_back().await;
            }
        }
        Ok(committed)
    }
}

/// Each fold with the fragment that has its files, if one still does. A commit that keeps scan order gives it a new id.
fn with_fragments(snapshot: &Snapshot, folds: impl Iterator<Item = Fold>) -> Vec<(Fragment, Fold)> {
    let files =
        snapshot.fragments().iter().flat_map(|fragment| fragment.files().map(move |file| (file.path, fragment)));
    let fragment_of: HashMap<_, _> = files.collect();
    let with_fragment = |fold: Fold| {
        let fragment = *fragment_of.get(&fold.files[0])?;
        let has_all = fold.files.iter().all(|path| fragment.files().any(|file| file.path == *path));
        has_all.then(|| (fragment.clone(), fold))
    };
    folds.filter_map(with_fragment).collect()
}

async fn write_file(
    snapshot: Snapshot,
    fragment: Fragment,
    fold: Fold,
    log: UndoLog,
    verify: bool,
    workers: Workers,
) -> Result<Written> {
    let old = Vec::from_iter(fragment.files().filter(|file| fold.files.contains(&file.path)));
    // A struct's other children may be in a file that stays, or in none. The new file must not claim those.
    let schema = snapshot.schema().stored_in(&Vec::from_iter(old.iter().flat_map(|file| file.field_ids.clone())));
    // The version that held the values can hold them again, and goes together with the fragment's other files.
    let version = old.iter().map(|file| file.version).max().expect("a fold has files");
    let mut source = snapshot.files_of(&fragment)?;
    source.files.retain(|file| old.iter().any(|old| old.stored_name() == file.path));
    // Deleted rows are written too, since every other row has to keep its offset.
    let rows = fragment.physical_rows();
    let slices = [Slice::new(source, Vec::from([0..rows; 1]))];
    let (file, paths) =
        rewrite(log.store(), &snapshot.new_data_path(), &schema, &slices, &RewriteOptions::new(version), &workers)
            .await?;
    let size_bytes = file.size_bytes;
    let file = DataFile::from(file);
    let new = locate(log.store(), &file, rows, &slices[0]);
    check_blobs(&snapshot, &fragment, &FragmentReader::open(new.clone()).await?).await?;
    if verify {
        check_rewrite(schema.fields(), &slices, new, &workers).await?;
    }
    let change = FoldedFiles::new(&fragment, &fold.files, file);
    Ok(Written { change, old_files: old.len() as u64, size_bytes, paths })
}
