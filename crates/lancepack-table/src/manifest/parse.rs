//! Reads the bytes of a manifest file.

use std::collections::HashMap;

use lancepack_core::wire::{SchemaRecord, WithUnknownFields, footer_position, framed};
use lancepack_fragment::Schema;
use lancepack_rows::FragmentId;
use lancepack_store::Budget;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use twox_hash::XxHash3_128;

use super::{Fragment, IndexSegment, flags, proto};
use crate::{Error, Result};

/// A manifest file, taken apart.
pub(crate) struct ParsedManifest {
    /// The manifest without its schema and its fragments, which have been moved out.
    pub record: WithUnknownFields<proto::Manifest>,
    pub schema: Schema,
    pub fragments: FragmentList,
    pub segments: Vec<IndexSegment>,
    pub size: ManifestSize,
}

/// How large a manifest is as it is stored.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ManifestSize {
    /// The whole file, which may repeat its transaction.
    pub file_bytes: u64,
    /// The records of the fragments, with their stable row ids and their lineage.
    pub fragment_bytes: u64,
    /// The rest of the version's own record, which is mostly the schema and the config.
    pub other_bytes: u64,
}

/// Fails unless `budget` has room to decode a manifest, in which a record of a few bytes may become one of a thousand.
pub(crate) fn check_room_to_decode(bytes: &[u8], budget: Budget, file: impl FnOnce() -> String) -> Result<()> {
    const RECORD_BYTES: u64 = 1024;
    if (bytes.len() as u64).saturating_mul(RECORD_BYTES) <= budget.free_bytes() {
        return Ok(());
    }
    let mut message = footer_position(bytes).and_then(|position| framed(bytes, position)).unwrap_or(&[]);
    let mut records = 0;
    // Where the message is damaged, decoding it will say so.
    while let Ok((tag, wire_type)) = decode_key(&mut message)
        && skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_ok()
    {
        records += 1;
    }
    Ok(budget.check(4 * bytes.len() as u64 + RECORD_BYTES * records, format_args!("reading {}", file()))?)
}

/// A hash of a manifest file. Version numbers can repeat, so a version is known by this.
pub(crate) fn fingerprint(manifest: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, manifest)
}

pub(crate) fn message_at<'a>(bytes: &'a [u8], position: Option<u64>, file: &str) -> Result<&'a [u8]> {
    position
        .and_then(|position| framed(bytes, position))
        .ok_or_else(|| Error::damaged(file, "it is truncated or no manifest"))
}

/// Decodes the message at `position`.
pub(crate) fn section<M: Message + Default>(bytes: &[u8], position: Option<u64>, file: &str) -> Result<M> {
    M::decode(message_at(bytes, position, file)?).map_err(|error| Error::damaged(file, error))
}

/// Decodes a manifest's message into `record`, except for the fragments, whose stored records it returns.
pub(crate) fn split_off_fragments<'a>(
    mut message: &'a [u8],
    record: &mut WithUnknownFields<proto::Manifest>,
) -> Result<Vec<&'a [u8]>, lancepack_core::Cause> {
    let mut fragments = Vec::new();
    while !message.is_empty() {
        match decode_key(&mut message)? {
            (proto::FRAGMENTS_TAG, WireType::LengthDelimited) => {
                let length = usize::try_from(decode_varint(&mut message)?)?;
                fragments.push(message.split_off(..length).ok_or("a fragment is cut short")?);
            }
            (proto::FRAGMENTS_TAG, _) => return Err("a fragment is no message".into()),
            (tag, wire_type) => record.merge_field(tag, wire_type, &mut message, DecodeContext::default())?,
        }
    }
    Ok(fragments)
}

impl ParsedManifest {
    /// Parses a manifest file, and reuses the decoded fragments that `similar` has too.
    pub(crate) fn decode(bytes: &[u8], similar: Option<&FragmentList>, file: &str) -> Result<Self> {
        let parsed = Self::decode_with(bytes, similar, flags::READABLE, file)?;
        parsed.fragments.all().iter().try_for_each(|fragment| fragment.check_versions(file))?;
        Ok(parsed)
    }

