//! Writes the data files of one task, in one file version and with given rows in each.

use std::sync::Arc;

use futures::future::join_all;
use lancepack_core::FileVersion;
use lancepack_fragment::{
    DataFileRef, Field, FragmentFiles, PathBytes, RewriteOptions, Schema, Slice, check_reordering, check_rewrite,
    dictionary_file_rows, rewrite,
};
use lancepack_plan::{Output, Reason, Task};
use lancepack_rows::{DeletionVector, FragmentId, Permutation, RowMoves, Share};
use lancepack_sort::{Order, sort};
use lancepack_store::{Store, Workers};
use lancepack_table::{DataFile, Fragment, Sibling, Snapshot};

use crate::{Error, Result};

/// With this much for each thread, what a task leaves unused is enough for the inputs and the upload of another file.
const POOL_BYTES_FOR_TWO_OUTPUTS: u64 = 256 << 20;

pub(super) struct TaskWriter {
    pub snapshot: Snapshot,
    /// The sibling of a balanced table that is being migrated, whose blobs move into the new fragments.
    pub sibling: Option<Sibling>,
    pub workers: Workers,
}

/// The rows that one old fragment gives to one new one.
pub(super) type Input = (Fragment, Slice);

fn slices_of(inputs: &[Input]) -> Vec<Slice> {
    inputs.iter().map(|(_, slice)| slice.clone()).collect()
}

fn row_count(inputs: &[Input]) -> u32 {
    inputs.iter().map(|(_, slice)| slice.row_count() as u32).sum()
}

/// The files of one attempt at a task.
#[derive(Default)]
pub(super) struct NewFiles {
    pub outputs: Vec<Output>,
    pub paths: PathBytes,
    pub permutation: Option<Permutation>,
}

impl TaskWriter {
    /// The rows of smaller outputs, after an output had more dictionary values than its keys can number.
    ///
    /// An output is cut where the distinct values of its inputs exceed the keys. If no such place exists, or if the
    /// task sorts and the order of rows is not known yet, each output is halved.
    pub(super) async fn split_for_dictionaries(&self, task: &Task, outputs: &[Vec<Input>]) -> Result<Vec<u32>> {
        let mut output_rows = Vec::new();
        for inputs in outputs {
            let file_rows = match task.sorts {
                true => vec![row_count(inputs).into()],
                false => dictionary_file_rows(self.snapshot.schema(), &slices_of(inputs), &self.workers).await?,
            };
            output_rows.extend(file_rows.into_iter().map(|rows| rows as u32));
        }
        if output_rows.len() == outputs.len() {
            let halves = output_rows.into_iter().flat_map(|rows| [rows.div_ceil(2), rows / 2]);
            output_rows = halves.filter(|&rows| rows > 0).collect();
        }
        Ok(output_rows)
    }

