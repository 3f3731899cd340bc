//! Dictionary columns, whose keys must be able to number the values of a whole file.
//!
//! Each page has a dictionary of its own, and a reader joins those of all the pages that one batch or one take
//! touches. With 8-bit or 16-bit keys that can overflow, although every page is sound.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, UInt64Array, downcast_dictionary_array, make_array};
use arrow::compute::{cast, interleave, take};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use lancepack_core::catch_panics;

use crate::{Error, Field, nested};

type Result<T> = std::result::Result<T, ArrowError>;

/// How many values the keys of a dictionary field can number.
pub(crate) fn capacity(field: &Field) -> Option<usize> {
    let DataType::Dictionary(keys, _) = &field.data_type else { return None };
    let bits = 8 * keys.primitive_width()? - usize::from(keys.is_signed_integer());
    Some(1 << bits.min(32))
}

pub(crate) fn is_dictionary(field: &Field) -> bool {
    capacity(field).is_some()
}

/// Whether a file could really have more values than the field's keys can number.
pub(crate) fn has_narrow_keys(field: &Field) -> bool {
    capacity(field).is_some_and(|capacity| capacity <= 1 << 16)
}

impl Field {
    /// Whether this field or one below it is a dictionary with narrow keys.
    pub(crate) fn contains_narrow_keys(&self) -> bool {
        self.descendants().any(has_narrow_keys)
    }

    /// Whether a page of this field is as good in any file, beside any other pages. A blob's page holds positions in
    /// its file, and the dictionaries of a file's pages must fit narrow keys together.
    pub(crate) fn has_independent_pages(&self) -> bool {
        !self.has_blobs() && !self.contains_narrow_keys()
    }
}

/// The field with each dictionary replaced by its keys.
pub(crate) fn with_dictionary_keys(field: &Field) -> Field {
    field.map_leaves(&mut |leaf| match &leaf.data_type {
        DataType::Dictionary(keys, _) => leaf.retyped((**keys).clone()),
        _ => leaf.clone(),
    })
}

/// Makes a dictionary array of `leaf`.
pub(crate) fn with_values(leaf: &Field, keys: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    let data = keys.to_data().into_builder().data_type(leaf.data_type.clone());
    data.child_data(vec![values.to_data()]).build().map(make_array)
}

/// The positions in an array's dictionary that some row has, in order. A null may be a null key, or a key to a null.
fn used(array: &dyn Array) -> Vec<usize> {
    let values = array.as_any_dictionary().values();
    let mut is_used = vec![false; values.len()];
    downcast_dictionary_array!(
        array => match (array.keys().values(), array.nulls()) {
            (keys, None) => keys.iter().for_each(|key| is_used[key.as_usize()] = true),
            (keys, Some(nulls)) => nulls.valid_indices().for_each(|row| is_used[keys[row].as_usize()] = true),
        },
        _ => unreachable!("it has values"),
    );
    (0..values.len()).filter(|&position| is_used[position] && values.is_valid(position)).collect()
}

/// Removes from each dictionary in `array` the values that no row uses.
pub(crate) fn without_unused_values(field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    let trim = |(leaf, array): (&Field, ArrayRef)| {
        let Some(dictionary) = array.as_any_dictionary_opt() else { return Ok(array) };
        let used = used(&array);
        let mut new_keys = vec![None; dictionary.values().len()];
        used.iter().zip(0..).for_each(|(&position, key)| new_keys[position] = Some(key));
        let keys = cast(&take(&UInt32Array::from(new_keys), dictionary.keys(), None)?, dictionary.keys().data_type())?;
        let used = UInt32Array::from_iter_values(used.into_iter().map(|position| position as u32));
        with_values(&leaf.retyped(array.data_type().clone()), &keys, &take(dictionary.values(), &used, None)?)
    };
    let leaves = nested::leaves(field, array).into_iter().map(trim).collect::<Result<Vec<_>>>()?;
    nested::with_leaves(field, array, &mut leaves.into_iter())
}

/// Values as bytes that are equal exactly when the values are.
fn comparable(values: &ArrayRef, positions: &[usize]) -> Result<Rows> {
    let positions = UInt32Array::from_iter_values(positions.iter().map(|&position| position as u32));
    let values = take(values, &positions, None)?;
    RowConverter::new(vec![SortField::new(values.data_type().clone())])?.convert_columns(&[values])
}

