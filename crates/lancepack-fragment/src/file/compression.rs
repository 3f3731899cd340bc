//! How large zstd and LZ4 buffers say that they are. The codec allocates whatever a buffer claims, so we check the
//! claim first.

use std::ops::Range;

use lance_encoding::format::pb::array_encoding::ArrayEncoding;
use lance_encoding::format::pb::nullable::Nullability;
use lance_encoding::format::pb::{self};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::page_layout::Layout as Structure;
use lance_encoding::format::pb21::variable_packed_struct::field_encoding::Layout as MemberLayout;
use lance_encoding::format::pb21::{CompressionScheme, CompressiveEncoding, FullZipLayout, MiniBlockLayout};
use lancepack_core::wire::little_endian;

use super::full_zip;
use super::mini_block::ChunkBuffers;
use super::page::{Layout, Page};

pub(crate) const IMPOSSIBLE_SIZE: &str = "a compressed buffer claims an impossible size";
/// LZ4 cannot compress by more than this.
const LZ4_BEST_RATIO: u64 = 256;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const ZSTD_LARGEST_BLOCK_BYTES: u64 = 128 << 10;
/// An FSST code stands for a symbol of up to this many bytes.
pub(crate) const FSST_BEST_RATIO: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Scheme {
    Lz4,
    Zstd,
}

impl Scheme {
    /// The scheme that is the outermost layer of an encoding, if one is.
    pub(crate) fn of(encoding: Option<&CompressiveEncoding>) -> Option<Self> {
        let Compression::General(general) = encoding?.compression.as_ref()? else { return None };
        match general.compression?.scheme() {
            CompressionScheme::CompressionAlgorithmLz4 => Some(Self::Lz4),
            CompressionScheme::CompressionAlgorithmZstd => Some(Self::Zstd),
            CompressionScheme::CompressionAlgorithmUnspecified => None,
        }
    }

    /// The size that `buffer` decompresses to, unless what it claims cannot be true.
    pub(crate) fn claimed_bytes(self, buffer: &[u8]) -> Option<u64> {
        match self {
            _ if buffer.is_empty() => Some(0),
            Self::Lz4 => {
                let (prefix, block) = buffer.split_at_checked(4)?;
                Some(little_endian(prefix)).filter(|&claim| claim <= LZ4_BEST_RATIO * block.len() as u64)
            }
            // Lance puts the size before the frame, except in its first releases.
            Self::Zstd => match buffer.get(8..).and_then(zstd_frame_bytes) {
                Some(possible) => Some(little_endian(&buffer[..8])).filter(|claim| possible.contains(claim)),
                None => zstd_frame_bytes(buffer).map(|possible| *possible.end()),
            },
        }
    }
}

/// The sizes that a zstd frame can decompress to, by its header and those of its blocks (RFC 8878, section 3.1.1).
fn zstd_frame_bytes(frame: &[u8]) -> Option<std::ops::RangeInclusive<u64>> {
    let (&descriptor, mut rest) = frame.strip_prefix(&ZSTD_MAGIC)?.split_first()?;
    let is_single_segment = descriptor & 0x20 != 0;
    let window_bytes = usize::from(!is_single_segment);
    let dictionary_id_bytes = [0, 1, 2, 4][usize::from(descriptor & 3)];
    rest.split_off(..window_bytes + dictionary_id_bytes)?;
    let size_width = [usize::from(is_single_segment), 2, 4, 8][usize::from(descriptor >> 6)];
    let declared = little_endian(rest.split_off(..size_width)?) + if size_width == 2 { 256 } else { 0 };
    let mut most = 0;
    loop {
        let header = little_endian(rest.split_off(..3)?);
        let size = header >> 3;
        let (stored, decoded) = match header >> 1 & 3 {
            0 => (size, size),
            1 => (1, size),
            _ => (size, ZSTD_LARGEST_BLOCK_BYTES),
        };
        rest.split_off(..stored as usize)?;
        most += decoded.min(ZSTD_LARGEST_BLOCK_BYTES);
        if header & 1 == 1 {
            return if size_width == 0 { Some(0..=most) } else { (declared <= most).then_some(declared..=declared) };
        }
    }
}

/// The size of a buffer once any zstd or LZ4 around it is undone.
pub(crate) fn decompressed_bytes(buffer: &[u8], encoding: Option<&CompressiveEncoding>) -> Option<u64> {
    Scheme::of(encoding).map_or(Some(buffer.len() as u64), |scheme| scheme.claimed_bytes(buffer))
}

