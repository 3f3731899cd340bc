//! The parameters of the scalar indices, and the columns that each type can be built on.

use arrow::datatypes::{DataType, Field};
use lancepack_table::Snapshot;
use prost::Message;

use super::layout::Layout;
use super::text;
use crate::column::{IndexedColumn, item_type};
use crate::elements::{self, ElementKeys};
use crate::json::{JsonPath, VALUE_TYPES};
use crate::parameters::{Parameters, bad};
use crate::zones::{ZoneMapDetails, Zones};
use crate::{Error, Result, fm, rtree};

/// A Bloom filter for more values than this would not fit in a page.
const MOST_ZONE_ROWS: u32 = 1 << 24;

pub(super) async fn declare(
    snapshot: &Snapshot,
    kind: &'static str,
    column: &IndexedColumn,
    parameters: &mut Parameters,
) -> Result<Layout> {
    match kind {
        "JSON" => json(snapshot, column, parameters).await,
        "LIST_ELEMENT" => {
            let names = parameters.words("keys")?.ok_or(Error::MissingParameter { name: "keys", kind })?;
            let details = ElementKeys::declare(column, names)?.encode_to_vec();
            let target = layout("BTREE", &DataType::Binary, true, parameters)?;
            Ok(Layout { type_url: elements::TYPE_URL, details, index_version: 0, ..target })
        }
        "INVERTED" => text::inverted(column, parameters),
        _ => {
            let (expected, fits) = needs(kind, &column.field());
            column.check_type(kind, expected, fits)?;
            layout(kind, &column.data_type(), snapshot.has_stable_row_ids(), parameters)
        }
    }
}

/// What an index of the type `kind` needs, and whether the values of `field` are that.
fn needs(kind: &str, field: &Field) -> (&'static str, bool) {
    use DataType::*;
    let data_type = field.data_type();
    let is_plain = |values: &DataType| !values.is_nested() && !values.is_null() && !matches!(values, Interval(_));
    let is_string = matches!(data_type, Utf8 | LargeUtf8 | Binary | LargeBinary);
    match kind {
        "LABEL_LIST" => {
            let is_list = matches!(data_type, List(_) | LargeList(_));
            ("a list of plain values", is_list && item_type(data_type).is_some_and(is_plain))
        }
        "NGRAM" | "MINHASH_LSH" => ("text", matches!(data_type, Utf8 | LargeUtf8)),
        "RTREE" => ("geometries: a GeoArrow type, WKB or WKT", rtree::is_geometry(field)),
        "FM" => ("text or bytes", is_string),
        "BLOOMFILTER" => {
            let is_time = matches!(data_type, Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..));
            let is_number = data_type.is_integer() || matches!(data_type, Float32 | Float64);
            ("integers, floats, times, text or bytes", is_string || is_time || is_number)
        }
        // A zone map of nested values counts their nulls.
        "ZONEMAP" => ("values", !data_type.is_null()),
        _ => ("plain values, such as numbers, times or text", is_plain(data_type)),
    }
}

/// Where row ids are stable, Lance writes the later version of a layout, which stores addresses even so.
fn layout(kind: &str, values: &DataType, has_stable_ids: bool, parameters: &mut Parameters) -> Result<Layout> {
    let of_type = |type_url, index_version| Layout { type_url, index_version, ..Layout::default() };
    let version = i32::from(has_stable_ids);
    let stored = |key, value: Option<String>| Some((key, value?));
    Ok(match kind {
        "BTREE" => {
            let page_rows = parameters.number("zone_size", 1..=MOST_ZONE_ROWS)?.map(|rows| rows.to_string());
            let stored = Vec::from_iter(stored("batch_size", page_rows));
            Layout { stored, ..of_type(elements::BTREE_URL, version) }
        }
        "BITMAP" => of_type("/lance.table.BitmapIndexDetails", version),
        "LABEL_LIST" => of_type("/lance.table.LabelListIndexDetails", version + 1),
        "NGRAM" => of_type("/lance.table.NGramIndexDetails", version),
        "MINHASH_LSH" => text::minhash(parameters)?,
        "RTREE" => {
            let page_rows = parameters.number("page_size", 2..=MOST_ZONE_ROWS)?.map(|rows| rows.to_string());
            let stored = Vec::from_iter(stored("page_size", page_rows));
            Layout { stored, ..of_type("/lance.index.pb.RTreeIndexDetails", version) }
        }
        "FM" => {
            parameters.ignore(&["num_segments"]);
            of_type("/lance.index.pb.FMIndexDetails", fm::VERSION)
        }
        "ZONEMAP" => {
            let zone_rows = parameters.number("rows_per_zone", 1..=u32::MAX)?.unwrap_or(Zones::DEFAULT_ROWS);
            let details = ZoneMapDetails {
                rows_per_zone: Some(zone_rows.into()),
                uses_seeds: Some(parameters.flag("use_seeds")?.unwrap_or(is_wide(values))),
                has_null_bitmap: Some(true),
            };
            Layout { details: details.encode_to_vec(), ..of_type("/lance.table.ZoneMapIndexDetails", 1) }
        }
        _ => {
            let zone_rows = parameters.number("number_of_items", 1..=MOST_ZONE_ROWS)?.map(|rows| rows.to_string());
            let rate = parameters.probability("probability")?.map(|rate| rate.to_string());
            let stored = [stored("bloomfilter_item", zone_rows), stored("bloomfilter_probability", rate)];
            let stored = stored.into_iter().flatten().collect();
            Layout { stored, ..of_type("/lance.index.pb.BloomFilterIndexDetails", 0) }
        }
    })
}

/// Whether a value may take more than eight bytes. Lance's writers then summarise zones as they write the rows.
fn is_wide(values: &DataType) -> bool {
    use DataType::*;
    values.is_nested()
        || matches!(values, Utf8 | LargeUtf8 | Binary | LargeBinary | FixedSizeBinary(9..))
        || matches!(values, Decimal128(..) | Decimal256(..))
}

async fn json(snapshot: &Snapshot, column: &IndexedColumn, parameters: &mut Parameters) -> Result<Layout> {
    column.check_type("JSON", "JSON", column.is_json())?;
    let path = parameters.text("path")?.ok_or(Error::MissingParameter { name: "path", kind: "JSON" })?;
    let targets =
        ["BTREE", "BITMAP", "NGRAM", "FM", "ZONEMAP", "BLOOMFILTER", "RTREE", "MINHASH_LSH"].map(|kind| (kind, kind));
    let kind = parameters.choice("target_index_type", &targets)?.unwrap_or("BTREE");
    parameters.flatten("target_index_parameters")?;
    let mut details = JsonPath { path, ..JsonPath::default() };
    details.check().map_err(|problem| bad("path", &details.path, format_args!("a JSON path: {problem}")))?;
    let values = match parameters.choice("target_data_type", &VALUE_TYPES)? {
        Some(values) => values,
        None => details.first_type(snapshot, column).await?,
    };
    if let (expected, false) = needs(kind, &Field::new("", values.clone(), true)) {
        return Err(bad("path", &details.path, format_args!("a path to {expected}, for {kind}")));
    }
    let target = layout(kind, &values, snapshot.has_stable_row_ids(), parameters)?;
    details.wrap(target.type_url, &target.details, target.index_version, &values);
    let (type_url, index_version) = ("/lance.index.pb.JsonIndexDetails", snapshot.has_stable_row_ids().into());
    Ok(Layout { type_url, details: details.encode_to_vec(), index_version, ..target })
}
