//! Turns rows into documents, and inverts those: for each term, the documents that have it.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lance_jsonb::RawJsonb;
use lancepack_core::messages;
use lancepack_fragment::FileReader;
use lancepack_table::{IndexSegment, Snapshot};
use prost::Message;
use serde_json::Value;

use super::blocks::put_varint;
use crate::analyser::{Analyser, AnalyserSettings, Analysers};
use crate::files::required_metadata;
use crate::rows::{IndexedColumn, Rows, as_lists, item_type, items_of};
use crate::{Error, Result};

/// The column of a partition's documents that has each one's place in its row's list.
pub(super) const ELEMENTS: &str = "_doc_index_0";

messages! {
    struct Details {
        /// 0 if a row is a document, and 1 if each element of its list is.
        14 => granularity: i32 = [int32],
    }
}

/// The documents of one step, numbered from zero.
#[derive(Default)]
pub(super) struct Documents {
    pub ids: Vec<u64>,
    /// The place of each document in its row's list, if elements are documents.
    pub elements: Vec<u32>,
    /// How many tokens each document has.
    pub lengths: Vec<u32>,
    /// Each term with its postings. A posting is varints: the gap from the document before, the frequency, and then
    /// the gaps between positions if the index has those.
    pub postings: Vec<(Box<str>, Vec<u8>)>,
}

pub(super) struct Inverter {
    analysers: Analysers,
    is_json: bool,
    /// Whether an identifier shares a position with its first part. Lance counts the two once in a document's length.
    counts_positions: bool,
    pub has_positions: bool,
    pub is_by_element: bool,
}

/// The postings of one term so far.
#[derive(Default, Clone)]
struct TermPostings {
    last_document: u32,
    bytes: Vec<u8>,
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
        let is_by_element = match Details::decode(segment.details()).unwrap_or_default().granularity {
            granularity @ (0 | 1) => granularity == 1,
            _ => return Err("its documents are neither rows nor elements".to_owned()),
        };
        if item_type(column).unwrap_or(column).is_nested() {
            return Err("its column has lists within lists".to_owned());
        }
        let is_json = match settings.lance_tokenizer.as_deref() {
            None | Some("text") => false,
            Some("json") => true,
            Some(other) => return Err(format!("its documents are {other}")),
        };
        Ok(Self {
            analysers: Analysers::new(&settings, memory_bytes)?,
            is_json,
            counts_positions: !is_json && settings.base_tokenizer == "code" && settings.split_identifiers,
            has_positions: settings.with_position,
            is_by_element,
        })
    }

    pub(super) fn invert(&self, rows: &Rows) -> Result<Documents, String> {
        self.analysers.with(|analyser| {
            let mut documents = Documents::default();
            let mut postings = Vec::new();
            let mut found = Vec::new();
            self.each_document(rows, |id, element, text| {
                found.clear();
                if self.is_json {
                    let value = serde_json::from_str(text).map_err(|error| format!("a row is not JSON: {error}"))?;
                    analyse_json(analyser, &value, "", &mut found);
                } else {
                    analyser.analyse(text, &mut found);
                }
                // An element is a document even without a token, and a row is not.
                if element.is_some() || !found.is_empty() {
                    let length =
                        if self.counts_positions { found.chunk_by(|a, b| a.1 == b.1).count() } else { found.len() };
                    self.add_postings(documents.ids.len() as u32, &mut found, &mut postings);
                    documents.ids.push(id);
                    documents.elements.extend(element);
                    documents.lengths.push(length as u32);
                }
                Ok(())
            })?;
            let used = (0..).zip(postings).filter(|(_, postings)| !postings.bytes.is_empty());
            documents.postings =
                used.map(|(term, postings)| (analyser.terms.text(term).into(), postings.bytes)).collect();
            Ok(documents)
        })
    }

    fn add_postings(&self, document: u32, found: &mut [(u32, u32)], postings: &mut Vec<TermPostings>) {
        found.sort_unstable_by_key(|&(term, position)| u64::from(term) << 32 | u64::from(position));
        let terms = found.last().map_or(0, |&(highest, _)| highest as usize + 1);
        postings.resize(postings.len().max(terms), TermPostings::default());
        for occurrences in found.chunk_by(|a, b| a.0 == b.0) {
            let list = &mut postings[occurrences[0].0 as usize];
            put_varint(&mut list.bytes, (document - std::mem::replace(&mut list.last_document, document)).into());
            put_varint(&mut list.bytes, occurrences.len() as u64);
            let mut last = 0;
            for &(_, position) in occurrences.iter().filter(|_| self.has_positions) {
                put_varint(&mut list.bytes, (position - std::mem::replace(&mut last, position)).into());
            }
        }
    }

    /// Calls `visit` with the row id, the place in the row's list and the text of each document.
    fn each_document(
        &self,
        rows: &Rows,
        mut visit: impl FnMut(u64, Option<u32>, &str) -> Result<(), String>,
    ) -> Result<(), String> {
        if let Some(stored) = rows.values.as_binary_opt::<i64>().filter(|_| self.is_json) {
            let mut present = stored.iter().zip(&rows.ids).filter_map(|(bytes, &id)| Some((id, bytes?)));
            return present.try_for_each(|(id, bytes)| visit(id, None, &RawJsonb::new(bytes).to_string()));
        }
        if item_type(rows.values.data_type()).is_none() {
            let texts = cast(&rows.values, &DataType::LargeUtf8).map_err(|error| error.to_string())?;
            let mut present =
                texts.as_string::<i64>().iter().zip(&rows.ids).filter_map(|(text, &id)| Some((id, text?)));
            return present.try_for_each(|(id, text)| visit(id, None, text));
        }
        let lists = as_lists(&rows.values, &DataType::LargeUtf8).map_err(|error| error.to_string())?;
        let texts = lists.values().as_string::<i64>();
        for (row, &id) in rows.ids.iter().enumerate().filter(|(row, _)| lists.is_valid(*row)) {
            let elements = items_of(&lists, row).map(|item| texts.is_valid(item).then(|| texts.value(item)));
            if self.is_by_element {
                (0..).zip(elements).try_for_each(|(place, text)| visit(id, Some(place), text.unwrap_or("")))?;
            } else {
                visit(id, None, &Vec::from_iter(elements.flatten().skip_while(|text| text.is_empty())).join(" "))?;
            }
        }
        Ok(())
    }
}

/// Appends a term `path,type,value` for each leaf of a JSON value, and for each word of a string.
fn analyse_json(analyser: &mut Analyser, value: &Value, path: &str, found: &mut Vec<(u32, u32)>) {
    let leaves = match value {
        Value::Object(members) => {
            let dot = if path.is_empty() { "" } else { "." };
            return members
                .iter()
                .for_each(|(key, member)| analyse_json(analyser, member, &format!("{path}{dot}{key}"), found));
        }
        Value::Array(items) => return items.iter().for_each(|item| analyse_json(analyser, item, path, found)),
        Value::String(text) => {
            let mut words = Vec::new();
            analyser.analyse(text, &mut words);
            words.iter().map(|&(term, _)| format!("{path},str,{}", analyser.terms.text(term))).collect()
        }
        Value::Null => vec![format!("{path},null,null")],
        Value::Bool(_) => vec![format!("{path},bool,{value}")],
        Value::Number(_) => vec![format!("{path},number,{value}")],
    };
    for leaf in leaves {
        found.push((analyser.terms.number(&leaf), found.len() as u32));
    }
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
