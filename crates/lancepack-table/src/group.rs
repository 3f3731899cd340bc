//! Fragments that are rewritten together, followed through what other writers did since they were read.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use lancepack_fragment::wire::Kept;
use lancepack_fragment::{DeletionVector, FileVersion, FragmentId, Store};
use roaring::RoaringBitmap;

use crate::confirm::replaced;
use crate::history::{Change, Step};
use crate::reuse::all_but;
use crate::{DataFile, Error, Fragment, Result, RowMoves, Snapshot, Version, proto};

/// Old fragments whose surviving rows, in order, are the rows of new ones.
#[derive(Debug, Clone)]
pub struct Group {
    /// The version that `sources` are up to date with.
    checked: Version,
    checked_fingerprint: u64,
    stable_row_ids: bool,
    file_version: FileVersion,
    sources: Vec<Source>,
    pub(crate) outputs: Vec<Fragment>,
    /// Whether the outputs' deletion files lag behind the sources.
    deletions_changed: bool,
}

#[derive(Debug, Clone)]
struct Source {
    /// As it was read, but under its current id.
    fragment: Fragment,
    /// The rows that are in no output.
    dropped: DeletionVector,
    /// The rows that have been deleted since, by the deletion record `seen`.
    deleted_since: RoaringBitmap,
    seen: Option<Kept<proto::Deletions>>,
    /// Whether a delete or an update has taken its last row, and it with that.
    emptied: bool,
}

impl Group {
    /// A rewrite of fragments of `read`, each without the rows that were deleted there, into fragments given by
    /// their rows and files.
    pub fn new(read: &Snapshot, old: Vec<(FragmentId, DeletionVector)>, new: &[(u32, Vec<DataFile>)]) -> Result<Self> {
        let first = old.first().map_or(FragmentId(0), |(id, _)| *id);
        let bad = |problem: String| Error::BadGroup { first, problem };
        let mut sources = Vec::new();
        for (id, dropped) in old {
            let fragment = read.existing(id)?.clone();
            let in_range = dropped.offsets().max().is_none_or(|last| last < fragment.physical_rows());
            if dropped.count() != u64::from(fragment.deleted_rows()) || !in_range {
                return Err(bad(format!("the rows left out of fragment {id} are not its deleted ones")));
            }
            if fragment.0.has_unknown_fields() {
                let feature = format!("unknown properties of fragment {id}, which a rewrite would lose");
                return Err(Error::UnsupportedFeature { file: read.manifest_name(), feature });
            }
            let seen = fragment.0.deletions.clone();
            sources.push(Source { fragment, dropped, deleted_since: RoaringBitmap::new(), seen, emptied: false });
        }
        let old_rows: u64 = sources.iter().map(|source| u64::from(source.fragment.live_rows())).sum();
        let new_rows: u64 = new.iter().map(|(rows, _)| u64::from(*rows)).sum();
        if old_rows != new_rows || sources.is_empty() || new.iter().any(|(rows, _)| *rows == 0) {
            return Err(bad(format!("{old_rows} rows went in and {new_rows} came out")));
        }
        let mut outputs: Vec<_> = new.iter().map(|(rows, files)| Fragment::of_new_files(files, *rows)).collect();
        if read.has_stable_row_ids() {
            let old: Vec<_> = sources.iter().map(|source| (&source.fragment, &source.dropped)).collect();
            read.carry_sequences(&old, &mut outputs)?;
        }
        Ok(Self::of(read, sources, outputs))
    }

    fn of(read: &Snapshot, sources: Vec<Source>, outputs: Vec<Fragment>) -> Self {
        let (checked, stable_row_ids, file_version) = (read.version(), read.has_stable_row_ids(), read.file_version());
        let checked_fingerprint = read.fingerprint();
        Self { checked, checked_fingerprint, stable_row_ids, file_version, sources, outputs, deletions_changed: false }
    }

