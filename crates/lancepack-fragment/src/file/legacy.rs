//! Reads legacy (v1) files: batches of uncompressed columns, found through one table of pages.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::Bytes;
use futures::future::BoxFuture;
use prost::Message;
use tokio::sync::OnceCell;

use super::dictionary::{with_dictionary_keys, with_values};
use super::footer::Tail;
use super::reader::FileColumns;
use crate::error::guarded;
use crate::size::{RowSizes, slot_bytes, total_bytes};
use crate::store::Source;
use crate::wire::{DictionaryPlace, footer_position, little_endian};
use crate::{Error, Field, FileVersion, Result, Schema, blob, nested};

/// Rows this close together are read in one piece.
const NEAR_ROWS: u32 = 64;

#[derive(Message)]
pub(super) struct Metadata {
    #[prost(uint64, tag = "1")]
    pub schema_position: u64,
    /// The row at which each batch starts, and the row count.
    #[prost(uint32, repeated, tag = "2")]
    pub batch_starts: Vec<u32>,
    #[prost(uint64, tag = "3")]
    pub page_table_position: u64,
}

#[derive(Debug)]
pub(super) struct LegacyFile {
    metadata: Metadata,
    /// A position and a length for each column and batch, followed by the rest of the file.
    page_table: OnceCell<Bytes>,
}

async fn read_framed(source: &Source, position: u64) -> Result<Bytes> {
    let length = little_endian(&source.read(source.span(position, 4)?).await?);
    source.read(source.span(position + 4, length)?).await
}

impl LegacyFile {
    pub(super) async fn open(source: &Source, mut tail: Tail<'_>) -> Result<Self> {
        let position = footer_position(&tail.bytes).ok_or_else(|| source.damaged("it has no footer"))?;
        let length = little_endian(&tail.get(position, 4).await?);
        let metadata = Metadata::decode(tail.get(position + 4, length).await?).map_err(|e| source.damaged(e))?;
        if !metadata.batch_starts.is_sorted() || metadata.batch_starts.first().is_some_and(|&first| first != 0) {
            return Err(source.damaged("its batches are out of order"));
        }
        Ok(Self { metadata, page_table: OnceCell::new() })
    }

    pub(super) fn rows(&self) -> u64 {
        self.metadata.batch_starts.last().copied().unwrap_or(0).into()
    }

    fn batches(&self) -> usize {
        self.metadata.batch_starts.len().saturating_sub(1)
    }

    /// Lance works out a row's offset from the length of the first batch.
    pub(super) fn has_even_batches(&self) -> bool {
        let lengths: Vec<_> = self.metadata.batch_starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
        lengths.split_last().is_none_or(|(_, others)| others.iter().all(|length| *length == lengths[0]))
    }

    pub(super) async fn schema(&self, source: &Source) -> Result<Bytes> {
        read_framed(source, self.metadata.schema_position).await
    }

    async fn page(&self, source: &Source, column: usize, batch: usize) -> Result<(u64, u64)> {
        let load = || source.read(self.metadata.page_table_position..source.size_bytes());
        let table = self.page_table.get_or_try_init(load).await?;
        let entry = table.chunks_exact(16).nth(column * self.batches() + batch);
        let entry = entry.ok_or_else(|| source.damaged("its page table is too short"))?;
        Ok((little_endian(&entry[..8]), little_endian(&entry[8..])))
    }

    /// Pages have no recorded size, so this weighs the first batch by the distances between its pages.
    pub(super) async fn unused_bytes(&self, source: &Source, columns: usize, used: &HashSet<usize>) -> Result<u64> {
        let batch_end = self.metadata.page_table_position / self.batches().max(1) as u64;
        let mut starts = vec![(batch_end, true)];
        for column in (0..columns).filter(|_| self.batches() > 0) {
            let (position, length) = self.page(source, column, 0).await?;
            starts.extend((length > 0).then_some((position, used.contains(&column))));
        }
        starts.sort_unstable();
        let unused: u64 = starts.windows(2).filter(|pair| !pair[0].1).map(|pair| pair[1].0 - pair[0].0).sum();
        Ok(unused.saturating_mul(self.batches() as u64).min(source.size_bytes()))
    }

