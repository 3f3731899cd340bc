//! The fragment reuse index: a chain of rewrites that readers apply to indices that were not remapped.

use std::collections::BTreeMap;

use lancepack_fragment::internal::guarded;
use lancepack_fragment::wire::Kept;
use lancepack_fragment::{DeletionVector, FragmentId, Store};
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::snapshot::State;
use crate::{Error, IndexFiles, IndexSegment, Result, Snapshot, Version, proto};

const NAME: &str = "__lance_frag_reuse";
const TYPE_URL: &str = "/lance.table.FragmentReuseIndexDetails";
const EXTERNAL_FILE: &str = "details.binpb";
const LARGEST_INLINE_BYTES: usize = 204_800;

pub(crate) type Entry = Kept<proto::ReuseEntry>;

#[derive(Debug, Clone)]
pub(crate) struct Reuse {
    pub segment: IndexSegment,
    /// Oldest first.
    pub entries: Vec<Entry>,
}

/// Fragments whose surviving rows, in order, became the rows of other fragments.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RowMoves {
    /// Each old fragment, with its physical rows and those of them that did not survive.
    pub old: Vec<(FragmentId, u32, DeletionVector)>,
    /// Each new fragment, with its rows.
    pub new: Vec<(FragmentId, u32)>,
}

fn ids(digests: &[proto::Digest]) -> RoaringBitmap {
    digests.iter().map(|digest| digest.id as u32).collect()
}

impl Reuse {
    /// Takes the reuse index out of `segments`, and brings the coverage of the others up to date with it.
    pub(crate) async fn extract(state: &State, segments: &mut Vec<IndexSegment>, file: &str) -> Result<Option<Self>> {
        let Some(position) = segments.iter().position(|segment| segment.name() == NAME) else { return Ok(None) };
        let segment = segments.remove(position);
        let details = proto::ReuseDetails::decode(segment.details()).map_err(|error| Error::damaged(file, error))?;
        let chain = match details.external {
            None => details.inline.unwrap_or_default(),
            Some(span) => {
                let directory = state.index_directory(&segment)?;
                let (bytes, file) = (directory.read(&span.path).await?, directory.name_of(&span.path));
                let bytes = bytes.get(span.offset as usize..).and_then(|rest| rest.get(..span.size_bytes as usize));
                let bytes = bytes.ok_or_else(|| Error::damaged(&file, "it is truncated"))?;
                Kept::<proto::ReuseChain>::decode(bytes).map_err(|error| Error::damaged(file, error))?
            }
        };
        if segment.index_version() != 0 || chain.has_unknown_fields() {
            let feature = "a newer kind of fragment reuse index".to_owned();
            return Err(Error::UnsupportedFeature { file: file.to_owned(), feature });
        }
        let entries = chain.entries.clone();
        for group in entries.iter().flat_map(|entry| &entry.groups) {
            let (old, new) = (ids(&group.old), ids(&group.new));
            for coverage in segments.iter_mut().map(|segment| &mut segment.coverage) {
                if !old.is_empty() && old.is_subset(coverage) {
                    *coverage |= &new;
                }
                *coverage -= &old;
            }
        }
        Ok(Some(Self { segment, entries }))
    }

    /// The positions of the entries that a segment's files may still predate, oldest first.
    ///
    /// Their version stamps do not tell: some releases stamp an entry with the version that their compaction began
    /// on, which can be older than an index that needs it. Readers apply every entry, and one that a segment's files
    /// know already changes nothing, since they have none of its old addresses.
    pub(crate) fn needed_by(entries: &[Entry], segment: &IndexSegment) -> Vec<usize> {
        let mut lineage = segment.coverage().clone();
        let mut needed = Vec::new();
        for (position, entry) in entries.iter().enumerate().rev() {
            let leading_here = entry.groups.iter().filter(|group| !ids(&group.new).is_disjoint(&lineage));
            let ancestors: RoaringBitmap = leading_here.flat_map(|group| ids(&group.old)).collect();
            if !ancestors.is_empty() {
                needed.insert(0, position);
                lineage |= ancestors;
            }
        }
        needed
    }

    /// The fragments that the deferred rewrites which a segment needs have retired.
    pub(crate) fn retired_under(&self, segment: &IndexSegment) -> RoaringBitmap {
        let needed = Self::needed_by(&self.entries, segment).into_iter().map(|position| &self.entries[position]);
        needed.flat_map(|entry| &entry.groups).flat_map(|group| ids(&group.old)).collect()
    }

