//! Fragments that are rewritten together, and what other writers have done to them since they were read.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use lancepack_core::wire::WithUnknownFields;
use lancepack_core::{ErrorKind, FileVersion};
use lancepack_rows::{DeletionVector, FragmentId, Permutation, RowMoves};
use lancepack_store::Store;
use prost::Message;
use roaring::RoaringBitmap;

use crate::history::{Change, VersionSummary};
use crate::manifest::proto;
use crate::{Conflict, DataFile, Error, Fragment, Result, Snapshot, Version};

/// Old fragments whose surviving rows are the rows of new ones: in the same order, unless they were sorted.
#[derive(Debug, Clone)]
pub struct Group {
    /// The version that the group was last rebased onto, or else read from.
    base_version: Version,
    base_fingerprint: u64,
    stable_row_ids: bool,
    /// The version that was read, until the outputs have been given its row ids and lineage.
    lineage_source: Option<Snapshot>,
    file_version: FileVersion,
    sources: Vec<Source>,
    pub(crate) outputs: Vec<Fragment>,
    permutation: Option<Permutation>,
    /// The rows of each output that other writers have deleted from the sources.
    new_deletions: Vec<DeletionVector>,
    /// Whether the outputs' deletion files may lack rows that have been deleted from the sources.
    deletions_changed: bool,
}

/// One of the old fragments.
#[derive(Debug, Clone)]
struct Source {
    /// The fragment as it was read, but under its current id.
    fragment: Fragment,
    /// The rows that are in no output.
    dropped: DeletionVector,
    /// The rows that other writers have deleted since it was read.
    deleted_since: RoaringBitmap,
    /// The deletion record that `deleted_since` was worked out from.
    last_deletions: Option<WithUnknownFields<proto::Deletions>>,
    /// Whether a delete or an update has removed its last row, which takes a fragment out of the table.
    emptied: bool,
}

impl Group {
    /// How many data files and deletion files the old fragments had when they were read.
    pub fn source_files(&self) -> u64 {
        let files = |fragment: &Fragment| fragment.versions().count() as u64 + u64::from(fragment.deleted_rows() > 0);
        self.sources.iter().map(|source| files(&source.fragment)).sum()
    }

    /// A rewrite of fragments of `read`, each without the rows that were deleted there, into fragments given by
    /// their rows and files.
    pub fn new(read: &Snapshot, old: Vec<(FragmentId, DeletionVector)>, new: &[(u32, Vec<DataFile>)]) -> Result<Self> {
        Self::reordered(read, old, new, None)
    }

