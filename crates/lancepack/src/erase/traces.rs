//! Follows the rows to erase through each branch's history, and finds what every version has of them.
//!
//! A version has more of a row than its bytes in a data file. An index that has covered the row may keep its words, and
//! passes them on when it is remapped or merged. A file that replaced one with the row may keep its symbols. So files
//! and index segments are judged in the version that first has them, by what the version before had.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use arrow::datatypes::DataType;
use lancepack_core::ErrorKind;
use lancepack_fragment::{DataFileRef, Field, FragmentFiles, FragmentReader};
use lancepack_plan::Stamps;
use lancepack_rows::DeletionVector;
use lancepack_store::Workers;
use lancepack_table::{Fragment, PinKind, Snapshot, Table, Version};
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::holders::{Holders, name_of};
use super::keys::Values;
use crate::Result;
use crate::files::{FileSet, blob_files, unless_removed};
use crate::purge::has_remnants;

/// What one version has of the rows.
#[derive(Default, Clone)]
pub(super) struct Traces {
    pub fragments: Vec<FragmentTraces>,
    /// The names of the indices to build again.
    pub indices: BTreeSet<String>,
    /// Whether the version's transaction has the condition that the rows were deleted by.
    has_condition: bool,
    /// Whether the version lacks the key, and has fragments that no version with the key shares.
    pub is_unknown: bool,
}

#[derive(Clone)]
pub(super) struct FragmentTraces {
    /// The fragment's position in its version.
    pub position: usize,
    /// The rows to erase. There may be none, if the files only keep remnants.
    pub rows: RoaringBitmap,
    /// The positions of the files to write again.
    pub files: Vec<usize>,
}

impl Traces {
    fn is_empty(&self) -> bool {
        self.fragments.is_empty() && self.indices.is_empty() && !self.has_condition
    }

    fn has_rows(&self) -> bool {
        self.fragments.iter().any(|fragment| !fragment.rows.is_empty())
    }
}

/// A version that has traces and must go on being readable: the latest of a branch, or a tagged one.
#[derive(Clone)]
pub(super) struct Reference {
    pub snapshot: Snapshot,
    pub traces: Traces,
    pub is_latest: bool,
    pub tags: Vec<String>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub references: Vec<Reference>,
    /// The other versions that have traces, or may have, each with its branch's position and its fingerprint.
    pub untagged: Vec<(usize, Version, u64)>,
    /// The data files, blob files and index directories with traces.
    pub files: FileSet,
    /// Every file that those other versions name.
    pub named: FileSet,
    /// What cannot be erased, for a person to read.
    pub kept_by: Vec<String>,
}

/// How a data file came by traces, other than by holding the rows.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// It is older than the rows, or we wrote it.
    Clean,
    /// It is as new as the rows, so it may have shared a dictionary or a file of blobs with them.
    Later,
    /// It took the place of a file with traces.
    Copied,
}

/// What the version before had.
#[derive(Default)]
struct Before {
    /// Whether this or an earlier version has held the rows.
    is_tainted: bool,
    /// Whether versions may have been removed between the rows and the next version, so that it shows no descent.
    is_lost: bool,
    has_rows: bool,
    /// The files that hold the rows, or were copied from such files.
    files: HashSet<String>,
    indices: BTreeSet<String>,
}

pub(super) struct Tracer {
    pub holders: Holders,
    origins: HashMap<String, Origin>,
    has_remnants: HashMap<String, bool>,
    /// Whether each index segment that has been seen may have traces.
    segments: HashMap<Uuid, bool>,
    /// The files that have blobs of the rows, and for each data file with blobs the files that those are in.
    dirty_blob_files: HashSet<String>,
    blob_files: HashMap<String, Vec<String>>,
    /// The files, and the rows of them, whose blobs have been looked up.
    looked_up: HashSet<(String, u64)>,
}

impl Tracer {
    pub(super) fn new(holders: Holders) -> Self {
        let (origins, has_remnants, segments, dirty_blob_files, blob_files, looked_up) = Default::default();
        Self { holders, origins, has_remnants, segments, dirty_blob_files, blob_files, looked_up }
    }

    /// Notes a segment that was built without the rows.
    pub(super) fn trust(&mut self, segment: Uuid) {
        self.segments.insert(segment, false);
    }

