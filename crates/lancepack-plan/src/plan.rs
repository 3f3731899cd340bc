//! From a snapshot to tasks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lancepack_fragment::{FileVersion, FragmentId};
use lancepack_table::{Fragment, IndexSegment, Snapshot, Version};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::choose::{Candidate, Scale};
use crate::options::{DEFAULT_MAX_BYTES, DEFAULT_TARGET_ROWS};
use crate::{Error, PlanOptions, Reason, Result, Task};

/// An interruption loses about this much work at most.
const SMALLEST_BATCH_BYTES: u64 = 2 << 30;
/// A batch is at least this many times the size of the indices.
const DATA_BYTES_PER_INDEX_BYTE: u64 = 20;

/// What the planner needs to know and a manifest does not say. The default says that there is nothing more.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Survey {
    /// The fragments whose size is not in the manifest, or that have dropped columns.
    pub measured: HashMap<FragmentId, Measured>,
    /// The index segments that cannot be remapped.
    pub unremappable: HashSet<Uuid>,
    /// Whether blobs are in a sibling dataset, which a migration folds into every fragment.
    pub balanced: bool,
    /// The fragments that this run has rewritten already, committed or not.
    pub done: HashSet<FragmentId>,
    /// The fragments that cannot share a file with those before them, whose dictionary keys would not suffice.
    pub dictionary_cuts: HashSet<FragmentId>,
}

/// A fragment's size, by its files.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Measured {
    /// All of its bytes, with those of its blobs.
    pub size_bytes: u64,
    /// The bytes of columns that were dropped.
    pub unused_bytes: u64,
}

impl Survey {
    /// The size of a fragment: as measured, or else as recorded.
    pub fn size_of(&self, fragment: &Fragment) -> Measured {
        let recorded = || Measured { size_bytes: fragment.size_bytes().unwrap_or(0), unused_bytes: 0 };
        self.measured.get(&fragment.id()).copied().unwrap_or_else(recorded)
    }

    /// The bytes of a fragment that are neither deleted rows nor dropped columns, by an estimate.
    pub fn live_bytes(&self, fragment: &Fragment) -> u64 {
        let size = self.size_of(fragment);
        let used = u128::from(size.size_bytes.saturating_sub(size.unused_bytes));
        (used * u128::from(fragment.live_rows()) / u128::from(fragment.physical_rows().max(1))) as u64
    }
}

/// The work that one version of a table needs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The table's path or URI.
    pub table: String,
    /// The version that was planned on.
    pub version: Version,
    /// The file version that the table moves to. Then all results must be committed together.
    pub migration: Option<FileVersion>,
    /// The tasks, in scan order. They may run anywhere, in any order.
    pub tasks: Vec<Task>,
    /// The indices under which fragments were left as they are.
    pub held_back: Vec<HeldBack>,
    /// Whether committing every task moves rows to the end of scan order.
    pub changes_order: bool,
    /// How many source bytes are worth a commit of their own. Each commit writes the indices again.
    pub batch_bytes: u64,
}

/// An index that cannot be remapped, and so keeps fragments from being compacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldBack {
    /// The index.
    pub index: String,
    /// How many fragments it covers.
    pub fragments: usize,
}

/// A fragment as the planner sees it.
struct Seen<'a> {
    fragment: &'a Fragment,
    size_bytes: u64,
    candidate: Candidate,
    reasons: Vec<Reason>,
    /// The segments that cover it, or `None` if it stays as it is.
    covered_by: Option<Vec<usize>>,
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    survey: &'a Survey,
    options: PlanOptions,
    migration: Option<FileVersion>,
    target_rows: u64,
    max_bytes: u64,
}

