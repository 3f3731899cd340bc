//! Finds out what the planner needs and a manifest does not say, and plans.

use std::collections::{HashMap, HashSet};

use lancepack_fragment::{ErrorKind, Field, FileWriter, FragmentId, FragmentReader, Slice, dictionary_cuts};
use lancepack_plan::{Measured, Plan, PlanOptions, Storage, Survey, Task};
use lancepack_remap::IndexKind;
use lancepack_table::{Fragment, Snapshot, Table};

use crate::{Engine, Result};

impl Engine {
    /// Plans a compaction, or a migration if the options name a file version. It writes nothing.
    pub async fn plan(&self, table: &Table, options: &PlanOptions) -> Result<Plan> {
        if options.storage != Storage::Default {
            let instead = "use `compact`, which rewrites the sibling in one process";
            return Err(
                lancepack_table::Error::Balanced { operation: "planning tasks for the sibling", instead }.into()
            );
        }
        let snapshot = table.latest().await?;
        self.plan_on(&snapshot, &mut self.survey(&snapshot).await?, options).await
    }

    pub(crate) async fn plan_on(
        &self,
        snapshot: &Snapshot,
        survey: &mut Survey,
        options: &PlanOptions,
    ) -> Result<Plan> {
        self.enter("planning", 0)?;
        snapshot.check_writable()?;
        let mut plan = lancepack_plan::plan(snapshot, survey, options)?;
        // Index files are opened only when there is work, so that an idle run reads nothing but a manifest.
        if plan.tasks.is_empty() {
            return Ok(plan);
        }
        for segment in snapshot.segments() {
            if !segment.is_system() && !IndexKind::of(snapshot, segment).await?.is_remappable() {
                survey.unremappable.insert(segment.uuid());
            }
        }
        if !survey.unremappable.is_empty() {
            plan = lancepack_plan::plan(snapshot, survey, options)?;
        }
        let rewritten = || plan.tasks.iter().flat_map(|task| &task.fragments);
        let mut stuck = snapshot.segments().iter().filter(|segment| survey.unremappable.contains(&segment.uuid()));
        if stuck.any(|segment| rewritten().any(|&id| segment.covers(id))) {
            snapshot.check_coverage_may_shrink()?;
        }
        // Each cut moves the edges of later tasks, which may then need cuts of their own.
        let mut checked = HashSet::new();
        while snapshot.schema().has_narrow_dictionary_keys() {
            let tasks =
                plan.tasks.iter().filter(|task| task.fragments.len() > 1 && checked.insert(task.fragments.clone()));
            let cuts = self.dictionary_cuts(snapshot, tasks.cloned().collect()).await?;
            if cuts.is_empty() {
                break;
            }
            survey.dictionary_cuts.extend(cuts);
            plan = lancepack_plan::plan(snapshot, survey, options)?;
        }
        if let Some(version) = plan.migration {
            FileWriter::check(&snapshot.schema_for(version), version)?;
            snapshot.sibling().await?;
        }
        Ok(plan)
    }

    /// The fragments of `tasks` that must start a task of their own, or a dictionary column would outgrow its keys.
    ///
    /// A task would split such rows by itself, but then every later run would try to merge them again.
    async fn dictionary_cuts(&self, snapshot: &Snapshot, tasks: Vec<Task>) -> Result<Vec<FragmentId>> {
        let (read, workers) = (snapshot.clone(), self.workers.clone());
        let cuts_of = move |task: Task| {
            let (snapshot, workers) = (read.clone(), workers.clone());
            async move {
                let mut slices = Vec::new();
                for fragment in task.fragments.iter().filter_map(|&id| snapshot.fragment(id)) {
                    let live = snapshot.deletions(fragment).await?.live_ranges(fragment.physical_rows()).collect();
                    slices.push(Slice::new(snapshot.files_of(fragment)?, live));
                }
                let cuts = dictionary_cuts(snapshot.schema(), &slices, &workers).await?;
                Ok(Vec::from_iter(cuts.into_iter().map(|position| task.fragments[position])))
            }
        };
        match self.for_each(snapshot.table().store(), tasks, cuts_of).await {
            // Damage is for the task to report. A plan, and `inspect`, can do without these.
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(Vec::new()),
            cuts => Ok(cuts?.concat()),
        }
    }

    /// Measures the fragments whose size the manifest does not tell, or that have dropped columns.
    pub(crate) async fn survey(&self, snapshot: &Snapshot) -> Result<Survey> {
        let (mut survey, store) = (Survey::default(), snapshot.table().store());
        survey.balanced = snapshot.is_balanced().await?;
        let live: HashSet<i32> = snapshot.schema().all_fields().map(Field::id).collect();
        let has_dropped = |fragment: &Fragment| fragment.field_ids().any(|id| !live.contains(&id));
        let unclear =
            snapshot.fragments().iter().filter(|fragment| fragment.size_bytes().is_none() || has_dropped(fragment));
        let unclear: Vec<_> = unclear.map(|fragment| (fragment.clone(), has_dropped(fragment))).collect();
        let may_have_sidecars = snapshot.schema().all_fields().any(Field::is_blob_v2);
        let any_dropped = unclear.iter().any(|(_, dropped)| *dropped);
        let read = snapshot.clone();
        let measure = move |(fragment, has_dropped): (Fragment, bool)| {
            let snapshot = read.clone();
            async move { Ok((fragment.id(), measure(&snapshot, &fragment, has_dropped).await?)) }
        };
        survey.measured = self.for_each(store, unclear, measure).await?.into_iter().collect();
        if !may_have_sidecars && !any_dropped {
            return Ok(survey);
        }
        let mut sidecar_bytes: HashMap<String, u64> = HashMap::new();
        for entry in store.child("data")?.list("").await?.into_iter().filter(|entry| entry.path.ends_with(".blob")) {
            let stem = entry.path.rsplit_once('/').map_or("", |(stem, _)| stem);
            *sidecar_bytes.entry(format!("{stem}.lance")).or_default() += entry.size_bytes;
        }
        for fragment in snapshot.fragments() {
            let bytes: u64 = fragment.files().filter_map(|file| sidecar_bytes.get(&file.path).copied()).sum();
            let mut size = survey.size_of(fragment);
            size.size_bytes += bytes;
            size.unused_bytes += if may_have_sidecars { 0 } else { bytes };
            survey.measured.insert(fragment.id(), size);
        }
        Ok(survey)
    }
}

async fn measure(snapshot: &Snapshot, fragment: &Fragment, has_dropped: bool) -> Result<Measured> {
    let (mut files, mut measured) = (snapshot.files_of(fragment)?, Measured::default());
    for file in &mut files.files {
        if file.size_bytes.is_none() {
            file.size_bytes = Some(file.directory.size(&file.path).await?);
        }
        measured.size_bytes = measured.size_bytes.saturating_add(file.size_bytes.unwrap_or(0));
    }
    if has_dropped {
        measured.unused_bytes = FragmentReader::open(files).await?.unused_bytes(snapshot.schema().fields()).await?;
    }
    Ok(measured)
}
