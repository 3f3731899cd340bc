//! Builds the manifest of the next version.

use std::time::SystemTime;

use lancepack_core::FileVersion;
use lancepack_core::wire::{WithUnknownFields, put_framed, short_footer};
use lancepack_fragment::Schema;
use prost::Message;
use prost::encoding::message;

use super::{Fragment, IndexSegment, Sequence, flags, proto};
use crate::{Error, Result, Version};

/// A manifest repeats its transaction, unless that is larger than this.
const LARGEST_INLINE_TRANSACTION_BYTES: usize = 20 << 20;
pub(crate) const FOOTER_MINOR_VERSION: u16 = 2;

/// The next version, before it is published.
#[derive(Clone)]
pub(crate) struct DraftManifest {
    pub record: WithUnknownFields<proto::Manifest>,
    pub schema: Schema,
    pub file_version: FileVersion,
    pub fragments: Vec<Fragment>,
    pub segments: Vec<IndexSegment>,
}

/// The name of a transaction's file under `_transactions`.
pub(crate) fn transaction_file_name(transaction: &proto::Transaction) -> String {
    format!("{}-{}.txn", transaction.read_version, transaction.uuid)
}

impl DraftManifest {
    /// A table without columns or rows, whose readers and writers need `flags`.
    pub(crate) fn blank(file_version: FileVersion, flags: u64) -> Self {
        Self {
            record: proto::Manifest { reader_flags: flags, writer_flags: flags, ..Default::default() }.into(),
            schema: Schema::default(),
            file_version,
            fragments: Vec::new(),
            segments: Vec::new(),
        }
    }

    /// Sets the feature flags that follow from the indices, as Lance does.
    pub(crate) fn derive_index_flags(&mut self) {
        let (record, segments) = (&mut *self.record, &self.segments);
        for word in [&mut record.reader_flags, &mut record.writer_flags] {
            flags::set(word, flags::COVERING_INDICES, segments.iter().any(IndexSegment::is_covering));
        }
        let was_set = record.writer_flags & flags::ADDRESS_INDICES != 0;
        let needs_flag = if was_set { IndexSegment::ignores_stable_row_ids } else { IndexSegment::needs_remap_flag };
        let is_needed = record.reader_flags & flags::STABLE_ROW_IDS != 0 && segments.iter().any(needs_flag);
        flags::set(&mut record.writer_flags, flags::ADDRESS_INDICES, is_needed);
    }

    /// The manifest file of `version`, which `transaction` commits at the time `now`.
    pub(crate) fn finish(self, version: Version, now: SystemTime, transaction: &proto::Transaction) -> Result<Vec<u8>> {
        self.finish_with(version, now, transaction_file_name(transaction), &transaction.encode_to_vec())
    }

    /// The manifest file of `version`, for a transaction that is encoded already and stored as `transaction_file`.
    pub(crate) fn finish_with(
        mut self,
        version: Version,
        now: SystemTime,
        transaction_file: String,
        transaction: &[u8],
    ) -> Result<Vec<u8>> {
        self.fill_derived_fields(version, now, transaction_file)?;
        self.encode(transaction)
    }

    /// The flag for metadata also guards Lance's clustering, whose fields we do not know. So it stays while any is left.
    fn has_object_metadata(&self) -> bool {
        let fragments = self.fragments.iter().map(|each| (each.0.metadata.len(), each.0.has_unknown_fields()));
        let segments = self.segments.iter().map(|each| (each.record.metadata.len(), each.record.has_unknown_fields()));
        let was_set = self.record.writer_flags & flags::OBJECT_METADATA != 0;
        let mut all = fragments.chain(segments).chain([(0, self.record.has_unknown_fields())]);
        all.any(|(entries, has_unknown_fields)| entries > 0 || (was_set && has_unknown_fields))
    }