/// The hashes of the distinct values of one dictionary leaf. Lance stores a null as one more value.
///
/// If two values ever had the same hash, the count would be one short, and joining their arrays would fail safely.
#[derive(Debug, Clone, Default)]
pub(crate) struct DistinctValues(foldhash::HashSet<Option<u64>>);

impl DistinctValues {
    pub(crate) fn add(&mut self, array: &ArrayRef) -> Result<()> {
        let rows = comparable(array.as_any_dictionary().values(), &used(array))?;
        let hasher = foldhash::quality::FixedState::default();
        self.0.extend(rows.iter().map(|row| Some(hasher.hash_one(row.data()))));
        self.0.extend((array.logical_null_count() > 0).then_some(None));
        Ok(())
    }

    /// Adds `other`, unless the keys of `leaf` could then no longer number them all.
    pub(crate) fn try_extend(&mut self, other: &Self, leaf: &Field) -> bool {
        let fits = Some(self.0.len() + other.0.difference(&self.0).count()) <= capacity(leaf);
        if fits {
            self.0.extend(&other.0);
        }
        fits
    }
}

/// The dictionary values in the pages of one leaf so far.
#[derive(Default)]
pub(crate) struct PageValueCount {
    pages: usize,
    /// The number of dictionary values, summed over the pages.
    values: usize,
    distinct: DistinctValues,
}

impl PageValueCount {
    /// Counts an array that became `pages` pages, and says whether readers can still join the dictionaries of any of
    /// the pages.
    pub(crate) fn add(&mut self, leaf: &Field, array: &ArrayRef, pages: usize) -> Result<bool> {
        let capacity = capacity(leaf).unwrap_or(usize::MAX);
        let mut page = DistinctValues::default();
        page.add(array)?;
        self.pages += pages;
        self.values += pages * page.0.len();
        // Arrow drops repeated values through a hash table that forgets some, so a join can have twice the distinct
        // ones. A quarter of the keys leaves a wide margin.
        let few = capacity / 4;
        if self.distinct.0.len() <= few {
            self.distinct.0.extend(page.0.into_iter().take(2 * few + 1));
        }
        Ok(self.pages <= 1 || self.values < capacity || self.distinct.0.len() <= few)
    }
}

/// Picks rows out of several arrays of one column. Each of `places` is an array's index and a row in that array.
///
/// Arrow's own kernel can overflow narrow dictionary keys although the rows have few enough distinct values.
pub fn gather(field: &Field, arrays: &[ArrayRef], places: &[(usize, usize)]) -> crate::Result<ArrayRef> {
    let bad_column = |problem| Error::BadColumn { column: field.name().to_owned(), problem };
    if !field.contains_narrow_keys() {
        return catch_panics(|| interleave(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)), places))
            .map_err(bad_column);
    }
    let mut starts = vec![0];
    arrays.iter().for_each(|array| starts.push(starts[starts.len() - 1] + array.len()));
    let rows = UInt64Array::from_iter_values(places.iter().map(|&(array, row)| (starts[array] + row) as u64));
    let as_read = Field::plain(field.name(), arrays[0].data_type().clone(), true);
    let joined = join(&as_read, arrays, bad_column)?;
    catch_panics(|| take(&joined, &rows, None)).map_err(bad_column)
}

/// Joins arrays of a field that has dictionaries into one. It fails if the keys cannot number all the values.
///
/// `make_error` makes the error for any other failure, since only the caller knows where the arrays came from.
pub(crate) fn join(
    field: &Field,
    arrays: &[ArrayRef],
    make_error: impl FnOnce(String) -> Error,
) -> crate::Result<ArrayRef> {
    let joined = catch_panics(|| join_unless_overflowing(field, arrays)).map_err(make_error)?;
    joined.ok_or_else(|| Error::DictionaryOverflow { column: field.name().to_owned() })
}

