//! The entries of a vector index: a row id, a code and perhaps some factors, each of a fixed size.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use lancepack_fragment::FileReader;
use lancepack_vector::{Metric, RabitCode, RabitQuantizer};

use super::codes::{BLOCKED_DIMENSIONS, put_blocked, read_blocked};
use super::model::{FLAT, Model, Quantizer};
use super::settings::Distance;
use super::tensor::{array_of, bytes_of, floats_per_value, to_bytes};
use super::vectors::Vectors;
use crate::Result;
use crate::files::column;

pub(super) const ROW_ID: &str = "_rowid";
/// The position of the column of codes.
const CODES: usize = 1;

/// Entries, as the bytes of each column, row by row.
pub(super) struct Entries {
    schema: SchemaRef,
    columns: Vec<Vec<u8>>,
}

/// An entry, decoded. A search estimates its distance as that of `vector`, plus `correction`.
pub(super) struct Approximation {
    pub partition: usize,
    pub vector: Vec<f32>,
    pub correction: f32,
}

fn element_and_length(data_type: &DataType) -> (&DataType, usize) {
    match data_type {
        DataType::FixedSizeList(item, length) => (item.data_type(), *length as usize),
        other => (other, 1),
    }
}

fn width(field: &Field) -> usize {
    let (element, length) = element_and_length(field.data_type());
    length * element.primitive_width().expect("every column is of numbers")
}

impl Model {
    /// The columns of the file of codes.
    pub(super) fn schema(&self) -> SchemaRef {
        let dimension = self.dimension();
        let list = |name, element, length: usize| {
            Field::new_fixed_size_list(name, Field::new_list_field(element, true), length as i32, true)
        };
        let factor = |name| Field::new(name, DataType::Float32, true);
        let mut fields = vec![Field::new(ROW_ID, DataType::UInt64, true)];
        match &self.quantizer {
            Quantizer::Flat => {
                let element = self.stored.flat_element.clone();
                fields.push(list(FLAT, element.clone(), dimension / floats_per_value(&element)));
            }
            Quantizer::Product(quantizer) => fields.push(list("__pq_code", DataType::UInt8, quantizer.code_bytes())),
            Quantizer::Scalar(_) => fields.push(list("__sq_code", DataType::UInt8, dimension)),
            Quantizer::Rabit(quantizer) => {
                fields.push(list("_rabit_codes", DataType::UInt8, dimension.div_ceil(8)));
                fields.extend(["__add_factors", "__scale_factors", "__error_factors"].map(factor));
                if quantizer.extra_bits() > 0 {
                    let bits = dimension.next_multiple_of(BLOCKED_DIMENSIONS) * usize::from(quantizer.extra_bits());
                    fields.push(list("__blocked_ex_codes", DataType::UInt8, bits / 8));
                    fields.extend(["__add_factors_ex", "__scale_factors_ex"].map(factor));
                }
            }
        }
        Arc::new(Schema::new(fields))
    }

    /// The partition of each vector, and its entry.
    pub(super) fn encode(&self, mut vectors: Vectors) -> (Vec<u32>, Entries) {
        let partitions = self.centroids.nearest(&vectors.floats);
        let mut entries = Entries::new(self.schema());
        entries.columns[0] = vectors.ids.iter().flat_map(|id| id.to_le_bytes()).collect();
        if self.encodes_residuals() {
            subtract_centroids(&self.centroids, &mut vectors.floats, &partitions);
        }
        match &self.quantizer {
            // Going through our floats would round values that have more digits.
            Quantizer::Flat
                if self.settings.distance != Distance::Cosine
                    && *vectors.source.data_type() == self.stored.flat_element =>
            {
                let width = width(entries.schema.field(CODES));
                let source = bytes_of(&vectors.source);
                vectors
                    .positions
                    .iter()
                    .for_each(|position| entries.columns[CODES].extend(&source[position * width..][..width]));
            }
            Quantizer::Flat => entries.columns[CODES] = to_bytes(&vectors.floats, &self.stored.flat_element),
            Quantizer::Product(quantizer) => entries.columns[CODES] = quantizer.encode(&vectors.floats),
            Quantizer::Scalar(quantizer) => entries.columns[CODES] = quantizer.encode(&vectors.floats),
            Quantizer::Rabit(quantizer) => self.encode_rabit(quantizer, &vectors.floats, &partitions, &mut entries),
        }
        (partitions, entries)
    }