fn any_layer(encoding: Option<&CompressiveEncoding>, wanted: fn(&Compression) -> bool) -> bool {
    match encoding.and_then(|encoding| encoding.compression.as_ref()) {
        Some(layer) if wanted(layer) => true,
        Some(Compression::General(general)) => any_layer(general.values.as_deref(), wanted),
        Some(Compression::VariablePackedStruct(packed)) => {
            packed.fields.iter().any(|member| any_layer(member.value.as_ref(), wanted))
        }
        _ => false,
    }
}

/// Whether the values are compressed with zstd or LZ4, so that only reading them tells how large they are.
pub(crate) fn is_block_compressed(encoding: Option<&CompressiveEncoding>) -> bool {
    any_layer(encoding, |layer| matches!(layer, Compression::General(_)))
}

/// The most that values can grow by once zstd or LZ4 is undone.
pub(crate) fn expansion(encoding: Option<&CompressiveEncoding>) -> u64 {
    if any_layer(encoding, |layer| matches!(layer, Compression::Fsst(_))) { FSST_BEST_RATIO } else { 1 }
}

/// What one value of a full-zip page decompresses to. Each member of a packed struct is compressed by itself.
pub(crate) fn value_bytes(mut value: &[u8], encoding: Option<&CompressiveEncoding>) -> Option<u64> {
    let layer = encoding.and_then(|encoding| encoding.compression.as_ref());
    let Some(Compression::VariablePackedStruct(packed)) = layer.filter(|_| !value.is_empty()) else {
        return decompressed_bytes(value, encoding);
    };
    packed.fields.iter().try_fold(0, |total, member| {
        let length = match member.layout? {
            MemberLayout::BitsPerValue(bits) => bits / 8,
            MemberLayout::BitsPerLength(bits) => little_endian(value.split_off(..bits.min(64) as usize / 8)?),
        };
        Some(total + decompressed_bytes(value.split_off(..usize::try_from(length).ok()?)?, member.value.as_ref())?)
    })
}

/// What the values of one chunk decompress to, if its levels make no impossible claim either.
pub(crate) fn chunk_bytes(chunk: &[u8], buffers: &ChunkBuffers, layout: &MiniBlockLayout) -> Option<u64> {
    let size = |buffer: &Range<usize>, encoding| decompressed_bytes(&chunk[buffer.clone()], encoding);
    for (buffer, encoding) in
        [(&buffers.repetition, &layout.rep_compression), (&buffers.definition, &layout.def_compression)]
    {
        buffer.as_ref().map_or(Some(0), |buffer| size(buffer, encoding.as_ref()))?;
    }
    let encodings = value_buffer_encodings(layout).into_iter().chain(std::iter::repeat(None));
    buffers.values.iter().zip(encodings).map(|(buffer, encoding)| size(buffer, encoding)).sum()
}

/// Runs have a buffer of values and one of lengths. Any other encoding compresses only its first buffer.
fn value_buffer_encodings(layout: &MiniBlockLayout) -> [Option<&CompressiveEncoding>; 2] {
    match layout.value_compression.as_ref().and_then(|encoding| encoding.compression.as_ref()) {
        Some(Compression::Rle(runs)) => [runs.values.as_deref(), runs.run_lengths.as_deref()],
        _ => [layout.value_compression.as_ref(), None],
    }
}

/// Each buffer of a 2.0 page that is compressed as a whole.
pub(crate) fn compressed_2_0(encoding: &pb::ArrayEncoding, found: &mut Vec<(usize, Scheme)>) {
    let children = match &encoding.array_encoding {
        Some(ArrayEncoding::Flat(flat)) => {
            let scheme = match flat.compression.as_ref().map(|compression| &*compression.scheme) {
                Some("zstd") => Scheme::Zstd,
                Some("lz4") => Scheme::Lz4,
                _ => return,
            };
            return found.extend(flat.buffer.map(|buffer| (buffer.buffer_index as usize, scheme)));
        }
        Some(ArrayEncoding::Nullable(nullable)) => match &nullable.nullability {
            Some(Nullability::NoNulls(plain)) => vec![&plain.values],
            Some(Nullability::SomeNulls(some)) => vec![&some.validity, &some.values],
            _ => return,
        },
        Some(ArrayEncoding::FixedSizeList(list)) => vec![&list.items],
        Some(ArrayEncoding::List(list)) => vec![&list.offsets],
        Some(ArrayEncoding::Binary(binary)) => vec![&binary.indices, &binary.bytes],
        Some(ArrayEncoding::FixedSizeBinary(binary)) => vec![&binary.bytes],
        Some(ArrayEncoding::Dictionary(dictionary)) => vec![&dictionary.indices, &dictionary.items],
        Some(ArrayEncoding::Fsst(fsst)) => vec![&fsst.binary],
        _ => return,
    };
    children.into_iter().flatten().for_each(|child| compressed_2_0(child, found));
}

