//! JSON: an index of another type, over the value at one path of a JSON column.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::DataType;
use lance_jsonb::jsonpath::{Selector, parse_json_path};
use lance_jsonb::{Number, OwnedJsonb, RawJsonb, from_raw_jsonb};
use lancepack_core::messages;
use lancepack_table::IndexSegment;
use prost::Message;

messages! {
    pub(crate) struct JsonPath {
        1 => path: String = [string],
        2 => target: Option<Wrapped> = [message, optional],
        3 => value_type: i32 = [int32],
    }
    struct Wrapped {
        1 => url: String = [string],
        2 => details: Vec<u8> = [bytes],
    }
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

    pub(crate) fn target_details(&self) -> &[u8] {
        self.target.as_ref().map_or(&[], |target| &target.details)
    }

    /// The type of the values that the index holds. Older releases did not record it.
    pub(crate) fn recorded_type(&self) -> Option<DataType> {
        let types = [DataType::Boolean, DataType::Int64, DataType::Float64, DataType::Utf8];
        types.into_iter().zip(1..).find(|(_, number)| *number == self.value_type).map(|(found, _)| found)
    }

    /// The value at the path in each document, which must have the type that the index holds, or be missing or null.
    pub(crate) fn select(&self, documents: &ArrayRef, data_type: Option<&DataType>) -> Result<ArrayRef, String> {
        let documents = documents.as_binary_opt::<i64>().ok_or("its column is not JSON")?;
        let path = parse_json_path(self.path.as_bytes()).map_err(|error| error.to_string())?;
        let select = |document: Option<&[u8]>| {
            let Some(document) = document else { return Ok(None) };
            let found =
                Selector::new(RawJsonb::new(document)).select_value(&path).map_err(|error| error.to_string())?;
            Ok(found.filter(|value| !value.as_raw().is_null().unwrap_or(false)))
        };
        let found = documents.iter().map(select).collect::<Result<Vec<_>, String>>()?;
        let data_type = data_type.unwrap_or(&DataType::Utf8);
        let array: Option<ArrayRef> = match data_type {
            DataType::Boolean => convert::<_, BooleanArray>(&found, |raw| {
                raw.is_boolean().ok()?.then(|| from_raw_jsonb::<bool>(raw).ok())?
            }),
            DataType::Int64 => convert::<_, Int64Array>(&found, |raw| match raw.as_number().ok()?? {
                Number::Int64(number) => Some(number),
                Number::UInt64(number) => number.try_into().ok(),
                Number::Float64(_) => None,
                _ => raw.is_i64().ok()?.then(|| from_raw_jsonb::<i64>(raw).ok())?,
            }),
            DataType::Float64 => convert::<_, Float64Array>(&found, |raw| {
                raw.is_number().ok()?.then(|| from_raw_jsonb::<f64>(raw).ok())?
            }),
            DataType::Utf8 => convert::<_, StringArray>(&found, |raw| {
                raw.is_string().ok()?.then(|| from_raw_jsonb::<String>(raw).ok())?
            }),
            _ => None,
        };
        array.ok_or_else(|| format!("it holds {data_type}, and a new row has another type at {:?}", self.path))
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
