//! Lists the new rows of one step under their keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use foldhash::HashMap;
use lance_tokenizer::{AsciiFoldingFilter, LowerCaser, RawTokenizer, TextAnalyzer};
use prost::encoding::{decode_varint, encode_varint};

use super::KeysOfRow;
use crate::column::{as_lists, item_type, items_of};
use crate::keys::Keys;
use crate::rows::Rows;

/// A trigram is a number in this base, whose digits 1 to 36 are the ASCII digits and letters.
const TRIGRAM_BASE: u32 = 37;
/// The digit that each byte stands for, or 0.
const DIGITS: [u8; 256] = {
    let (mut digits, mut byte) = ([0; 256], 0);
    while byte < 128 {
        if let Some(digit) = (byte as u8 as char).to_digit(36) {
            digits[byte] = digit as u8 + 1;
        }
        byte += 1;
    }
    digits
};

/// Row ids, each stored as its distance from the one before. That mostly takes one byte.
#[derive(Default)]
pub(super) struct IdList {
    last: u64,
    pub bytes: Vec<u8>,
}

impl IdList {
    /// Adds an id, unless it is the last one already.
    #[inline]
    fn push(&mut self, id: u64) {
        if id != self.last || self.bytes.is_empty() {
            encode_varint(id.wrapping_sub(std::mem::replace(&mut self.last, id)), &mut self.bytes);
        }
    }

    /// Appends the ids in the `bytes` of a list to `ids`.
    pub(super) fn decode(mut bytes: &[u8], ids: &mut Vec<u64>) {
        let mut id = 0u64;
        while !bytes.is_empty() {
            id = id.wrapping_add(decode_varint(&mut bytes).expect("we encoded it"));
            ids.push(id);
        }
    }
}

/// The rows of one step, by their keys.
pub(super) struct Lists {
    pub keys: arrow::row::Rows,
    /// The position of each distinct key among `keys`, and the rows that have it.
    pub rows: Vec<(usize, IdList)>,
    /// The rows whose list is null.
    pub null_lists: Vec<u64>,
}

impl Lists {
    pub(super) fn of(rows: &Rows, kind: KeysOfRow, codec: &Keys) -> Result<Self, ArrowError> {
        match kind {
            KeysOfRow::Value => Ok(Self::grouped(codec.encode(&rows.values)?, rows.ids.iter().copied().enumerate())),
            KeysOfRow::Items => {
                let lists = as_lists(&rows.values, item_type(rows.values.data_type()).unwrap_or(&DataType::Null))?;
                let null_lists = (0..lists.len()).filter(|&row| lists.is_null(row)).map(|row| rows.ids[row]).collect();
                let pairs =
                    (0..).zip(&rows.ids).flat_map(|(row, &id)| items_of(&lists, row).map(move |item| (item, id)));
                Ok(Self { null_lists, ..Self::grouped(codec.encode(lists.values())?, pairs) })
            }
            KeysOfRow::Trigrams => {
                let (trigrams, lists) = rows_by_trigram(rows)?;
                let keys = codec.encode(&(Arc::new(UInt32Array::from(trigrams)) as ArrayRef))?;
                Ok(Self { keys, rows: lists.into_iter().enumerate().collect(), null_lists: Vec::new() })
            }
        }
    }

    /// `pairs` are the position of a key, and the id of a row that has it.
    fn grouped(keys: arrow::row::Rows, pairs: impl Iterator<Item = (usize, u64)>) -> Self {
        let mut rows = HashMap::<&[u8], (usize, IdList)>::default();
        for (key, id) in pairs {
            rows.entry(keys.row(key).data()).or_insert((key, IdList::default())).1.push(id);
        }
        Self { rows: rows.into_values().collect(), keys, null_lists: Vec::new() }
    }
}

/// Each trigram of letters and digits in the text, once that is in lower case and folded to ASCII, and the rows that
/// have it. Null rows are listed under 0.
fn rows_by_trigram(rows: &Rows) -> Result<(Vec<u32>, Vec<IdList>), ArrowError> {
    const NOT_SEEN: u16 = u16::MAX;
    let mut folding =
        TextAnalyzer::builder(RawTokenizer::default()).filter(LowerCaser).filter(AsciiFoldingFilter).build();
    let mut positions = vec![NOT_SEEN; TRIGRAM_BASE.pow(3) as usize];
    let (mut trigrams, mut lists) = (Vec::new(), Vec::<IdList>::new());
    for (text, &id) in cast(&rows.values, &DataType::LargeUtf8)?.as_string::<i64>().iter().zip(&rows.ids) {
        let mut add = |trigram: u32| {
            let position = &mut positions[trigram as usize];
            if *position == NOT_SEEN {
                *position = lists.len() as u16;
                trigrams.push(trigram);
                lists.push(IdList::default());
            }
            lists[usize::from(*position)].push(id);
        };
        let Some(text) = text else {
            add(0);
            continue;
        };
        let folded = (!text.is_ascii()).then(|| folding.token_stream(text).next().map(|token| token.text.clone()));
        let (mut first, mut second) = (0, 0);
        for byte in folded.as_ref().map_or(text, |folded| folded.as_deref().unwrap_or("")).bytes() {
            let third = u32::from(DIGITS[usize::from(byte)]);
            if first * second * third != 0 {
                add((first * TRIGRAM_BASE + second) * TRIGRAM_BASE + third);
            }
            (first, second) = (second, third);
        }
    }
    Ok((trigrams, lists))
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn a_row_is_listed_once_under_each_of_its_trigrams_in_any_case_and_with_any_accents() {
        let values = Arc::new(StringArray::from(vec![Some("aB1 ab-1 ab1"), None, Some("ÄB1c"), Some("")]));
        let (trigrams, lists) = rows_by_trigram(&Rows { ids: vec![1 << 40, 0, 7, 8], values }).unwrap();
        let decoded = lists.iter().map(|list| {
            let mut ids = Vec::new();
            IdList::decode(&list.bytes, &mut ids);
            ids
        });
        let number = |digits: [u32; 3]| digits.iter().fold(0, |number, digit| number * TRIGRAM_BASE + digit);
        assert_eq!(trigrams, [number([11, 12, 2]), 0, number([12, 2, 13])]);
        assert_eq!(Vec::from_iter(decoded), [vec![1 << 40, 7], vec![0], vec![7]]);
    }
}
