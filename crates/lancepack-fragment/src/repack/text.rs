//! Packs short strings: plain, compressed with FSST or through a dictionary.

use std::ops::Range;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use fsst::fsst::{FSST_LEAST_INPUT_MAX_LENGTH, FSST_LEAST_INPUT_SIZE, FSST_SYMBOL_TABLE_SIZE};
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lance_encoding::format::pb21::{self, CompressiveEncoding};

use super::chunks::{ChunkWriter, Packed};
use super::decode::{Chunk, DecodedPage, ValueKind, Values};
use super::distinct::{MOST_DICTIONARY_ENTRIES, estimate_distinct};
use super::numbers::pack_indices;
use crate::file::page::{encoding, flat};
use lancepack_core::catch_panics;

/// With a value this long, a page is better off as full-zip.
const LONG_VALUE_BYTES: usize = 256;
/// Two values of this size still fit in a chunk.
const LONGEST_CHUNKED_BYTES: usize = 8 << 10;
const CHUNK_BYTES: usize = 4096;
const FEWEST_DICTIONARY_ROWS: usize = 100;

/// Strings end to end.
struct Strings {
    offsets: Vec<i64>,
    bytes: Vec<u8>,
}

impl Default for Strings {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }
}

impl Strings {
    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    fn span(&self, rows: Range<usize>) -> &[u8] {
        &self.bytes[self.offsets[rows.start] as usize..self.offsets[rows.end] as usize]
    }

    fn get(&self, row: usize) -> &[u8] {
        self.span(row..row + 1)
    }

    fn longest(&self) -> usize {
        self.offsets.windows(2).map(|pair| (pair[1] - pair[0]) as usize).max().unwrap_or(0)
    }

    fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.offsets.push(self.bytes.len() as i64);
    }

    /// Appends the values that `offsets` delimit in `bytes`.
    fn extend<O: Copy>(&mut self, offsets: &[O], bytes: &[u8], position: impl Fn(O) -> usize) {
        let start = position(offsets[0]);
        let end = position(offsets[offsets.len() - 1]);
        let shift = self.bytes.len() as i64 - start as i64;
        self.offsets.extend(offsets[1..].iter().map(|&offset| position(offset) as i64 + shift));
        self.bytes.extend_from_slice(&bytes[start..end]);
    }

    /// The offsets of `rows`, `width` bytes each, with the first at `base`.
    fn put_offsets(&self, rows: Range<usize>, base: usize, width: usize, out: &mut Vec<u8>) {
        let shift = base as i64 - self.offsets[rows.start];
        let shifted = self.offsets[rows.start..=rows.end].iter().map(|offset| offset + shift);
        match width {
            4 => out.extend(shifted.flat_map(|offset| (offset as u32).to_le_bytes())),
            _ => out.extend(shifted.flat_map(i64::to_le_bytes)),
        }
    }

    fn compressed(&self) -> Result<(Self, Bytes), String> {
        let mut symbols = vec![0; FSST_SYMBOL_TABLE_SIZE];
        let mut out = Self { offsets: vec![0; 2 * self.offsets.len()], bytes: vec![0; 2 * self.bytes.len()] };
        catch_panics(|| {
            fsst::fsst::compress(&mut symbols, &self.bytes, &self.offsets, &mut out.bytes, &mut out.offsets)
        })?;
        out.offsets.truncate(self.offsets.len());
        Ok((out, symbols.into()))
    }

    fn decompressed(&self, symbols: &[u8]) -> Result<Self, String> {
        let mut out = Self { offsets: vec![0; self.offsets.len()], bytes: vec![0; 8 * self.bytes.len()] };
        catch_panics(|| fsst::fsst::decompress(symbols, &self.bytes, &self.offsets, &mut out.bytes, &mut out.offsets))?;
        out.offsets.truncate(self.offsets.len());
        out.bytes.truncate(out.offsets[self.len()] as usize);
        Ok(out)
    }
}