    /// A query or a centroid, as codes are compared with it.
    pub(super) fn in_space_of_codes(&self, vector: &[f32]) -> Vec<f32> {
        if let Quantizer::Rabit(quantizer) = &self.quantizer {
            quantizer.rotation().apply(vector)
        } else {
            vector.into()
        }
    }

    /// What a search makes of the entry of each of `vectors`.
    pub(super) fn approximate(&self, vectors: &[f32]) -> Vec<Approximation> {
        let (partitions, mut encoded) = (self.centroids.nearest(vectors), vectors.to_vec());
        if self.encodes_residuals() {
            subtract_centroids(&self.centroids, &mut encoded, &partitions);
        }
        let decoded = match &self.quantizer {
            Quantizer::Product(quantizer) => quantizer.decode(&quantizer.encode(&encoded)),
            Quantizer::Scalar(quantizer) => quantizer.decode(&quantizer.encode(&encoded)),
            Quantizer::Flat | Quantizer::Rabit(_) => encoded,
        };
        let approximate = |(decoded, partition): (&[f32], u32)| {
            let (partition, metric) = (partition as usize, self.centroids.metric());
            let centroid = self.encodes_residuals().then(|| self.in_space_of_codes(self.centroids.get(partition)));
            let (mut vector, correction) = match (&self.quantizer, &centroid) {
                (Quantizer::Rabit(quantizer), Some(centroid)) => quantizer.approximate(decoded, centroid, metric),
                _ => (decoded.to_vec(), 0.0),
            };
            vector.iter_mut().zip(centroid.into_iter().flatten()).for_each(|(value, centre)| *value += centre);
            Approximation { partition, vector, correction }
        };
        decoded.chunks(self.dimension()).zip(partitions).map(approximate).collect()
    }

    /// Whether a code stands for a vector's difference from its centroid, and not for the vector.
    fn encodes_residuals(&self) -> bool {
        match self.quantizer {
            Quantizer::Product(_) => self.centroids.metric() == Metric::L2,
            Quantizer::Rabit(_) => true,
            Quantizer::Flat | Quantizer::Scalar(_) => false,
        }
    }

    fn encode_rabit(&self, quantizer: &RabitQuantizer, residuals: &[f32], partitions: &[u32], entries: &mut Entries) {
        let mut rotated = foldhash::HashMap::default();
        for (residual, &partition) in residuals.chunks(self.dimension()).zip(partitions) {
            let centroid: &Vec<f32> = rotated
                .entry(partition)
                .or_insert_with(|| quantizer.rotation().apply(self.centroids.get(partition as usize)));
            let code = quantizer.encode(residual, centroid, self.centroids.metric());
            let (signs, extra) = entries.columns[CODES..].split_at_mut(4);
            signs[0].extend(code.signs);
            let factors = code.sign_factors.into_iter().chain([code.error]);
            signs[1..].iter_mut().zip(factors).for_each(|(column, factor)| column.extend(factor.to_le_bytes()));
            if let Some((codes, factors)) = extra.split_first_mut() {
                put_blocked(codes, &code.extra, quantizer.extra_bits());
                factors
                    .iter_mut()
                    .zip(code.full_factors)
                    .for_each(|(column, factor)| column.extend(factor.to_le_bytes()));
            }
        }
    }
}

pub(super) fn subtract_centroids(centroids: &lancepack_vector::Centroids, vectors: &mut [f32], partitions: &[u32]) {
    for (vector, &partition) in vectors.chunks_mut(centroids.dimension()).zip(partitions) {
        vector.iter_mut().zip(centroids.get(partition as usize)).for_each(|(value, centre)| *value -= centre);
    }
}