    /// Like [`new`](Self::new), with the rows in the order of `permutation` if there is one. The remap of indices over
    /// such a group cannot be deferred.
    pub fn reordered(
        read: &Snapshot,
        old: Vec<(FragmentId, DeletionVector)>,
        new: &[(u32, Vec<DataFile>)],
        permutation: Option<Permutation>,
    ) -> Result<Self> {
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
            let last_deletions = fragment.0.deletions.clone();
            sources.push(Source {
                fragment,
                dropped,
                deleted_since: RoaringBitmap::new(),
                last_deletions,
                emptied: false,
            });
        }
        let old_rows: u64 = sources.iter().map(|source| u64::from(source.fragment.live_rows())).sum();
        let new_rows: u64 = new.iter().map(|(rows, _)| u64::from(*rows)).sum();
        if old_rows != new_rows || sources.is_empty() || new.iter().any(|(rows, _)| *rows == 0) {
            return Err(bad(format!("{old_rows} rows went in and {new_rows} came out")));
        }
        if permutation.as_ref().is_some_and(|permutation| u64::from(permutation.rows()) != new_rows) {
            return Err(bad(format!("its permutation is not one of {new_rows} rows")));
        }
        let outputs = new.iter().map(|(rows, files)| Fragment::of_new_files(files, *rows)).collect();
        let lineage_source = read.has_stable_row_ids().then(|| read.clone());
        Ok(Self { permutation, lineage_source, ..Self::from_parts(read, sources, outputs) })
    }

    /// Gives the outputs the row ids and the lineage of their rows, unless they have them. `onto` says what may spill.
    pub(crate) async fn carry_lineage(&mut self, onto: &Snapshot, files: &Store) -> Result<()> {
        let Some(read) = &self.lineage_source else { return Ok(()) };
        let (old, mut new) = (Vec::from_iter(self.sources.iter().map(|source| &source.fragment)), self.outputs.clone());
        match read.carry_lineage((&old, &self.moves(), &mut new), onto.inline_lineage_limit()?, files).await {
            Err(error) if error.kind() == ErrorKind::Damaged && !read.is_stored().await? => {
                return Err(Error::conflict(read.version(), Conflict::PlannedVersionCleanedUp));
            }
            outcome => outcome?,
        }
        (self.outputs, self.lineage_source) = (new, None);
        Ok(())
    }

    fn from_parts(read: &Snapshot, sources: Vec<Source>, outputs: Vec<Fragment>) -> Self {
        Self {
            base_version: read.version(),
            base_fingerprint: read.fingerprint(),
            stable_row_ids: read.has_stable_row_ids(),
            lineage_source: None,
            file_version: read.file_version(),
            sources,
            new_deletions: vec![DeletionVector::default(); outputs.len()],
            outputs,
            permutation: None,
            deletions_changed: false,
        }
    }

    /// Gives a fragment of `read` a new id, and so a later place in scan order. Its data files stay.
    pub fn renumber(read: &Snapshot, id: FragmentId) -> Result<Self> {
        let fragment = read.existing(id)?.clone();
        let mut output = fragment.clone();
        output.edit().id = 0;
        output.edit().deletions = None;
        // Every row moves, the deleted ones too. Rebasing finds those, and deletes them from the output.
        let source = Source {
            fragment,
            dropped: DeletionVector::default(),
            deleted_since: RoaringBitmap::new(),
            last_deletions: None,
            emptied: false,
        };
        Ok(Self::from_parts(read, vec![source], vec![output]))
    }

    /// Whether the group only gives a new id to a fragment whose every row has been deleted since.
    ///
    /// No later version names that fragment's files, so a cleanup may have removed them, and it must not come back.
    pub(crate) fn renumbers_emptied_fragment(&self) -> bool {
        matches!((&self.sources[..], &self.outputs[..]), ([old], [new]) if old.emptied && old.fragment.shares_a_file_with(new))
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
    pub(crate) fn moves(&self) -> RowMoves {
        let old = |source: &Source| (source.fragment.id(), source.fragment.physical_rows(), source.dropped.clone());
        let new = self.outputs.iter().map(|output| (output.id(), output.physical_rows())).collect();
        let mut moves = RowMoves::new(self.sources.iter().map(old).collect(), new);
        moves.permutation = self.permutation.clone();
        moves
    }

    /// Whether the group's rows change their order.
    pub fn is_reordered(&self) -> bool {
        self.permutation.is_some()
    }

    /// Brings the group up to date with a later version, or fails with the conflict that prevents it.
    ///
    /// A commit does this itself. Calling it first tells which groups still hold, before any id is reserved.
    pub async fn rebase(&mut self, onto: &Snapshot) -> Result<()> {
        let summaries = onto.table().summaries_between(self.base_version, onto.version()).await?;
        self.rebase_over(&summaries, onto).await
    }

    pub(crate) fn base_version(&self) -> Version {
        self.base_version
    }

    /// Rebases the group, given the summaries of at least the versions since its base, up to `onto`.
    pub(crate) async fn rebase_over(&mut self, summaries: &[Arc<VersionSummary>], onto: &Snapshot) -> Result<()> {
        let stored_base = match onto.version() == self.base_version {
            true => Some(onto.fingerprint()),
            false => onto.table().cached_fingerprint(self.base_version).await?,
        };
        if stored_base.is_some_and(|stored| stored != self.base_fingerprint)
            || onto.version() < self.base_version
            || onto.has_stable_row_ids() != self.stable_row_ids
        {
            return Err(Error::conflict(onto.version(), Conflict::TableReplaced));
        }
        // Files that were written before a migration must not enter the table after it.
        if onto.file_version() != self.file_version {
            return Err(Error::conflict(onto.version(), Conflict::FileVersionChanged { version: onto.file_version() }));
        }
        for summary in &summaries[summaries.partition_point(|summary| summary.version <= self.base_version)..] {
            self.apply_change(summary)?;
        }
        // Once the version that was read is gone, only the files of an old fragment show that this is still its table.
        if stored_base.is_none() && self.old_ids().next().is_none() {
            return Err(Error::conflict(self.base_version, Conflict::PlannedVersionCleanedUp));
        }
        self.compare_sources(onto).await?;
        self.carry_deletions()
    }

    fn carry_deletions(&mut self) -> Result<()> {
        let deleted_since = || self.sources.iter().map(|source| &source.deleted_since);
        // Deletions only grow, so the same number means the same rows.
        if deleted_since().map(RoaringBitmap::len).sum::<u64>()
            != self.new_deletions.iter().map(DeletionVector::count).sum::<u64>()
        {
            self.new_deletions =
                self.moves().carry_rows(deleted_since())?.into_iter().map(DeletionVector::from).collect();
        }
        Ok(())
    }

    /// Follows the old fragments through one commit, which may have emptied them or given them new ids.
    fn apply_change(&mut self, summary: &VersionSummary) -> Result<()> {
        if let Some(reason) = summary.change.conflict_with_earlier_work() {
            return Err(Error::conflict(summary.version, reason));
        }
        for source in self.sources.iter_mut().filter(|source| !source.emptied) {
            let id = source.fragment.id();
            match &summary.change {
                Change::Emptied(ids) if ids.contains(id.0) && !summary.fragment_ids.contains(id.0) => {
                    source.deleted_since = source.dropped.live_offsets(source.fragment.physical_rows());
                    source.emptied = true;
                    self.deletions_changed = true;
                }
                Change::Rewrote(replaced) => match replaced.get(&id.0) {
                    Some(Some(new_id)) => source.fragment.edit().id = u64::from(*new_id),
                    Some(None) => {
                        return Err(Error::conflict(summary.version, Conflict::FragmentCompacted { fragment: id }));
                    }
                    None => {}
                },
                _ => {}
            }
        }
        self.base_version = summary.version;
        self.base_fingerprint = summary.fingerprint;
        Ok(())
    }

    /// Checks that the old fragments still have the data that was read, and takes note of their new deletions.
    async fn compare_sources(&mut self, onto: &Snapshot) -> Result<()> {
        let mut live_fields = None;
        for source in self.sources.iter_mut().filter(|source| !source.emptied) {
            let id = source.fragment.id();
            let conflict = |reason| Err(Error::conflict(onto.version(), reason));
            let Some(current) = onto.fragment(id) else { return conflict(Conflict::FragmentGone { fragment: id }) };
            let then = &source.fragment.0;
            let now = &current.0;
            // Dropping a column may remove a file, and that does no harm.
            let same_columns = then.files == now.files || {
                let live = live_fields.get_or_insert_with(|| onto.live_field_ids());
                file_of_each_field(then, live) == file_of_each_field(now, live)
            };
            if !same_columns
                || then.physical_rows != now.physical_rows
                || then.has_unknown_fields() != now.has_unknown_fields()
            {
                return conflict(Conflict::FragmentColumnsChanged { fragment: id });
            }
            if now.deletions != source.last_deletions {
                let deleted = onto.deletions(current).await?;
                if ![source.dropped.offsets(), &source.deleted_since]
                    .iter()
                    .all(|known| known.is_subset(deleted.offsets()))
                {
                    return conflict(Conflict::RowsUndeleted { fragment: id });
                }
                source.deleted_since = deleted.offsets() - source.dropped.offsets();
                source.last_deletions = now.deletions.clone();
                self.deletions_changed = true;
            }
        }
        Ok(())
    }

    /// The rows of each new fragment that other writers have deleted since the old ones were read.
    pub(crate) fn new_deletions(&self) -> Vec<DeletionVector> {
        self.new_deletions.clone()
    }

    /// Writes the deletion files that the new fragments need, unless those of the last attempt still hold.
    pub(crate) async fn store_deletions(&mut self, files: &Store) -> Result<()> {
        if !self.deletions_changed {
            return Ok(());
        }
        for (deleted, output) in self.new_deletions().into_iter().zip(&mut self.outputs) {
            if deleted.count() != u64::from(output.deleted_rows()) {
                let stale = Vec::from_iter(output.deletion_path());
                output.store_deletions(files, self.base_version, &deleted).await?;
                let _ = files.delete(&stale).await;
            }
        }
        self.deletions_changed = false;
        Ok(())
    }

    /// The group as a transaction lists it.
    pub(crate) fn describe(&self) -> proto::RewriteGroup {
        self.describe_with(|_| {})
    }

    /// The group as a transaction lists it, after `edit` has changed the record of each old fragment.
    pub(crate) fn describe_with(&self, edit: impl Fn(&mut proto::Fragment)) -> proto::RewriteGroup {
        let encode = |source: &Source| {
            let mut record = source.fragment.record();
            edit(&mut record);
            record.encode_to_vec()
        };
        proto::RewriteGroup {
            old: self.sources.iter().map(encode).collect(),
            new: self.outputs.iter().map(Fragment::record).collect(),
        }
    }
}

/// The file of each field that is still in the schema.
fn file_of_each_field<'a>(fragment: &'a proto::Fragment, live: &HashSet<i32>) -> BTreeMap<i32, (&'a str, Option<u32>)> {
    let of_file = |file: &'a WithUnknownFields<proto::DataFile>| {
        file.field_ids.iter().map(|&id| (id, (&*file.path, file.base_id)))
    };
    fragment.files.iter().flat_map(of_file).filter(|(id, _)| live.contains(id)).collect()
}