#[derive(Default)]
struct Dictionary {
    entries: Strings,
    index_of: foldhash::HashMap<Box<[u8]>, u32>,
    indices: Vec<u32>,
}

impl Dictionary {
    fn intern(&mut self, value: &[u8]) -> u32 {
        if let Some(&index) = self.index_of.get(value) {
            return index;
        }
        self.index_of.insert(value.into(), self.entries.len() as u32);
        self.entries.push(value);
        self.entries.len() as u32 - 1
    }

    fn push_all(&mut self, strings: &Strings) {
        for row in 0..strings.len() {
            let index = self.intern(strings.get(row));
            self.indices.push(index);
        }
    }
}

/// The rows in `dictionary` come before those in `plain`.
#[derive(Default)]
pub(super) struct Text {
    dictionary: Dictionary,
    plain: Strings,
    /// The table that `plain` is compressed with, if it was taken over compressed.
    symbols: Option<Bytes>,
}

impl Text {
    /// Reserves nothing, because a count of rows does not say how long their strings are.
    pub(super) fn reserve(&mut self, _rows: usize) {}

    pub(super) fn size_bytes(&self) -> usize {
        let Dictionary { entries, indices, .. } = &self.dictionary;
        self.plain.bytes.len() + 8 * self.plain.len() + 2 * entries.bytes.len() + 48 * entries.len() + 4 * indices.len()
    }

    pub(super) fn adopt(&mut self, symbols: Bytes) {
        self.symbols = Some(symbols);
    }

    pub(super) fn push_array(&mut self, array: &ArrayData) {
        let bytes = &array.buffers()[1];
        match array.data_type() {
            DataType::Utf8 | DataType::Binary => {
                self.plain.extend(&array.buffer::<i32>(0)[..=array.len()], bytes, |offset| offset as usize)
            }
            _ => self.plain.extend(&array.buffer::<i64>(0)[..=array.len()], bytes, |offset| offset as usize),
        }
    }

    pub(super) fn push_chunk(&mut self, chunk: &Chunk, page: &mut DecodedPage) -> Result<(), String> {
        match (&page.dictionary, &chunk.values) {
            // Each entry is hashed once for a page, not once for a row.
            (Some(Values::Strings { offsets, bytes }), _) => {
                if self.dictionary.indices.is_empty() || page.interned.is_empty() {
                    page.interned = vec![u32::MAX; offsets.len() - 1];
                }
                self.dictionary.push_all(&std::mem::take(&mut self.plain));
                chunk.each_index(offsets.len() - 1, |index| {
                    if page.interned[index] == u32::MAX {
                        page.interned[index] = self.dictionary.intern(&bytes[offsets[index]..offsets[index + 1]]);
                    }
                    self.dictionary.indices.push(page.interned[index]);
                })
            }
            (None, Values::Strings { offsets, bytes }) => {
                let symbols = page.symbols.as_ref().filter(|_| self.symbols.is_none());
                let mut compressed = Strings::default();
                let target = if symbols.is_some() { &mut compressed } else { &mut self.plain };
                chunk.rows.iter().for_each(|rows| target.extend(&offsets[rows.start..=rows.end], bytes, |at| at));
                if let Some(symbols) = symbols {
                    let plain = compressed.decompressed(symbols)?;
                    self.plain.extend(&plain.offsets, &plain.bytes, |offset| offset as usize);
                }
                Ok(())
            }
            _ => Err("a page of strings holds numbers".into()),
        }
    }

