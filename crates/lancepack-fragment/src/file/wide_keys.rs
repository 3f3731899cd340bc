//! Reads dictionary pages whose keys are wider than the schema says.
//!
//! Where the declared keys could not number a page's dictionary, pylance 10 wrote the page with 32-bit keys. That
//! happens when a null becomes one more value, or when a compaction joins dictionaries that repeat each other. pylance
//! reads such a page, but the codec calls it corrupt. So it is decoded as if the schema declared 32-bit keys, and
//! narrowed afterwards.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use lance_encoding::format::pb::array_encoding::ArrayEncoding as Encoding;
use lance_encoding::format::pb::nullable::Nullability;
use lance_encoding::format::pb::{ArrayEncoding, Bitpacked};
use lance_encoding::format::pb21::CompressiveEncoding;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lancepack_core::FileVersion;
use lancepack_store::Source;

use super::codec::Projection;
use super::dictionary::{self, has_narrow_keys};
use super::page::{Layout, Page};
use crate::schema::stored_fields;
use crate::{Field, Result};

const WIDE_BITS: u64 = 32;

/// Whether a page of file version 2.1 or later has 32-bit keys although `leaf` declares narrower ones.
pub(super) fn is_wide_page(leaf: &Field, page: &Page) -> bool {
    let Layout::Structural(Structure::MiniBlockLayout(layout)) = &page.layout else { return false };
    has_narrow_keys(leaf) && layout.dictionary.is_some() && bits(layout.value_compression.as_ref()) == Some(WIDE_BITS)
}

/// The width of the integers that an encoding decodes to.
fn bits(encoding: Option<&CompressiveEncoding>) -> Option<u64> {
    match encoding?.compression.as_ref()? {
        Compression::Flat(flat) => Some(flat.bits_per_value),
        Compression::InlineBitpacking(packed) => Some(packed.uncompressed_bits_per_value),
        Compression::OutOfLineBitpacking(packed) => Some(packed.uncompressed_bits_per_value),
        Compression::Rle(runs) => bits(runs.values.as_deref()),
        Compression::General(general) => bits(general.values.as_deref()),
        Compression::ByteStreamSplit(split) => bits(split.values.as_deref()),
        _ => None,
    }
}

/// How a dictionary page of file version 2.0 stores its keys.
fn keys(page: &mut Page) -> Option<&mut Encoding> {
    let Layout::Array(ArrayEncoding { array_encoding: Some(Encoding::Dictionary(dictionary)) }) = &mut page.layout
    else {
        return None;
    };
    match dictionary.indices.as_mut()?.array_encoding.as_mut()? {
        Encoding::Nullable(nullable) => match nullable.nullability.as_mut()? {
            Nullability::NoNulls(present) => present.values.as_mut()?.array_encoding.as_mut(),
            _ => None,
        },
        keys => Some(keys),
    }
}

/// If some page of file version 2.0 has wide keys, makes every page decode to wide keys, and returns the fields to
/// decode them by.
pub(super) fn widen(fields: &[Field], Projection { columns, field_columns }: &mut Projection) -> Option<Vec<Field>> {
    let stored = stored_fields(fields, FileVersion::V2_0).into_iter().zip(field_columns);
    let narrow: Vec<_> = stored.filter(|(field, _)| has_narrow_keys(field)).map(|(_, at)| *at as usize).collect();
    let columns = columns.iter_mut().enumerate().filter(|(at, _)| narrow.contains(at));
    let all_keys: Vec<_> = columns.flat_map(|(_, column)| &mut column.pages).filter_map(keys).collect();
    if !all_keys.iter().any(|keys| matches!(keys, Encoding::Flat(flat) if flat.bits_per_value == WIDE_BITS)) {
        return None;
    }
    for keys in all_keys {
        // Plain 8-bit keys are the same bytes as 32-bit keys that were packed into 8 bits.
        if let Encoding::Flat(flat) = keys
            && flat.bits_per_value < WIDE_BITS
            && flat.compression.is_none()
        {
            *keys = Encoding::Bitpacked(Bitpacked {
                compressed_bits_per_value: flat.bits_per_value,
                uncompressed_bits_per_value: WIDE_BITS,
                buffer: flat.buffer,
                signed: false,
            });
        }
    }
    Some(fields.iter().map(with_wide_keys).collect())
}

/// The field with 32-bit keys in place of narrow ones.
pub(super) fn with_wide_keys(field: &Field) -> Field {
    field.map_leaves(&mut |leaf: &Field| match &leaf.data_type {
        DataType::Dictionary(_, values) if has_narrow_keys(leaf) => {
            leaf.retyped(DataType::Dictionary(Box::new(DataType::UInt32), values.clone()))
        }
        _ => leaf.clone(),
    })
}

/// Gives an array that was decoded [with wide keys](with_wide_keys) the keys that `field` declares.
pub(super) fn narrow(source: &Source, field: &Field, array: ArrayRef) -> Result<ArrayRef> {
    if !field.contains_narrow_keys() {
        return Ok(array);
    }
    dictionary::join(field, &[array], |problem| source.damaged(problem))
}