    pub(super) async fn read(&self, file: &FileColumns, field: &Field, rows: &[Range<u32>]) -> Result<ArrayRef> {
        let stored = with_dictionary_keys(field);
        let starts = &self.metadata.batch_starts;
        let mut pieces = Vec::new();
        let mut rows = Vec::from_iter(rows.iter().filter(|range| !range.is_empty()).cloned()).into_iter().peekable();
        while let Some(first) = rows.peek() {
            let batch = starts.partition_point(|&start| start <= first.start) - 1;
            let (base, end) = (starts[batch], starts[batch + 1]);
            let mut near: Vec<Range<u32>> = Vec::new();
            while let Some(next) = rows.peek_mut()
                && next.start < end
                && near.last().is_none_or(|last| (last.end..=last.end + NEAR_ROWS).contains(&next.start))
            {
                near.push(next.start..next.end.min(end));
                next.start = next.end.min(end);
                rows.next_if(|range| range.is_empty());
            }
            let span = u64::from(near[0].start - base)..u64::from(near[near.len() - 1].end - base);
            let array = self.read_span(file, &stored, batch, span).await?;
            pieces.extend(near.iter().map(|range| array.slice((range.start - near[0].start) as usize, range.len())));
        }
        let assemble = || {
            let keys = nested::concat(&stored.data_type, &pieces)?;
            let attach = |(leaf, keys): (&Field, ArrayRef)| match &leaf.dictionary {
                Some(values) => with_values(leaf, &keys, values),
                None => Ok(keys),
            };
            let leaves = nested::leaves(field, &keys).into_iter().map(attach).collect::<Result<Vec<_>, _>>()?;
            nested::with_leaves(field, &keys, &mut leaves.into_iter())
        };
        guarded(assemble).map_err(|problem| file.source.damaged(problem))
    }

    /// The decoded sizes of the rows of `field` in `span`.
    pub(super) async fn sizes(
        &self,
        file: &FileColumns,
        field: &Field,
        span: Range<u64>,
        target_bytes: u64,
    ) -> Result<RowSizes> {
        let mut sizes = RowSizes::new(target_bytes);
        // Nothing is compressed, so the file's size bounds that of any column.
        let is_small = sizes.is_small(file.source.size_bytes());
        for (batch, pair) in self.metadata.batch_starts.windows(2).enumerate() {
            let rows = u64::from(pair[1] - pair[0]);
            if is_small || u64::from(pair[1]) <= span.start || span.end <= u64::from(pair[0]) {
                sizes.push(rows, rows.saturating_mul(slot_bytes(&field.data_type)));
                continue;
            }
            let columns = self.batch_sizes(file, field, batch, rows, target_bytes).await?;
            match total_bytes(&columns, 0..rows) {
                bytes if sizes.is_small(bytes) => sizes.push(rows, bytes),
                _ => (0..rows).for_each(|row| sizes.push(1, total_bytes(&columns, row..row + 1))),
            }
        }
        Ok(sizes)
    }