    /// Gives a fragment of `read` a new id, and so a later place in scan order. Its data files stay.
    pub fn renumber(read: &Snapshot, id: FragmentId) -> Result<Self> {
        let fragment = read.existing(id)?.clone();
        let mut output = fragment.clone();
        (output.edit().id, output.edit().deletions) = (0, None);
        let (dropped, deleted_since) = Default::default();
        let sources = vec![Source { fragment, dropped, deleted_since, seen: None, emptied: false }];
        Ok(Self::of(read, sources, vec![output]))
    }

    /// The new fragments, each of which needs an id.
    pub fn new_fragments(&self) -> &[Fragment] {
        &self.outputs
    }

    /// Takes an id for each new fragment, usually from a [`Reservation`](crate::Reservation).
    pub fn assign_ids(&mut self, ids: &mut impl Iterator<Item = FragmentId>) {
        for output in &mut self.outputs {
            // Without an id the commit fails, as for any other id that was not reserved.
            output.edit().id = ids.next().map_or(0, |id| id.0.into());
        }
        self.deletions_changed = true;
    }

    /// The current ids of the old fragments that are still in the table.
    pub fn old_ids(&self) -> impl Iterator<Item = FragmentId> + '_ {
        self.sources.iter().filter(|source| !source.emptied).map(|source| source.fragment.id())
    }

    pub(crate) fn emptied_ids(&self) -> impl Iterator<Item = u32> + '_ {
        self.sources.iter().filter(|source| source.emptied).map(|source| source.fragment.id().0)
    }

    /// How many rows of the old fragments are in no new one.
    pub fn dropped_rows(&self) -> u64 {
        self.sources.iter().map(|source| source.dropped.count()).sum()
    }

    /// Which rows go where.
    pub fn moves(&self) -> RowMoves {
        let old = |source: &Source| (source.fragment.id(), source.fragment.physical_rows(), source.dropped.clone());
        let new = self.outputs.iter().map(|output| (output.id(), output.physical_rows())).collect();
        RowMoves { old: self.sources.iter().map(old).collect(), new }
    }

    /// Brings the group up to date with a later version, or fails with the conflict that prevents it.
    ///
    /// A commit does this itself. Calling it first tells which groups still hold, before any id is reserved.
    pub async fn rebase(&mut self, onto: &Snapshot) -> Result<()> {
        let steps = onto.table().steps_between(self.checked, onto.version()).await?;
        self.follow(&steps, onto).await
    }

    pub(crate) fn checked(&self) -> Version {
        self.checked
    }

    pub(crate) async fn follow(&mut self, steps: &[Arc<Step>], onto: &Snapshot) -> Result<()> {
        let conflict = |version, reason: String| Err(Error::Conflict { version, reason });
        let stored = match onto.version() == self.checked {
            true => Some(onto.fingerprint()),
            false => onto.table().cached_fingerprint(self.checked).await?,
        };
        let is_other = stored.is_some_and(|stored| stored != self.checked_fingerprint);
        if is_other || onto.version() < self.checked || onto.has_stable_row_ids() != self.stable_row_ids {
            return Err(replaced(onto.version()));
        }
        // Files that were written before a migration must not follow it into the table.
        if onto.file_version() != self.file_version {
            return conflict(onto.version(), format!("the table's file version is now {}", onto.file_version()));
        }
        for step in &steps[steps.partition_point(|step| step.version <= self.checked)..] {
            if let Some(reason) = step.change.voids_everything() {
                return conflict(step.version, reason.into());
            }
            for source in self.sources.iter_mut().filter(|source| !source.emptied) {
                let id = source.fragment.id();
                match &step.change {
                    Change::Emptied(ids) if ids.contains(id.0) && !step.fragment_ids.contains(id.0) => {
                        source.deleted_since = all_but(source.fragment.physical_rows(), source.dropped.offsets());
                        (source.emptied, self.deletions_changed) = (true, true);
                    }
                    Change::Rewrote(retired) => match retired.get(&id.0) {
                        Some(Some(new_id)) => source.fragment.edit().id = u64::from(*new_id),
                        Some(None) => return conflict(step.version, format!("it compacted fragment {id}")),
                        None => {}
                    },
                    _ => {}
                }
            }
            (self.checked, self.checked_fingerprint) = (step.version, step.fingerprint);
        }
        // Once the version that was read is gone, only the files of an old fragment show that this is still its table.
        if stored.is_none() && self.old_ids().next().is_none() {
            return Err(replaced(onto.version()));
        }
        let mut live_fields = None;
        for source in self.sources.iter_mut().filter(|source| !source.emptied) {
            let id = source.fragment.id();
            let Some(current) = onto.fragment(id) else {
                return conflict(onto.version(), format!("fragment {id} is gone"));
            };
            let (then, now) = (&source.fragment.0, &current.0);
            let same_columns = then.files == now.files || {
                let live = live_fields.get_or_insert_with(|| live_field_ids(onto));
                columns(then, live) == columns(now, live)
            };
            if !same_columns
                || then.physical_rows != now.physical_rows
                || then.has_unknown_fields() != now.has_unknown_fields()
            {
                return conflict(onto.version(), format!("a column of fragment {id} was added or rewritten"));
            }
            if now.deletions != source.seen {
                let deleted = onto.deletions(current).await?;
                if !source.dropped.offsets().is_subset(deleted.offsets()) {
                    return conflict(onto.version(), format!("deleted rows of fragment {id} are back"));
                }
                source.deleted_since = deleted.offsets() - source.dropped.offsets();
                (source.seen, self.deletions_changed) = (now.deletions.clone(), true);
            }
        }
        Ok(())
    }

    /// The rows of each new fragment that other writers have deleted since the old ones were read.
    pub fn new_deletions(&self) -> Vec<DeletionVector> {
        let mut deleted = vec![RoaringBitmap::new(); self.outputs.len()];
        let (mut source_start, mut output, mut output_start) = (0, 0, 0);
        for source in &self.sources {
            let (mut dropped, mut dropped_before) = (source.dropped.offsets().iter().peekable(), 0);
            for offset in &source.deleted_since {
                dropped_before += std::iter::from_fn(|| dropped.next_if(|&gone| gone < offset)).count() as u64;
                let position = source_start + u64::from(offset) - dropped_before;
                while position >= output_start + self.outputs[output].0.physical_rows {
                    (output_start, output) = (output_start + self.outputs[output].0.physical_rows, output + 1);
                }
                deleted[output].insert((position - output_start) as u32);
            }
            source_start += source.fragment.0.physical_rows - source.dropped.count();
        }
        deleted.into_iter().map(DeletionVector::from).collect()
    }

    /// Writes the deletion files that the new fragments need, unless those of the last attempt still hold.
    pub(crate) async fn store_deletions(&mut self, scratch: &Store) -> Result<()> {
        if !self.deletions_changed {
            return Ok(());
        }
        for (deleted, output) in self.new_deletions().into_iter().zip(&mut self.outputs) {
            // Deletions only grow, so the same number means the same rows.
            if deleted.count() != u64::from(output.deleted_rows()) {
                let stale = Vec::from_iter(output.deletion_path());
                output.store_deletions(scratch, self.checked, &deleted).await?;
                let _ = scratch.delete(&stale).await;
            }
        }
        self.deletions_changed = false;
        Ok(())
    }

    /// The group as a transaction lists it. Other writers look only at the ids, so a retry leaves it unchanged.
    pub(crate) fn describe(&self) -> proto::RewriteGroup {
        let old = self.sources.iter().map(|source| (*source.fragment.0).clone()).collect();
        proto::RewriteGroup { old, new: self.outputs.iter().map(|output| (*output.0).clone()).collect() }
    }
}

pub(crate) fn live_field_ids(snapshot: &Snapshot) -> HashSet<i32> {
    snapshot.schema().all_fields().map(|field| field.id()).collect()
}

/// The file of each field that is still in the schema.
fn columns<'a>(fragment: &'a proto::Fragment, live: &HashSet<i32>) -> BTreeMap<i32, (&'a str, Option<u32>)> {
    let of_file = |file: &'a Kept<proto::DataFile>| file.field_ids.iter().map(|&id| (id, (&*file.path, file.base_id)));
    fragment.files.iter().flat_map(of_file).filter(|(id, _)| live.contains(id)).collect()
}
