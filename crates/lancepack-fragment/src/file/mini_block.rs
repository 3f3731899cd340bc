//! The framing of mini-block pages: small values in chunks of a few kilobytes, and a table of those chunks.

use std::ops::Range;

use lance_encoding::format::pb21::MiniBlockLayout;
use lancepack_core::wire::little_endian;

/// The values and the bytes of each chunk, if the table agrees with the page.
pub(crate) fn chunk_table(
    table: &[u8],
    layout: &MiniBlockLayout,
    data_bytes: u64,
) -> Option<Vec<(Range<u32>, Range<u64>)>> {
    let words = table.chunks_exact(if layout.has_large_chunk { 4 } else { 2 });
    let count = words.len();
    let mut chunks = Vec::with_capacity(count);
    let mut first_value = 0;
    let mut position = 0;
    for (index, word) in words.map(little_endian).enumerate() {
        // The last chunk has whatever is left, and the others a power of two.
        let end_value = if index + 1 == count { layout.num_items } else { first_value + (1 << (word & 15)) };
        let end = position + ((word >> 4) + 1) * 8;
        (end <= data_bytes && (first_value..=layout.num_items).contains(&end_value)).then_some(())?;
        chunks.push((first_value as u32..u32::try_from(end_value).ok()?, position..end));
        first_value = end_value;
        position = end;
    }
    (first_value == layout.num_items).then_some(chunks)
}

/// Where the buffers of one chunk are, counted from its start.
pub(crate) struct ChunkBuffers {
    /// How many repetition or definition levels the chunk has.
    pub levels: u64,
    pub repetition: Option<Range<usize>>,
    pub definition: Option<Range<usize>>,
    pub values: Vec<Range<usize>>,
    /// Where the next chunk starts.
    pub end: usize,
}

impl ChunkBuffers {
    /// Parses the header at the start of `bytes`, unless it describes more than they hold.
    pub(crate) fn parse(bytes: &[u8], layout: &MiniBlockLayout) -> Option<Self> {
        // The header has the number of levels, and then the size of each buffer.
        let size_width = if layout.has_large_chunk { 4 } else { 2 };
        let level_buffers = [&layout.rep_compression, &layout.def_compression].into_iter().flatten().count();
        let value_buffers = usize::from(u16::try_from(layout.num_buffers).ok()?);
        let header_bytes = 2 + 2 * level_buffers + size_width * value_buffers;
        let mut header = bytes.get(..header_bytes)?;
        let levels = little_endian(header.split_off(..2)?);
        let mut end = header_bytes.next_multiple_of(8);
        let mut next = |width: usize| {
            let buffer = end..end + little_endian(header.split_off(..width)?) as usize;
            end = buffer.end.next_multiple_of(8);
            (buffer.end <= bytes.len()).then_some(buffer)
        };
        let repetition = if layout.rep_compression.is_some() { Some(next(2)?) } else { None };
        let definition = if layout.def_compression.is_some() { Some(next(2)?) } else { None };
        let values = (0..value_buffers).map(|_| next(size_width)).collect::<Option<_>>()?;
        Some(Self { levels, repetition, definition, values, end })
    }
}