fn join_unless_overflowing(field: &Field, arrays: &[ArrayRef]) -> Result<Option<ArrayRef>> {
    let mut leaves: Vec<Vec<ArrayRef>> =
        arrays.iter().map(|array| nested::leaves(field, array).into_iter().map(|(_, leaf)| leaf).collect()).collect();
    let mut dictionaries = Vec::new();
    for (index, leaf) in field.leaves().into_iter().enumerate().filter(|(_, leaf)| is_dictionary(leaf)) {
        let Some(values) = unify(leaf, leaves.iter_mut().map(|leaves| &mut leaves[index]).collect())? else {
            return Ok(None);
        };
        dictionaries.push(values);
    }
    let keyed = with_dictionary_keys(field);
    let rebuild =
        |(array, leaves): (&ArrayRef, Vec<ArrayRef>)| nested::with_leaves(&keyed, array, &mut leaves.into_iter());
    let keys = arrays.iter().zip(leaves).map(rebuild).collect::<Result<Vec<_>>>()?;
    let joined = nested::concat(&keyed.data_type, &keys)?;
    let mut dictionaries = dictionaries.iter();
    let attach = |(leaf, keys): (&Field, ArrayRef)| match is_dictionary(leaf) {
        true => with_values(leaf, &keys, dictionaries.next().expect("there is one for each")),
        false => Ok(keys),
    };
    let leaves = nested::leaves(field, &joined).into_iter().map(attach).collect::<Result<Vec<_>>>()?;
    nested::with_leaves(field, &joined, &mut leaves.into_iter()).map(Some)
}

/// Replaces each array by its keys into one dictionary, which it returns.
fn unify(leaf: &Field, arrays: Vec<&mut ArrayRef>) -> Result<Option<ArrayRef>> {
    let DataType::Dictionary(key_type, _) = &leaf.data_type else { unreachable!("the caller checked") };
    let has_nulls = arrays.iter().any(|array| array.logical_null_count() > 0);
    let room = capacity(leaf).unwrap_or(usize::MAX) - usize::from(has_nulls);
    let dictionaries: Vec<_> = arrays.iter().map(|array| stored_values(array)).collect();
    // Writers that share one dictionary, such as pandas with its categories, keep their keys and unused values.
    let mut filled = dictionaries.iter().filter(|values| !values.is_empty());
    let shared = filled.next().filter(|first| first.len() <= room && filled.all(|values| values == *first));
    let is_plain = |array: &&mut ArrayRef| {
        let dictionary = array.as_any_dictionary();
        dictionary.values().null_count() == 0 && dictionary.keys().data_type() == &**key_type
    };
    if let Some(values) = shared.filter(|_| arrays.iter().all(is_plain)) {
        arrays.into_iter().for_each(|array| *array = make_array(array.as_any_dictionary().keys().to_data()));
        return Ok(Some(values.clone()));
    }
    let mut new_keys: Vec<Vec<Option<u32>>> =
        arrays.iter().map(|array| vec![None; array.as_any_dictionary().values().len()]).collect();
    let values = match shared {
        Some(values) => {
            let valid = |position: usize| values.is_valid(position).then_some(position as u32);
            for (keys, own) in new_keys.iter_mut().zip(&dictionaries) {
                keys[..own.len()].iter_mut().enumerate().for_each(|(position, key)| *key = valid(position));
            }
            values.clone()
        }
        None => {
            let used: Vec<_> = arrays.iter().map(|array| used(&***array)).collect();
            let rows = dictionaries.iter().zip(&used).map(|(values, used)| comparable(values, used));
            let rows = rows.collect::<Result<Vec<_>>>()?;
            let mut key_of = foldhash::HashMap::default();
            let mut sources = Vec::new();
            for (index, (used, rows)) in used.iter().zip(&rows).enumerate() {
                for (&position, value) in used.iter().zip(rows) {
                    new_keys[index][position] = Some(*key_of.entry(value.data()).or_insert_with(|| {
                        sources.push((index, position));
                        sources.len() as u32 - 1
                    }));
                }
            }
            if sources.len() > room {
                return Ok(None);
            }
            interleave(&Vec::from_iter(dictionaries.iter().map(AsRef::as_ref)), &sources)?
        }
    };
    for (array, new_keys) in arrays.into_iter().zip(new_keys) {
        let keys = array.as_any_dictionary().keys();
        let are_kept = keys.data_type() == &**key_type && new_keys.iter().zip(0..).all(|(&new, old)| new == Some(old));
        *array = match are_kept {
            true => make_array(keys.to_data()),
            false => take(&cast(&UInt32Array::from(new_keys), key_type)?, keys, None)?,
        };
    }
    Ok(Some(values))
}

/// An array's dictionary, without the null that Lance appends to it.
pub(crate) fn stored_values(array: &ArrayRef) -> ArrayRef {
    let values = array.as_any_dictionary().values();
    let appended = (0..values.len()).rev().take_while(|&position| values.is_null(position)).count();
    values.slice(0, values.len() - appended)
}
