//! Runs a task: reads its fragments and writes their live rows to new data files.

use std::ops::Range;
use std::sync::Arc;

use lancepack_fragment::{DataFileRef, DeletionVector, Field, FileVersion, FragmentFiles, PathBytes, RewriteOptions};
use lancepack_fragment::{Error as FileError, ErrorKind, Schema, Slice, Store, Workers, check_rewrite};
use lancepack_fragment::{dictionary_cuts, rewrite};
use lancepack_plan::{Output, PlanOptions, Task, TaskResult};
use lancepack_table::internal::Sibling;
use lancepack_table::{DataFile, Fragment, Snapshot, Table};

use crate::engine::manifest_bytes;
use crate::{Engine, Error, Result};

/// A result, and the means to remove its files if they are this process's to remove.
pub(crate) struct Written {
    pub result: TaskResult,
    pub files: Option<Store>,
}

impl Written {
    pub(crate) async fn discard(&self) {
        if let Some(files) = &self.files {
            files.discard_written().await;
        }
    }
}

/// After a failure, removes what was written through `directories`, unless a manifest might name it.
pub(crate) async fn or_discard<T>(outcome: Result<T>, directories: Vec<Store>) -> Result<T> {
    if outcome.as_ref().is_err_and(|error| !error.may_have_committed()) {
        for directory in directories {
            directory.discard_written().await;
        }
    }
    outcome
}

/// The version of `table` that a task was planned on.
pub(crate) async fn planned_snapshot(table: &Table, task: &Task) -> Result<Snapshot> {
    let other =
        || Error::OtherTable { table: table.store().uri(), planned_on: task.table.clone(), version: task.version };
    match table.at(task.version).await {
        Ok(snapshot) if task.reads(&snapshot) => Ok(snapshot),
        // The table was made anew, or a slow writer took the version's name again after a cleanup.
        Ok(_) if task.table == table.store().uri() => {
            Err(Error::conflict(task.version, "it is no longer the version that the work was planned on"))
        }
        Ok(_) => Err(other()),
        Err(lancepack_table::Error::NoSuchVersion { .. }) => match task.version < table.latest_version().await? {
            true => Err(Error::conflict(task.version, "the work was planned on it, and it has been cleaned up")),
            false => Err(other()),
        },
        Err(error) => Err(error.into()),
    }
}

impl Engine {
    /// Runs a task of `table`. It writes data files, and commits nothing. If it fails, it removes them.
    pub async fn run(&self, table: &Table, task: &Task) -> Result<TaskResult> {
        let snapshot = planned_snapshot(table, task).await?;
        snapshot.check_writable()?;
        self.enter("rewriting", task.live_bytes)?;
        Ok(self.run_all(&snapshot, vec![task.clone()]).await?.remove(0).result)
    }

    /// Runs tasks side by side. If one fails, the files of all are removed.
    pub(crate) async fn run_all(&self, snapshot: &Snapshot, tasks: Vec<Task>) -> Result<Vec<Written>> {
        let data = snapshot.table().store().child("data")?;
        let workers = self.workers_for(&data, manifest_bytes(snapshot), "rewriting this table")?;
        let folds = tasks.iter().any(|task| task.migration.is_some());
        let sibling = if folds { snapshot.sibling().await? } else { None };
        let directories: Vec<_> = tasks.iter().map(|_| data.tracked()).collect();
        let runner = Arc::new(Runner { snapshot: snapshot.clone(), sibling, workers: workers.clone() });
        let run = move |(task, directory): (Task, Store)| {
            let runner = runner.clone();
            async move { Ok::<_, Error>(Written { result: runner.run(task, &directory).await?, files: Some(directory) }) }
        };
        let outcome = workers.map(workers.threads(), tasks.into_iter().zip(directories.clone()).collect(), run).await;
        match or_discard(outcome, directories).await {
            // The files went with the version, to a cleanup or with the whole table. That is no damage.
            Err(error) if error.kind() == ErrorKind::Damaged && !snapshot.is_stored().await? => {
                Err(Error::conflict(snapshot.version(), "the work was planned on it, and it is gone"))
            }
            outcome => outcome,
        }
    }
}

struct Runner {
    snapshot: Snapshot,
    sibling: Option<Sibling>,
    workers: Workers,
}

/// The rows that one old fragment gives to one new one.
type Share = (Fragment, Slice);

fn row_count(shares: &[Share]) -> u32 {
    shares.iter().map(|(_, slice)| slice.row_count() as u32).sum()
}

