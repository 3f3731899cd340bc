//! Finds where rows must go into separate files, because a dictionary column would outgrow its keys.

use std::sync::Arc;

use lancepack_store::Workers;

use super::Slice;
use crate::file::dictionary::{DistinctValues, has_narrow_keys};
use crate::{Error, Field, FragmentReader, Result, Schema, nested};

impl Schema {
    /// Whether a column has dictionary keys of 8 or 16 bits, which limit the distinct values in one file.
    pub fn has_narrow_dictionary_keys(&self) -> bool {
        self.all_fields().any(has_narrow_keys)
    }
}

/// The positions of the slices that must start a new file, when each file takes as many whole slices as it can.
///
/// It reads only the dictionary columns. Without these cuts, [`rewrite`](super::rewrite) fails with
/// [`DictionaryOverflow`](crate::Error::DictionaryOverflow).
pub async fn dictionary_cuts(schema: &Schema, slices: &[Slice], workers: &Workers) -> Result<Vec<usize>> {
    /// The values of this many slices are in memory at once.
    const SLICES_AT_ONCE: usize = 32;
    let fields: Arc<[Field]> = dictionary_fields(schema).into();
    let Some(file) = slices.iter().flat_map(|slice| &slice.fragment.files).next().filter(|_| !fields.is_empty()) else {
        return Ok(Vec::new());
    };
    let mut in_file: Option<Vec<_>> = None;
    let mut cuts = Vec::new();
    for (first, slices) in (0..).step_by(SLICES_AT_ONCE).zip(slices.chunks(SLICES_AT_ONCE)) {
        let shared = (fields.clone(), workers.clone());
        let values_of = async move |slice| values_that_fit(&shared.0, &slice, &shared.1).await;
        let values = workers.map_reads(&file.directory, slices.to_vec(), values_of).await?;
        for (position, in_slice) in (first..).zip(values) {
            if !share_a_file(in_file.as_deref_mut(), in_slice.as_deref(), &fields) {
                cuts.extend((position > 0).then_some(position));
                in_file = in_slice;
            }
        }
    }
    Ok(cuts)
}

/// How many of the rows of `slices` each file takes. Cuts where [`dictionary_cuts`] does, and also inside a slice that
/// has too many values by itself.
pub async fn dictionary_file_rows(schema: &Schema, slices: &[Slice], workers: &Workers) -> Result<Vec<u64>> {
    let fields = dictionary_fields(schema);
    let mut in_file: Option<Vec<_>> = None;
    let mut file_rows: Vec<u64> = Vec::new();
    let mut waiting: Vec<_> = slices.iter().rev().cloned().collect();
    while let Some(slice) = waiting.pop() {
        let in_slice = values_that_fit(&fields, &slice, workers).await?;
        if in_slice.is_none() && slice.row_count() > 1 {
            waiting.extend(slice.halves().into_iter().rev());
            continue;
        }
        if !share_a_file(in_file.as_deref_mut(), in_slice.as_deref(), &fields) {
            file_rows.push(0);
            in_file = in_slice;
        }
        *file_rows.last_mut().expect("the first slice starts a file") += slice.row_count();
    }
    file_rows.retain(|&rows| rows > 0);
    Ok(file_rows)
}

fn dictionary_fields(schema: &Schema) -> Vec<Field> {
    schema.fields().iter().filter(|field| field.contains_narrow_keys()).map(dictionaries_of).collect()
}

/// Whether a slice's values fit in the current file. `None` means no file yet, or a slice with too many values alone.
fn share_a_file(in_file: Option<&mut [DistinctValues]>, in_slice: Option<&[DistinctValues]>, fields: &[Field]) -> bool {
    in_file.zip(in_slice).is_some_and(|(in_file, in_slice)| try_extend(in_file, in_slice, fields))
}

/// Adds `more` to `values`, and says whether the keys of each dictionary leaf of `fields` can still number its own.
fn try_extend(values: &mut [DistinctValues], more: &[DistinctValues], fields: &[Field]) -> bool {
    let leaves = fields.iter().flat_map(Field::leaves).filter(|leaf| has_narrow_keys(leaf));
    values.iter_mut().zip(more).zip(leaves).all(|((values, more), leaf)| values.try_extend(more, leaf))
}

/// The values of each dictionary leaf in a slice, unless they are too many for one file.
async fn values_that_fit(fields: &[Field], slice: &Slice, workers: &Workers) -> Result<Option<Vec<DistinctValues>>> {
    match distinct_values(fields, slice, workers).await {
        // pylance 10 could write a single page with more values than its keys can number.
        Err(Error::DictionaryOverflow { .. }) => Ok(None),
        Err(error) => Err(error),
        Ok(values) => {
            Ok(try_extend(&mut vec![DistinctValues::default(); values.len()], &values, fields).then_some(values))
        }
    }
}

/// The part of a field that leads to its narrow dictionaries. A map cannot be read without its keys.
fn dictionaries_of(field: &Field) -> Field {
    let has_maps = field.descendants().any(|field| matches!(field.data_type, arrow::datatypes::DataType::Map(..)));
    field.pruned(&has_narrow_keys).filter(|_| !has_maps).unwrap_or_else(|| field.clone())
}

async fn distinct_values(fields: &[Field], slice: &Slice, workers: &Workers) -> Result<Vec<DistinctValues>> {
    let reader = FragmentReader::open((*slice.fragment).clone()).await?;
    let mut all = Vec::new();
    for field in fields.chunks(1) {
        let mut distinct =
            vec![DistinctValues::default(); field[0].leaves().into_iter().filter(|leaf| has_narrow_keys(leaf)).count()];
        for batch in reader.batches(field, &slice.rows, workers.page_bytes() / 2).await? {
            let _memory = workers.reserve(batch.memory_bytes(4), format!("column {:?}", field[0].name())).await?;
            let array = reader.read_survivors(&field[0], &batch.rows).await?;
            let arrays = nested::leaves(&field[0], &array).into_iter().filter(|(leaf, _)| has_narrow_keys(leaf));
            for ((_, array), distinct) in arrays.zip(&mut distinct) {
                distinct.add(&array).map_err(|error| reader.damaged(error))?;
            }
        }
        all.extend(distinct);
    }
    Ok(all)
}
