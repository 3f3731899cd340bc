//! The commit of a compaction or a migration.

use std::collections::{BTreeMap, HashSet};

use lancepack_fragment::{FileVersion, Store};
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::commit::{Draft, Operation};
use crate::group::live_field_ids;
use crate::reserve::IdCheck;
use crate::reuse::Reuse;
use crate::{Error, Fragment, Group, IndexChange, IndexSegment, Result, Snapshot, proto};

/// A transaction that replaces fragments by others with the same rows.
///
/// It lands after appends, deletes, updates and dropped columns, and checks its preconditions again on each attempt.
#[derive(Debug)]
#[must_use]
pub struct Rewrite {
    base: Snapshot,
    groups: Vec<Group>,
    changes: BTreeMap<Uuid, IndexChange>,
    migration: Option<FileVersion>,
    keeps_order: bool,
}

impl Rewrite {
    /// A rewrite of `groups`, which have their ids, on top of `base` or any later version.
    pub fn new(base: &Snapshot, groups: Vec<Group>) -> Self {
        Self { base: base.clone(), groups, changes: BTreeMap::new(), migration: None, keeps_order: false }
    }

    /// Says what becomes of a segment of `base`. Each one that covers an old fragment needs this.
    ///
    /// If one is deferred, none may be replaced. Lance lets an indexer that began earlier commit over a deferred
    /// rewrite, and its segment would then stand beside the replacement, covering the same rows.
    pub fn change_index(&mut self, segment: Uuid, change: IndexChange) {
        self.changes.insert(segment, change);
    }

    /// Makes it a conflict if the new ids would change scan order, as they may after another writer's rewrite.
    pub fn require_same_order(&mut self) {
        self.keeps_order = true;
    }

    /// Also switches the table's default version. The commit fails if a data file of another would remain.
    ///
    /// The new files must have the schema that [`Snapshot::schema_for`] gives. A balanced table loses its link to
    /// its sibling, so they must hold its blobs too.
    pub fn migrate(&mut self, version: FileVersion) {
        self.migration = Some(version);
    }

    /// Commits, and returns the new version. After any error but [`Error::CommitUnknown`] the table is unchanged.
    pub async fn commit(self) -> Result<Snapshot> {
        if self.defers() && self.changes.values().any(|change| matches!(change, IndexChange::Replace(_))) {
            return Err(Error::PartlyDeferred);
        }
        let ids = IdCheck::new(self.groups.iter().flat_map(|group| &group.outputs).map(Fragment::id))?;
        let base = self.base.clone();
        base.table().commit(&base, &mut Attempts { rewrite: self, ids, reuse: None }).await
    }

    fn edit_segments(&self, base: &Snapshot, rewritten: &mut Vec<proto::RewrittenIndex>) -> Result<Vec<IndexSegment>> {
        let conflict = |reason: String| Error::Conflict { version: base.version(), reason };
        let ids = |group: &Group| -> (RoaringBitmap, RoaringBitmap) {
            (group.old_ids().map(|id| id.0).collect(), group.outputs.iter().map(|new| new.id().0).collect())
        };
        let (groups, mut segments): (Vec<_>, _) = (self.groups.iter().map(ids).collect(), base.segments().to_vec());
        for segment in segments.iter_mut().filter(|segment| !segment.is_system()) {
            let touching: Vec<_> = groups.iter().filter(|(old, _)| !old.is_disjoint(segment.coverage())).collect();
            let name = segment.name().to_owned();
            let change = match self.changes.get(&segment.uuid()) {
                _ if touching.is_empty() => continue,
                None => return Err(conflict(format!("index {name:?} is new or was rebuilt"))),
                // Without the old ids, Lance would take the segment for one that covers nothing, and drop it.
                Some(IndexChange::DropCoverage) => {
                    base.check_coverage_may_shrink()?;
                    continue;
                }
                Some(change) => change,
            };
            let before = self.base.segments().iter().find(|before| before.uuid() == segment.uuid());
            for (old, new) in touching {
                if !old.is_subset(segment.coverage()) {
                    return Err(conflict(format!("index {name:?} covers only a part of the rewritten fragments")));
                }
                let was_covered = before.is_some_and(|before| old.is_subset(before.coverage()));
                if matches!(change, IndexChange::Replace(_)) && !was_covered {
                    return Err(conflict(format!("index {name:?} covers other fragments now")));
                }
                segment.coverage -= old;
                segment.coverage |= new;
            }
            if let IndexChange::Replace(files) = change {
                let old = Some(segment.uuid().into());
                segment.set_files(files);
                // Its files know every deferred rewrite so far, and this is how Lance tells.
                if base.0.reuse.is_some() {
                    segment.record.table_version = base.version().next().0;
                }
                let (new, files) = (segment.record.uuid.clone(), segment.record.files.clone());
                // Old releases recorded no details, but Lance cannot read a transaction without them.
                let details = Some(segment.record.details.clone().unwrap_or_default());
                rewritten.push(proto::RewrittenIndex {
                    old,
                    new,
                    details,
                    index_version: segment.index_version() as u32,
                    files,
                });
            }
        }
        // Readers would take an emptied fragment that is still listed for a group that the segment covers in part.
        let emptied: RoaringBitmap =
            self.groups.iter().filter(|_| self.defers()).flat_map(Group::emptied_ids).collect();
        segments.iter_mut().for_each(|segment| segment.coverage -= &emptied);
        Ok(segments)
    }

