//! Finds where rows must go into separate files, because a dictionary column would outgrow its keys.

use super::Slice;
use crate::file::dictionary::{DistinctValues, has_narrow_keys};
use crate::{Field, FragmentReader, Result, Schema, Workers, nested};

impl Schema {
    /// Whether a column has dictionary keys of 8 or 16 bits, so that not just any rows fit in one file.
    pub fn has_narrow_dictionary_keys(&self) -> bool {
        self.all_fields().any(has_narrow_keys)
    }
}

/// The positions of the slices that must start a new file, when each file takes as many whole slices as it can.
///
/// It reads only the dictionary columns. Without these cuts, [`rewrite`](super::rewrite) fails with
/// [`DictionaryOverflow`](crate::Error::DictionaryOverflow).
pub async fn dictionary_cuts(schema: &Schema, slices: &[Slice], workers: &Workers) -> Result<Vec<usize>> {
    let fields: Vec<_> = schema.fields().iter().filter(|field| field.contains_narrow_keys()).collect();
    let fields: Vec<_> = fields.into_iter().map(dictionaries_of).collect();
    let leaves: Vec<_> = fields.iter().flat_map(Field::leaves).filter(|leaf| has_narrow_keys(leaf)).collect();
    let mut in_file = vec![DistinctValues::default(); leaves.len()];
    let mut cuts = Vec::new();
    for (position, slice) in slices.iter().enumerate().filter(|_| !leaves.is_empty()) {
        let in_slice = distinct_values(&fields, slice, workers).await?;
        let mut columns = in_file.iter_mut().zip(&in_slice).zip(&leaves);
        if !columns.all(|((in_file, in_slice), leaf)| in_file.try_extend(in_slice, leaf)) {
            cuts.extend((position > 0).then_some(position));
            in_file = in_slice;
        }
    }
    Ok(cuts)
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
            let array = reader.read(field, &batch.rows).await?.remove(0);
            let arrays = nested::leaves(&field[0], &array).into_iter().filter(|(leaf, _)| has_narrow_keys(leaf));
            for ((_, array), distinct) in arrays.zip(&mut distinct) {
                distinct.add(&array).map_err(|error| reader.damaged(error))?;
            }
        }
        all.extend(distinct);
    }
    Ok(all)
}