    pub(super) fn finish(mut self, writer: ChunkWriter, data_type: &DataType) -> Result<Packed, String> {
        let (ValueKind::Strings(width) | ValueKind::Numbers(width)) = writer.kind;
        if let Some(symbols) = self.symbols.take() {
            if self.plain.longest() <= LONGEST_CHUNKED_BYTES && !writer.is_all_null() {
                return Ok(pack(&self.plain, Some(symbols), width, writer));
            }
            self.plain = self.plain.decompressed(&symbols)?;
        }
        let rows = self.dictionary.indices.len() + self.plain.len();
        let few =
            |distinct: usize| rows >= FEWEST_DICTIONARY_ROWS && distinct <= (rows / 2).min(MOST_DICTIONARY_ENTRIES);
        let plain = &self.plain;
        if !self.dictionary.indices.is_empty() || few(estimate_distinct(plain.len(), |row| plain.get(row))) {
            self.dictionary.push_all(&std::mem::take(&mut self.plain));
            let Dictionary { entries, indices, .. } = &self.dictionary;
            // Expanding a few large values that repeat often could take any amount of memory.
            let expanded_bytes: usize = indices.iter().map(|&index| entries.get(index as usize).len()).sum();
            if (few(entries.len()) && !writer.is_all_null()) || expanded_bytes > 2 * entries.bytes.len() + (1 << 20) {
                return Ok(pack_dictionary(&self.dictionary, width, writer));
            }
            indices.iter().for_each(|&index| self.plain.push(entries.get(index as usize)));
        }
        let longest = self.plain.longest();
        if longest >= LONG_VALUE_BYTES || writer.is_all_null() {
            let mut offsets = Vec::new();
            self.plain.put_offsets(0..rows, 0, width, &mut offsets);
            let buffers = vec![Buffer::from_vec(offsets), Buffer::from_vec(self.plain.bytes)];
            let data = ArrayData::builder(data_type.clone()).len(rows).nulls(writer.nulls).buffers(buffers);
            return Ok(Packed::ForCodec(make_array(
                data.align_buffers(true).build().map_err(|error| error.to_string())?,
            )));
        }
        let is_text = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8);
        if is_text && self.plain.bytes.len() >= FSST_LEAST_INPUT_SIZE && longest as u64 >= FSST_LEAST_INPUT_MAX_LENGTH {
            let (compressed, symbols) = self.plain.compressed()?;
            return Ok(pack(&compressed, Some(symbols), width, writer));
        }
        Ok(pack(&self.plain, None, width, writer))
    }
}

fn variable(width: usize) -> CompressiveEncoding {
    encoding(Compression::Variable(Box::new(pb21::Variable { offsets: Some(Box::new(flat(8 * width))), values: None })))
}

/// A chunk is its offsets, counted from its own start, and then its bytes.
fn pack(strings: &Strings, symbols: Option<Bytes>, width: usize, mut writer: ChunkWriter) -> Packed {
    writer.reserve(strings.span(0..strings.len()).len() + width * strings.len());
    let mut start = 0;
    let mut chunk = Vec::new();
    while start < strings.len() {
        let left = strings.len() - start;
        let fits = |rows: usize| {
            strings.span(start..start + rows.min(left)).len() + width * (rows.min(left) + 1) <= CHUNK_BYTES
        };
        let rows = (2..=10).map(|log| 1 << log).take_while(|&rows| fits(rows)).last().unwrap_or(2).min(left);
        chunk.clear();
        strings.put_offsets(start..start + rows, width * (rows + 1), width, &mut chunk);
        chunk.extend_from_slice(strings.span(start..start + rows));
        chunk.resize(chunk.len().next_multiple_of(width), 0);
        writer.push(rows, rows == left, &[&chunk]);
        start += rows;
    }
    writer.finish(match symbols {
        Some(symbol_table) => {
            encoding(Compression::Fsst(Box::new(pb21::Fsst { symbol_table, values: Some(Box::new(variable(width))) })))
        }
        None => variable(width),
    })
}

/// A dictionary is the bits of an offset, where its bytes start, its offsets and its bytes.
fn pack_dictionary(Dictionary { entries, indices, .. }: &Dictionary, width: usize, mut writer: ChunkWriter) -> Packed {
    let mut block = Vec::new();
    for number in [8 * width, width * (entries.len() + 3)] {
        block.extend(&number.to_le_bytes()[..width]);
    }
    entries.put_offsets(0..entries.len(), 0, width, &mut block);
    block.extend_from_slice(&entries.bytes);
    writer.set_dictionary(variable(width), entries.len(), block);
    pack_indices(indices, writer)
}
