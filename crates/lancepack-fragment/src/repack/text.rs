//! Packs strings: plain, compressed with FSST or through a dictionary.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{ArrayData, ArrayDataBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use fsst::fsst::{FSST_LEAST_INPUT_MAX_LENGTH, FSST_LEAST_INPUT_SIZE};
use hashbrown::HashTable;
use lance_encoding::format::pb21;
use lance_encoding::format::pb21::CompressiveEncoding;
use lance_encoding::format::pb21::compressive_encoding::Compression;
use lancepack_core::FileVersion;

use super::chunks::{ChunkWriter, Entries};
use super::decode::{Decoded, PageDictionary};
use super::distinct::{MOST_DICTIONARY_ENTRIES, estimate_distinct, repeat_over_nulls};
use super::shape::{LONG_VALUE_BYTES, Shape, ValueKind};
use super::strings::{Strings, are_equal};
use super::values::{Form, LongStrings, Values};
use crate::file::page::encoding;

/// Two values of this size still fit in a chunk.
const LONGEST_CHUNKED_BYTES: usize = 8 << 10;
/// Lance compresses each value of a page with zstd if one is longer than this.
const LONGEST_ZIPPED_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = 4096;
const FEWEST_DICTIONARY_VALUES: usize = 100;
const NOT_INTERNED: u32 = u32::MAX;

#[derive(Default)]
struct Dictionary {
    entries: Strings,
    longest_entry: usize,
    /// Finds an entry by its hash, without a second copy of its bytes.
    index_of: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    indices: Vec<u32>,
}

impl Dictionary {
    fn intern(&mut self, value: &[u8]) -> u32 {
        let hash = self.hasher.hash_one(value);
        if let Some(&index) = self.index_of.find(hash, |&index| are_equal(self.entries.get(index as usize), value)) {
            return index;
        }
        let rehash = |&index: &u32| self.hasher.hash_one(self.entries.get(index as usize));
        self.index_of.insert_unique(hash, self.entries.len() as u32, rehash);
        self.entries.push(value);
        self.longest_entry = self.longest_entry.max(value.len());
        self.entries.len() as u32 - 1
    }

    fn push_all(&mut self, strings: &Strings) {
        for position in 0..strings.len() {
            let index = self.intern(strings.get(position));
            self.indices.push(index);
        }
    }

    fn expanded_bytes(&self) -> usize {
        self.indices.iter().map(|&index| self.entries.get(index as usize).len()).sum()
    }

    /// A stored dictionary is the bits of an offset, where its bytes start, its offsets and its bytes.
    fn into_form(self, width: usize) -> Form {
        let count = self.entries.len();
        let mut bytes = Vec::new();
        for number in [8 * width, width * (count + 3)] {
            bytes.extend(&number.to_le_bytes()[..width]);
        }
        self.entries.put_offsets(0..count, 0, width, &mut bytes);
        bytes.extend_from_slice(&self.entries.bytes);
        Form::Dictionary(Entries { count, encoding: ValueKind::Strings(width).plain(false), bytes }, self.indices)
    }
}

/// The values in `dictionary` come before those in `plain`.
pub(super) struct Text {
    dictionary: Dictionary,
    plain: Strings,
    /// The table that `plain` is compressed with, if it was taken over compressed.
    symbols: Option<Bytes>,
    /// The bytes of an offset.
    width: usize,
    is_utf8: bool,
    is_in_list: bool,
    is_hinted: bool,
}

impl Text {
    pub(super) fn new(shape: &Shape, symbols: Option<Bytes>) -> Self {
        Self {
            dictionary: Dictionary::default(),
            plain: Strings::default(),
            symbols,
            width: shape.kind.value_bytes(),
            is_utf8: matches!(shape.nesting.leaf().data_type, DataType::Utf8 | DataType::LargeUtf8),
            is_in_list: shape.nesting.has_lists(),
            is_hinted: shape.hinted.is_some(),
        }
    }

