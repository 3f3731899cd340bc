//! The fragment reuse index: a chain of rewrites whose remap was deferred. Readers apply it to the addresses that they
//! find in an index.

use std::collections::BTreeMap;

use lancepack_core::wire::WithUnknownFields;
use lancepack_core::{Error as FileError, catch_panics};
use lancepack_rows::{DeletionVector, FragmentId, RowMoves};
use lancepack_store::Store;
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::manifest::proto;
use crate::{Error, IndexFiles, IndexSegment, Result, Version};

const NAME: &str = "__lance_frag_reuse";
const TYPE_URL: &str = "/lance.table.FragmentReuseIndexDetails";
const EXTERNAL_FILE: &str = "details.binpb";
const LARGEST_INLINE_BYTES: usize = 204_800;

/// The groups of one deferred rewrite.
pub(crate) type Entry = WithUnknownFields<proto::ReuseEntry>;

#[derive(Debug, Clone)]
pub(crate) struct ReuseIndex {
    pub segment: IndexSegment,
    /// The deferred rewrites, oldest first.
    pub entries: Vec<Entry>,
    /// The file and its problem, if the entries cannot be read. The table's rows can still be read.
    pub damage: Option<(String, String)>,
}

async fn read_chain(
    directory: &Store,
    span: &proto::FileSpan,
) -> Result<Result<WithUnknownFields<proto::ReuseChain>, String>> {
    let bytes = match directory.read(&span.path).await {
        Err(FileError::Missing { .. }) => return Ok(Err("it is missing".into())),
        bytes => bytes?,
    };
    let bytes = bytes.get(span.offset as usize..).and_then(|rest| rest.get(..span.size_bytes as usize));
    Ok(bytes
        .ok_or("it is truncated".into())
        .and_then(|bytes| Message::decode(bytes).map_err(|error| error.to_string())))
}

fn ids(digests: &[proto::Digest]) -> RoaringBitmap {
    digests.iter().map(|digest| digest.id as u32).collect()
}

impl ReuseIndex {
    /// Takes the reuse index out of `segments`, and brings the coverage of the others up to date with it.
    pub(crate) async fn extract(
        segments: &mut Vec<IndexSegment>,
        directory_of: impl Fn(&IndexSegment) -> Result<Store>,
        file: &str,
    ) -> Result<Option<Self>> {
        let Some(position) = segments.iter().position(|segment| segment.name() == NAME) else { return Ok(None) };
        let segment = segments.remove(position);
        let details = proto::ReuseDetails::decode(segment.details()).map_err(|error| Error::damaged(file, error))?;
        let chain = match details.external {
            None => details.inline.unwrap_or_default(),
            Some(span) => {
                let directory = directory_of(&segment)?;
                match read_chain(&directory, &span).await? {
                    Ok(chain) => chain,
                    Err(problem) => {
                        let damage = Some((directory.name_of(&span.path), problem));
                        return Ok(Some(Self { segment, entries: Vec::new(), damage }));
                    }
                }
            }
        };
        if segment.index_version() != 0 || chain.has_unknown_fields() {
            let feature = "a newer kind of fragment reuse index".to_owned();
            return Err(Error::UnsupportedFeature { file: file.to_owned(), feature });
        }
        let entries = chain.entries.clone();
        for group in entries.iter().flat_map(|entry| &entry.groups) {
            let old = ids(&group.old);
            let new = ids(&group.new);
            for coverage in segments.iter_mut().map(|segment| &mut segment.coverage) {
                if !old.is_empty() && old.is_subset(coverage) {
                    *coverage |= &new;
                }
                *coverage -= &old;
            }
        }
        Ok(Some(Self { segment, entries, damage: None }))
    }

    /// The positions of the entries that a segment's files may still predate, oldest first.
    ///
    /// The entries' version stamps do not tell: some releases stamp an entry with the version that their compaction
    /// began on, which can be older than an index that needs it. Readers apply every entry, and an entry that a
    /// segment's files already reflect changes nothing, since the files lack its old addresses.
    pub(crate) fn needed_by(entries: &[Entry], segment: &IndexSegment) -> Vec<usize> {
        Self::ancestry(entries, segment.coverage().clone()).0
    }

