//! The end of a v2 file, which says where its columns and global buffers are.

use std::ops::Range;

use bytes::Bytes;
use lancepack_core::wire::{MAGIC, SchemaRecord, little_endian};
use lancepack_core::{FileVersion, messages};
use lancepack_store::{Sink, Source};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::page::Column;
use crate::{Error, Result};

const FOOTER_BYTES: usize = 40;
/// The most metadata that a file may have.
const MAX_METADATA_BYTES: u64 = 1 << 30;
/// How much of a remote file's end is read when the file is opened. These bytes stay in memory.
pub(crate) const REMOTE_TAIL_BYTES: u64 = 256 << 10;
/// A larger descriptor is read only on demand. Each data file has the table's schema in it, with all its metadata.
const LARGEST_KEPT_DESCRIPTOR_BYTES: u64 = 1 << 20;
/// Pages and buffers start at multiples of this.
pub(crate) const ALIGNMENT: u64 = 64;

messages! {
    /// Global buffer 0. The schema stays unparsed: a table's readers take theirs from the manifest.
    struct Descriptor {
        1 => schema: Bytes = [bytes = "bytes"],
        2 => rows: u64 = [uint64],
    }
}

#[derive(Debug)]
pub(crate) struct Footer {
    pub rows: u64,
    /// The schema, unless that is large and has not been read.
    pub kept_schema: Option<Bytes>,
    /// Each column's metadata, parsed when it is needed.
    pub columns: Vec<Bytes>,
    pub buffers: Vec<Range<u64>>,
}

/// The last bytes of a file, read further back on demand.
pub(crate) struct Tail<'a> {
    source: &'a Source,
    pub bytes: Bytes,
}

impl<'a> Tail<'a> {
    pub(super) async fn read(source: &'a Source) -> Result<(Self, FileVersion)> {
        let guess = if source.is_remote() { REMOTE_TAIL_BYTES } else { 4 << 10 };
        let tail = source.size_bytes().saturating_sub(guess)..source.size_bytes();
        source.keep(std::slice::from_ref(&tail)).await?;
        let bytes = source.read(tail).await?;
        let end = bytes.last_chunk::<8>().filter(|end| end.ends_with(MAGIC));
        let end = end.ok_or_else(|| source.damaged("it does not end like a Lance file"))?;
        let major = little_endian(&end[..2]) as u32;
        let minor = little_endian(&end[2..4]) as u32;
        let unknown = || Error::UnsupportedFile { file: source.name(), feature: format!("version {major}.{minor}") };
        let version = FileVersion::from_numbers(major, minor).ok_or_else(unknown)?;
        Ok((Self { source, bytes }, version))
    }

    pub(super) async fn get(&mut self, position: u64, length: u64) -> Result<Bytes> {
        let range = self.source.span(position, length)?;
        let size = self.source.size_bytes();
        if range.start < size - self.bytes.len() as u64 {
            if size - range.start > MAX_METADATA_BYTES {
                return Err(self.source.damaged("its metadata is larger than 1 GiB"));
            }
            self.source.check_room(2 * (size - range.start))?;
            self.bytes = self.source.read(range.start..size).await?;
        }
        let start = size - self.bytes.len() as u64;
        Ok(self.bytes.slice((range.start - start) as usize..(range.end - start) as usize))
    }

    async fn offset_table(&mut self, position: u64, count: u64) -> Result<Vec<Range<u64>>> {
        let table = self.get(position, count * 16).await?;
        let span = |pair: &[u8]| self.source.span(little_endian(&pair[..8]), little_endian(&pair[8..]));
        table.chunks_exact(16).map(span).collect()
    }
}

