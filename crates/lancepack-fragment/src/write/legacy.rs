//! Writes legacy files, so that a legacy table can be compacted without being migrated.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::datatypes::DataType;
use lancepack_core::FileVersion;
use lancepack_core::wire::{DictionaryPlace, put_framed, short_footer};
use lancepack_store::{Sink, spawn};
use tokio::task::JoinHandle;

use crate::data_types::{fixed_width, offset_width};
use crate::file::blobs;
use crate::file::dictionary::with_dictionary_keys;
use crate::file::legacy_layout::Metadata;
use crate::{Error, Field, Result, Schema, nested};

type Refusal = &'static str;
const NULLS: Refusal = "it has nulls that this version does not store";

pub(crate) struct LegacyWriter {
    /// The length of every batch but the last. Lance works out a row's offset from the length of the first batch, so in
    /// a file with uneven batches a later delete would hit the wrong rows.
    pub batch_rows: Option<usize>,
    /// The rows of the next batch, in pieces that have an array for each field.
    pending: Vec<Vec<ArrayRef>>,
    pending_rows: usize,
    position: u64,
    /// Appends the batch before, while the next is being encoded.
    writing: Option<JoinHandle<Result<u64>>>,
    /// The size of that batch, which the next is likely to have too.
    batch_bytes: usize,
    batch_starts: Vec<u32>,
    /// The position and length of each field's page in each batch.
    pages: BTreeMap<i32, Vec<(u64, u64)>>,
}

impl LegacyWriter {
    pub(crate) fn new() -> Self {
        Self {
            batch_rows: None,
            pending: Vec::new(),
            pending_rows: 0,
            position: 0,
            writing: None,
            batch_bytes: 0,
            batch_starts: vec![0],
            pages: BTreeMap::new(),
        }
    }

    async fn append(&mut self, sink: &Sink, bytes: Vec<u8>) -> Result<()> {
        self.position += bytes.len() as u64;
        self.wait_until_written().await?;
        let sink = sink.clone();
        self.writing = Some(spawn(async move { sink.append_bytes(bytes, 1).await }));
        Ok(())
    }

    async fn wait_until_written(&mut self) -> Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        writing.await.map_err(|error| Error::WorkerFailed { message: error.to_string() })?.map(drop)
    }

    async fn start(&mut self, sink: &Sink, schema: &Schema) -> Result<()> {
        if self.batch_starts.len() == 1 {
            self.append(sink, schema.store_legacy_dictionaries()?.0).await
        } else {
            Ok(())
        }
    }

    /// Appends rows, with an array for each field.
    pub(crate) async fn write(&mut self, sink: &Sink, schema: &Schema, arrays: &[ArrayRef]) -> Result<()> {
        let rows = arrays.first().map_or(0, |array| array.len());
        let mut start = 0;
        while start < rows {
            let batch_rows = *self.batch_rows.get_or_insert(rows);
            let length = (batch_rows - self.pending_rows).min(rows - start);
            self.pending.push(arrays.iter().map(|array| array.slice(start, length)).collect());
            self.pending_rows += length;
            start += length;
            if self.pending_rows == batch_rows {
                self.write_batch(sink, schema).await?;
            }
        }
        Ok(())
    }

    async fn write_batch(&mut self, sink: &Sink, schema: &Schema) -> Result<()> {
        self.start(sink, schema).await?;
        let pieces = std::mem::take(&mut self.pending);
        let mut bytes = Vec::with_capacity(self.batch_bytes + self.batch_bytes / 8);
        for (index, field) in schema.fields().iter().enumerate() {
            let arrays: Vec<_> = pieces.iter().map(|piece| piece[index].clone()).collect();
            self.put_column(&mut bytes, field, &arrays).map_err(|reason| Error::Unrepresentable {
                column: field.name().to_owned(),
                version: FileVersion::Legacy,
                reason: reason.to_owned(),
            })?;
        }
        self.batch_bytes = bytes.len();
        let rows = std::mem::take(&mut self.pending_rows);
        self.batch_starts.push(self.batch_starts[self.batch_starts.len() - 1] + rows as u32);
        self.append(sink, bytes).await
    }

    fn put_column(&mut self, out: &mut Vec<u8>, field: &Field, arrays: &[ArrayRef]) -> Result<(), Refusal> {
        let field = &blobs::loaded_field(field);
        let keys = arrays.iter().map(|array| strip_dictionaries(field, array)).collect::<Result<Vec<_>, _>>()?;
        let stored = with_dictionary_keys(field);
        self.put(out, &stored, &nested::concat(&stored.data_type, &keys).map_err(|_| "a batch of it is too large")?)
    }

    fn put(&mut self, out: &mut Vec<u8>, field: &Field, array: &ArrayRef) -> Result<(), Refusal> {
        let mut record =
            |position, length: usize| self.pages.entry(field.id()).or_default().push((position, length as u64));
        match array.data_type() {
            DataType::Struct(_) | DataType::List(_) | DataType::LargeList(_) if array.null_count() > 0 => Err(NULLS),
            DataType::Struct(_) => {
                let mut children = field.children.iter().zip(array.as_struct().columns());
                children.try_for_each(|(child, array)| self.put(out, child, array))
            }
            DataType::List(_) | DataType::LargeList(_) => {
                let offsets = offsets(&array.to_data());
                let width = offset_width(array.data_type());
                record(self.position + out.len() as u64, offsets.len());
                offsets.iter().for_each(|offset| out.extend(&(offset - offsets[0]).to_le_bytes()[..width]));
                let items = nested::children(array)[0].slice(offsets[0], offsets[array.len()] - offsets[0]);
                self.put(out, &field.children[0], &items)
            }
            _ => put_values(out, self.position, array).map(|position| record(position, array.len())),
        }
    }

    pub(crate) async fn finish(mut self, sink: &Sink, schema: &Schema) -> Result<()> {
        if self.pending_rows > 0 {
            self.write_batch(sink, schema).await?;
        }
        self.start(sink, schema).await?;
        let ids = || schema.all_fields().map(Field::id);
        let mut bytes = Vec::new();
        for id in ids().min().unwrap_or(0)..=ids().max().unwrap_or(0) {
            let pages = self.pages.remove(&id).unwrap_or_else(|| vec![(0, 0); self.batch_starts.len() - 1]);
            bytes
                .extend(pages.into_iter().flat_map(|(position, length)| [position, length]).flat_map(u64::to_le_bytes));
        }
        let schema_position = self.position + bytes.len() as u64;
        put_framed(&mut bytes, &schema.store_legacy_dictionaries()?.1.to_record());
        let metadata_position = self.position + bytes.len() as u64;
        let batch_starts = std::mem::take(&mut self.batch_starts);
        put_framed(&mut bytes, &Metadata { schema_position, batch_starts, page_table_position: self.position });
        bytes.extend(short_footer(metadata_position, 2));
        self.append(sink, bytes).await?;
        self.wait_until_written().await
    }
}

