//! Turns the rows of old fragments into the arrays that they are carried in.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use lancepack_core::FileVersion;
use lancepack_store::{Store, Workers};

use super::dictionaries::Dictionaries;
use super::sources::{self, Sources};
use crate::file::blobs;
use crate::ranges::row_count;
use crate::rewrite::{Piece, legacy};
use crate::{Field, Result, RewriteOptions, Schema, Slice};

/// What the readers and the writers of one reordering share.
pub(super) struct Shared {
    pub directory: Store,
    pub schema: Schema,
    pub options: RewriteOptions,
    pub workers: Workers,
    pub slices: Vec<Slice>,
    pub sources: Sources,
    pub dictionaries: Dictionaries,
    /// The fields that are decoded: the schema's fields that are not spliced, and then any sort keys outside the
    /// schema.
    pub decoded: Vec<Field>,
    /// The position of each sort key in `decoded`.
    pub keys: Vec<usize>,
    /// The length of a legacy file's batches.
    pub legacy_batch_rows: u32,
    /// The stored bytes of an average row.
    pub row_bytes: f64,
}

/// Some rows that follow each other in the old fragments.
#[derive(Debug)]
pub struct CarriedRows {
    /// How many rows of all the slices come before these rows.
    pub first_row: u64,
    /// The values of each key.
    pub keys: Vec<ArrayRef>,
    /// What a [`Turn`](crate::Turn) needs to write these rows, in arrays of the [carried
    /// types](crate::Reordering::carried_types).
    pub columns: Vec<ArrayRef>,
}

impl Shared {
    pub(super) fn is_legacy(&self) -> bool {
        self.options.version == FileVersion::Legacy
    }

    /// A legacy file stores a blob as it does any other bytes, so for a legacy file the blob's bytes are carried.
    pub(super) fn as_read(&self, field: &Field) -> Field {
        if self.is_legacy() { blobs::loaded_field(field) } else { field.clone() }
    }

    /// Reading a row counts as half of the work on it, and writing it as the other half.
    pub(super) fn advance(&self, rows: u64) {
        self.workers.advance((self.row_bytes * rows as f64 / 2.0) as u64);
    }

    pub(super) async fn read(&self, piece: Piece) -> Result<CarriedRows> {
        let Piece { reader, rows, .. } = &piece;
        let decoded = match self.is_legacy() {
            true => legacy::read(reader, &self.decoded, rows).await?,
            false => reader.read_survivors_of(&self.decoded, rows).await?,
        };
        let keys = self.keys.iter().map(|&position| decoded[position].clone()).collect();
        let mut decoded = decoded.into_iter();
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            columns.push(match self.sources.splice(field) {
                Some(splice) => sources::spans(reader, field, splice, rows).await?,
                None => {
                    let array = decoded.next().expect("it was decoded");
                    self.dictionaries.pack(&self.as_read(field), &array).map_err(|problem| reader.damaged(problem))?
                }
            });
        }
        columns.push(Arc::new(UInt32Array::from_value(piece.slice as u32, row_count(rows) as usize)));
        self.advance(row_count(rows));
        Ok(CarriedRows { first_row: piece.first_row, keys, columns })
    }
}
