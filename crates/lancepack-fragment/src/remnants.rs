//! Finds and removes what a data file keeps of values that none of its rows has.
//!
//! Setting a value to null only changes a bit, and Lance stores the bytes beneath it. And a page of compressed text has
//! a table of its most frequent substrings, which outlives the rows that it was made from when the page is copied.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, GenericByteArray, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{BinaryType, ByteArrayType, DataType, LargeBinaryType, LargeUtf8Type, Utf8Type};
use arrow::error::ArrowError;
use lancepack_core::catch_panics;
use lancepack_store::Workers;
use memchr::memmem;
use prost::Message;

use crate::data_types::fixed_width;
use crate::file::page::{Layout, Page};
use crate::repack::symbols_of;
use crate::{Error, Field, FragmentReader, Result, nested};

/// Decoding holds the stored bytes, the decoder's buffers, the arrays, and a blanked copy of those.
const DECODED_COPIES: u64 = 5;

impl FragmentReader {
    /// Whether a column keeps bytes beneath its nulls, or a symbol that none of its values has. Decodes the column.
    pub async fn has_remnants(&self, field: &Field, workers: &Workers) -> Result<bool> {
        let mut symbols = Vec::new();
        for file in &self.files {
            for stored in field.descendants().filter(|stored| file.has(stored)) {
                symbols.extend(file.column(stored)?.pages.iter().flat_map(symbols_in));
            }
        }
        symbols.sort_unstable();
        symbols.dedup();
        let rows = [0..self.layout.physical_rows; 1];
        for batch in self.batches(std::slice::from_ref(field), &rows, workers.page_bytes() / 2).await? {
            let job = format!("decoding column {:?}", field.name());
            let _memory = workers.reserve(batch.memory_bytes(DECODED_COPIES), job).await?;
            let array = match self.read_survivors(field, &batch.rows).await {
                // The rewrite can cut such a page up, and does no harm if it had no remnants.
                Err(Error::DictionaryOverflow { .. }) => return Ok(true),
                array => array?,
            };
            if catch_panics(|| blanked(&array, None)).map_err(|problem| self.damaged(problem))?.is_some() {
                return Ok(true);
            }
            let data = array.to_data();
            symbols.retain(|symbol| !has_bytes(&data, symbol));
        }
        Ok(!symbols.is_empty())
    }
}

/// The symbols of a page's FSST tables. Encodings nest in many ways, so the tables are found by their magic number.
fn symbols_in(page: &Page) -> Vec<Vec<u8>> {
    /// A table starts with a little-endian word whose upper half spells "FSST".
    const MAGIC: &[u8] = b"TSSF";
    let mut stored = Vec::new();
    match &page.layout {
        Layout::Array(encoding) => encoding.encode_raw(&mut stored),
        Layout::Structural(layout) => layout.encode(&mut stored),
    }
    let table_at =
        |magic: usize| stored.get(magic.checked_sub(MAGIC.len())?..)?.get(..fsst::fsst::FSST_SYMBOL_TABLE_SIZE);
    // The encoder ends strings with the byte that they have least, mostly never, and always gives that a symbol.
    let of_text = |table: &'_ [u8]| {
        let terminator = (u64::from(table[1]), 1);
        Vec::from_iter(symbols_of(table).filter(|symbol| *symbol != terminator))
    };
    let symbols = memmem::find_iter(&stored, MAGIC).filter_map(table_at).flat_map(of_text);
    symbols.map(|(word, length)| word.to_le_bytes().into_iter().take(length.into()).collect()).collect()
}

fn has_bytes(data: &ArrayData, bytes: &[u8]) -> bool {
    let is_text = data.data_type().is_string() || data.data_type().is_binary();
    (is_text && data.buffers().last().is_some_and(|values| memmem::find(values, bytes).is_some()))
        || data.child_data().iter().any(|child| has_bytes(child, bytes))
}

