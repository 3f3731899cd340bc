//! Which columns the repack path takes, and which of their pages.

use std::sync::Arc;

use arrow::datatypes::DataType;
use lance_encoding::constants::{
    BSS_META_KEY, COMPRESSION_LEVEL_META_KEY, COMPRESSION_META_KEY, PACKED_STRUCT_META_KEY, RLE_THRESHOLD_META_KEY,
};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::{self, CompressiveEncoding, ConstantLayout, MiniBlockLayout};
use lancepack_core::FileVersion;

use super::nesting::Nesting;
use crate::Field;
use crate::data_types::{fixed_width, member_widths, offset_width};
use crate::file::compression::Scheme;
use crate::file::page::{Layout, Page, encoding, flat, packed_structs};

/// With a value this long, a page is better off as full-zip.
pub(super) const LONG_VALUE_BYTES: usize = 256;
/// These hints say only how the values of a chunk are compressed. Others choose the layout of a page.
const COMPRESSION_HINTS: [&str; 4] =
    [COMPRESSION_META_KEY, COMPRESSION_LEVEL_META_KEY, BSS_META_KEY, RLE_THRESHOLD_META_KEY];

/// What a leaf holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ValueKind {
    Booleans,
    /// Anything with this many bytes in each value.
    Numbers(usize),
    Vectors {
        items: usize,
        item_bytes: usize,
    },
    /// A packed struct, with this many bytes in all its members.
    Members(usize),
    /// Strings or binaries, with this many bytes in an offset.
    Strings(usize),
}

pub(super) const LEVELS: ValueKind = ValueKind::Numbers(2);
pub(super) const INDICES: ValueKind = ValueKind::Numbers(4);

impl ValueKind {
    fn of(data_type: &DataType) -> Option<Self> {
        let kind = match data_type {
            DataType::Boolean => return Some(Self::Booleans),
            DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary => {
                return Some(Self::Strings(offset_width(data_type)));
            }
            DataType::FixedSizeList(item, items) => {
                Self::Vectors { items: usize::try_from(*items).ok()?, item_bytes: fixed_width(item.data_type())? }
            }
            DataType::Struct(_) => Self::Members(member_widths(data_type)?.into_iter().sum()),
            other => Self::Numbers(fixed_width(other)?),
        };
        (1..LONG_VALUE_BYTES).contains(&kind.value_bytes()).then_some(kind)
    }

    /// The bytes that a value takes at least, rounded up.
    pub(super) fn value_bytes(self) -> usize {
        match self {
            Self::Booleans => 1,
            Self::Numbers(width) | Self::Members(width) | Self::Strings(width) => width,
            Self::Vectors { items, item_bytes } => items.saturating_mul(item_bytes),
        }
    }

    /// The encoding of values that are not compressed. Vectors may have a bitmap that says which items are valid.
    pub(super) fn plain(self, has_validity: bool) -> CompressiveEncoding {
        match self {
            Self::Booleans => flat(1),
            Self::Numbers(width) | Self::Members(width) => flat(8 * width),
            Self::Vectors { items, item_bytes } => {
                let values = Some(Box::new(flat(8 * item_bytes)));
                let list = pb21::FixedSizeList { items_per_value: items as u64, has_validity, values };
                encoding(Compression::FixedSizeList(Box::new(list)))
            }
            Self::Strings(width) => {
                let strings = pb21::Variable { offsets: Some(Box::new(flat(8 * width))), values: None };
                encoding(Compression::Variable(Box::new(strings)))
            }
        }
    }

    /// Whether `encoding` is exactly one of those that we decode for values of this kind.
    fn is_known(self, encoding: Option<&CompressiveEncoding>) -> bool {
        let Some(encoding) = encoding else { return false };
        match (&encoding.compression, self) {
            (Some(Compression::InlineBitpacking(packed)), Self::Numbers(width @ (1 | 2 | 4 | 8))) => {
                packed.uncompressed_bits_per_value == 8 * width as u64 && packed.values.is_none()
            }
            (Some(Compression::OutOfLineBitpacking(packed)), Self::Numbers(width @ (1 | 2 | 4 | 8))) => {
                packed.uncompressed_bits_per_value == 8 * width as u64
            }
            (Some(Compression::Rle(runs)), Self::Numbers(width)) => {
                runs.values.as_deref() == Some(&flat(8 * width)) && runs.run_lengths.as_deref() == Some(&flat(8))
            }
            (Some(Compression::ByteStreamSplit(split)), Self::Numbers(width @ (4 | 8))) => {
                split.values.as_deref() == Some(&flat(8 * width))
            }
            (Some(Compression::FixedSizeList(list)), _) => *encoding == self.plain(list.has_validity),
            _ => *encoding == self.plain(false),
        }
    }
}

