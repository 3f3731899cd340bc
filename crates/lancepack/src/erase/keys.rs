//! The values to erase, and the rows of a key column that have them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use lancepack_fragment::{Field, FragmentFiles, FragmentReader};
use lancepack_store::Workers;
use roaring::RoaringBitmap;

use crate::{Error, Result};

/// A key is held as it is stored, as an array, and as bytes to compare.
const COPIES_OF_KEY: u64 = 8;

/// The values as they were typed, and for each whether some row has had it.
pub(super) struct Values {
    typed: Vec<String>,
    are_found: Vec<AtomicBool>,
}

impl Values {
    pub(super) fn new(typed: &[String]) -> Arc<Self> {
        let mut typed = typed.to_vec();
        typed.sort_unstable();
        typed.dedup();
        Arc::new(Self { are_found: typed.iter().map(|_| AtomicBool::default()).collect(), typed })
    }

    pub(super) fn count(&self) -> usize {
        self.typed.len()
    }

    pub(super) fn unmatched(&self) -> Vec<String> {
        let unmatched = self.typed.iter().zip(&self.are_found).filter(|(_, is_found)| !is_found.load(Relaxed));
        unmatched.map(|(value, _)| value.clone()).collect()
    }

    pub(super) fn appear_in(&self, text: &str) -> bool {
        self.typed.iter().any(|value| text.contains(value.as_str()))
    }

    /// Whether a condition compares `key` with one of the values, as `id = 7` and `id IN (7, 8)` do. The table then stores
    /// that value, although its row may be gone.
    pub(super) fn are_named_in(&self, condition: &str, key: &str) -> bool {
        let (words, name) = (words_of(condition), key.rsplit('.').next().unwrap_or(key).trim_matches(['`', '"']));
        let is_any = |word: &str, of: &[&str]| of.iter().any(|each| each.eq_ignore_ascii_case(word));
        let mut is_named = false;
        for (at, _) in
            words.windows(2).enumerate().filter(|(_, pair)| is_any(&pair[0], &[name]) && is_any(&pair[1], &["=", "in"]))
        {
            for word in words[at + 2..].iter().take_while(|word| !is_any(word, &["and", "or"])) {
                if let Ok(position) = self.typed.binary_search(word) {
                    self.are_found[position].store(true, Relaxed);
                    is_named = true;
                }
            }
        }
        is_named
    }

    /// The values in the type of a key, with a null for each that cannot have that type.
    fn as_type(&self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let typed = self.typed.iter().map(String::as_str);
        let hex = |text: &str| hex::decode(text.trim_start_matches("0x").replace('-', "")).ok();
        let array: ArrayRef = match data_type {
            DataType::FixedSizeBinary(_) => Arc::new(BinaryArray::from_iter(typed.map(hex))),
            DataType::Binary | DataType::LargeBinary => {
                let bytes = |text: &str| text.starts_with("0x").then(|| hex(text)).flatten().unwrap_or(text.into());
                Arc::new(BinaryArray::from_iter_values(typed.map(bytes)))
            }
            // A spreadsheet may save a whole number with a decimal point.
            _ if data_type.is_integer() => {
                Arc::new(StringArray::from_iter_values(typed.map(|text| text.strip_suffix(".0").unwrap_or(text))))
            }
            _ => Arc::new(StringArray::from_iter_values(typed)),
        };
        cast(&array, data_type)
    }
}

/// The names, the numbers, the quoted texts and the operators of an SQL condition.
fn words_of(condition: &str) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), condition.chars().peekable());
    let is_in_word = |next: &char| next.is_alphanumeric() || "_-".contains(*next);
    while let Some(first) = rest.next() {
        let mut word = String::new();
        match first {
            '\'' | '"' | '`' => {
                // A quote inside the text is doubled.
                while let Some(next) = rest.next().filter(|&next| next != first || rest.next_if_eq(&first).is_some()) {
                    word.push(next);
                }
            }
            _ if first.is_whitespace() || "(),.".contains(first) => continue,
            _ => {
                word.push(first);
                word.extend(std::iter::from_fn(|| rest.next_if(|next| is_in_word(&first) && is_in_word(next))));
            }
        }
        words.push(word);
    }
    words
}