    /// The positions of the entries that lead to some fragments, and the ids of all fragments on the way.
    pub(crate) fn ancestry(entries: &[Entry], mut ancestry: RoaringBitmap) -> (Vec<usize>, RoaringBitmap) {
        let mut needed = Vec::new();
        for (position, entry) in entries.iter().enumerate().rev() {
            let leading_here = entry.groups.iter().filter(|group| !ids(&group.new).is_disjoint(&ancestry));
            let ancestors: RoaringBitmap = leading_here.flat_map(|group| ids(&group.old)).collect();
            if !ancestors.is_empty() {
                needed.insert(0, position);
                ancestry |= ancestors;
            }
        }
        (needed, ancestry)
    }

    /// The old fragments of every deferred rewrite that a segment needs.
    pub(crate) fn fragments_replaced_under(&self, segment: &IndexSegment) -> RoaringBitmap {
        let needed = Self::needed_by(&self.entries, segment).into_iter().map(|position| &self.entries[position]);
        needed.flat_map(|entry| &entry.groups).flat_map(|group| ids(&group.old)).collect()
    }

    /// Makes the segment that holds `entries`, writing a file if they are large.
    pub(crate) async fn store(entries: Vec<Entry>, store: &Store, built_on: Version) -> Result<IndexSegment> {
        let coverage = entries.iter().flat_map(|entry| &entry.groups).flat_map(|group| ids(&group.new)).collect();
        let chain = proto::ReuseChain { entries };
        let mut files = IndexFiles::new(store.options().environment.uuid(), Vec::new());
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

/// The moves of one group as the reuse index stores them: the addresses that survive, and the fragments' sizes.
pub(crate) fn encode_moves(moves: &RowMoves) -> proto::ReuseGroup {
    let survivors = moves.old.iter().map(|(id, rows, dropped)| (id.0, dropped.live_offsets(*rows)));
    let survivors = RoaringTreemap::from_bitmaps(survivors.filter(|(_, rows)| !rows.is_empty()));
    let mut bytes = Vec::new();
    survivors.serialize_into(&mut bytes).expect("writing to memory cannot fail");
    let digest = |id: FragmentId, rows: u32, deleted_rows| proto::Digest {
        id: id.0.into(),
        physical_rows: rows.into(),
        deleted_rows,
    };
    proto::ReuseGroup {
        survivors: bytes.into(),
        old: moves.old.iter().map(|(id, rows, dropped)| digest(*id, *rows, dropped.count())).collect(),
        new: moves.new.iter().map(|(id, rows)| digest(*id, *rows, 0)).collect(),
    }
}

pub(crate) fn decode_moves(group: &proto::ReuseGroup) -> Option<RowMoves> {
    let survivors = catch_panics(|| RoaringTreemap::deserialize_from(&group.survivors[..])).ok()?;
    let survivors: BTreeMap<_, _> = survivors.bitmaps().collect();
    let none = RoaringBitmap::new();
    let id_and_rows =
        |digest: &proto::Digest| Some((FragmentId(digest.id.try_into().ok()?), digest.physical_rows.try_into().ok()?));
    let old = group.old.iter().map(|digest| {
        let (id, rows) = id_and_rows(digest)?;
        Some((id, rows, DeletionVector::keeping(survivors.get(&id.0).unwrap_or(&&none), rows)))
    });
    Some(RowMoves::new(old.collect::<Option<_>>()?, group.new.iter().map(id_and_rows).collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(old: &[u32], new: u32) -> RowMoves {
        let old: Vec<_> = old.iter().map(|&id| (FragmentId(id), 10, DeletionVector::from_iter([id % 10]))).collect();
        let rows = 9 * old.len() as u32;
        RowMoves::new(old, vec![(FragmentId(new), rows)])
    }

    #[test]
    fn moves_are_read_back_as_they_were_stored() {
        let mut moves = merge(&[3, 4], 7);
        moves.old.push((FragmentId(5), 2, DeletionVector::from_iter([0, 1])));
        assert_eq!(decode_moves(&encode_moves(&moves)), Some(moves));
    }

    #[test]
    fn a_segment_needs_the_entries_that_lead_to_its_fragments_whatever_their_stamps() {
        let entries = [merge(&[0, 1], 10), merge(&[2, 3], 11), merge(&[10, 4], 12)]
            .map(|moves| proto::ReuseEntry { table_version: 1, groups: vec![encode_moves(&moves).into()] }.into());
        let files = IndexFiles::new(Default::default(), Vec::new());
        let mut segment = IndexSegment::new("index", Default::default(), Version(9), &files);
        for (covered, needed) in [(12, vec![0, 2]), (11, vec![1]), (5, vec![])] {
            segment.coverage = RoaringBitmap::from([covered]);
            assert_eq!(ReuseIndex::needed_by(&entries, &segment), needed);
        }
    }
}