/// The encoding inside FSST, and its symbol table.
pub(super) fn under_fsst(
    encoding: Option<&CompressiveEncoding>,
) -> (Option<&CompressiveEncoding>, Option<&bytes::Bytes>) {
    match encoding.and_then(|encoding| encoding.compression.as_ref()) {
        Some(Compression::Fsst(fsst)) => (fsst.values.as_deref(), Some(&fsst.symbol_table)),
        _ => (encoding, None),
    }
}

/// The encoding inside zstd or LZ4, and which of the two wraps it.
pub(super) fn under_scheme(encoding: Option<&CompressiveEncoding>) -> (Option<&CompressiveEncoding>, Option<Scheme>) {
    match (encoding.and_then(|encoding| encoding.compression.as_ref()), Scheme::of(encoding)) {
        (Some(Compression::General(general)), Some(scheme)) => (general.values.as_deref(), Some(scheme)),
        _ => (encoding, None),
    }
}

/// A column that our own kernels can encode: one leaf of small values, under any structs and lists.
pub(crate) struct Shape {
    pub(super) version: FileVersion,
    pub(super) nesting: Nesting,
    pub(super) kind: ValueKind,
    /// Pages end only after a multiple of this many rows.
    pub(super) repeats: u64,
    /// The leaf, if its metadata says how to compress it.
    pub(super) hinted: Option<Field>,
}

impl Shape {
    pub(crate) fn of(field: &Field, repeats: u64, version: FileVersion) -> Option<Arc<Self>> {
        let nesting = Nesting::of(field).filter(|_| version.is_structural())?;
        let leaf = field.leaves()[0];
        let kind = ValueKind::of(&leaf.data_type).filter(|_| !leaf.is_blob())?;
        let mut hints = field.descendants().flat_map(Field::encoding_hints);
        hints.all(|hint| COMPRESSION_HINTS.contains(&hint) || hint == PACKED_STRUCT_META_KEY).then_some(())?;
        // Lance never compresses the chunks of vectors or of packed structs.
        let is_compressed = !matches!(kind, ValueKind::Vectors { .. } | ValueKind::Members(_));
        let hinted = (leaf.has_encoding_hints() && is_compressed).then(|| leaf.clone());
        Some(Arc::new(Self { version, nesting, kind, repeats, hinted }))
    }

    /// Whether `page` is encoded in a way that we know exactly.
    pub(crate) fn accepts(&self, page: &Page) -> bool {
        match &page.layout {
            Layout::Structural(Structure::MiniBlockLayout(layout)) => self.accepts_chunks(layout, page),
            Layout::Structural(Structure::ConstantLayout(layout)) => self.accepts_constant(layout),
            _ => false,
        }
    }

    fn accepts_chunks(&self, layout: &MiniBlockLayout, page: &Page) -> bool {
        let has_lists = self.nesting.has_lists();
        let rows = match has_lists {
            true => LEVELS.is_known(layout.rep_compression.as_ref()) && layout.repetition_index_depth == 1,
            false => layout.rep_compression.is_none() && layout.num_items == page.rows,
        };
        let stored = layout.value_compression.as_ref();
        let values = match (&layout.dictionary, self.kind) {
            (Some(dictionary), ValueKind::Numbers(_) | ValueKind::Strings(_)) => {
                let (entries, scheme) = under_scheme(Some(dictionary));
                INDICES.is_known(under_scheme(stored).0)
                    && self.kind.is_known(entries)
                    && scheme.is_none_or(|scheme| scheme == Scheme::Lz4)
                    && layout.num_dictionary_items <= layout.num_items + 1
            }
            (Some(_), _) => false,
            (None, ValueKind::Members(_)) => stored == packed_structs(&self.nesting.leaf().data_type).as_ref(),
            (None, ValueKind::Strings(_)) if under_fsst(stored).1.is_some() => self.kind.is_known(under_fsst(stored).0),
            (None, _) => self.kind.is_known(under_scheme(stored).0),
        };
        rows && values
            && (layout.def_compression.is_none() || LEVELS.is_known(layout.def_compression.as_ref()))
            && self.nesting.numbering_of(&layout.layers).is_some()
            && layout.num_buffers <= 2
            && page.buffers.len() == 2 + usize::from(layout.dictionary.is_some()) + usize::from(has_lists)
    }

    fn accepts_constant(&self, layout: &ConstantLayout) -> bool {
        let mut compressions = layout.rep_compression.iter().chain(&layout.def_compression);
        compressions.all(|levels| LEVELS.is_known(Some(levels))) && self.nesting.numbering_of(&layout.layers).is_some()
    }
}