/// `array` with zeros or empty values beneath its own nulls and its `parents`' nulls. Returns `None` if nothing
/// changes.
pub(crate) fn blanked(array: &ArrayRef, parents: Option<&NullBuffer>) -> Result<Option<ArrayRef>, ArrowError> {
    let visible = NullBuffer::union(array.nulls(), parents).filter(|visible| visible.null_count() > 0);
    let children = nested::children(array);
    if !children.is_empty() {
        let of_children = visible.map(|visible| visible_items(array, &visible, children[0].len()));
        let new = children.iter().map(|child| blanked(child, of_children.as_ref())).collect::<Result<Vec<_>, _>>()?;
        if new.iter().all(Option::is_none) {
            return Ok(None);
        }
        let children = children.into_iter().zip(new).map(|(old, new)| new.unwrap_or(old).to_data()).collect();
        return Ok(Some(make_array(array.to_data().into_builder().child_data(children).build()?)));
    }
    let Some(visible) = visible else { return Ok(None) };
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean().values() & visible.inner();
            (values != *array.as_boolean().values())
                .then(|| Arc::new(BooleanArray::new(values, array.nulls().cloned())) as _)
        }
        DataType::Utf8 => blanked_bytes::<Utf8Type>(array, &visible),
        DataType::LargeUtf8 => blanked_bytes::<LargeUtf8Type>(array, &visible),
        DataType::Binary => blanked_bytes::<BinaryType>(array, &visible),
        DataType::LargeBinary => blanked_bytes::<LargeBinaryType>(array, &visible),
        other => fixed_width(other).map(|width| blanked_words(array, &visible, width)).transpose()?.flatten(),
    })
}

/// Which of the `items` of a struct or a list belong to a `visible` row.
fn visible_items(array: &ArrayRef, visible: &NullBuffer, items: usize) -> NullBuffer {
    match array.data_type() {
        DataType::Struct(_) => visible.clone(),
        DataType::FixedSizeList(_, size) => visible.expand(*size as usize),
        _ => {
            let offsets = nested::list_offsets(array);
            let mut is_visible = vec![true; items];
            hidden_rows(visible).into_iter().for_each(|row| is_visible[offsets[row]..offsets[row + 1]].fill(false));
            BooleanBuffer::from(is_visible).into()
        }
    }
}

fn hidden_rows(visible: &NullBuffer) -> Vec<usize> {
    (!visible.inner()).set_indices().collect()
}

fn blanked_bytes<T: ByteArrayType>(array: &ArrayRef, visible: &NullBuffer) -> Option<ArrayRef> {
    let values = array.as_bytes::<T>();
    let offsets = values.value_offsets();
    if hidden_rows(visible).into_iter().all(|row| offsets[row] == offsets[row + 1]) {
        return None;
    }
    let shown = (0..values.len()).map(|row| visible.is_valid(row).then(|| values.value(row)));
    let (offsets, bytes, _) = GenericByteArray::<T>::from_iter(shown).into_parts();
    Some(Arc::new(GenericByteArray::<T>::new(offsets, bytes, array.nulls().cloned())))
}

fn blanked_words(array: &ArrayRef, visible: &NullBuffer, width: usize) -> Result<Option<ArrayRef>, ArrowError> {
    let data = array.to_data();
    let words = &data.buffers()[0][data.offset() * width..][..data.len() * width];
    let hidden = hidden_rows(visible);
    if hidden.iter().all(|row| words[row * width..][..width].iter().all(|&byte| byte == 0)) {
        return Ok(None);
    }
    let mut words = words.to_vec();
    hidden.into_iter().for_each(|row| words[row * width..][..width].fill(0));
    Ok(Some(make_array(data.into_builder().offset(0).buffers(vec![words.into()]).align_buffers(true).build()?)))
}

#[cfg(test)]
mod tests {
    use arrow::array::{FixedSizeListArray, Int32Array, StringArray, StructArray};
    use arrow::datatypes::Field as ArrowField;

    use super::*;

    #[test]
    fn what_lies_beneath_a_null_of_any_level_goes_and_the_values_stay() {
        let second_is_null = || Some(NullBuffer::from(vec![true, false]));
        let item = Arc::new(ArrowField::new_list_field(DataType::Int32, true));
        let vectors: ArrayRef =
            Arc::new(FixedSizeListArray::new(item, 2, Arc::new(Int32Array::from(vec![1, 2, 3, 4])), None));
        let names: ArrayRef = Arc::new(StringArray::from(vec!["kept", "secret"]));
        let (fields, members, _) =
            StructArray::try_from(vec![("vector", vectors), ("name", names)]).unwrap().into_parts();
        let rows: ArrayRef = Arc::new(StructArray::new(fields, members, second_is_null()));

        let clean = blanked(&rows, None).unwrap().expect("the second row hides values");
        assert_eq!(&clean, &rows);
        assert!(has_bytes(&rows.to_data(), b"secret") && !has_bytes(&clean.to_data(), b"secret"));
        assert_eq!(
            clean.as_struct().column(0).as_fixed_size_list().values().as_ref(),
            &Int32Array::from(vec![1, 2, 0, 0])
        );
        assert!(blanked(&clean, None).unwrap().is_none());
    }
}