    /// A group that makes an indexer lose if it read a segment that we replace, before that was last deferred.
    ///
    /// Lance looks for the rewritten fragments in the indexer's coverage, but that has the ids from before the deferred
    /// rewrite. So the transaction lists those too. They left the table long ago, and no other writer minds them.
    fn retired_by_deferred_rewrites(&self, base: &Snapshot) -> Option<proto::RewriteGroup> {
        let is_replaced =
            |segment: &&IndexSegment| matches!(self.changes.get(&segment.uuid()), Some(IndexChange::Replace(_)));
        let reuse = base.0.reuse.as_ref()?;
        let ids: RoaringBitmap =
            base.segments().iter().filter(is_replaced).flat_map(|s| reuse.retired_under(s)).collect();
        let old: Vec<_> = ids.iter().map(|id| proto::Fragment { id: id.into(), ..Default::default() }.into()).collect();
        (!old.is_empty()).then_some(proto::RewriteGroup { old, new: Vec::new() })
    }

    fn changes_order(&self, base: &Snapshot) -> bool {
        let first_new = |group: &Group| group.outputs.first().map(Fragment::id);
        let moves = self.groups.iter().flat_map(|group| group.old_ids().map(move |old| (old, first_new(group))));
        let moves: BTreeMap<_, _> = moves.collect();
        let new_id = |fragment: &Fragment| moves.get(&fragment.id()).copied().unwrap_or(Some(fragment.id()));
        !base.fragments().iter().filter_map(new_id).is_sorted()
    }

    fn defers(&self) -> bool {
        self.changes.values().any(|change| *change == IndexChange::Defer)
    }

    async fn apply_migration(&self, base: &Snapshot, draft: &mut Draft) -> Result<()> {
        let Some(version) = self.migration else { return Ok(()) };
        let folds = base.is_balanced().await?;
        let is_left = |fragment: &&Fragment| {
            fragment.versions().any(|found| found != version) || (folds && base.fragment(fragment.id()).is_some())
        };
        let mut left = draft.fragments.iter().filter(is_left);
        if let Some(first) = left.next() {
            return Err(Error::PartialMigration { first: first.id(), fragments: 1 + left.count() });
        }
        (draft.schema, draft.file_version, draft.record.sibling_version) = (base.schema_for(version), version, 0);
        Ok(())
    }
}

struct Attempts {
    rewrite: Rewrite,
    ids: IdCheck,
    /// The groups as the reuse index records them.
    reuse: Option<Vec<lancepack_fragment::wire::Kept<proto::ReuseGroup>>>,
}

