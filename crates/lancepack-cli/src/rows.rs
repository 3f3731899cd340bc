//! Shows the rows that `take` has read.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use lancepack_text::printable;
use serde_json::Value;

const LONGEST_CELL: usize = 60;

pub(crate) fn as_text(batch: &RecordBatch) -> Result<String, ArrowError> {
    let options = FormatOptions::new().with_null("null");
    let columns = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options))
        .collect::<Result<Vec<_>, _>>()?;
    let cell = |column: usize, row: usize| {
        let array = batch.column(column);
        let text = match array.data_type() {
            DataType::LargeBinary
                if array.is_valid(row) && array.as_binary::<i64>().value(row).len() > LONGEST_CELL =>
            {
                format!("<{}>", ByteSize(array.as_binary::<i64>().value(row).len() as u64))
            }
            _ => columns[column].value(row).to_string(),
        };
        printable(&text.char_indices().nth(LONGEST_CELL).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])))
    };
    let mut table = Table::new();
    table
        .load_preset(presets::UTF8_FULL_CONDENSED)
        .set_header(batch.schema().fields().iter().map(|field| printable(field.name())));
    table.add_rows((0..batch.num_rows()).map(|row| Vec::from_iter((0..columns.len()).map(|column| cell(column, row)))));
    Ok(table.to_string())
}

/// An object for each row.
pub(crate) fn as_json(batch: &RecordBatch) -> Result<Value, ArrowError> {
    let mut writer = arrow_json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, arrow_json::writer::JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    serde_json::from_slice(&writer.into_inner()).map_err(|error| ArrowError::JsonError(error.to_string()))
}