    /// Makes the segment that holds `entries`, writing a file if they are large.
    pub(crate) async fn store(entries: Vec<Entry>, store: &Store, built_on: Version) -> Result<IndexSegment> {
        let coverage = entries.iter().flat_map(|entry| &entry.groups).flat_map(|group| ids(&group.new)).collect();
        let (chain, mut files) = (proto::ReuseChain { entries }, IndexFiles::new(store.new_uuid(), Vec::new()));
        let size_bytes = chain.encoded_len();
        let details = if size_bytes <= LARGEST_INLINE_BYTES {
            proto::ReuseDetails { inline: Some(chain.into()), external: None }
        } else {
            store.put(&format!("_indices/{}/{EXTERNAL_FILE}", files.uuid), chain.encode_to_vec()).await?;
            files.files.push((EXTERNAL_FILE.to_owned(), size_bytes as u64));
            let span = proto::FileSpan { path: EXTERNAL_FILE.to_owned(), offset: 0, size_bytes: size_bytes as u64 };
            proto::ReuseDetails { inline: None, external: Some(span) }
        };
        let details = proto::Any { type_url: TYPE_URL.to_owned(), value: details.encode_to_vec().into() };
        let mut segment = IndexSegment::new(NAME, details, built_on, &files);
        segment.coverage = coverage;
        Ok(segment)
    }
}

impl RowMoves {
    /// The rows of `old` that are not deleted become, in order, the rows of `new`.
    pub fn new(old: Vec<(FragmentId, u32, DeletionVector)>, new: Vec<(FragmentId, u32)>) -> Self {
        Self { old, new }
    }
    pub(crate) fn encode(&self) -> proto::ReuseGroup {
        let survivors = self.old.iter().map(|(id, rows, dropped)| (id.0, all_but(*rows, dropped.offsets())));
        let mut bytes = Vec::new();
        let survivors = RoaringTreemap::from_bitmaps(survivors.filter(|(_, rows)| !rows.is_empty()));
        survivors.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        let digest = |id: FragmentId, rows: u32, deleted_rows| proto::Digest {
            id: id.0.into(),
            physical_rows: rows.into(),
            deleted_rows,
        };
        proto::ReuseGroup {
            survivors: bytes.into(),
            old: self.old.iter().map(|(id, rows, dropped)| digest(*id, *rows, dropped.count())).collect(),
            new: self.new.iter().map(|(id, rows)| digest(*id, *rows, 0)).collect(),
        }
    }

    fn decode(group: &proto::ReuseGroup) -> Option<Self> {
        let survivors = guarded(|| RoaringTreemap::deserialize_from(&group.survivors[..])).ok()?;
        let (survivors, none): (BTreeMap<_, _>, _) = (survivors.bitmaps().collect(), RoaringBitmap::new());
        let place = |digest: &proto::Digest| {
            Some((FragmentId(digest.id.try_into().ok()?), digest.physical_rows.try_into().ok()?))
        };
        let old = group.old.iter().map(|digest| {
            let (id, rows) = place(digest)?;
            Some((id, rows, all_but(rows, survivors.get(&id.0).unwrap_or(&&none)).into()))
        });
        Some(Self { old: old.collect::<Option<_>>()?, new: group.new.iter().map(place).collect::<Option<_>>()? })
    }
}

pub(crate) fn all_but(rows: u32, offsets: &RoaringBitmap) -> RoaringBitmap {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..rows);
    let mut rest = all - offsets;
    // Some readers of Lance's bitmaps do not know run containers.
    rest.remove_run_compression();
    rest
}

impl Snapshot {
    /// The deferred rewrites that a segment's files may not know yet, oldest first.
    pub fn deferred_rewrites(&self, segment: &IndexSegment) -> Result<Vec<Vec<RowMoves>>> {
        let all = self.0.reuse.as_ref().map_or(&[][..], |reuse| &reuse.entries);
        let entries = Reuse::needed_by(all, segment).into_iter().map(|position| &all[position]);
        let decoded = entries.map(|entry| entry.groups.iter().map(|group| RowMoves::decode(group)).collect());
        let broken = || Error::damaged(self.manifest_name(), "its fragment reuse index is broken");
        decoded.collect::<Option<_>>().ok_or_else(broken)
    }
}