    fn fill_derived_fields(&mut self, version: Version, now: SystemTime, transaction_file: String) -> Result<()> {
        self.fragments.sort_by_key(Fragment::id);
        assert!(self.fragments.is_sorted_by(|a, b| a.id() < b.id()), "fragment ids are unique");
        let versions = || self.fragments.iter().flat_map(Fragment::versions);
        if versions().any(|version| (version == FileVersion::Legacy) != (self.file_version == FileVersion::Legacy)) {
            return Err(Error::MixedFormats);
        }
        let needs_row_ids = self.record.reader_flags & flags::STABLE_ROW_IDS != 0;
        let lacks_row_ids =
            |each: &Fragment| needs_row_ids && !each.has(Sequence::RowIds) && !each.0.has_unknown_fields();
        if let Some(fragment) =
            self.fragments.iter().find(|each| lacks_row_ids(each) || !each.lost_sequences().is_empty())
        {
            let problem = format!("fragment {} lacks its row ids or their versions", fragment.id());
            return Err(Error::damaged(format!("version {version}"), problem));
        }
        let has_metadata = self.has_object_metadata();
        let spills = self.fragments.iter().any(|fragment| fragment.spilled_field_ids().next().is_some());
        let mixed = versions().any(|version| version != self.file_version);
        let deletions = || self.fragments.iter().filter_map(|fragment| fragment.0.deletions.as_ref());
        let record = &mut *self.record;
        flags::set(&mut record.reader_flags, flags::NAMED_DELETIONS, deletions().any(|each| each.path.is_some()));
        record.writer_flags |= record.reader_flags & flags::NAMED_DELETIONS;
        flags::set(&mut record.writer_flags, flags::OBJECT_METADATA, has_metadata);
        for word in [&mut record.reader_flags, &mut record.writer_flags] {
            flags::set(word, flags::SPILLED_LINEAGE, spills);
            flags::set(word, flags::DELETION_FILES, deletions().next().is_some());
            flags::set(word, flags::INLINE_DELETIONS, deletions().any(|deletions| deletions.inline.is_some()));
            *word |= if mixed { flags::MIXED_VERSIONS } else { 0 };
        }
        flags::set(&mut record.writer_flags, flags::NO_TRANSACTION_FILE, false);
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        record.timestamp = Some(proto::Timestamp { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() as i32 });
        record.writer = Some(proto::Writer { library: "lancepack".into(), version: env!("CARGO_PKG_VERSION").into() });
        let name = if self.file_version == FileVersion::Legacy { "0.1".into() } else { self.file_version.to_string() };
        record.data_format = Some(proto::DataFormat { name: "lance".into(), version: name });
        record.max_fragment_id = record.max_fragment_id.max(self.fragments.last().map(|last| last.id().0));
        let highest_field_id = self.schema.all_fields().map(|field| field.id()).max();
        record.max_field_id = record.max_field_id.map(|mark| mark.max(highest_field_id.unwrap_or(mark)));
        record.version = version.0;
        record.transaction_file = transaction_file;
        record.tag = String::new();
        Ok(())
    }

    fn encode(&self, transaction: &[u8]) -> Result<Vec<u8>> {
        let (mut bytes, schema) = match self.file_version {
            FileVersion::Legacy => self.schema.store_legacy_dictionaries()?,
            _ => (Vec::new(), self.schema.clone()),
        };
        let mut record = self.record.clone();
        let schema = schema.to_record();
        record.fields = schema.fields;
        record.schema_metadata = schema.metadata;
        // Only a legacy manifest holds dictionary values, so in any other their positions would point at nothing.
        for field in record.fields.iter_mut().filter(|_| self.file_version != FileVersion::Legacy) {
            field.dictionary = field.dictionary.take().map(|_| Default::default());
        }
        record.auxiliary_position = 0;
        record.old_transaction_position = None;
        record.indices_position = (!self.segments.is_empty()).then_some(bytes.len() as u64);
        if record.indices_position.is_some() {
            let segments = self.segments.iter().map(IndexSegment::encode).collect();
            put_framed(&mut bytes, &proto::Indices { segments });
        }
        let is_inline = transaction.len() <= LARGEST_INLINE_TRANSACTION_BYTES;
        record.transaction_position = is_inline.then_some(bytes.len() as u64);
        if is_inline {
            bytes.extend((transaction.len() as u32).to_le_bytes().iter().chain(transaction));
        }
        // The fragments are appended as they are, since putting them into the record would copy each.
        let position = bytes.len();
        let start = position + size_of::<u32>();
        bytes.resize(start, 0);
        record.encode_raw(&mut bytes);
        self.fragments.iter().for_each(|fragment| message::encode(proto::FRAGMENTS_TAG, &*fragment.0, &mut bytes));
        let length = (bytes.len() - start) as u32;
        bytes[position..start].copy_from_slice(&length.to_le_bytes());
        bytes.extend(short_footer(position as u64, FOOTER_MINOR_VERSION));
        Ok(bytes)
    }
}

/// The version that a transaction read and the transaction's id, from the name of its file.
pub(crate) fn parse_transaction_name(name: &str) -> Option<(Version, &str)> {
    let (read, id) = name.strip_suffix(".txn")?.split_once('-')?;
    Some((Version(read.parse().ok()?), id))
}