/// A page's buffer that holds compressed data, each piece of which claims a decompressed size.
#[derive(Debug)]
pub(super) struct CompressedBuffer {
    place: Range<u64>,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Whole(Scheme),
    Chunks(Box<MiniBlockLayout>),
    Values(Box<FullZipLayout>),
}

impl CompressedBuffer {
    pub(super) fn all_of(page: &Page) -> Vec<Self> {
        let contents = match &page.layout {
            Layout::Structural(layout) => Self::contents(layout, page.buffers.len()),
            Layout::Array(layout) => {
                let mut found = Vec::new();
                compressed_2_0(layout, &mut found);
                found.into_iter().map(|(index, scheme)| (index, Content::Whole(scheme))).collect()
            }
        };
        let locate = |(index, content): (usize, _)| Some(Self { place: page.buffers.get(index)?.clone(), content });
        contents.into_iter().filter_map(locate).collect()
    }

    fn contents(layout: &Structure, buffers: usize) -> Vec<(usize, Content)> {
        let whole = |index, encoding: &Option<_>| Some((index, Content::Whole(Scheme::of(encoding.as_ref())?)));
        match layout {
            Structure::MiniBlockLayout(layout) => {
                let levels = [layout.rep_compression.as_ref(), layout.def_compression.as_ref()];
                let in_chunks = levels.into_iter().chain(value_buffer_encodings(layout)).any(is_block_compressed);
                let chunks = in_chunks.then(|| (1, Content::Chunks(layout.clone().into())));
                chunks.into_iter().chain(whole(2, &layout.dictionary)).collect()
            }
            Structure::FullZipLayout(layout) if is_block_compressed(layout.value_compression.as_ref()) => {
                vec![(0, Content::Values(layout.clone().into()))]
            }
            Structure::ConstantLayout(layout) if buffers >= 2 => {
                let levels = [whole(buffers - 2, &layout.rep_compression), whole(buffers - 1, &layout.def_compression)];
                levels.into_iter().flatten().collect()
            }
            Structure::BlobLayout(blob) => {
                let inner = blob.inner_layout.as_ref().and_then(|inner| inner.layout.as_ref());
                inner.map_or(Vec::new(), |inner| Self::contents(inner, buffers))
            }
            _ => Vec::new(),
        }
    }

    /// Whether every claim is possible in `bytes`, read at `position`. The codec reads whole chunks and rows.
    pub(super) fn allows(&self, position: u64, bytes: &[u8]) -> bool {
        let overlap = self.place.start.max(position)..self.place.end.min(position + bytes.len() as u64);
        if overlap.is_empty() {
            return true;
        }
        let mut bytes = &bytes[(overlap.start - position) as usize..(overlap.end - position) as usize];
        match &self.content {
            Content::Whole(scheme) => overlap != self.place || scheme.claimed_bytes(bytes).is_some(),
            Content::Values(layout) => full_zip::values(bytes, layout)
                .all(|value| value_bytes(value, layout.value_compression.as_ref()).is_some()),
            Content::Chunks(layout) => {
                while let Some(buffers) = ChunkBuffers::parse(bytes, layout) {
                    if chunk_bytes(bytes, &buffers, layout).is_none() {
                        return false;
                    }
                    bytes = bytes.get(buffers.end..).unwrap_or_default();
                }
                true
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use lance_encoding::encodings::physical::block::{self, CompressionConfig, GeneralBufferCompressor};

    use super::*;

    #[test]
    fn true_sizes_are_believed_and_impossible_ones_are_not() {
        for (scheme, theirs) in
            [(Scheme::Zstd, block::CompressionScheme::Zstd), (Scheme::Lz4, block::CompressionScheme::Lz4)]
        {
            let compressor = GeneralBufferCompressor::get_compressor(CompressionConfig::new(theirs, None)).unwrap();
            for (length, period) in [(0, 1), (1, 1), (255, 7), (300, 251), (70_000, 1), (3_000_000, 1), (500_000, 251)]
            {
                let mut buffer = Vec::new();
                compressor.compress(&Vec::from_iter((0..length).map(|n| (n % period) as u8)), &mut buffer).unwrap();
                assert_eq!(scheme.claimed_bytes(&buffer), Some(length));
                buffer[3] = 0x7f;
                assert_eq!(scheme.claimed_bytes(&buffer), None);
            }
        }
    }
}
