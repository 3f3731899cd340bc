//! Turns rows into documents, and inverts those: for each term, the documents that have it.

use std::ops::RangeFrom;
use std::sync::Mutex;

use arrow::array::{Array, AsArray, LargeListArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lance_jsonb::RawJsonb;
use lancepack_fragment::FileReader;
use lancepack_table::{IndexSegment, Snapshot};
use prost::Message;
use serde_json::Value;

use super::records::{OpenPostings, PostingRecords};
use crate::analyser::{Analyser, AnalyserDetails, AnalyserSettings, Analysers, Occurrence, Terms};
use crate::column::{IndexedColumn, as_lists, innermost, item_type, items_of};
use crate::files::required_metadata;
use crate::rows::Rows;
use crate::{Error, Result};

/// The column of a partition's documents that has each one's place in a list, counting lists from the outermost.
pub(super) fn element_column(level: usize) -> String {
    format!("_doc_index_{level}")
}

/// The documents of one step, numbered from zero.
pub(super) struct Documents {
    pub ids: Vec<u64>,
    /// If elements are documents, then for each level of lists, the place of each document in its list.
    pub elements: Vec<Vec<u32>>,
    /// How many tokens each document has.
    pub lengths: Vec<u32>,
    pub postings: PostingRecords,
}

impl Documents {
    pub(super) fn new(element_levels: usize) -> Self {
        let (ids, lengths, postings) = Default::default();
        Self { ids, elements: vec![Vec::new(); element_levels], lengths, postings }
    }
}

pub(super) struct Inverter {
    pub analysers: Analysers,
    idle_postings: Mutex<Vec<OpenPostings>>,
    is_json: bool,
    /// Whether an identifier shares a position with its first part. Lance counts the two once in a document's length.
    counts_positions: bool,
    pub has_positions: bool,
    /// How many lists an element is within, if elements are documents, and otherwise zero.
    pub element_levels: usize,
    pub copies_of_text: u64,
}

impl Inverter {
    pub(super) fn new(
        segment: &IndexSegment,
        params: &str,
        column: &DataType,
        memory_bytes: u64,
    ) -> Result<Self, String> {
        let settings: AnalyserSettings =
            serde_json::from_str(params).map_err(|error| format!("its settings: {error}"))?;
        let (levels, values) = innermost(column);
        let element_levels = match AnalyserDetails::decode(segment.details()).unwrap_or_default().granularity {
            0 => 0,
            1 => levels,
            _ => return Err("its documents are neither rows nor elements".to_owned()),
        };
        if values.is_nested() || (levels > 0 && *values == DataType::LargeBinary) {
            return Err(format!("its column has {column}"));
        }
        let is_json = match settings.lance_tokenizer.as_deref() {
            None | Some("text") => false,
            Some("json") => true,
            Some(other) => return Err(format!("its documents are {other}")),
        };
        Ok(Self {
            analysers: Analysers::new(&settings, memory_bytes)?,
            idle_postings: Mutex::default(),
            is_json,
            counts_positions: !is_json && settings.base_tokenizer == "code" && settings.split_identifiers,
            has_positions: settings.with_position,
            element_levels,
            copies_of_text: settings.copies_of_text(),
        })
    }

    pub(super) fn invert(&self, rows: &Rows) -> Result<Documents, String> {
        self.analysers.with(|analyser| {
            let mut documents = Documents::new(self.element_levels);
            let idle = || self.idle_postings.lock().expect("nothing panics under the lock");
            let mut postings = idle().pop().unwrap_or_else(|| OpenPostings::new(self.has_positions));
            self.each_document(rows, |id, places, text| {
                let document = documents.ids.len() as u32;
                let mut length = 0;
                let mut last_position = None;
                let mut add = |terms: &mut Terms, found: &mut [Occurrence]| {
                    let is_new = |each: &&Occurrence| last_position.replace(each.1) != Some(each.1);
                    length += if self.counts_positions { found.iter().filter(is_new).count() } else { found.len() };
                    postings.add(document, found, terms);
                };
                if self.is_json {
                    let value = serde_json::from_str(text).map_err(|error| format!("a row is not JSON: {error}"))?;
                    analyse_json(analyser, &value, "", &mut (0..), &mut add);
                } else {
                    analyser.analyse(text, add);
                }
                // An element is a document even without a token, and a row is not.
                if !places.is_empty() || length > 0 {
                    documents.ids.push(id);
                    documents.elements.iter_mut().zip(places).for_each(|(level, &place)| level.push(place));
                    documents.lengths.push(length as u32);
                }
                Ok(())
            })?;
            documents.postings = postings.take(&analyser.terms);
            idle().push(postings);
            Ok(documents)
        })
    }

    /// Calls `visit` with the row id, the places in the row's lists and the text of each document.
    fn each_document(&self, rows: &Rows, mut visit: impl FnMut(u64, &[u32], &str) -> Outcome) -> Outcome {
        if let Some(stored) = rows.values.as_binary_opt::<i64>().filter(|_| self.is_json) {
            let mut present = stored.iter().zip(&rows.ids).filter_map(|(bytes, &id)| Some((id, bytes?)));
            return present.try_for_each(|(id, bytes)| visit(id, &[], &RawJsonb::new(bytes).to_string()));
        }
        let (mut levels, mut values) = (Vec::new(), rows.values.clone());
        while let Some(item) = item_type(values.data_type()) {
            let lists = as_lists(&values, item).map_err(|error| error.to_string())?;
            values = lists.values().clone();
            levels.push(lists);
        }
        let texts = cast(&values, &DataType::LargeUtf8).map_err(|error| error.to_string())?;
        let texts = texts.as_string::<i64>();
        let text = |item: usize| texts.is_valid(item).then(|| texts.value(item));
        let (mut places, mut joined) = (Vec::new(), String::new());
        for (row, &id) in rows.ids.iter().enumerate() {
            if levels.is_empty() {
                text(row).map_or(Ok(()), |text| visit(id, &[], text))?;
            } else if self.element_levels > 0 {
                each_item(&levels, row, &mut places, &mut |places, item| visit(id, places, text(item).unwrap_or("")))?;
            } else if levels[0].is_valid(row) {
                joined.clear();
                each_item(&levels, row, &mut places, &mut |_, item| {
                    let gap = if joined.is_empty() { "" } else { " " };
                    joined.extend(text(item).into_iter().flat_map(|text| [gap, text]));
                    Ok(())
                })?;
                visit(id, &[], &joined)?;
            }
        }
        Ok(())
    }
}

type Outcome = Result<(), String>;

/// Calls `visit` with each innermost item of one list: its place in each of the `levels` of lists, and its position.
fn each_item(
    levels: &[LargeListArray],
    list: usize,
    places: &mut Vec<u32>,
    visit: &mut impl FnMut(&[u32], usize) -> Outcome,
) -> Outcome {
    let Some((lists, inner)) = levels.split_first() else { return visit(places, list) };
    for (place, item) in (0..).zip(items_of(lists, list)) {
        places.push(place);
        each_item(inner, item, places, visit)?;
        places.pop();
    }
    Ok(())
}

/// Gives `visit` a term `path,type,value` for each leaf of a JSON value, and for each word of a string.
fn analyse_json(
    analyser: &mut Analyser,
    value: &Value,
    path: &str,
    positions: &mut RangeFrom<u32>,
    visit: &mut impl FnMut(&mut Terms, &mut [Occurrence]),
) {
    let leaf = match value {
        Value::Object(members) => {
            let dot = if path.is_empty() { "" } else { "." };
            return members.iter().for_each(|(key, member)| {
                analyse_json(analyser, member, &format!("{path}{dot}{key}"), positions, visit)
            });
        }
        Value::Array(items) => {
            return items.iter().for_each(|item| analyse_json(analyser, item, path, positions, visit));
        }
        Value::String(text) => {
            return analyser.analyse(text, |terms, words| {
                for (word, position) in words.iter_mut().zip(&mut *positions) {
                    let leaf = format!("{path},str,{}", terms.text(word.0));
                    *word = (terms.number(&leaf), position);
                }
                visit(terms, words);
            });
        }
        Value::Null => format!("{path},null,null"),
        Value::Bool(_) => format!("{path},bool,{value}"),
        Value::Number(_) => format!("{path},number,{value}"),
    };
    let term = analyser.terms.number(&leaf);
    visit(&mut analyser.terms, &mut [(term, positions.next().expect("the range has no end"))]);
}

pub(super) fn file_name(partition: u64, content: &str) -> String {
    format!("part_{partition}_{content}.lance")
}

/// The analyser's settings come from the index's files, since its details lack custom stop words.
pub(super) fn inverter(
    snapshot: &Snapshot,
    segment: &IndexSegment,
    metadata: &FileReader,
    memory_bytes: u64,
) -> Result<Inverter> {
    let params: String = required_metadata(metadata, "params")?;
    let column = IndexedColumn::of(snapshot, segment)?.data_type();
    Inverter::new(segment, &params, &column, memory_bytes).map_err(|problem| Error::cannot_extend(segment, problem))
}