    fn batch_sizes<'a>(
        &'a self,
        file: &'a FileColumns,
        field: &'a Field,
        batch: usize,
        rows: u64,
        target_bytes: u64,
    ) -> BoxFuture<'a, Result<Vec<RowSizes>>> {
        Box::pin(async move {
            let slot_bytes = slot_bytes(&field.data_type);
            let width = match &field.data_type {
                DataType::Struct(_) if !field.is_blob() => {
                    let mut columns = Vec::new();
                    for child in &field.children {
                        columns.extend(self.batch_sizes(file, child, batch, rows, target_bytes).await?);
                    }
                    return Ok(columns);
                }
                DataType::List(_) | DataType::LargeList(_) => offset_width(&field.data_type) as u64,
                DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary => 8,
                _ => return Ok(vec![RowSizes::uniform(rows, slot_bytes)]),
            };
            let (position, _) = self.page(&file.source, file.index_of(field)?, batch).await?;
            let offsets = read_offsets(&file.source, position, width, &(0..rows)).await?;
            let end = offsets[offsets.len() - 1];
            let items = match field.children.first() {
                Some(item) => self.batch_sizes(file, item, batch, end, target_bytes).await?,
                None => vec![RowSizes::uniform(end, 1)],
            };
            let mut sizes = RowSizes::new(target_bytes);
            for pair in offsets.windows(2) {
                sizes.push(1, slot_bytes.saturating_add(total_bytes(&items, pair[0]..pair[1])));
            }
            Ok(vec![sizes])
        })
    }

    fn read_span<'a>(
        &'a self,
        file: &'a FileColumns,
        field: &'a Field,
        batch: usize,
        rows: Range<u64>,
    ) -> BoxFuture<'a, Result<ArrayRef>> {
        Box::pin(async move {
            let source = &file.source;
            let data = ArrayData::builder(field.data_type.clone()).len((rows.end - rows.start) as usize);
            if matches!(field.data_type, DataType::Struct(_)) && !field.is_blob() {
                let mut children = Vec::new();
                for child in &field.children {
                    children.push(self.read_span(file, child, batch, rows.clone()).await?.to_data());
                }
                return build(data.child_data(children), source);
            }
            let (position, length) = self.page(source, file.index_of(field)?, batch).await?;
            if rows.end > length {
                return Err(source.damaged(format_args!("a page of {:?} has too few values", field.name())));
            }
            match &field.data_type {
                _ if field.is_blob() => {
                    let offsets = read_offsets(source, position, 8, &rows).await?;
                    Ok(blob::describe_ranges(&offsets, field.record.nullable))
                }
                DataType::List(_) | DataType::LargeList(_) => {
                    let width = offset_width(&field.data_type);
                    let offsets = read_offsets(source, position, width as u64, &rows).await?;
                    let items = offsets[0]..offsets[offsets.len() - 1];
                    let items = self.read_span(file, &field.children[0], batch, items).await?;
                    build(data.add_buffer(rebased(&offsets, width)).add_child_data(items.to_data()), source)
                }
                data_type => read_values(source, data_type, field.record.nullable, position, rows).await,
            }
        })
    }
}

pub(super) fn offset_width(data_type: &DataType) -> usize {
    if matches!(data_type, DataType::LargeList(_) | DataType::LargeUtf8 | DataType::LargeBinary) { 8 } else { 4 }
}

fn build(data: ArrayDataBuilder, source: &Source) -> Result<ArrayRef> {
    guarded(|| data.align_buffers(true).build().map(make_array)).map_err(|problem| source.damaged(problem))
}

fn rebased(offsets: &[u64], width: usize) -> Buffer {
    let from_zero = offsets.iter().map(|offset| offset - offsets[0]);
    if width == 8 { from_zero.collect() } else { from_zero.map(|offset| offset as u32).collect() }
}

async fn read_slots(source: &Source, position: u64, width: u64, slots: Range<u64>) -> Result<Bytes> {
    let start = position.saturating_add(slots.start.saturating_mul(width));
    source.read(source.span(start, (slots.end - slots.start).saturating_mul(width))?).await
}

async fn read_offsets(source: &Source, position: u64, width: u64, rows: &Range<u64>) -> Result<Vec<u64>> {
    let bytes = read_slots(source, position, width, rows.start..rows.end.saturating_add(1)).await?;
    let offsets: Vec<_> = bytes.chunks_exact(width as usize).map(little_endian).collect();
    if offsets.is_sorted() { Ok(offsets) } else { Err(source.damaged("its offsets go backwards")) }
}