impl Attempts {
    /// The reuse index after this commit: with our groups if we defer, and without what no segment needs.
    async fn reuse_segment(
        &mut self,
        base: &Snapshot,
        segments: &[IndexSegment],
        scratch: &Store,
    ) -> Result<Option<IndexSegment>> {
        let uuid = |snapshot: &Snapshot| snapshot.0.reuse.as_ref().map(|reuse| reuse.segment.uuid());
        if uuid(base) != uuid(&self.rewrite.base) {
            return Err(Error::Conflict {
                version: base.version(),
                reason: "it changed the fragment reuse index".into(),
            });
        }
        let mut entries = base.0.reuse.as_ref().map_or(Vec::new(), |reuse| reuse.entries.clone());
        let (before, defers) = (entries.len(), self.rewrite.defers());
        if defers {
            if base.has_stable_row_ids() {
                let feature = "deferred index remapping with stable row ids".to_owned();
                return Err(Error::UnsupportedFeature { file: base.manifest_name(), feature });
            }
            let encode = || self.rewrite.groups.iter().map(|group| group.moves().encode().into()).collect();
            let groups = self.reuse.get_or_insert_with(encode).clone();
            entries.push(proto::ReuseEntry { table_version: base.version().0, groups }.into());
        }
        // A segment that this commit writes anew is the only kind that surely needs nothing.
        let is_old = |segment: &&IndexSegment| base.segments().iter().any(|old| old.uuid() == segment.uuid());
        let needed: HashSet<_> =
            segments.iter().filter(is_old).flat_map(|segment| Reuse::needed_by(&entries, segment)).collect();
        let entries: Vec<_> =
            (0..).zip(entries).filter(|(at, _)| needed.contains(at)).map(|(_, entry)| entry).collect();
        Ok(match &base.0.reuse {
            _ if entries.is_empty() => None,
            Some(reuse) if !defers && entries.len() == before => Some(reuse.segment.clone()),
            _ => Some(Reuse::store(entries, scratch, base.version()).await?),
        })
    }
}

impl Operation for Attempts {
    async fn apply(&mut self, base: &Snapshot, scratch: &Store) -> Result<(Draft, proto::Operation)> {
        self.ids.check(base).await?;
        let since = self.rewrite.groups.iter().map(Group::checked).min().unwrap_or(base.version());
        let steps = base.table().steps_between(since, base.version()).await?;
        let mut retired = HashSet::new();
        for group in &mut self.rewrite.groups {
            group.follow(&steps, base).await?;
            if let Some(first) = group.old_ids().find(|&id| !retired.insert(id)) {
                return Err(Error::BadGroup { first, problem: "another group of the commit rewrites it too".into() });
            }
        }
        if self.rewrite.keeps_order && self.rewrite.changes_order(base) {
            return Err(Error::Conflict { version: base.version(), reason: "it moved fragments".into() });
        }
        // Before the deletion files, so that the transaction stays the same from one attempt to the next.
        let describe = |group: &Group| {
            let mut described = group.describe();
            described.new.iter_mut().for_each(|new| new.deletions = None);
            described
        };
        let mut described =
            proto::Rewrite { groups: self.rewrite.groups.iter().map(describe).collect(), ..Default::default() };
        described.groups.extend(self.rewrite.retired_by_deferred_rewrites(base));
        let mut draft = Draft::of(base);
        draft.segments = self.rewrite.edit_segments(base, &mut described.indices)?;
        draft.fragments.retain(|fragment| !retired.contains(&fragment.id()));
        let live = live_field_ids(base);
        for group in &mut self.rewrite.groups {
            group.store_deletions(scratch).await?;
            for mut output in group.outputs.iter().cloned() {
                // Lance rejects a file whose every column has been dropped.
                let is_used = |file: &proto::DataFile| file.field_ids.iter().any(|id| live.contains(id));
                if !output.0.files.iter().all(|file| is_used(file)) {
                    output.edit().files.retain(|file| is_used(file));
                }
                draft.fragments.push(output);
            }
        }
        let sources =
            self.rewrite.groups.iter().flat_map(Group::old_ids).map(|id| base.existing(id).map(Fragment::live_rows));
        let rows_in: u64 = sources.map(|rows| rows.map(u64::from)).sum::<Result<_>>()?;
        let rows_out: u64 =
            self.rewrite.groups.iter().flat_map(|group| &group.outputs).map(|new| u64::from(new.live_rows())).sum();
        assert_eq!(rows_in, rows_out, "a rewrite keeps every live row");
        self.rewrite.apply_migration(base, &mut draft).await?;
        let reuse = self.reuse_segment(base, &draft.segments, scratch).await?;
        draft.segments.extend(reuse);
        Ok((draft, proto::Operation::Rewrite(described)))
    }

    async fn is_shown_by(&self, later: &Snapshot, follows: bool) -> Result<bool> {
        let outputs = self.rewrite.groups.iter().flat_map(|group| &group.outputs);
        let mut kept = outputs.filter_map(|output| later.fragment(output.id()).map(|kept| (output, kept)));
        Ok(match kept.next() {
            Some((output, kept)) => kept.files().any(|file| output.files().any(|ours| ours.path == file.path)),
            None => follows && self.rewrite.migration.is_none_or(|version| version == later.file_version()),
        })
    }
}
