//! Turns task results into one commit: rebase, reserve ids, remap indices, and only then race.

use std::collections::{BTreeMap, HashSet};

use lancepack_fragment::{ErrorKind, FileVersion, FragmentId, FragmentReader, Store};
use lancepack_plan::{PlanOptions, TaskResult};
use lancepack_table::{Fragment, Group, Snapshot, Table};

use crate::engine::manifest_bytes;
use crate::indices::{Kinds, Remapped};
use crate::run::{Written, or_discard, planned_snapshot};
use crate::{Engine, Error, Report, Result, Stats};

/// How often a commit starts over because an index or the order of fragments changed under it.
const ROUNDS: u32 = 6;

/// A result on its way into the table.
pub(crate) struct Pending {
    pub written: Written,
    pub group: Group,
}

impl Pending {
    pub(crate) fn new(planned: &Snapshot, written: Written) -> Result<Self> {
        let new: Vec<_> = written.result.outputs.iter().map(|output| (output.rows, output.files.clone())).collect();
        Ok(Self { group: Group::new(planned, written.result.dropped_rows()?, &new)?, written })
    }

    pub(crate) fn directories(all: &[Self]) -> Vec<Store> {
        all.iter().filter_map(|pending| pending.written.files.clone()).collect()
    }
}

/// One commit in the making.
pub(crate) struct Landing<'a> {
    pub engine: &'a Engine,
    pub options: PlanOptions,
    pub migration: Option<FileVersion>,
    /// Whether a result that another writer has overtaken is dropped. Otherwise it fails the commit.
    pub drops_conflicts: bool,
    pub pending: Vec<Pending>,
    pub kinds: Kinds,
    pub report: &'a mut Report,
}

impl Engine {
    /// Commits results of `table`'s tasks, in any order, as one version. Indices are remapped here.
    ///
    /// A result that is in the table already is skipped. After an error the results' files are still there.
    pub async fn commit(&self, table: &Table, results: &[TaskResult]) -> Result<Report> {
        self.commit_results(table, results, false).await
    }

    /// The same, but results that another writer has overtaken are left out, and counted as
    /// [`replanned`](Report::replanned). Plan again for those.
    pub async fn commit_what_holds(&self, table: &Table, results: &[TaskResult]) -> Result<Report> {
        self.commit_results(table, results, true).await
    }

    async fn commit_results(&self, table: &Table, results: &[TaskResult], drops_conflicts: bool) -> Result<Report> {
        self.enter("checking results", 0)?;
        let latest = table.latest().await?;
        latest.check_writable()?;
        let mut report = Report::starting(&latest, &self.survey(&latest).await?);
        let Some(first) = results.first() else { return Ok(report) };
        if results.iter().any(|result| result.task.migration != first.task.migration) {
            return Err(Error::MixedResults);
        }
        let in_table: HashSet<String> =
            latest.fragments().iter().flat_map(Fragment::files).map(|file| file.path).collect();
        let (mut planned, mut pending, mut seen) = (BTreeMap::new(), Vec::new(), HashSet::new());
        for result in results {
            let (task, file) = (&result.task, result.outputs.iter().flat_map(|output| &output.files).next());
            if !seen.insert((task.version, &task.fragments, file.map(|file| &file.path))) {
                continue;
            }
            let is_in_table = match file {
                Some(_) => {
                    result.outputs.iter().flat_map(|output| &output.files).any(|file| in_table.contains(&file.path))
                }
                None => {
                    task.version < latest.version()
                        && task.migration.is_none()
                        && task.fragments.iter().all(|&id| latest.fragment(id).is_none())
                }
            };
            if is_in_table {
                report.already_committed += 1;
                continue;
            }
            if !planned.get(&task.version).is_some_and(|snapshot| task.reads(snapshot)) {
                planned.insert(task.version, planned_snapshot(table, task).await?);
            }
            if !task.fragments.is_empty() {
                pending.push(Pending::new(&planned[&task.version], Written { result: result.clone(), files: None })?);
            }
        }
        let Some(oldest) = planned.values().next() else { return Ok(report) };
        let (options, migration) = (first.task.options.clone(), first.task.migration);
        let mut landing = Landing::new(self, options, migration, pending, &mut report);
        landing.drops_conflicts = drops_conflicts;
        landing.check_complete(oldest, &latest).await?;
        let after = landing.land(&latest).await?;
        self.finish(&after, report).await
    }

    pub(crate) async fn finish(&self, after: &Snapshot, mut report: Report) -> Result<Report> {
        if !report.commits.is_empty() {
            // The work is committed, so a failure to measure it is no failure.
            report.after = Stats::of(after, &self.survey(after).await.unwrap_or_default());
        }
        Ok(report)
    }
}

impl<'a> Landing<'a> {
    pub(crate) fn new(
        engine: &'a Engine,
        options: PlanOptions,
        migration: Option<FileVersion>,
        pending: Vec<Pending>,
        report: &'a mut Report,
    ) -> Self {
        Self { engine, options, migration, drops_conflicts: false, pending, kinds: Kinds::default(), report }
    }

    /// Commits, and returns the latest version. On failure it removes the files that this process wrote.
    pub(crate) async fn land(&mut self, known: &Snapshot) -> Result<Snapshot> {
        let outcome = self.rounds(known.clone()).await;
        or_discard(outcome, Pending::directories(&self.pending)).await
    }

