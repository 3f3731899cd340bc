//! Reads the bytes of a manifest file.

use lancepack_fragment::Schema;
use lancepack_fragment::wire::{SchemaRecord, WithUnknownFields, footer_position, framed};
use prost::Message;

use super::{Fragment, IndexSegment, flags, proto};
use crate::{Error, Result};

/// A manifest file, taken apart.
pub(crate) struct ParsedManifest {
    /// The manifest without its schema and its fragments, which have been moved out.
    pub record: WithUnknownFields<proto::Manifest>,
    pub schema: Schema,
    pub fragments: Vec<Fragment>,
    pub segments: Vec<IndexSegment>,
}

/// A hash of a manifest file. Version numbers can repeat, so a version is known by this.
pub(crate) fn fingerprint(manifest: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, manifest)
}

/// Decodes the message at `position`.
pub(crate) fn section<M: Message + Default>(bytes: &[u8], position: Option<u64>, file: &str) -> Result<M> {
    let message = position.and_then(|position| framed(bytes, position));
    M::decode(message.ok_or_else(|| Error::damaged(file, "it is truncated or no manifest"))?)
        .map_err(|error| Error::damaged(file, error))
}

impl ParsedManifest {
    pub(crate) fn decode(bytes: &[u8], file: &str) -> Result<Self> {
        let mut record: WithUnknownFields<proto::Manifest> = section(bytes, footer_position(bytes), file)?;
        flags::check(record.reader_flags, flags::READABLE, file)?;
        let fields = std::mem::take(&mut record.fields);
        let metadata = std::mem::take(&mut record.schema_metadata);
        let schema = Schema::from_record(SchemaRecord { fields, metadata }, file)?;
        let fragments =
            std::mem::take(&mut record.fragments).into_iter().map(|record| Fragment::from_record(record, file));
        let fragments = fragments.collect::<Result<_>>()?;
        let indices: proto::Indices = match record.indices_position {
            None => Default::default(),
            position => section(bytes, position, file)?,
        };
        let segments = indices.segments.into_iter().map(|record| IndexSegment::decode(record, file));
        Ok(Self { record, schema, fragments, segments: segments.collect::<Result<_>>()? })
    }
}