    /// For each output, the old fragments that fill it and their rows, unless a sort then moves them.
    pub(super) fn inputs_of_outputs(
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

    pub(super) async fn write_all(
        &self,
        task: &Task,
        inputs_of_outputs: &[Vec<Input>],
        version: FileVersion,
        directory: &Store,
    ) -> Result<NewFiles> {
        let schema =
            task.migration.map_or_else(|| self.snapshot.schema().clone(), |version| self.snapshot.schema_for(version));
        let mut options = RewriteOptions::new(version);
        options.recompresses = task.options.reencodes();
        options.scrubs = task.reasons.contains(&Reason::Purge);
        options.copies_managed_blobs = task.reasons.contains(&Reason::DeadBlobs);
        if task.sorts {
            return self.write_sorted(task, inputs_of_outputs, &schema, &options, directory).await;
        }
        let mut rows_before = 0;
        let mut writes = inputs_of_outputs.iter().map(|inputs| {
            rows_before += u64::from(row_count(inputs));
            self.write_output(task, (inputs, rows_before - u64::from(row_count(inputs))), &schema, &options, directory)
        });
        // A file starts by only reading and ends by only writing. With two at once, a bucket's link is idle half as often.
        let has_room = self.workers.pool_bytes() / self.workers.threads() as u64 >= POOL_BYTES_FOR_TWO_OUTPUTS;
        let at_once = if has_room && !directory.is_local() { 2 } else { 1 };
        let mut written = NewFiles::default();
        while written.outputs.len() < inputs_of_outputs.len() {
            let next = Vec::from_iter(writes.by_ref().take(at_once));
            for outcome in join_all(next).await {
                let (output, paths) = outcome?;
                written.outputs.push(output);
                written.paths += paths;
            }
        }
        Ok(written)
    }

    /// Writes the files of the new fragment that follows `rows_before` of the task's new rows.
    async fn write_output(
        &self,
        task: &Task,
        (inputs, rows_before): (&[Input], u64),
        schema: &Schema,
        options: &RewriteOptions,
        directory: &Store,
    ) -> Result<(Output, PathBytes)> {
        let (rows, mut files, mut paths) = (row_count(inputs), Vec::new(), PathBytes::default());
        for (schema, slices) in self.files_of_output(schema, inputs).await? {
            let path = self.new_data_path(task, rows_before);
            let (file, bytes) = rewrite(directory, &path, &schema, &slices, options, &self.workers).await?;
            assert_eq!(file.rows, u64::from(rows), "a file has the rows of its slices");
            let file = DataFile::from(file);
            if task.options.verify {
                let new = locate(directory, &file, rows, &slices[0]);
                check_rewrite(schema.fields(), &slices, new, &self.workers).await?;
            }
            files.push(file);
            paths += bytes;
        }
        Ok((Output { rows, files }, paths))
    }

    async fn write_sorted(
        &self,
        task: &Task,
        inputs_of_outputs: &[Vec<Input>],
        schema: &Schema,
        options: &RewriteOptions,
        directory: &Store,
    ) -> Result<NewFiles> {
        let bad = |problem| Error::BadTask { version: task.version, problem };
        let order = task.place.as_ref().and_then(|place| Order::from_code(&place.order, schema));
        let order = order.ok_or_else(|| bad("it names no order that the table can have"))?;
        let Ok([(schema, slices)]) =
            <[_; 1]>::try_from(self.files_of_output(schema, &inputs_of_outputs.concat()).await?)
        else {
            return Err(bad("it sorts a balanced table"));
        };
        let mut rows_before = 0u32;
        let mut outputs = Vec::new();
        for rows in inputs_of_outputs.iter().map(|inputs| row_count(inputs)) {
            outputs.push((self.new_data_path(task, rows_before.into()), rows));
            rows_before = rows_before.checked_add(rows).ok_or_else(|| bad("it has too many rows for one sort"))?;
        }
        let sorted = sort(directory, &outputs, &schema, &slices, &order, options, &self.workers).await?;
        let outputs = Vec::from_iter(
            sorted.files.into_iter().map(|file| Output { rows: file.rows as u32, files: vec![file.into()] }),
        );
        if task.options.verify {
            let new =
                outputs.iter().map(|output| locate(directory, &output.files[0], output.rows, &slices[0])).collect();
            check_reordering(directory, schema.fields(), &slices, &sorted.permutation, new, &self.workers).await?;
        }
        Ok(NewFiles { outputs, paths: sorted.paths, permutation: Some(sorted.permutation) })
    }

    /// A name for the file that follows `rows_before` of the task's new rows.
    fn new_data_path(&self, task: &Task, rows_before: u64) -> String {
        task.stamps_after(rows_before).applied_to(&self.snapshot.new_data_path())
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
            files.insert(0, (schema.with_fields(own), slices_of(inputs)));
        }
        Ok(files)
    }
}

/// Describes a new, uncommitted file as a fragment, so that it can be read back. Blobs use the base paths of `source`.
pub(crate) fn locate(directory: &Store, file: &DataFile, rows: u32, source: &Slice) -> FragmentFiles {
    let mut located = DataFileRef::new(directory.clone(), &file.path, file.field_ids.clone());
    located.size_bytes = file.size_bytes;
    let mut fragment = FragmentFiles::new(vec![located], rows);
    fragment.bases = source.fragment.bases.clone();
    fragment
}