    /// `branches` has each branch after the one that it started from.
    pub(super) async fn find(&mut self, workers: &Workers, branches: &[Table], values: &Values) -> Result<Findings> {
        let mut findings = Findings::default();
        let mut tainted_branches = HashSet::new();
        for (branch, table) in branches.iter().enumerate() {
            let name = table.main_directory().await?.1;
            let is_tainted = name.as_ref().is_some_and(|name| tainted_branches.contains(name));
            let mut before = Before { is_tainted, is_lost: is_tainted, ..Before::default() };
            let (pins, versions) = (table.pins().await?, table.versions().await?);
            let latest = versions.iter().copied().rfind(|version| !version.is_detached());
            let mut tags = BTreeMap::<_, Vec<_>>::new();
            for pin in pins.iter().filter(|pin| pin.kind == PinKind::Tag) {
                tags.entry(pin.version).or_default().push(pin.name.clone());
            }
            let mut first_tainted = is_tainted.then_some(Version(0));
            let mut reader = table.read_versions(versions);
            while let Some((version, outcome)) = reader.next().await {
                let Some(snapshot) = unless_removed(table, version, outcome).await? else { continue };
                let traces = self.judge(workers, &snapshot, &mut before, values, &mut findings.files).await;
                let (is_latest, tags) = (Some(version) == latest, tags.remove(&version).unwrap_or_default());
                let may_go = !is_latest && tags.is_empty() && !version.is_detached();
                let traces = match unless_removed(table, version, traces).await {
                    Ok(Some(traces)) => traces,
                    Ok(None) => continue,
                    // An old version that cannot be read may have the rows.
                    Err(error) if may_go && error.kind() == ErrorKind::Damaged => {
                        Traces { is_unknown: true, ..Traces::default() }
                    }
                    Err(error) => return Err(error),
                };
                first_tainted = first_tainted.or(before.is_tainted.then_some(version));
                let place = format!("version {version} of {}", table.name());
                if traces.is_unknown && (is_latest || !tags.is_empty()) {
                    findings.kept_by.push(format!(
                        "There is no key in {place}{}, so nothing tells whose rows it has. Erase by a column that it has.",
                        if tags.is_empty() { String::new() } else { format!(", which is tagged {tags:?}") }
                    ));
                }
                if is_latest || !tags.is_empty() {
                    findings.references.extend((!traces.is_empty()).then_some(Reference {
                        snapshot,
                        traces,
                        is_latest,
                        tags,
                    }));
                } else if version.is_detached() {
                    let advice = "If nobody needs it, remove its manifest";
                    findings
                        .kept_by
                        .extend(traces.has_rows().then(|| format!("The detached {place} has the rows. {advice}.")));
                } else if !traces.is_empty() || traces.is_unknown {
                    findings.named.add_files(&snapshot)?;
                    findings.untagged.push((branch, version, snapshot.fingerprint()));
                }
            }
            let children = pins.into_iter().filter(|pin| pin.kind == PinKind::Branch);
            tainted_branches.extend(
                children.filter(|pin| first_tainted.is_some_and(|first| first <= pin.version)).map(|pin| pin.name),
            );
        }
        Ok(findings)
    }

