//! Runs one task.

use std::sync::Arc;

use lancepack_fragment::{DataFileRef, DeletionVector, Field, FileVersion, FragmentFiles, FragmentId, PathBytes};
use lancepack_fragment::{Error as FileError, RewriteOptions, RowMoves, Schema, Share, Slice, Store, UndoLog, Workers};
use lancepack_fragment::{check_rewrite, dictionary_file_rows, rewrite};
use lancepack_plan::{Output, PlanOptions, Task, TaskResult};
use lancepack_table::{DataFile, Fragment, Sibling, Snapshot};

use crate::{Error, Result};

pub(super) struct TaskRunner {
    pub snapshot: Snapshot,
    /// The sibling of a balanced table that is being migrated, whose blobs move into the new fragments.
    pub sibling: Option<Sibling>,
    pub workers: Workers,
}

/// The rows that one old fragment gives to one new one.
type Input = (Fragment, Slice);

fn row_count(inputs: &[Input]) -> u32 {
    inputs.iter().map(|(_, slice)| slice.row_count() as u32).sum()
}

impl TaskRunner {
    /// Writes the task's data files through `files`, which is a log for the directory of data files.
    pub(super) async fn run(&self, task: Task, files: &UndoLog) -> Result<TaskResult> {
        let directory = files.store();
        let bad = |problem| Error::BadTask { version: task.version, problem };
        let fragments =
            task.fragments.iter().map(|&id| self.snapshot.fragment(id).cloned()).collect::<Option<Vec<_>>>();
        let fragments = fragments.ok_or_else(|| bad("it names a fragment that is not there"))?;
        let rows: u64 = fragments.iter().map(|fragment| u64::from(fragment.live_rows())).sum();
        if rows != task.output_rows.iter().copied().map(u64::from).sum::<u64>() || task.output_rows.contains(&0) {
            return Err(bad("its rows do not add up"));
        }
        let snapshot = self.snapshot.clone();
        let read = move |fragment: Fragment| {
            let snapshot = snapshot.clone();
            async move { snapshot.deletions(&fragment).await }
        };
        let deleted = self.workers.map(directory.concurrency(1), fragments.clone(), read).await?;
        let mut versions = self.file_versions_to_try(&task, &fragments)?.into_iter();
        let mut version = versions.next().expect("there is one");
        let mut output_rows = task.output_rows.clone();
        let mut first_refusal = None;
        // Only writing shows that values do not fit in a file version, or dictionaries in one file. Then we start over.
        loop {
            let inputs = self.inputs_of_outputs(&fragments, &deleted, &output_rows)?;
            let error = match self.write_all(&task, &inputs, version, directory).await {
                Ok((outputs, paths)) => return Ok(TaskResult::new(task, &deleted, outputs, paths)),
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
                    let split = self.split_for_dictionaries(&inputs).await?;
                    output_rows = Some(split).filter(|split| *split != output_rows).ok_or(error)?;
                }
                _ => return Err(error),
            }
            files.roll_back().await;
        }
    }

    /// The file versions to write, best first. Outside a migration, values that one cannot hold are given the next.
    fn file_versions_to_try(&self, task: &Task, fragments: &[Fragment]) -> Result<Vec<FileVersion>> {
        // A version that the user names comes before the config, also where the table is there already.
        let first = match task.migration.or(task.options.data_storage_version) {
            Some(version) => version,
            None => PlanOptions::configured_file_version(&self.snapshot)?.unwrap_or(self.snapshot.file_version()),
        };
        if task.migration.is_some() || first == FileVersion::Legacy {
            return Ok(vec![first]);
        }
        let newest = fragments.iter().flat_map(Fragment::versions).max().unwrap_or(first);
        // A struct column that a fragment has no file for reads as null, which 2.0 cannot store.
        let others = [newest, newest.max(FileVersion::STABLE)].into_iter().filter(|version| *version != first);
        let mut versions: Vec<_> = std::iter::once(first).chain(others).collect();
        versions.dedup();
        Ok(versions)
    }

    /// Smaller outputs, after one had more dictionary values than its keys can number.
    ///
    /// They are cut where values add up. If they do nowhere, a new fragment has too many pages, and each is halved.
    async fn split_for_dictionaries(&self, outputs: &[Vec<Input>]) -> Result<Vec<u32>> {
        let mut output_rows = Vec::new();
        for inputs in outputs {
            let slices: Vec<_> = inputs.iter().map(|(_, slice)| slice.clone()).collect();
            let file_rows = dictionary_file_rows(self.snapshot.schema(), &slices, &self.workers).await?;
            output_rows.extend(file_rows.into_iter().map(|rows| rows as u32));
        }
        if output_rows.len() == outputs.len() {
            output_rows = output_rows
                .into_iter()
                .flat_map(|rows| [rows.div_ceil(2), rows / 2])
                .filter(|&rows| rows > 0)
                .collect();
        }
        Ok(output_rows)
    }

    /// For each output, the old fragments that fill it and their rows.
    fn inputs_of_outputs(
        &self,
        fragments: &[Fragment],
        deleted: &[DeletionVector],
        output_rows: &[u32],
    ) -> Result<Vec<Vec<Input>>> {
        let files = fragments.iter().map(|fragment| Ok(Arc::new(self.snapshot.files_of(fragment)?)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let old = fragments.iter().zip(deleted).map(|(old, deleted)| (old.id(), old.physical_rows(), deleted.clone()));
        // The outputs get their ids at the commit, and the order of their rows does not depend on those.
        let new = output_rows.iter().map(|&rows| (FragmentId(0), rows));
        let input =
            |share: Share| (fragments[share.source].clone(), Slice::new(files[share.source].clone(), share.rows));
        let moves = RowMoves::new(old.collect(), new.collect());
        Ok(moves.shares().map(|shares| shares.into_iter().map(input).collect()).collect())
    }

    async fn write_all(
        &self,
        task: &Task,
        inputs_of_outputs: &[Vec<Input>],
        version: FileVersion,
        directory: &Store,
    ) -> Result<(Vec<Output>, PathBytes)> {
        let schema =
            task.migration.map_or_else(|| self.snapshot.schema().clone(), |version| self.snapshot.schema_for(version));
        let mut outputs = Vec::new();
        let mut paths = PathBytes::default();
        for inputs in inputs_of_outputs {
            let rows = row_count(inputs);
            let mut files = Vec::new();
            for (schema, slices) in self.files_of_output(&schema, inputs).await? {
                let path = self.snapshot.new_data_path();
                let options = RewriteOptions::new(version);
                let (file, bytes) = rewrite(directory, &path, &schema, &slices, &options, &self.workers).await?;
                assert_eq!(file.rows, u64::from(rows), "a file has the rows of its slices");
                let file = DataFile::from(file);
                if task.options.verify {
                    let mut new = locate(directory, std::slice::from_ref(&file), rows);
                    new.bases = slices[0].fragment.bases.clone();
                    check_rewrite(schema.fields(), &slices, new, &self.workers).await?;
                }
                files.push(file);
                paths += bytes;
            }
            outputs.push(Output::new(rows, files));
        }
        Ok((outputs, paths))
    }

    /// The columns and the sources of each file of one new fragment. Each column of a sibling gets a file to itself.
    async fn files_of_output(&self, schema: &Schema, inputs: &[Input]) -> Result<Vec<(Schema, Vec<Slice>)>> {
        let mut files = Vec::new();
        let mut own = Vec::new();
        for (field, stored) in schema.fields().iter().zip(self.snapshot.schema().fields()) {
            if let Some(sibling) = self.sibling.as_ref().filter(|sibling| sibling.holds(stored)) {
                let mut slices = Vec::new();
                for (fragment, slice) in inputs {
                    slices.extend(sibling.slices(&self.snapshot, fragment, stored, &slice.rows).await?);
                }
                files.push((schema.with_fields(vec![field.clone()]), slices));
            } else if inputs.iter().any(|(_, slice)| slice.fragment.has(stored)) {
                // A column that none of the old fragments has a file for stays without one.
                own.push(field.clone());
            }
        }
        if own.is_empty() && files.is_empty() {
            own = Vec::<Field>::from(schema.fields());
        }
        if !own.is_empty() {
            files.insert(0, (schema.with_fields(own), inputs.iter().map(|(_, slice)| slice.clone()).collect()));
        }
        Ok(files)
    }
}

/// Where the files of a fragment that is not committed yet are.
fn locate(directory: &Store, files: &[DataFile], rows: u32) -> FragmentFiles {
    let locate = |file: &DataFile| DataFileRef::new(directory.clone(), &file.path, file.field_ids.clone());
    FragmentFiles::new(files.iter().map(locate).collect(), rows)
}