    /// Compresses `plain` with FSST, unless it is compressed already or would gain too little. Also returns its
    /// encoding.
    fn compress(&self) -> Result<(Option<Strings>, CompressiveEncoding), String> {
        let is_worth_compressing = || {
            self.is_utf8
                && self.plain.bytes.len() >= FSST_LEAST_INPUT_SIZE
                && self.plain.longest() as u64 >= FSST_LEAST_INPUT_MAX_LENGTH
        };
        let compressed = (self.symbols.is_none() && is_worth_compressing()).then(|| self.plain.compressed());
        let (compressed, symbols) = compressed.transpose()?.unzip();
        let plain = ValueKind::Strings(self.width).plain(false);
        let encoding = match symbols.or_else(|| self.symbols.clone()) {
            Some(symbol_table) => {
                encoding(Compression::Fsst(Box::new(pb21::Fsst { symbol_table, values: Some(Box::new(plain)) })))
            }
            None => plain,
        };
        Ok((compressed, encoding))
    }

    /// Whether most bytes are in values that are too short to gain from zstd, which takes long to start for each.
    fn is_mostly_short(&self) -> bool {
        let lengths = (0..self.plain.len()).map(|row| self.plain.get(row).len());
        let long_bytes: usize = lengths.filter(|length| *length > LONGEST_ZIPPED_BYTES).sum();
        4 * long_bytes < self.plain.bytes.len() && self.plain.bytes.len() < LONG_VALUE_BYTES * self.plain.len()
    }

    /// Puts every value in `plain`, uncompressed.
    fn expand(&mut self) -> Result<(), String> {
        if let Some(symbols) = self.symbols.take() {
            self.plain = self.plain.decompressed(&symbols)?;
        }
        if !self.dictionary.indices.is_empty() {
            let Dictionary { entries, indices, .. } = std::mem::take(&mut self.dictionary);
            let later = std::mem::take(&mut self.plain);
            indices.iter().for_each(|&index| self.plain.push(entries.get(index as usize)));
            self.plain.extend(&later.offsets, &later.bytes, |offset| offset as usize);
        }
        Ok(())
    }
}

impl Values for Text {
    fn len(&self) -> usize {
        self.dictionary.indices.len() + self.plain.len()
    }

    fn size_bytes(&self) -> usize {
        let Dictionary { entries, indices, longest_entry, .. } = &self.dictionary;
        // Lists that no chunk can span go to the codec, which needs each value spelt out.
        let index_bytes = if self.is_in_list { 4.max(longest_entry / 4) } else { 4 };
        let dictionary_bytes = 2 * entries.bytes.len() + 24 * entries.len() + index_bytes * indices.len();
        self.plain.bytes.len() + 8 * self.plain.len() + dictionary_bytes
    }

    fn truncate(&mut self, len: usize) {
        self.dictionary.indices.truncate(len);
        self.plain.truncate(len - self.dictionary.indices.len());
    }

    fn push_array(&mut self, array: &ArrayData) {
        let bytes = &array.buffers()[1];
        match self.width {
            4 => self.plain.extend(&array.buffer::<i32>(0)[..=array.len()], bytes, |offset| offset as usize),
            _ => self.plain.extend(&array.buffer::<i64>(0)[..=array.len()], bytes, |offset| offset as usize),
        }
    }

    fn push_ranges(&mut self, chunk: &Decoded, ranges: &[Range<usize>]) -> Result<(), String> {
        let symbols = chunk.symbols.as_ref().filter(|_| self.symbols.is_none());
        let mut compressed = Strings::default();
        let target = if symbols.is_some() { &mut compressed } else { &mut self.plain };
        ranges.iter().for_each(|range| target.extend(&chunk.offsets[range.start..=range.end], &chunk.bytes, |at| at));
        if let Some(symbols) = symbols.filter(|_| compressed.len() > 0) {
            let plain = compressed.decompressed(symbols)?;
            self.plain.extend(&plain.offsets, &plain.bytes, |offset| offset as usize);
        }
        Ok(())
    }