    async fn rounds(&mut self, mut latest: Snapshot) -> Result<Snapshot> {
        let mut round = 1;
        loop {
            latest = latest.refreshed().await?;
            self.sift(&latest).await?;
            let done = self.pending.iter().flat_map(|pending| pending.group.old_ids()).collect();
            self.add_stragglers(&latest, done).await?;
            let switches = self.migration.is_some_and(|version| version != latest.file_version());
            if self.pending.is_empty() && !switches && !(self.migration.is_some() && latest.is_balanced().await?) {
                return Ok(latest);
            }
            match self.attempt(&latest).await {
                Err(Error::Table { source: lancepack_table::Error::Conflict { .. } }) if round < ROUNDS => round += 1,
                outcome => return outcome,
            }
        }
    }

    /// Rebases each result, and keeps those that still hold.
    async fn sift(&mut self, latest: &Snapshot) -> Result<()> {
        let (mut position, mut claimed) = (0, HashSet::new());
        while let Some(pending) = self.pending.get_mut(position) {
            let rebased = async {
                pending.group.rebase(latest).await?;

                self.kinds.check(latest, &pending.group, &self.options).await
            };
            match rebased.await {
                Err(error) if self.drops_conflicts && error.kind() == ErrorKind::Conflict => {
                    tracing::info!(%error, "dropping a result");
                    self.pending.remove(position).written.discard().await;
                    self.report.replanned += 1;
                    continue;
                }
                outcome => outcome?,
            }
            if let Some(fragment) = pending.group.old_ids().find(|&id| !claimed.insert(id)) {
                return Err(Error::RivalResults { fragment });
            }
            position += 1;
        }
        Ok(())
    }

    /// Fails unless every new file is there, whole, with its rows and its blobs.
    async fn check_files(&self, latest: &Snapshot) -> Result<()> {
        let new = self.pending.iter().flat_map(|pending| pending.group.new_fragments()).cloned().collect();
        let snapshot = latest.clone();
        let check = move |fragment: Fragment| {
            let snapshot = snapshot.clone();
            async move {
                crate::verify::check_blobs(
                    &snapshot,
                    &fragment,
                    &FragmentReader::open(snapshot.files_of(&fragment)?).await?,
                )
                .await
            }
        };
        self.engine.for_each(latest.table().store(), new, check).await.map(drop)
    }

    async fn attempt(&mut self, latest: &Snapshot) -> Result<Snapshot> {
        self.engine.workers.beside(manifest_bytes(latest), false, "committing to this table")?;
        self.check_files(latest).await?;
        self.engine.enter("reserving fragment ids", 0)?;
        let groups = self.pending.iter().map(|pending| pending.group.clone()).collect();
        let (base, groups) = number(latest, groups, self.options.preserve_order).await?;
        let order_changed = !overtaken(&base, &groups).is_empty();
        let files = base.table().store().tracked();
        let outcome = async {
            let remapped = self.remap(&base, &groups, &files).await?;
            self.publish(&base, groups, &remapped).await.map(|snapshot| (snapshot, remapped))
        };
        let (snapshot, Remapped { reports, .. }) = or_discard(outcome.await, vec![files]).await?;
        self.pending.drain(..).for_each(|pending| self.report.count(&pending.written.result));
        self.report.commits.push(snapshot.version());
        self.report.order_changed |= order_changed;
        self.report.note_indices(reports);
        Ok(snapshot)
    }
}

/// The fragments that come after the first rewritten one in scan order, and are not rewritten.
fn overtaken(snapshot: &Snapshot, groups: &[Group]) -> Vec<FragmentId> {
    let rewritten: HashSet<_> = groups.iter().flat_map(Group::old_ids).collect();
    let later = snapshot.fragments().iter().map(Fragment::id).skip_while(|id| !rewritten.contains(id));
    later.filter(|id| !rewritten.contains(id)).collect()
}

/// Reserves ids and deals them out in scan order. Returns the version of the reservation too.
pub(crate) async fn number(
    latest: &Snapshot,
    mut groups: Vec<Group>,
    preserve_order: bool,
) -> Result<(Snapshot, Vec<Group>)> {
    let outputs = |groups: &[Group]| groups.iter().map(|group| group.new_fragments().len()).sum::<usize>();
    let moving =
        |snapshot: &Snapshot, groups: &[Group]| if preserve_order { overtaken(snapshot, groups) } else { Vec::new() };
    if outputs(&groups) + moving(latest, &groups).len() == 0 {
        return Ok((latest.clone(), groups));
    }
    // Whatever is appended after the reservation gets higher ids, and so stays behind our fragments.
    let mut ids = match latest.reserve(|snapshot| (outputs(&groups) + moving(snapshot, &groups).len()) as u32).await {
        // A reservation names no file of ours, so one that may have been lost is simply made again.
        Err(lancepack_table::Error::CommitUnknown { version, cause }) => {
            return Err(Error::conflict(version, format!("the fragment ids may not have been reserved: {cause}")));
        }
        reserved => reserved?,
    };
    let base = ids.snapshot().clone();
    for group in &mut groups {
        group.rebase(&base).await?;
    }
    for id in moving(&base, &groups) {
        groups.push(Group::renumber(&base, id)?);
    }
    if outputs(&groups) > ids.len() {
        return Err(Error::conflict(base.version(), "fragments were renumbered"));
    }
    let position: BTreeMap<_, _> = base.fragments().iter().map(Fragment::id).zip(0..).collect();
    groups.sort_by_cached_key(|group| group.old_ids().next().map(|id| position[&id]));
    groups.iter_mut().for_each(|group| group.assign_ids(&mut ids));
    Ok((base, groups))
}
