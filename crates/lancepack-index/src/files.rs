//! Reads the columns and settings of an index file. What is not as it should be is reported as that file's damage.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::FilterBuilder;
use arrow::datatypes::ArrowPrimitiveType;
use lancepack_core::{Error as FileError, ErrorKind};
use lancepack_fragment::FileReader;
use lancepack_store::Store;
use lancepack_table::{IndexSegment, Snapshot};
use object_store::memory::InMemory;

use crate::Result;

/// The names of a segment's files. Old releases did not record them, and then its directory is listed.
pub async fn file_names(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Vec<String>> {
    let mut names: Vec<_> = segment.files().map(|(name, _)| name.to_owned()).collect();
    if names.is_empty() {
        names = snapshot.directory_of(segment)?.names("").await?;
    }
    names.sort();
    Ok(names)
}

/// An empty directory in memory.
pub(crate) fn in_memory(snapshot: &Snapshot) -> Store {
    Store::new(Arc::new(InMemory::new()), "memory://", snapshot.table().store().options())
}

/// The rows of `batch` that stay, with some columns replaced by arrays of just those rows.
pub(crate) fn filtered(
    file: &FileReader,
    batch: &RecordBatch,
    is_live: &BooleanArray,
    new: &[(&str, ArrayRef)],
) -> Result<RecordBatch> {
    let filter = FilterBuilder::new(is_live).build();
    let schema = batch.schema();
    let columns = schema.fields().iter().zip(batch.columns()).map(|(field, old)| {
        new.iter()
            .find(|(name, _)| name == field.name())
            .map_or_else(|| filter.filter(old), |(_, array)| Ok(array.clone()))
    });
    let batch = columns.collect::<Result<_, _>>().and_then(|columns| RecordBatch::try_new(schema.clone(), columns));
    Ok(batch.map_err(|error| file.damaged(error))?)
}

/// A batch of the file's schema, from its columns by name.
pub(crate) fn batch_of(file: &FileReader, columns: &[(&str, ArrayRef)]) -> Result<RecordBatch> {
    let schema = Arc::new(file.schema().to_arrow());
    let find = |field: &Arc<arrow::datatypes::Field>| {
        let unknown =
            || FileError::UnsupportedFile { file: file.name(), feature: format!("the column {:?}", field.name()) };
        let (_, array) = columns.iter().find(|(name, _)| name == field.name()).ok_or_else(unknown)?;
        arrow::compute::cast(array, field.data_type()).map_err(|error| file.damaged(error))
    };
    let columns = schema.fields().iter().map(find).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(schema, columns).map_err(|error| file.damaged(error))?)
}

pub(crate) fn column<'a>(file: &FileReader, batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    Ok(batch.column_by_name(name).ok_or_else(|| file.damaged(format!("it has no column {name:?}")))?)
}

/// The values of a column of numbers.
pub(crate) fn numbers<'a, T: ArrowPrimitiveType>(
    file: &FileReader,
    batch: &'a RecordBatch,
    name: &str,
) -> Result<&'a [T::Native]> {
    let array = column(file, batch, name)?.as_primitive_opt::<T>().filter(|array| array.null_count() == 0);
    Ok(array.ok_or_else(|| file.damaged(format!("its column {name:?} is not all {}", T::DATA_TYPE)))?.values())
}

/// A value of the file's metadata, parsed, if it has that key.
pub(crate) fn metadata_value<T: std::str::FromStr>(file: &FileReader, key: &str) -> Result<Option<T>> {
    let parse = |text: &str| text.parse().map_err(|_| file.damaged(format!("its {key} is {text:?}")));
    Ok(file.schema().metadata(key).map(parse).transpose()?)
}

pub(crate) fn required_metadata<T: std::str::FromStr>(file: &FileReader, key: &str) -> Result<T> {
    Ok(metadata_value(file, key)?.ok_or_else(|| file.damaged(format!("its metadata has no {key}")))?)
}

/// The total rows of the files whose names have this ending.
pub(crate) async fn rows_in(directory: &Store, names: &[String], ending: &str) -> Result<u64> {
    let mut rows = 0;
    for name in names {
        if name.ends_with(ending) {
            rows += u64::from(FileReader::open(directory, name).await?.rows());
        }
    }
    Ok(rows)
}

/// A batch of columns that have one length and no nulls.
pub(crate) fn batch_from(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, array)| (name, array, false));
    RecordBatch::try_from_iter_with_nullable(columns).expect("the columns have one length")
}

/// The file, unless it is missing or does not open.
pub(crate) async fn open_unless_damaged(directory: &Store, name: &str) -> Result<Option<FileReader>> {
    match FileReader::open(directory, name).await {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        file => Ok(Some(file?)),
    }
}
