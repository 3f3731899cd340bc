//! Reads the values of a legacy file.

use std::ops::Range;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::Bytes;
use futures::future::BoxFuture;
use lancepack_core::catch_panics;
use lancepack_core::wire::little_endian;
use lancepack_store::Source;

use super::FileColumns;
use super::dictionary::{with_dictionary_keys, with_values};
use super::legacy_layout::LegacyFile;
use crate::data_types::{fixed_width, offset_width};
use crate::descriptor::describe_ranges;
use crate::{Error, Field, Result, Schema, nested};

/// Rows this close together are read in one piece.
const NEAR_ROWS: u32 = 64;

impl LegacyFile {
    pub(crate) async fn read(&self, file: &FileColumns, field: &Field, rows: &[Range<u32>]) -> Result<ArrayRef> {
        let stored = with_dictionary_keys(field);
        let starts = &self.metadata.batch_starts;
        let mut pieces = Vec::new();
        let mut rows = Vec::from_iter(rows.iter().filter(|range| !range.is_empty()).cloned()).into_iter().peekable();
        while let Some(first) = rows.peek() {
            let batch = starts.partition_point(|&start| start <= first.start) - 1;
            let base = starts[batch];
            let end = starts[batch + 1];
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
        catch_panics(assemble).map_err(|problem| file.source.damaged(problem))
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
                return Err(source.damaged(format!("a page of {:?} has too few values", field.name())));
            }
            match &field.data_type {
                _ if field.is_blob() => {
                    let offsets = read_offsets(source, position, 8, &rows).await?;
                    Ok(describe_ranges(&offsets, field.record.nullable))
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

fn build(data: ArrayDataBuilder, source: &Source) -> Result<ArrayRef> {
    catch_panics(|| data.align_buffers(true).build().map(make_array)).map_err(|problem| source.damaged(problem))
}

fn rebased(offsets: &[u64], width: usize) -> Buffer {
    let from_zero = offsets.iter().map(|offset| offset - offsets[0]);
    if width == 8 { from_zero.collect() } else { from_zero.map(|offset| offset as u32).collect() }
}

async fn read_slots(source: &Source, position: u64, width: u64, slots: Range<u64>) -> Result<Bytes> {
    let start = position.saturating_add(slots.start.saturating_mul(width));
    source.read(source.span(start, (slots.end - slots.start).saturating_mul(width))?).await
}

pub(crate) async fn read_offsets(source: &Source, position: u64, width: u64, rows: &Range<u64>) -> Result<Vec<u64>> {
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

impl Schema {
    /// Attaches the dictionary values that a legacy manifest or file keeps beside its schema.
    pub async fn load_legacy_dictionaries(&self, source: &Source) -> Result<Schema> {
        let mut loaded = std::collections::HashMap::new();
        for field in self.all_fields() {
            if let (DataType::Dictionary(_, values), Some(place)) = (&field.data_type, &field.record.dictionary) {
                loaded.insert(field.id(), read_values(source, values, true, place.position, 0..place.count).await?);
            }
        }
        let mut attach = |leaf: &Field| Field { dictionary: loaded.remove(&leaf.id()), ..leaf.clone() };
        Ok(self.with_fields(self.fields.iter().map(|field| field.map_leaves(&mut attach)).collect()))
    }
}
