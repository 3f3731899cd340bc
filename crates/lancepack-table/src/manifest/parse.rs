//! Reads the bytes of a manifest file.

use lancepack_core::wire::{SchemaRecord, WithUnknownFields, footer_position, framed};
use lancepack_fragment::Schema;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint};

use super::{FragmentList, IndexSegment, flags, proto};
use crate::{Error, Result};

/// A manifest file, taken apart.
pub(crate) struct ParsedManifest {
    /// The manifest without its schema and its fragments, which have been moved out.
    pub record: WithUnknownFields<proto::Manifest>,
    pub schema: Schema,
    pub fragments: FragmentList,
    pub segments: Vec<IndexSegment>,
}

/// A hash of a manifest file. Version numbers can repeat, so a version is known by this.
pub(crate) fn fingerprint(manifest: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, manifest)
}

fn message_at<'a>(bytes: &'a [u8], position: Option<u64>, file: &str) -> Result<&'a [u8]> {
    position
        .and_then(|position| framed(bytes, position))
        .ok_or_else(|| Error::damaged(file, "it is truncated or no manifest"))
}

/// Decodes the message at `position`.
pub(crate) fn section<M: Message + Default>(bytes: &[u8], position: Option<u64>, file: &str) -> Result<M> {
    M::decode(message_at(bytes, position, file)?).map_err(|error| Error::damaged(file, error))
}

/// Decodes a manifest's message into `record`, except for the fragments, whose stored records it returns.
fn split_off_fragments<'a>(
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
        let mut record = WithUnknownFields::<proto::Manifest>::default();
        let fragments = split_off_fragments(message_at(bytes, footer_position(bytes), file)?, &mut record)
            .map_err(|error| Error::damaged(file, error))?;
        flags::check(record.reader_flags, flags::READABLE, file)?;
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
        Ok(Self { record, schema, fragments, segments: segments.collect::<Result<_>>()? })
    }
}
