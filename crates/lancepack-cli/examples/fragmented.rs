//! Writes the table of `cargo xtask demo` to the given path: many small appends, and then deletes.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Float32Type;
use lancepack::table::{CreateOptions, RowAddress};
use lancepack::{Store, StoreOptions, Table};

const APPENDS: i64 = 400;
const ROWS_PER_APPEND: i64 = 250;
const DIMENSIONS: i32 = 128;

fn batch(append: i64) -> Result<RecordBatch, arrow::error::ArrowError> {
    let ids = append * ROWS_PER_APPEND..(append + 1) * ROWS_PER_APPEND;
    let vector = |id: i64| Some((0..DIMENSIONS).map(move |axis| Some((id as f32 * 0.37 + axis as f32).sin())));
    RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone())) as ArrayRef),
        ("text", Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("document number {id}"))))),
        ("vector", Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(ids.map(vector), DIMENSIONS))),
    ])
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the table's path")?;
    let mut options = StoreOptions::default();
    options.fsync = false;
    let mut table =
        Table::create(Store::open(&path, &options)?, &batch(0)?.schema(), &CreateOptions::default()).await?;
    for append in 0..APPENDS {
        table = table.append(&[batch(append)?]).await?;
    }
    let every_fifth = table
        .fragments()
        .iter()
        .flat_map(|fragment| (0..fragment.physical_rows()).step_by(5).map(|row| RowAddress::new(fragment.id(), row)));
    table.delete(&every_fifth.collect::<Vec<_>>()).await?;
    Ok(())
}
