//! The bytes of a manifest file.

use lancepack_fragment::internal::store_dictionaries;
use lancepack_fragment::wire::{Kept, SchemaRecord, footer_position, framed, put_framed, short_footer};
use lancepack_fragment::{FileVersion, Schema};
use prost::Message;
use prost::encoding::message;

use crate::commit::Draft;
use crate::{Error, Fragment, IndexSegment, Result, flags, proto};

/// A larger transaction is only in its own file.
const LARGEST_INLINE_TRANSACTION_BYTES: usize = 20 << 20;
const FOOTER_MINOR_VERSION: u16 = 2;

/// A manifest file, taken apart.
pub(crate) struct Parsed {
    /// Without its fields and fragments.
    pub record: Kept<proto::Manifest>,
    pub schema: Schema,
    pub fragments: Vec<Fragment>,
    pub segments: Vec<IndexSegment>,
}

/// Decodes the message at `position`.
pub(crate) fn section<M: Message + Default>(bytes: &[u8], position: Option<u64>, file: &str) -> Result<M> {
    let message = position.and_then(|position| framed(bytes, position));
    M::decode(message.ok_or_else(|| Error::damaged(file, "it is truncated or no manifest"))?)
        .map_err(|error| Error::damaged(file, error))
}

impl Parsed {
    pub(crate) fn decode(bytes: &[u8], file: &str) -> Result<Self> {
        let mut record: Kept<proto::Manifest> = section(bytes, footer_position(bytes), file)?;
        flags::check(record.reader_flags, flags::READABLE, file)?;
        let (fields, metadata) = (std::mem::take(&mut record.fields), std::mem::take(&mut record.schema_metadata));
        let schema = Schema::from_record(SchemaRecord { fields, metadata }, file)?;
        let fragments = std::mem::take(&mut record.fragments).into_iter().map(|record| Fragment::checked(record, file));
        let fragments = fragments.collect::<Result<_>>()?;
        let indices: proto::Indices = match record.indices_position {
            None => Default::default(),
            position => section(bytes, position, file)?,
        };
        let segments = indices.segments.into_iter().map(|record| IndexSegment::decode(record, file));
        Ok(Self { record, schema, fragments, segments: segments.collect::<Result<_>>()? })
    }
}

pub(crate) fn encode(draft: &Draft, transaction: &proto::Transaction) -> Result<Vec<u8>> {
    let (mut bytes, schema) = match draft.file_version {
        FileVersion::Legacy => store_dictionaries(&draft.schema)?,
        _ => (Vec::new(), draft.schema.clone()),
    };
    let mut record = draft.record.clone();
    let schema = schema.to_record();
    (record.fields, record.schema_metadata) = (schema.fields, schema.metadata);
    for field in record.fields.iter_mut().filter(|_| draft.file_version != FileVersion::Legacy) {
        field.dictionary = field.dictionary.take().map(|_| Default::default());
    }
    (record.auxiliary_position, record.old_transaction_position) = (0, None);
    record.indices_position = (!draft.segments.is_empty()).then_some(bytes.len() as u64);
    if record.indices_position.is_some() {
        put_framed(&mut bytes, &proto::Indices { segments: draft.segments.iter().map(IndexSegment::encode).collect() });
    }
    let is_inline = transaction.encoded_len() <= LARGEST_INLINE_TRANSACTION_BYTES;
    record.transaction_position = is_inline.then_some(bytes.len() as u64);
    if is_inline {
        put_framed(&mut bytes, transaction);
    }
    let mut body = record.encode_to_vec();
    draft.fragments.iter().for_each(|fragment| message::encode(2, &*fragment.0, &mut body));
    let footer = short_footer(bytes.len() as u64, FOOTER_MINOR_VERSION);
    Ok([&bytes[..], &(body.len() as u32).to_le_bytes(), &body, &footer].concat())
}