    /// Finds a version's traces, adds their files to `dirty`, and makes the version the one `before` the next.
    async fn judge(
        &mut self,
        workers: &Workers,
        snapshot: &Snapshot,
        before: &mut Before,
        values: &Values,
        dirty: &mut FileSet,
    ) -> Result<Traces> {
        snapshot.check_understood()?;
        let key_id = self.holders.key_id(workers, snapshot).await?;
        let mut traces = Traces::default();
        let mut fragments = Vec::new();
        for fragment in snapshot.fragments() {
            let files = snapshot.files_of(fragment)?;
            let mut rows = self.holders.rows_in(&files, key_id);
            traces.is_unknown |= rows.is_none();
            if let Some(rows) = rows.as_mut().filter(|rows| !rows.is_empty()) {
                // An earlier erasure may have copied these rows into deleted places, before the key had its file.
                let lacks_key = |file: &DataFileRef| key_id.is_none_or(|id| !file.field_ids.contains(&id));
                if files.files.iter().any(|file| Stamps::of(&file.path).is_purged && lacks_key(file)) {
                    *rows |= snapshot.deletions(fragment).await?.offsets();
                }
                self.note_blobs(snapshot, &files, rows).await?;
            }
            fragments.push((Vec::from_iter(files.files.iter().map(name_of)), files, rows.unwrap_or_default()));
        }
        let has_rows = fragments.iter().any(|(_, _, rows)| !rows.is_empty());
        let is_tainted = before.is_tainted || has_rows;
        let present: HashSet<_> = fragments.iter().flat_map(|(names, ..)| names).collect();
        let origin = match is_tainted {
            true if before.is_lost || before.files.iter().any(|name| !present.contains(name)) => Origin::Copied,
            true => Origin::Later,
            false => Origin::Clean,
        };
        let (mut passing_on, mut affected) = (HashSet::new(), RoaringBitmap::new());
        for (position, (names, files, rows)) in fragments.iter().enumerate() {
            let fragment = &snapshot.fragments()[position];
            let mut own = FragmentTraces { position, rows: rows.clone(), files: Vec::new() };
            for (at, name) in names.iter().enumerate() {
                let is_new = !self.origins.contains_key(name);
                let first = if Stamps::of(&files.files[at].path).is_purged { Origin::Clean } else { origin };
                let origin = *self.origins.entry(name.clone()).or_insert(first);
                if !rows.is_empty() || (is_new && origin == Origin::Copied) {
                    affected.insert(fragment.id().0);
                }
                passing_on.extend((!rows.is_empty() || origin == Origin::Copied).then(|| name.clone()));
                // Row ids and lineage say nothing about a row.
                let has_columns =
                    files.files[at].field_ids.iter().any(|id| fragment.spilled_field_ids().all(|own| own != *id));
                let has_traces = !rows.is_empty()
                    || (is_tainted && self.holders.has_held(name))
                    || self.keeps_remnants(workers, snapshot, (fragment, files, at), origin).await?;
                if has_traces && has_columns {
                    own.files.push(at);
                    dirty.extend([name.clone()]);
                }
            }
            traces.fragments.extend((!own.files.is_empty()).then_some(own));
        }
        dirty.extend(Vec::from_iter(self.dirty_blob_files.iter().cloned()));
        for segment in snapshot.segments().iter().filter(|segment| !segment.is_system()) {
            let descends = before.is_lost || before.indices.contains(segment.name());
            let has_entries = !segment.coverage().is_empty() || segment.files().next().is_some();
            let first = has_entries && (descends || !segment.coverage().is_disjoint(&affected));
            if *self.segments.entry(segment.uuid()).or_insert(first) {
                traces.indices.insert(segment.name().to_owned());
                dirty.extend([snapshot.directory_of(segment)?.name()]);
            }
        }
        if let Some(condition) = snapshot.table().delete_condition(snapshot.version()).await? {
            // A condition on any column may say something about the rows that it deleted.
            let may_tell =
                has_rows || before.has_rows || before.is_lost || (is_tainted && values.appear_in(&condition));
            traces.has_condition = may_tell || self.holders.is_named_in(&condition);
        }
        if !snapshot.version().is_detached() {
            *before =
                Before { is_tainted, is_lost: false, has_rows, files: passing_on, indices: traces.indices.clone() };
        }
        Ok(traces)
    }

    /// Notes the files that the blobs of some rows are in, since other fragments may refer to those too.
    async fn note_blobs(&mut self, snapshot: &Snapshot, files: &FragmentFiles, rows: &RoaringBitmap) -> Result<()> {
        let is_new = Vec::from_iter(files.files.iter().map(|file| self.looked_up.insert((name_of(file), rows.len()))));
        if is_new.contains(&true) && snapshot.schema().all_fields().any(Field::is_blob_v2) {
            let count = files.physical_rows;
            let ranges = Vec::from_iter(DeletionVector::keeping(rows, count).live_ranges(count));
            let reader = FragmentReader::open(files.clone()).await?;
            self.dirty_blob_files.extend(blob_files(snapshot, &reader, &ranges, false).await?);
        }
        Ok(())
    }

    /// Whether the file at a position of a fragment, which has none of the rows, may still keep something of them.
    async fn keeps_remnants(
        &mut self,
        workers: &Workers,
        snapshot: &Snapshot,
        (fragment, files, at): (&Fragment, &FragmentFiles, usize),
        origin: Origin,
    ) -> Result<bool> {
        if origin == Origin::Clean {
            return Ok(false);
        }
        let file = &files.files[at];
        let stores = |kind: fn(&Field) -> bool| {
            let fields = snapshot.schema().all_fields().filter(|field| kind(field));
            fields.flat_map(Field::descendants).any(|field| file.field_ids.contains(&field.id()))
        };
        if stores(|field| matches!(field.to_arrow().data_type(), DataType::Dictionary(..))) {
            return Ok(true);
        }
        let (name, alone) = (name_of(file), || FragmentFiles { files: vec![file.clone()], ..files.clone() });
        if !self.dirty_blob_files.is_empty() && snapshot.has_managed_blobs() && stores(Field::is_blob_v2) {
            if !self.blob_files.contains_key(&name) {
                let (reader, rows) = (FragmentReader::open(alone()).await?, [0..fragment.physical_rows(); 1]);
                self.blob_files.insert(name.clone(), blob_files(snapshot, &reader, &rows, false).await?);
            }
            if self.blob_files[&name].iter().any(|shared| self.dirty_blob_files.contains(shared)) {
                return Ok(true);
            }
        }
        if origin == Origin::Copied && !self.has_remnants.contains_key(&name) {
            workers.start_stage("looking for traces", 0)?;
            self.has_remnants.insert(name.clone(), has_remnants(workers, snapshot, alone()).await?);
        }
        Ok(self.has_remnants.get(&name) == Some(&true))
    }
}