impl Footer {
    pub(super) async fn read(mut tail: Tail<'_>) -> Result<Self> {
        let source = tail.source;
        let footer = *tail.bytes.last_chunk::<FOOTER_BYTES>().ok_or_else(|| source.damaged("it has no footer"))?;
        let number = |range: Range<usize>| little_endian(&footer[range]);
        let buffers = tail.offset_table(number(16..24), number(24..28)).await?;
        let place = buffers.first().ok_or_else(|| source.damaged("it has no descriptor"))?;
        let after_schema = after_large_schema(source, place).await?;
        let start = after_schema.unwrap_or(place.start);
        let descriptor = tail.get(start, place.end - start).await?;
        let descriptor = Descriptor::decode(descriptor).map_err(|error| source.damaged(error))?;
        let places = tail.offset_table(number(8..16), number(28..32)).await?;
        if let Some(first) = places.iter().map(|place| place.start).min() {
            tail.get(first, 0).await?;
        }
        let mut columns = Vec::with_capacity(places.len());
        for place in places {
            columns.push(tail.get(place.start, place.end - place.start).await?);
        }
        let kept_schema = after_schema.is_none().then_some(descriptor.schema);
        Ok(Self { rows: descriptor.rows, kept_schema, columns, buffers })
    }

    /// The encoded schema of `source`, the file that this footer ends.
    pub(crate) async fn schema(&self, source: &Source) -> Result<Bytes> {
        if let Some(schema) = &self.kept_schema {
            return Ok(schema.clone());
        }
        let place = self.buffers[0].clone();
        source.check_room(4 * (place.end - place.start))?;
        Ok(Descriptor::decode(source.read(place).await?).map_err(|error| source.damaged(error))?.schema)
    }
}

/// Where the descriptor at `place` goes on after its schema, if it is large and starts with that.
async fn after_large_schema(source: &Source, place: &Range<u64>) -> Result<Option<u64>> {
    const LONGEST_HEADER_BYTES: u64 = 11;
    if place.end - place.start <= LARGEST_KEPT_DESCRIPTOR_BYTES {
        return Ok(None);
    }
    let mut header = source.read(place.start..place.start + LONGEST_HEADER_BYTES).await?;
    let (Ok((1, WireType::LengthDelimited)), Ok(length)) = (decode_key(&mut header), decode_varint(&mut header)) else {
        return Ok(None);
    };
    let start = place.start + LONGEST_HEADER_BYTES - header.len() as u64;
    Ok(start.checked_add(length).filter(|end| *end <= place.end))
}

/// Appends everything that follows the pages. `buffers` are the global buffers from 1 on.
pub(crate) async fn write(
    sink: &Sink,
    version: FileVersion,
    (schema, rows): (SchemaRecord, u64),
    columns: &[Column],
    buffers: &[Range<u64>],
) -> Result<()> {
    let mut bytes = Descriptor { schema: schema.encode_to_vec().into(), rows }.encode_to_vec();
    let descriptor_bytes = bytes.len() as u64;
    let mut ends = vec![descriptor_bytes];
    for column in columns {
        bytes.extend(column.to_bytes());
        ends.push(bytes.len() as u64);
    }
    let start = sink.append_bytes(bytes, ALIGNMENT).await?;
    let columns_table = start + ends[columns.len()];
    let places = ends.windows(2).map(|pair| start + pair[0]..start + pair[1]);
    let places = places.chain(Some(start..start + descriptor_bytes)).chain(buffers.iter().cloned());
    let mut numbers: Vec<u64> = places.flat_map(|place| [place.start, place.end - place.start]).collect();
    numbers.extend([start + descriptor_bytes, columns_table, columns_table + 16 * columns.len() as u64]);
    let mut bytes: Vec<u8> = numbers.into_iter().flat_map(u64::to_le_bytes).collect();
    bytes.extend([1 + buffers.len() as u32, columns.len() as u32].into_iter().flat_map(u32::to_le_bytes));
    // The footer of a 2.0 file says 0.3, which is all that older releases accept.
    let (major, minor) = if version == FileVersion::V2_0 { (0, 3) } else { version.numbers() };
    bytes.extend([major as u16, minor as u16].into_iter().flat_map(u16::to_le_bytes));
    bytes.extend(MAGIC);
    sink.append_bytes(bytes, 1).await.map(drop)
}