impl Runner {
    async fn run(&self, task: Task, directory: &Store) -> Result<TaskResult> {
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
        let mut versions = self.versions(&task, &fragments)?.into_iter();
        let mut version = versions.next().expect("there is one");
        let mut output_rows = task.output_rows.clone();
        loop {
            let cuts = self.cut(&fragments, &deleted, &output_rows)?;
            let error = match self.write_all(&task, &cuts, version, directory).await {
                Ok((outputs, paths)) => return Ok(TaskResult::new(task, &deleted, outputs, paths)),
                Err(error) => error,
            };
            match &error {
                Error::File { source: FileError::Unrepresentable { .. } } => version = versions.next().ok_or(error)?,
                Error::File { source: FileError::DictionaryOverflow { .. } } => {
                    let split = self.split_for_dictionaries(&cuts).await?;
                    output_rows = Some(split).filter(|split| *split != output_rows).ok_or(error)?;
                }
                _ => return Err(error),
            }
            directory.discard_written().await;
        }
    }

    /// The file versions to try. Outside a migration, values that the first cannot hold get another.
    fn versions(&self, task: &Task, fragments: &[Fragment]) -> Result<Vec<FileVersion>> {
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
    /// They are cut between old fragments if that is where values add up. Otherwise each is halved, since one old
    /// fragment has too many, or the new one has too many pages.
    async fn split_for_dictionaries(&self, outputs: &[Vec<Share>]) -> Result<Vec<u32>> {
        let mut output_rows = Vec::new();
        for shares in outputs {
            let slices: Vec<_> = shares.iter().map(|(_, slice)| slice.clone()).collect();
            let cuts = dictionary_cuts(self.snapshot.schema(), &slices, &self.workers).await?;
            let edges = [&[0], &cuts[..], &[slices.len()]].concat();
            output_rows.extend(edges.windows(2).map(|edge| row_count(&shares[edge[0]..edge[1]])));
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

    /// Deals the live rows out to the outputs.
    fn cut(&self, fragments: &[Fragment], deleted: &[DeletionVector], output_rows: &[u32]) -> Result<Vec<Vec<Share>>> {
        let (mut outputs, mut sizes, mut room) = (Vec::<Vec<Share>>::new(), output_rows.iter(), 0);
        for (fragment, deleted) in fragments.iter().zip(deleted) {
            let files = Arc::new(self.snapshot.files_of(fragment)?);
            for mut live in deleted.live_ranges(fragment.physical_rows()) {
                while !live.is_empty() {
                    if room == 0 {
                        room = *sizes.next().expect("the rows add up");
                        outputs.push(Vec::new());
                    }
                    let taken: Range<u32> = live.start..live.end.min(live.start.saturating_add(room));
                    (live.start, room) = (taken.end, room - (taken.end - taken.start));
                    let shares = outputs.last_mut().expect("one was started");
                    match shares.last_mut().filter(|(_, slice)| Arc::ptr_eq(&slice.fragment, &files)) {
                        Some((_, slice)) => slice.rows.push(taken),
                        None => shares.push((fragment.clone(), Slice::new(files.clone(), vec![taken]))),
                    }
                }
            }
        }
        Ok(outputs)
    }

    async fn write_all(
        &self,
        task: &Task,
        cuts: &[Vec<Share>],
        version: FileVersion,
        directory: &Store,
    ) -> Result<(Vec<Output>, PathBytes)> {
        let schema =
            task.migration.map_or_else(|| self.snapshot.schema().clone(), |version| self.snapshot.schema_for(version));
        let (mut outputs, mut paths) = (Vec::new(), PathBytes::default());
        for shares in cuts {
            let rows = row_count(shares);
            let mut files = Vec::new();
            for (schema, slices) in self.files_of_output(&schema, shares).await? {
                let (path, options) = (self.snapshot.new_data_path(), RewriteOptions::new(version));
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

    /// The columns and the sources of each file of one new fragment. Each column of a sibling gets its own.
    async fn files_of_output(&self, schema: &Schema, shares: &[Share]) -> Result<Vec<(Schema, Vec<Slice>)>> {
        let (mut files, mut own) = (Vec::new(), Vec::new());
        for (field, stored) in schema.fields().iter().zip(self.snapshot.schema().fields()) {
            if let Some(sibling) = self.sibling.as_ref().filter(|sibling| sibling.holds(stored)) {
                let mut slices = Vec::new();
                for (fragment, slice) in shares {
                    slices.extend(sibling.slices(&self.snapshot, fragment, stored, &slice.rows).await?);
                }
                files.push((schema.with_fields(vec![field.clone()]), slices));
            // A column that no source has stays without a file.
            } else if shares.iter().any(|(_, slice)| slice.fragment.has(stored)) {
                own.push(field.clone());
            }
        }
        if own.is_empty() && files.is_empty() {
            own = Vec::<Field>::from(schema.fields());
        }
        if !own.is_empty() {
            files.insert(0, (schema.with_fields(own), shares.iter().map(|(_, slice)| slice.clone()).collect()));
        }
        Ok(files)
    }
}

/// Where the files of a fragment that is not committed yet are.
fn locate(directory: &Store, files: &[DataFile], rows: u32) -> FragmentFiles {
    let locate = |file: &DataFile| DataFileRef::new(directory.clone(), &file.path, file.field_ids.clone());
    FragmentFiles::new(files.iter().map(locate).collect(), rows)
}
