//! The roles that run our own operations, and the role that gives them files to fold.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use lancepack::arrow::array::AsArray;
use lancepack::arrow::datatypes::Int64Type;
use lancepack::*;
use lancepack_fragment::{FileReader, RewriteOptions, Slice, rewrite};
use lancepack_store::Workers;
use lancepack_table::{Mend, Snapshot, Version};

use super::model::{self, Intent};
use super::store::{Connection, Event};
use super::{Simulation, engine};

/// Runs work as a cluster's worker would: it gets the work as text, and reads the table for itself.
#[derive(Debug)]
struct Cluster(Table);

#[async_trait]
impl Executor for Cluster {
    async fn run(&self, work: Work) -> Result<WorkResult> {
        let result = engine()?.run_work(&self.0, Work::from_json(&work.to_json())?).await?;
        Ok(WorkResult::from_json(&result.to_json())?)
    }

    fn parallelism(&self) -> usize {
        2
    }

    /// Every task is then worth a commit, so that work runs during commits.
    fn batch_bytes(&self) -> Option<u64> {
        Some(1)
    }
}

impl Simulation {
    pub(super) fn engine_for(&self, table: &Table) -> Result<Engine> {
        Ok(if self.world.chance(0.3) { engine()?.with_executor(Arc::new(Cluster(table.clone()))) } else { engine()? })
    }

    pub(super) fn plan_options(&self) -> PlanOptions {
        let world = &self.world;
        let mut options = PlanOptions::default();
        options.target_rows_per_fragment = Some(4 + world.below(40));
        options.force_rewrite = world.chance(0.3);
        options.preserve_order = world.chance(0.3);
        if !options.preserve_order && world.chance(0.4) {
            match world.below(3) {
                0 => options.cluster_by = Some("id, text".into()),
                _ => options.sort_by = Some(model::SORT_BY.into()),
            }
        }
        options.defer_index_remap = Some(world.chance(0.3));
        options.max_data_files_per_fragment = world.chance(0.7).then_some(1);
        options.scope =
            options.max_data_files_per_fragment.and(world.chance(0.2).then_some(lancepack_plan::Scope::RepackColumns));
        options
    }

    /// Returns the versions that it reported as its own.
    pub(super) async fn optimize(&self, engine: &Engine, table: &Table, plan: PlanOptions) -> Result<Vec<Version>> {
        let mut index = IndexOptions::default();
        index.max_rows_per_segment = self.world.chance(0.5).then(|| 4 + self.world.below(20));
        let commits = if self.world.chance(0.4) {
            engine.index(table, &index).await?.commits
        } else {
            let mut options = OptimizeOptions::default();
            options.plan = plan;
            options.index = Some(index);
            let report = engine.optimize(table, &options).await?;
            self.achieved.folds.fetch_add(report.compaction.fragments_folded, Relaxed);
            [report.compaction.commits, report.indexing.commits].concat()
        };
        self.achieved.commits.fetch_add(commits.len() as u64, Relaxed);
        Ok(commits)
    }

    pub(super) async fn create_index(&self, engine: &Engine, table: &Table) -> Result<Vec<Version>> {
        let mut options = CreateIndexOptions::default();
        options.replace = true;
        options.max_rows_per_segment = self.world.chance(0.5).then(|| 4 + self.world.below(20));
        Ok(engine.create_index(table, "id", "BITMAP", &options).await?.commits)
    }

    /// After a purge that calls itself complete, no data file may have a row that had been deleted when it began.
    pub(super) async fn purge(&self, engine: &Engine, table: &Table, connection: &Connection) -> Result<Vec<Version>> {
        let mut options = PurgeOptions::default();
        options.delete_unverified = self.has_stopped_writers.load(Relaxed);
        let report = engine.purge(table, &options).await?;
        if !report.kept_by.is_empty() {
            return Ok(report.commits);
        }
        self.achieved.complete_purges.fetch_add(1, Relaxed);
        let mut deleted = BTreeSet::new();
        for event in &self.world.events.lock().unwrap()[..connection.first_event] {
            if let Event::Committed(_, Intent::Delete(ids)) = event {
                deleted.extend(ids.iter().copied());
            }
        }
        self.check_no_file_has(|id| deleted.contains(id)).await;
        Ok(report.commits)
    }

    pub(super) async fn check_no_file_has(&self, is_gone: impl Fn(&i64) -> bool) {
        let files = self.store(Arc::new(self.world.live.fork()));
        for entry in files.list("data").await.unwrap() {
            let file = FileReader::open(&files, &entry.path).await.unwrap();
            let batch = file.read(0..file.rows()).await.unwrap();
            let ids = batch.column_by_name("id").into_iter().flat_map(|ids| ids.as_primitive::<Int64Type>().values());
            let texts = batch.column_by_name("text").into_iter().flat_map(|texts| texts.as_string::<i32>().iter());
            let mut found = ids.copied().chain(texts.map(|text| text.unwrap()["row ".len()..].parse().unwrap()));
            assert_eq!(found.find(&is_gone), None, "a row is left in {}", entry.path);
        }
    }

    /// Writes each column of a fragment to a file of its own. Returns the new version, if there was a fragment.
    pub(super) async fn split(&self, snapshot: &Snapshot) -> Result<Option<Version>> {
        let position = self.world.below(snapshot.fragments().len().max(1) as u64) as usize;
        let Some(fragment) = snapshot.fragments().get(position) else { return Ok(None) };
        let slices = [Slice::new(snapshot.files_of(fragment)?, Vec::from([0..fragment.physical_rows(); 1]))];
        let (data, workers) = (snapshot.table().store().child("data")?, Workers::new(1, u64::MAX)?);
        let options = RewriteOptions::new(fragment.versions().next().unwrap());
        let mut replaced = Vec::from_iter(fragment.files().map(|file| file.path));
        let mut mend = Mend::of(snapshot);
        for field in snapshot.schema().fields() {
            let schema = snapshot.schema().with_fields(vec![field.clone()]);
            let (file, _) = rewrite(&data, &snapshot.new_data_path(), &schema, &slices, &options, &workers).await?;
            mend.replace_files(position, &std::mem::take(&mut replaced), Some(file.into()));
        }
        Ok(Some(mend.commit().await?.version()))
    }
}