/// Chooses what to rewrite. It reads nothing, and the same arguments give the same plan.
pub fn plan(snapshot: &Snapshot, survey: &Survey, options: &PlanOptions) -> Result<Plan> {
    let options = options.resolve(snapshot.config())?;
    let differs = |target: &FileVersion| {
        let mut versions = snapshot.fragments().iter().flat_map(Fragment::versions).chain([snapshot.file_version()]);
        survey.balanced || versions.any(|version| version != *target)
    };
    let migration = options.data_storage_version.filter(differs);
    if migration == Some(FileVersion::Legacy) {
        return Err(Error::ToLegacy { from: snapshot.file_version() });
    }
    if options.data_storage_version.is_none() {
        PlanOptions::configured_file_version(snapshot)?;
    }
    let target_rows = options.target_rows_per_fragment.unwrap_or(DEFAULT_TARGET_ROWS);
    let max_bytes = options.max_bytes_per_file.unwrap_or(DEFAULT_MAX_BYTES);
    Planner { snapshot, survey, options, migration, target_rows, max_bytes }.plan()
}

impl Planner<'_> {
    fn plan(&self) -> Result<Plan> {
        let (seen, held_back) = self.see_all()?;
        let (scale, mut tasks) = (Scale::new(self.target_rows, self.max_bytes), Vec::new());
        let options = &self.options;
        let mut budget = [options.max_source_fragments, options.max_source_rows, options.max_source_bytes];
        let may_merge = |a: &Seen, b: &Seen| {
            a.covered_by == b.covered_by && !self.survey.dictionary_cuts.contains(&b.fragment.id())
        };
        for run in seen.chunk_by(may_merge).filter(|run| run[0].covered_by.is_some()) {
            let candidates: Vec<_> = run.iter().map(|seen| seen.candidate).collect();
            for mut group in scale.groups(&candidates) {
                let mut left = budget;
                let affordable = run[group.clone()].iter().take_while(|seen| spend(&mut left, seen)).count();
                if let Some(seen) = run[group.clone()].get(affordable).filter(|_| self.migration.is_some()) {
                    return Err(Error::LeftBehind { fragment: seen.fragment.id(), cause: "a limit on the sources" });
                }
                group.end = group.start + affordable;
                if affordable > 1 || (affordable == 1 && candidates[group.start].due) {
                    budget = left;
                    tasks.push(self.task(&run[group.clone()], scale.output_rows(&candidates[group])));
                }
            }
        }
        if tasks.is_empty() && self.migration.is_some() {
            // Only the table's default version changes, and a commit needs a result to know that.
            tasks.push(self.task(&[], Vec::new()));
        }
        let rewritten: HashSet<_> = tasks.iter().flat_map(|task| &task.fragments).collect();
        let later = self.snapshot.fragments().iter().map(Fragment::id).skip_while(|id| !rewritten.contains(id));
        let changes_order = !options.preserve_order && later.count() > rewritten.len();
        let (table, version) = (self.snapshot.table().store().uri(), self.snapshot.version());
        let index_sizes = self.snapshot.segments().iter().flat_map(IndexSegment::files).map(|(_, size)| size);
        let batch_bytes = match self.migration {
            Some(_) => u64::MAX,
            None => index_sizes
                .fold(0, u64::saturating_add)
                .saturating_mul(DATA_BYTES_PER_INDEX_BYTE)
                .max(SMALLEST_BATCH_BYTES),
        };
        Ok(Plan { table, version, migration: self.migration, tasks, held_back, changes_order, batch_bytes })
    }

    fn see_all(&self) -> Result<(Vec<Seen<'_>>, Vec<HeldBack>)> {
        let segments = self.snapshot.segments().iter().filter(|segment| !segment.is_system());
        let (stuck, movable): (Vec<&IndexSegment>, Vec<_>) =
            segments.partition(|segment| self.survey.unremappable.contains(&segment.uuid()));
        let excluded: HashSet<_> = self.options.excluded_fragment_ids.iter().collect();
        let (mut all, mut held) = (Vec::new(), BTreeMap::<&str, usize>::new());
        // To keep order, every fragment after a rewritten one must move, and one under such an index cannot.
        let mut pinned_by = None;
        for fragment in self.snapshot.fragments().iter().rev() {
            let (id, mut seen) = (fragment.id(), self.see(fragment));
            if self.survey.done.contains(&id) {
                all.push(seen);
                continue;
            }
            let index = stuck.iter().find(|segment| !self.options.drop_index_coverage && segment.covers(id));
            index.inspect(|segment| *held.entry(segment.name()).or_default() += 1);
            pinned_by = index.or(pinned_by.filter(|_| self.options.preserve_order));
            match pinned_by {
                _ if !seen.reasons.contains(&Reason::Migration) => {}
                Some(segment) => return Err(Error::IndexInTheWay { index: segment.name().to_owned() }),
                None if excluded.contains(&id) => {
                    return Err(Error::LeftBehind { fragment: id, cause: "its exclusion" });
                }
                None => {}
            }
            let is_full = u64::from(fragment.physical_rows()) >= self.target_rows || seen.size_bytes >= self.max_bytes;
            if pinned_by.is_none() && !excluded.contains(&id) && (seen.candidate.due || !is_full) {
                seen.covered_by = Some((0..movable.len()).filter(|&segment| movable[segment].covers(id)).collect());
            }
            all.push(seen);
        }
        all.reverse();
        Ok((all, held.into_iter().map(|(index, fragments)| HeldBack { index: index.to_owned(), fragments }).collect()))
    }

    fn see<'f>(&self, fragment: &'f Fragment) -> Seen<'f> {
        let (size, options) = (self.survey.size_of(fragment), &self.options);
        let exceeds = |dead: u64, all: u64| dead as f64 > options.threshold() * all as f64;
        let deleted = exceeds(fragment.deleted_rows().into(), fragment.physical_rows().into());
        let migrates = |target| self.survey.balanced || fragment.versions().any(|version| version != target);
        let reasons = [
            (Reason::Migration, self.migration.is_some_and(migrates)),
            (Reason::Deletions, fragment.live_rows() == 0 || (deleted && options.materialize_deletions != Some(false))),
            (Reason::DroppedColumns, exceeds(size.unused_bytes, size.size_bytes)),
            (Reason::Forced, options.force_rewrite),
        ];
        let reasons: Vec<_> = reasons.into_iter().filter_map(|(reason, holds)| holds.then_some(reason)).collect();
        let (live_rows, live_bytes) = (fragment.live_rows(), self.survey.live_bytes(fragment));
        let candidate = Candidate { live_rows, live_bytes, due: !reasons.is_empty() };
        Seen { fragment, size_bytes: size.size_bytes, candidate, reasons, covered_by: None }
    }

    fn task(&self, group: &[Seen], output_rows: Vec<u32>) -> Task {
        let mut reasons: BTreeSet<_> = group.iter().flat_map(|seen| seen.reasons.clone()).collect();
        if group.len() > output_rows.len().max(1) || group.iter().any(|seen| seen.reasons.is_empty()) {
            reasons.insert(Reason::SmallFragments);
        }
        Task {
            table: self.snapshot.table().store().uri(),
            version: self.snapshot.version(),
            fingerprint: format!("{:016x}", self.snapshot.fingerprint()),
            // These have done their job, and would make every task as long as the list.
            options: PlanOptions { excluded_fragment_ids: Vec::new(), ..self.options.clone() },
            migration: self.migration,
            fragments: group.iter().map(|seen| seen.fragment.id()).collect(),
            output_rows,
            reasons: reasons.into_iter().collect(),
            source_bytes: group.iter().fold(0, |sum, seen| sum.saturating_add(seen.size_bytes)),
            live_bytes: group.iter().fold(0, |sum, seen| sum.saturating_add(seen.candidate.live_bytes)),
        }
    }
}

/// Takes a fragment out of what is left of the limits on fragments, rows and bytes, if it fits.
fn spend(left: &mut [Option<u64>; 3], seen: &Seen) -> bool {
    let costs = [1, seen.candidate.live_rows.into(), seen.size_bytes];
    let fits = left.iter().zip(costs).all(|(left, cost)| left.is_none_or(|left| cost <= left));
    for (left, cost) in left.iter_mut().zip(costs).filter(|_| fits) {
        *left = left.map(|left| left - cost);
    }
    fits
}