    /// Each entry is hashed once for a page, not once for a value.
    fn push_entries(&mut self, page: &mut PageDictionary, indices: &[u32]) {
        page.interned.resize(page.count, NOT_INTERNED);
        if self.plain.len() > 0 {
            self.dictionary.push_all(&std::mem::take(&mut self.plain));
        }
        let mut ours = std::mem::take(&mut self.dictionary.indices);
        ours.extend(indices.iter().map(|&index| {
            let interned = &mut page.interned[index as usize];
            if *interned == NOT_INTERNED {
                *interned = self.dictionary.intern(page.entries.string(index as usize));
            }
            *interned
        }));
        self.dictionary.indices = ours;
    }

    fn choose_form(&mut self, nulls: Option<&[u8]>, _: FileVersion) -> Result<Form, String> {
        if self.symbols.is_some() {
            if self.plain.longest() <= LONGEST_CHUNKED_BYTES {
                return Ok(Form::Chunks);
            }
            self.expand()?;
        }
        let count = self.len();
        let are_few =
            |distinct: usize| count >= FEWEST_DICTIONARY_VALUES && distinct <= (count / 2).min(MOST_DICTIONARY_ENTRIES);
        let plain = &self.plain;
        if !self.dictionary.indices.is_empty() || are_few(estimate_distinct(plain.len(), |at| plain.get(at))) {
            self.dictionary.push_all(&std::mem::take(&mut self.plain));
            let entries = &self.dictionary.entries;
            // Expanding a few large values that repeat often could take any amount of memory.
            if are_few(entries.len()) || self.dictionary.expanded_bytes() > 2 * entries.bytes.len() + (1 << 20) {
                nulls.inspect(|nulls| repeat_over_nulls(&mut self.dictionary.indices, nulls));
                return Ok(std::mem::take(&mut self.dictionary).into_form(self.width));
            }
            self.expand()?;
        }
        Ok(match self.plain.longest() {
            ..LONG_VALUE_BYTES => Form::Chunks,
            longest
                if !self.is_in_list
                    && !self.is_hinted
                    && (longest <= LONGEST_ZIPPED_BYTES || self.is_mostly_short()) =>
            {
                let (compressed, encoding) = self.compress()?;
                let stored = compressed.unwrap_or_else(|| std::mem::take(&mut self.plain));
                Form::Zipped(LongStrings { stored, encoding, width: self.width })
            }
            _ => Form::ForCodec,
        })
    }

    fn write(&self, writer: &mut ChunkWriter) -> Result<CompressiveEncoding, String> {
        let (compressed, encoding) = self.compress()?;
        write_chunks(compressed.as_ref().unwrap_or(&self.plain), self.width, writer);
        Ok(encoding)
    }

    fn into_array(mut self: Box<Self>, data_type: &DataType) -> Result<ArrayDataBuilder, String> {
        self.expand()?;
        let count = self.len();
        let mut offsets = Vec::new();
        self.plain.put_offsets(0..count, 0, self.width, &mut offsets);
        let buffers = vec![Buffer::from_vec(offsets), Buffer::from_vec(self.plain.bytes)];
        Ok(ArrayData::builder(data_type.clone()).len(count).buffers(buffers))
    }
}

/// A chunk is its offsets, counted from its own start, and then its bytes.
fn write_chunks(strings: &Strings, width: usize, writer: &mut ChunkWriter) {
    writer.reserve(strings.span(0..strings.len()).len() + width * strings.len());
    let mut start = 0;
    let mut chunk = Vec::new();
    while start < strings.len() {
        let left = strings.len() - start;
        let fits = |count: usize| {
            count <= writer.most_chunk_values()
                && strings.span(start..start + count.min(left)).len() + width * (count.min(left) + 1) <= CHUNK_BYTES
        };
        let count = (2..=10).map(|log| 1 << log).take_while(|&count| fits(count)).last().unwrap_or(2).min(left);
        chunk.clear();
        strings.put_offsets(start..start + count, width * (count + 1), width, &mut chunk);
        chunk.extend_from_slice(strings.span(start..start + count));
        chunk.resize(chunk.len().next_multiple_of(width), 0);
        writer.push(count, &[&chunk]);
        start += count;
    }
}