async fn read_values(
    source: &Source,
    data_type: &DataType,
    nullable: bool,
    position: u64,
    rows: Range<u64>,
) -> Result<ArrayRef> {
    let count = (rows.end - rows.start) as usize;
    let data = ArrayData::builder(data_type.clone()).len(count);
    let data = match data_type {
        DataType::Null => data,
        DataType::Boolean => {
            let bytes = read_slots(source, position, 1, rows.start / 8..rows.end.div_ceil(8)).await?;
            data.offset((rows.start % 8) as usize).add_buffer(bytes.into())
        }
        DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary => {
            let offsets = read_offsets(source, position, 8, &rows).await?;
            let bytes = source.read(offsets[0]..offsets[count]).await?;
            // The format has no nulls. In a nullable column an empty value stands for one.
            let nulls = nullable.then(|| NullBuffer::from_iter(offsets.windows(2).map(|pair| pair[0] < pair[1])));
            data.add_buffer(rebased(&offsets, offset_width(data_type))).add_buffer(bytes.into()).nulls(nulls)
        }
        DataType::FixedSizeList(item, size) => {
            let items = rows.start.saturating_mul(*size as u64)..rows.end.saturating_mul(*size as u64);
            data.add_child_data(
                Box::pin(read_values(source, item.data_type(), false, position, items)).await?.to_data(),
            )
        }
        other => {
            let feature = || Error::UnsupportedFile { file: source.name(), feature: format!("the type {other}") };
            let width = fixed_width(other).ok_or_else(feature)?;
            data.add_buffer(read_slots(source, position, width as u64, rows).await?.into())
        }
    };
    build(data, source)
}

pub(crate) fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeBinary(width) => usize::try_from(*width).ok(),
        other => other.primitive_width(),
    }
}

/// Attaches the dictionary values that a legacy manifest or file keeps beside its schema.
pub async fn load_dictionaries(schema: &Schema, source: &Source) -> Result<Schema> {
    let mut loaded = std::collections::HashMap::new();
    for field in schema.all_fields() {
        if let (DataType::Dictionary(_, values), Some(place)) = (&field.data_type, &field.record.dictionary) {
            loaded.insert(field.id(), read_values(source, values, true, place.position, 0..place.count).await?);
        }
    }
    let mut attach = |leaf: &Field| Field { dictionary: loaded.remove(&leaf.id()), ..leaf.clone() };
    Ok(schema.with_fields(schema.fields.iter().map(|field| field.map_leaves(&mut attach)).collect()))
}

/// The bytes that must start a legacy manifest or file, and the schema that points into them.
pub fn store_dictionaries(schema: &Schema) -> Result<(Vec<u8>, Schema)> {
    let (mut bytes, mut failure) = (Vec::new(), None);
    let mut store = |leaf: &Field| {
        let Some(values) = &leaf.dictionary else { return leaf.clone() };
        match super::legacy_writer::put_values(&mut bytes, 0, values) {
            Ok(position) => {
                leaf.edited(|record| record.dictionary = Some(DictionaryPlace { position, count: values.len() as u64 }))
            }
            Err(reason) => {
                let (column, version) = (leaf.name().to_owned(), FileVersion::Legacy);
                failure = Some(Error::Unrepresentable { column, version, reason: reason.to_owned() });
                leaf.clone()
            }
        }
    };
    let fields = schema.fields.iter().map(|field| field.map_leaves(&mut store)).collect();
    failure.map_or(Ok((bytes, schema.with_fields(fields))), Err)
}

/// Replaces dictionaries by their keys, which is right only if they use the table's own values.
pub(super) fn strip_dictionaries(field: &Field, array: &ArrayRef) -> Result<ArrayRef, &'static str> {
    let strip = |(leaf, array): (&Field, ArrayRef)| match (array.as_any_dictionary_opt(), &leaf.dictionary) {
        (None, _) => Ok(array.clone()),
        (Some(array), Some(values)) if Arc::ptr_eq(array.values(), values) || array.values() == values => {
            Ok(make_array(array.keys().to_data()))
        }
        _ => Err("its dictionary is not the table's"),
    };
    let leaves = nested::leaves(field, array).into_iter().map(strip).collect::<Result<Vec<_>, _>>()?;
    nested::with_leaves(&with_dictionary_keys(field), array, &mut leaves.into_iter()).map_err(|_| "its type is wrong")
}