impl Entries {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { columns: vec![Vec::new(); schema.fields().len()], schema }
    }

    pub(super) fn rows(&self) -> usize {
        self.columns[0].len() / size_of::<u64>()
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.columns.iter().map(Vec::len).sum::<usize>() as u64
    }

    pub(super) fn codes(&self) -> &[u8] {
        &self.columns[CODES]
    }

    /// The entries of an RQ index, as `quantizer` gave them.
    pub(super) fn rabit_codes(&self, quantizer: &RabitQuantizer) -> impl ExactSizeIterator<Item = RabitCode> {
        let bits = quantizer.extra_bits();
        (0..self.rows()).map(move |row| {
            let value = |column: usize| {
                let width = width(self.schema.field(CODES + column));
                &self.columns[CODES + column][row * width..][..width]
            };
            let factor = |column| f32::from_le_bytes(value(column).try_into().expect("a factor has four bytes"));
            let sign_factors = [factor(1), factor(2)];
            let (extra, full_factors) = match bits {
                0 => (Vec::new(), sign_factors),
                _ => (read_blocked(value(4), bits), [factor(5), factor(6)]),
            };
            RabitCode { signs: value(0).to_vec(), sign_factors, error: factor(3), extra, full_factors }
        })
    }

    /// Replaces `record` by the values of one row, one after another.
    pub(super) fn copy_row(&self, row: usize, record: &mut Vec<u8>) {
        record.clear();
        for (field, column) in self.schema.fields().iter().zip(&self.columns) {
            record.extend(&column[row * width(field)..][..width(field)]);
        }
    }

    /// Appends a row that [`copy_row`](Self::copy_row) made.
    pub(super) fn push_row(&mut self, mut record: &[u8]) {
        for (field, column) in self.schema.fields().iter().zip(&mut self.columns) {
            column.extend(record.split_off(..width(field)).expect("a record has every column"));
        }
    }

    /// Appends rows of an old file, which must be a whole partition if its codes have a layout of their own.
    pub(super) fn push_batch(&mut self, model: &Model, file: &FileReader, batch: &RecordBatch) -> Result<()> {
        for (position, (field, bytes)) in self.schema.fields().iter().zip(&mut self.columns).enumerate() {
            let array = column(file, batch, field.name())?;
            if element_and_length(array.data_type()) != element_and_length(field.data_type()) {
                return Err(file.damaged(format!("its column {:?} does not fit its quantizer", field.name())).into());
            }
            let values = bytes_of(array.as_fixed_size_list_opt().map_or(array.as_ref(), |lists| lists.values()));
            match model.layout.filter(|_| position == CODES) {
                Some(layout) => bytes.extend(layout.to_rows(&values, width(field))),
                None => bytes.extend_from_slice(&values),
            }
        }
        Ok(())
    }

    /// Takes the rows out as a batch, which must be a whole partition if its codes have a layout of their own.
    pub(super) fn take_batch(&mut self, model: &Model) -> RecordBatch {
        let array = |(position, (field, bytes)): (usize, (&Arc<Field>, &mut Vec<u8>))| {
            // The next batch is likely to be as large, and its buffer then need not grow by copying.
            let mut bytes =
                std::mem::replace(bytes, Vec::with_capacity(if model.layout.is_some() { 0 } else { bytes.len() }));
            if let Some(layout) = model.layout.filter(|_| position == CODES) {
                bytes = layout.arrange(&bytes, width(field));
            }
            let values = array_of(bytes, element_and_length(field.data_type()).0).expect("they are whole numbers");
            match field.data_type() {
                DataType::FixedSizeList(item, length) => {
                    Arc::new(FixedSizeListArray::new(item.clone(), *length, values, None)) as ArrayRef
                }
                _ => values,
            }
        };
        let arrays = self.schema.fields().iter().zip(&mut self.columns).enumerate().map(array).collect();
        RecordBatch::try_new(self.schema.clone(), arrays).expect("the columns have one length")
    }
}