fn offsets(data: &ArrayData) -> Vec<usize> {
    match offset_width(data.data_type()) {
        8 => data.buffer::<i64>(0)[..=data.len()].iter().map(|&offset| offset as usize).collect(),
        _ => data.buffer::<i32>(0)[..=data.len()].iter().map(|&offset| offset as usize).collect(),
    }
}

/// Appends a page of plain values to `out`, which starts at `base` in the file, and returns the page's position.
fn put_values(out: &mut Vec<u8>, base: u64, array: &ArrayRef) -> Result<u64, Refusal> {
    let position = base + out.len() as u64;
    let data = array.to_data();
    match array.data_type() {
        DataType::Null => {}
        DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary => {
            let mut ends = vec![position];
            for (row, pair) in offsets(&data).windows(2).enumerate() {
                out.extend(if array.is_valid(row) { &data.buffers()[1][pair[0]..pair[1]] } else { &[] });
                ends.push(base + out.len() as u64);
            }
            let position = base + out.len() as u64;
            out.extend(ends.into_iter().flat_map(u64::to_le_bytes));
            return Ok(position);
        }
        _ if array.null_count() > 0 => return Err(NULLS),
        DataType::Boolean => out.extend(&array.as_boolean().values().sliced()[..array.len().div_ceil(8)]),
        DataType::FixedSizeList(..) => return put_values(out, base, array.as_fixed_size_list().values()),
        other => {
            let width = fixed_width(other).ok_or("this version does not store its type")?;
            out.extend(&data.buffers()[0][data.offset() * width..][..array.len() * width]);
        }
    }
    Ok(position)
}

impl Schema {
    /// Encodes the values of each dictionary field, as a legacy manifest or file must begin with them.
    ///
    /// Also returns the schema with the positions of those values.
    pub fn store_legacy_dictionaries(&self) -> Result<(Vec<u8>, Schema)> {
        let mut bytes = Vec::new();
        let mut failure = None;
        let mut store = |leaf: &Field| {
            let Some(values) = &leaf.dictionary else { return leaf.clone() };
            match put_values(&mut bytes, 0, values) {
                Ok(position) => leaf.edited(|record| {
                    let place = record.dictionary.insert(DictionaryPlace::default());
                    place.position = position;
                    place.count = values.len() as u64;
                }),
                Err(reason) => {
                    let column = leaf.name().to_owned();
                    let version = FileVersion::Legacy;
                    failure = Some(Error::Unrepresentable { column, version, reason: reason.to_owned() });
                    leaf.clone()
                }
            }
        };
        let fields = self.fields.iter().map(|field| field.map_leaves(&mut store)).collect();
        failure.map_or(Ok((bytes, self.with_fields(fields))), Err)
    }
}

/// Replaces dictionaries by their keys, which is right only if they use the table's own values.
fn strip_dictionaries(field: &Field, array: &ArrayRef) -> Result<ArrayRef, &'static str> {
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