    /// Parses a manifest whose files may be of any version, and whose readers need at most `known_flags`.
    pub(crate) fn decode_with(
        bytes: &[u8],
        similar: Option<&FragmentList>,
        known_flags: u64,
        file: &str,
    ) -> Result<Self> {
        let mut record = WithUnknownFields::<proto::Manifest>::default();
        let message = message_at(bytes, footer_position(bytes), file)?;
        let fragments = split_off_fragments(message, &mut record).map_err(|error| Error::damaged(file, error))?;
        let fragment_bytes = fragments.iter().map(|record| record.len() as u64 + 2).sum();
        let other_bytes = (message.len() as u64).saturating_sub(fragment_bytes);
        let size = ManifestSize { file_bytes: bytes.len() as u64, fragment_bytes, other_bytes };
        flags::check(record.reader_flags, known_flags, file)?;
        let fields = std::mem::take(&mut record.fields);
        let metadata = std::mem::take(&mut record.schema_metadata);
        let schema = Schema::from_record(SchemaRecord { fields, metadata }, file)?;
        let fragments = FragmentList::decode(&fragments, similar, file)?;
        let indices: proto::Indices = match record.indices_position {
            None => Default::default(),
            position => section(bytes, position, file)?,
        };
        // Zeros parse as an empty list of indices. A list that is truly empty ends where the next section starts.
        if let Some(position) = record.indices_position.filter(|_| indices.segments.is_empty()) {
            let starts = [record.transaction_position, record.old_transaction_position, footer_position(bytes)];
            if !starts.contains(&Some(position + size_of::<u32>() as u64)) {
                return Err(Error::damaged(file, "its list of indices is zeroed"));
            }
        }
        let segments = indices.segments.into_iter().map(|record| IndexSegment::decode(record, file));
        Ok(Self { record, schema, fragments, segments: segments.collect::<Result<_>>()?, size })
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FragmentList {
    fragments: Vec<Fragment>,
    /// A 128-bit hash of each fragment's stored record.
    hashes: Vec<u128>,
    positions: HashMap<FragmentId, usize, foldhash::fast::RandomState>,
}

impl FragmentList {
    /// Decodes the records of the manifest `file`, and reuses the decoded fragments that `similar` has too.
    pub(crate) fn decode(records: &[&[u8]], similar: Option<&Self>, file: &str) -> Result<Self> {
        let hashes: Vec<_> = records.iter().map(|record| XxHash3_128::oneshot(record)).collect();
        let empty = Self::default();
        let similar = similar.unwrap_or(&empty);
        // Both lists are in the order of ids, so the fragment after the last match is the likeliest next match.
        let mut likely = 0;
        let mut fragments = Vec::with_capacity(records.len());
        for (&record, hash) in records.iter().zip(&hashes) {
            if similar.hashes.get(likely) == Some(hash) {
                fragments.push(similar.fragments[likely].clone());
                likely += 1;
                continue;
            }
            let mut record =
                WithUnknownFields::<proto::Fragment>::decode(record).map_err(|error| Error::damaged(file, error))?;
            record.files.shrink_to_fit();
            let fragment = Fragment::of_any_version(record, file)?;
            likely = similar.positions.get(&fragment.id()).map_or(likely, |position| position + 1);
            fragments.push(fragment);
        }
        let positions = fragments.iter().map(Fragment::id).zip(0..).collect();
        Ok(Self { fragments, hashes, positions })
    }

    pub(crate) fn all(&self) -> &[Fragment] {
        &self.fragments
    }

    pub(crate) fn get(&self, id: FragmentId) -> Option<&Fragment> {
        self.positions.get(&id).map(|&position| &self.fragments[position])
    }

    /// Changes the fragments in memory. `edit` must leave their ids as they are.
    pub(crate) fn edit_each(&mut self, mut edit: impl FnMut(&mut Fragment)) {
        for (fragment, hash) in self.fragments.iter_mut().zip(&mut self.hashes) {
            edit(fragment);
            *hash = XxHash3_128::oneshot(&fragment.0.encode_to_vec());
        }
    }

    pub(crate) fn has_unique_ids(&self) -> bool {
        self.positions.len() == self.fragments.len()
    }

    /// The fragments whose records `other` does not have.
    pub(crate) fn missing_from<'a>(&'a self, other: &Self) -> Vec<&'a Fragment> {
        let is_there =
            |fragment: &Fragment, hash| other.positions.get(&fragment.id()).is_some_and(|&at| other.hashes[at] == hash);
        let pairs = self.fragments.iter().zip(&self.hashes);
        pairs.filter(|&(fragment, &hash)| !is_there(fragment, hash)).map(|(fragment, _)| fragment).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn list(rows_by_id: &[(u64, u64)], similar: Option<&FragmentList>) -> FragmentList {
        let encode = |&(id, physical_rows): &(u64, u64)| {
            proto::Fragment { id, physical_rows, ..Default::default() }.encode_to_vec()
        };
        let records: Vec<_> = rows_by_id.iter().map(encode).collect();
        FragmentList::decode(&Vec::from_iter(records.iter().map(Vec::as_slice)), similar, "the manifest").unwrap()
    }

    #[test]
    fn unchanged_fragments_are_shared_and_changed_ones_are_not() {
        let old = list(&[(0, 5), (1, 5), (2, 5), (3, 5), (4, 5), (5, 5)], None);
        let next = [(0, 5), (1, 6), (2, 5), (4, 5), (5, 5), (6, 5)];
        let new = list(&next, Some(&old));
        assert_eq!(new.all(), list(&next, None).all());
        let is_shared = |id| Arc::ptr_eq(&new.get(FragmentId(id)).unwrap().0, &old.get(FragmentId(id)).unwrap().0);
        assert!([0, 2, 5].into_iter().all(is_shared) && !is_shared(1));
        assert_eq!(Vec::from_iter(new.missing_from(&old).into_iter().map(|fragment| fragment.id().0)), [1, 6]);
    }
}
