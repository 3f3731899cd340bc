//! JSON: an index of another type, over the value at one path of a JSON column.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::DataType;
use lance_jsonb::jsonpath::{Selector, parse_json_path};
use lance_jsonb::{Number, OwnedJsonb, RawJsonb, from_raw_jsonb};
use lancepack_core::messages;
use lancepack_fragment::FragmentReader;
use lancepack_table::{IndexSegment, Snapshot};
use prost::Message;

use crate::Result;
use crate::column::IndexedColumn;
use crate::parameters::bad;

/// The types that the values at a path may have, in the order of their numbers from 1 on.
pub(crate) const VALUE_TYPES: [(&str, DataType); 4] = [
    ("boolean", DataType::Boolean),
    ("int64", DataType::Int64),
    ("float64", DataType::Float64),
    ("utf8", DataType::Utf8),
];
/// The search for the first value reads this much at a time.
const SEARCH_BYTES: u64 = 256 << 10;

messages! {
    pub(crate) struct JsonPath {
        1 => path: String = [string],
        2 => target: Option<Wrapped> = [message, optional],
        3 => value_type: i32 = [int32],
        4 => target_version: Option<u32> = [uint32, optional],
    }
    /// The details of an index within those of another.
    pub(crate) struct Wrapped {
        1 => url: String = [string],
        2 => details: Vec<u8> = [bytes],
    }
}

/// The details and the version of a segment, or of the index that it wraps if it is a JSON index.
pub(crate) fn unwrapped(segment: &IndexSegment) -> (Vec<u8>, i32) {
    let Some(json) = JsonPath::of(segment) else { return (segment.details().to_vec(), segment.index_version()) };
    let version = json.target_version.map_or(segment.index_version(), |version| version as i32);
    (json.target.unwrap_or_default().details, version)
}

impl JsonPath {
    /// The details of a segment, if it is a JSON index.
    pub(crate) fn of(segment: &IndexSegment) -> Option<Self> {
        segment.type_url()?.ends_with(".JsonIndexDetails").then(|| Self::decode(segment.details()).unwrap_or_default())
    }

    /// The protobuf type of the details of the index that it wraps.
    pub(crate) fn target_url(&self) -> &str {
        self.target.as_ref().map_or("", |target| &target.url)
    }

    /// The type of the values that the index holds. Older releases did not record it.
    pub(crate) fn recorded_type(&self) -> Option<DataType> {
        VALUE_TYPES.into_iter().zip(1..).find(|(_, number)| *number == self.value_type).map(|((_, found), _)| found)
    }

    /// Makes these the details of an index that wraps one of the type `url`, which has `details` of its own.
    pub(crate) fn wrap(&mut self, url: &str, details: &[u8], index_version: i32, values: &DataType) {
        self.target = Some(Wrapped { url: url.to_owned(), details: details.to_vec() });
        self.target_version = Some(index_version as u32);
        self.value_type = VALUE_TYPES.iter().position(|(_, known)| known == values).map_or(0, |at| at as i32 + 1);
    }

    /// Fails unless the path is well formed.
    pub(crate) fn check(&self) -> Result<(), String> {
        parse_json_path(self.path.as_bytes()).map(drop).map_err(|error| error.to_string())
    }

    /// The type of the first value at the path in a live row. If no row has one, the index is made for text.
    pub(crate) async fn first_type(&self, snapshot: &Snapshot, column: &IndexedColumn) -> Result<DataType> {
        let wrong = |problem: String| bad("path", &self.path, format_args!("a path to plain values: {problem}"));
        for fragment in snapshot.fragments() {
            let live = Vec::from_iter(snapshot.deletions(fragment).await?.live_ranges(fragment.physical_rows()));
            let reader = FragmentReader::open(snapshot.files_of(fragment)?).await?;
            for batch in reader.batches(column.top(), &live, SEARCH_BYTES).await? {
                let documents = column.values_in(reader.read(column.top(), &batch.rows).await?.remove(0));
                let found = self.find(&documents.map_err(|error| wrong(error.to_string()))?).map_err(wrong)?;
                if let Some(first) = found.into_iter().find(Option::is_some) {
                    let mut types = VALUE_TYPES.into_iter().map(|(_, data_type)| data_type);
                    let first = [first];
                    let fitting = types.find(|data_type| to_array(&first, data_type).is_some());
                    return fitting.ok_or_else(|| wrong("it leads to an array or an object".to_owned()));
                }
            }
        }
        Ok(DataType::Utf8)
    }

    /// The value at the path in each document, unless that is missing or null.
    fn find(&self, documents: &ArrayRef) -> Result<Vec<Option<OwnedJsonb>>, String> {
        let documents = documents.as_binary_opt::<i64>().ok_or("its column is not JSON")?;
        let path = parse_json_path(self.path.as_bytes()).map_err(|error| error.to_string())?;
        let select = |document: Option<&[u8]>| {
            let Some(document) = document else { return Ok(None) };
            let found =
                Selector::new(RawJsonb::new(document)).select_value(&path).map_err(|error| error.to_string())?;
            Ok(found.filter(|value| !value.as_raw().is_null().unwrap_or(false)))
        };
        documents.iter().map(select).collect()
    }

    /// The value at the path in each document, which must have the type that the index holds, or be missing or null.
    pub(crate) fn select(&self, documents: &ArrayRef, data_type: Option<&DataType>) -> Result<ArrayRef, String> {
        let data_type = data_type.unwrap_or(&DataType::Utf8);
        let array = to_array(&self.find(documents)?, data_type);
        array.ok_or_else(|| format!("it holds {data_type}, and a new row has another type at {:?}", self.path))
    }
}

/// An array of the values, unless one is not of `data_type`.
fn to_array(found: &[Option<OwnedJsonb>], data_type: &DataType) -> Option<ArrayRef> {
    match data_type {
        DataType::Boolean => {
            convert::<_, BooleanArray>(found, |raw| raw.is_boolean().ok()?.then(|| from_raw_jsonb::<bool>(raw).ok())?)
        }
        DataType::Int64 => convert::<_, Int64Array>(found, |raw| match raw.as_number().ok()?? {
            Number::Int64(number) => Some(number),
            Number::UInt64(number) => number.try_into().ok(),
            Number::Float64(_) => None,
            _ => raw.is_i64().ok()?.then(|| from_raw_jsonb::<i64>(raw).ok())?,
        }),
        DataType::Float64 => {
            convert::<_, Float64Array>(found, |raw| raw.is_number().ok()?.then(|| from_raw_jsonb::<f64>(raw).ok())?)
        }
        DataType::Utf8 => {
            convert::<_, StringArray>(found, |raw| raw.is_string().ok()?.then(|| from_raw_jsonb::<String>(raw).ok())?)
        }
        _ => None,
    }
}

/// An array of the values, unless `parse` refuses one.
fn convert<T, A: FromIterator<Option<T>> + arrow::array::Array + 'static>(
    values: &[Option<OwnedJsonb>],
    parse: impl Fn(&RawJsonb) -> Option<T>,
) -> Option<ArrayRef> {
    let parsed = values.iter().map(|value| value.as_ref().map_or(Some(None), |value| parse(&value.as_raw()).map(Some)));
    Some(Arc::new(parsed.collect::<Option<A>>()?))
}
