//! Moves rows into new files in any order.
//!
//! A [`Reordering`] hands out the rows as arrays, and its files take those rows back in the order that the caller has
//! put them in. Large values do not travel with the rows: blobs and wide values are represented by their places in the
//! old files, and are copied from there once.

mod carry;
mod check;
mod dictionaries;
mod file;
mod sources;

use std::sync::Arc;

use arrow::datatypes::DataType;
use lancepack_core::FileVersion;
use lancepack_store::{Store, Workers};

pub use self::carry::CarriedRows;
use self::carry::Shared;
pub use self::check::check_reordering;
use self::dictionaries::Dictionaries;
pub use self::file::{ReorderedFile, Turn};
use self::sources::Sources;
use crate::rewrite::{SCAN_COPIES, for_each_piece, legacy};
use crate::{Field, FileWriter, Result, RewriteOptions, Schema, Slice};

/// The rows of some slices, on their way into new files. Clones share it.
#[derive(Clone)]
pub struct Reordering(Arc<Shared>);

impl Reordering {
    /// Prepares to write the fields of `schema` for the rows of `slices` to files in `directory`. `keys` are the
    /// top-level fields whose values the caller needs to see.
    pub async fn prepare(
        directory: &Store,
        schema: &Schema,
        keys: &[Field],
        slices: &[Slice],
        options: &RewriteOptions,
        workers: &Workers,
    ) -> Result<Self> {
        FileWriter::check(schema, options.version)?;
        let sources = Sources::survey(directory, schema, keys, slices, options, workers).await?;
        let mut decoded: Vec<_> =
            schema.fields().iter().filter(|field| sources.splice(field).is_none()).cloned().collect();
        let position_of = |key: &Field| {
            decoded.iter().position(|field| field == key).unwrap_or_else(|| {
                decoded.push(key.clone());
                decoded.len() - 1
            })
        };
        let keys = keys.iter().map(position_of).collect();
        let legacy_batch_rows = match options.version {
            FileVersion::Legacy => legacy::batch_size(schema.fields(), slices, workers).await?.0,
            _ => 0,
        };
        let total = |measure: fn(&Slice) -> u64| slices.iter().map(measure).sum::<u64>() as f64;
        Ok(Self(Arc::new(Shared {
            directory: directory.clone(),
            schema: schema.clone(),
            options: options.clone(),
            workers: workers.clone(),
            slices: slices.to_vec(),
            sources,
            dictionaries: Dictionaries::of(schema),
            decoded,
            keys,
            legacy_batch_rows,
            row_bytes: total(Slice::share_bytes) / total(Slice::row_count).max(1.0),
        })))
    }

    /// The types of the arrays that rows are carried in. None of them has a dictionary.
    pub fn carried_types(&self) -> Vec<DataType> {
        let of_field = |field| match self.0.sources.splice(field) {
            Some(_) => sources::SPAN_TYPE,
            None => dictionaries::carried_field(&self.0.as_read(field)).data_type,
        };
        // The last array says which slice each row is from.
        self.0.schema.fields().iter().map(of_field).chain([DataType::UInt32]).collect()
    }

    /// Gives every row to `visit` once. Batches come in any order, and from as many threads as the workers have.
    pub async fn read(&self, visit: impl Fn(CarriedRows) -> Result<()> + Send + Sync + 'static) -> Result<()> {
        let Shared { directory, slices, workers, decoded, .. } = &*self.0;
        let measured: Vec<_> = decoded.iter().map(|field| self.0.as_read(field)).collect();
        let state = Arc::new((self.0.clone(), visit));
        let read = move |piece| {
            let state = state.clone();
            async move { state.1(state.0.read(piece).await?) }
        };
        for_each_piece(directory, (&measured, SCAN_COPIES), slices, workers, read).await
    }

    /// Starts a file for about `rows` of the rows. On failure the files written so far stay, as after a
    /// [`rewrite`](crate::rewrite()).
    pub fn create_file(&self, path: &str, rows: u32) -> Result<ReorderedFile> {
        ReorderedFile::create(self.0.clone(), path, rows)
    }
}