/// A key column of one type, with the values to look for in it.
pub(super) struct Key {
    /// The fields from a top-level column down to the key.
    path: Vec<Field>,
    data_type: DataType,
    converter: RowConverter,
    values: Arc<Values>,
    /// The positions among the values, by the bytes that they compare as. `7` and `07` may be one value.
    positions: HashMap<Box<[u8]>, Vec<usize>>,
    /// A value that cannot have the key's type.
    pub misfit: Option<String>,
}

impl Key {
    pub(super) fn new(path: Vec<Field>, values: &Arc<Values>) -> Result<Self> {
        let (leaf, above) = path.split_last().expect("a path has its field");
        let bad = |problem: String| Error::BadKey { key: leaf.name().to_owned(), problem };
        let data_type = match leaf.to_arrow().data_type() {
            DataType::Dictionary(_, plain) => (**plain).clone(),
            other => other.clone(),
        };
        let is_exact = !data_type.is_nested() && !data_type.is_floating() && !data_type.is_null();
        if !is_exact || above.iter().any(|field| !matches!(field.to_arrow().data_type(), DataType::Struct(_))) {
            return Err(bad("a key is one whole number, text, time or string of bytes for each row".into()));
        }
        let encode = || {
            let (converter, array) =
                (RowConverter::new(vec![SortField::new(data_type.clone())])?, values.as_type(&data_type)?);
            let rows = converter.convert_columns(std::slice::from_ref(&array))?;
            Ok::<_, ArrowError>((converter, array, rows))
        };
        let (converter, array, rows) = encode().map_err(|error| bad(error.to_string()))?;
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (position, row) in rows.iter().enumerate().filter(|(position, _)| array.is_valid(*position)) {
            positions.entry(row.data().into()).or_default().push(position);
        }
        let misfit = (0..array.len()).find(|&position| array.is_null(position));
        let misfit = misfit.map(|position| format!("it has {data_type}, which {:?} is not", values.typed[position]));
        Ok(Self { path, data_type, converter, values: values.clone(), positions, misfit })
    }

    pub(super) fn path(&self) -> &[Field] {
        &self.path
    }

    pub(super) fn field_id(&self) -> i32 {
        self.path[self.path.len() - 1].id()
    }

    /// The rows of a file, deleted or not, whose key is among the values.
    pub(super) async fn find_in(&self, file: FragmentFiles, workers: &Workers) -> Result<RoaringBitmap> {
        let (rows, name) = ([0..file.physical_rows; 1], file.files[0].directory.name_of(&file.files[0].path));
        let (reader, top) = (FragmentReader::open(file).await?, &self.path[..1]);
        let mut found = RoaringBitmap::new();
        for batch in reader.batches(top, &rows, workers.page_bytes() / 8).await? {
            workers.check()?;
            let _memory = workers.reserve(batch.memory_bytes(COPIES_OF_KEY), "reading the key").await?;
            let array = reader.read(top, &batch.rows).await?.remove(0);
            let keys = self.comparable(array).map_err(|error| lancepack_core::Error::damaged(&name, error))?;
            for (row, key) in batch.rows.into_iter().flatten().zip(&keys) {
                for &position in self.positions.get(key.data()).into_iter().flatten() {
                    self.values.are_found[position].store(true, Relaxed);
                    found.insert(row);
                }
            }
        }
        Ok(found)
    }

    fn comparable(&self, mut array: ArrayRef) -> Result<arrow::row::Rows, ArrowError> {
        for field in &self.path[1..] {
            let (members, mut arrays) = array.as_struct().flatten();
            array = arrays.swap_remove(members.find(field.name()).expect("it was read by this field").0);
        }
        self.converter.convert_columns(&[cast(&array, &self.data_type)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_names_a_value_only_where_it_compares_the_key_with_it() {
        let values = Values::new(&["7".into(), "-3".into(), "O'Neil".into()]);
        for condition in ["id=7", "a > 1 AND `id` IN (1, -3)", "person.ID = 'O''Neil'", "id = Int64(7)"] {
            assert!(values.are_named_in(condition, "person.id"), "{condition}");
        }
        for condition in ["id % 7 = 0", "id >= 7", "id != 7", "id = 77", "id = 1 OR lot = 7", "valid = 7", "id = 'a"] {
            assert!(!values.are_named_in(condition, "id"), "{condition}");
        }
    }
}
