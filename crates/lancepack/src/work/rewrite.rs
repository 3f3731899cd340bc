//! Runs one rewrite or one fold.

use lancepack_core::{Error as FileError, FileVersion};
use lancepack_fragment::{FragmentReader, RewriteOptions, Slice, check_rewrite, rewrite};
use lancepack_plan::{Fold, Outcome, PlanOptions, Task, TaskResult};
use lancepack_store::UndoLog;
use lancepack_table::{DataFile, Fragment, Snapshot};

use super::writer::{NewFiles, TaskWriter, locate};
use crate::files::check_blobs;
use crate::{Error, Result};

/// The live rows between two deleted ones are one range, which the steps of a rewrite hold several copies of.
const RANGE_BYTES: u64 = 40;

/// Writes the task's data files, and logs them in `files`.
pub(super) async fn run_rewrite(writer: &TaskWriter, task: Task, files: &UndoLog) -> Result<TaskResult> {
    let directory = &files.store().child("data")?;
    let bad = |problem| Error::BadTask { version: task.version, problem };
    let fragments = task.fragments.iter().map(|&id| writer.snapshot.fragment(id).cloned()).collect::<Option<Vec<_>>>();
    let fragments = fragments.ok_or_else(|| bad("it names a fragment that is not there"))?;
    let rows: u64 = fragments.iter().map(|fragment| u64::from(fragment.live_rows())).sum();
    if rows != task.output_rows.iter().copied().map(u64::from).sum::<u64>() || task.output_rows.contains(&0) {
        return Err(bad("its rows do not add up"));
    }
    let snapshot = writer.snapshot.clone();
    let read = async move |fragment| snapshot.deletions(&fragment).await;
    let deleted = writer.workers.map(directory.concurrency(1), fragments.clone(), read).await?;
    let ranges = fragments.iter().zip(&deleted).map(|(old, deleted)| deleted.live_ranges(old.physical_rows()).count());
    let _memory =
        writer.workers.reserve_input(RANGE_BYTES * ranges.sum::<usize>() as u64, "a task's deletions").await?;
    let mut versions = file_versions_to_try(&writer.snapshot, &task, &fragments)?.into_iter();
    let mut version = versions.next().expect("there is one");
    let mut output_rows = task.output_rows.clone();
    let mut first_refusal = None;
    // Only writing shows that values do not fit in a file version, or dictionaries in one file. Then we start over.
    loop {
        let inputs = writer.inputs_of_outputs(&fragments, &deleted, &output_rows)?;
        let error = match writer.write_all(&task, &inputs, version, directory).await {
            Ok(NewFiles { outputs, paths, permutation }) => {
                return Ok(TaskResult::new(task, &deleted, outputs, paths, permutation));
            }
            Err(error) => error,
        };
        match &error {
            Error::File { source: FileError::Unrepresentable { .. } } => {
                // If no version will do, the refusal that matters is that of the version which the table wants.
                let refusal = first_refusal.take().unwrap_or(error);
                let Some(next) = versions.next() else { return Err(refusal) };
                first_refusal = Some(refusal);
                version = next;
            }
            Error::File { source: FileError::DictionaryOverflow { .. } } => {
                let split = writer.split_for_dictionaries(&task, &inputs).await?;
                output_rows = Some(split).filter(|split| *split != output_rows).ok_or(error)?;
            }
            _ => return Err(error),
        }
        files.roll_back().await;
    }
}

/// The file versions to write, best first. Outside a migration, values that one cannot hold are given the next.
fn file_versions_to_try(snapshot: &Snapshot, task: &Task, fragments: &[Fragment]) -> Result<Vec<FileVersion>> {
    // A version that the user names comes before the config, also where the table is there already.
    let first = match task.migration.or(task.options.data_storage_version) {
        Some(version) => version,
        None => PlanOptions::configured_file_version(snapshot)?.unwrap_or(snapshot.file_version()),
    };
    if task.migration.is_some() || first == FileVersion::Legacy {
        return Ok(vec![first]);
    }
    let newest = fragments.iter().flat_map(Fragment::versions).max().unwrap_or(first);
    // A struct column that a fragment has no file for reads as null, which 2.0 cannot store.
    // 2.1 is for such a struct with blobs in a layout that 2.2 no longer has.
    let mut versions = vec![first];
    for version in [newest, newest.max(FileVersion::STABLE), newest.max(FileVersion::V2_1)] {
        if !versions.contains(&version) {
            versions.push(version);
        }
    }
    Ok(versions)
}

pub(super) async fn run_fold(writer: &TaskWriter, fold: &Fold, files: &UndoLog) -> Result<Outcome> {
    let TaskWriter { snapshot, workers, .. } = writer;
    let bad = || Error::BadTask { version: fold.version, problem: "it names files that are not there" };
    let fragment = snapshot.fragment(fold.fragment).ok_or_else(bad)?;
    let old = Vec::from_iter(fragment.files().filter(|file| fold.files.contains(&file.path)));
    // A struct's other children may be in a file that stays, or in none. The new file must not claim those children.
    let schema =
        snapshot.stored_schema().stored_in(&Vec::from_iter(old.iter().flat_map(|file| file.field_ids.clone())));
    // The file version that held the values can hold them again, and goes together with the fragment's other files.
    let options = RewriteOptions::new(old.iter().map(|file| file.version).max().ok_or_else(bad)?);
    let mut source = snapshot.files_of(fragment)?;
    source.files.retain(|file| old.iter().any(|old| old.stored_name() == file.path));
    // Deleted rows are written too, since every other row has to keep its offset.
    let rows = fragment.physical_rows();
    let slices = [Slice::new(source, Vec::from([0..rows; 1]))];
    let directory = files.store().child("data")?;
    let (file, paths) = rewrite(&directory, &snapshot.new_data_path(), &schema, &slices, &options, workers).await?;
    let file = DataFile::from(file);
    let new = locate(&directory, &file, rows, &slices[0]);
    check_blobs(snapshot, fragment, &FragmentReader::open(new.clone()).await?).await?;
    if fold.verify {
        check_rewrite(schema.fields(), &slices, new, workers).await?;
    }
    Ok(Outcome::Folded(file, paths))
}
