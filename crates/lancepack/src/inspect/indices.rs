//! Describes a table's indices, and finds the vector columns that lack one.

use arrow::datatypes::DataType;
use lancepack_fragment::Field;
use lancepack_fragment::path::quote;
use lancepack_index::{IndexKind, measure_recall};
use lancepack_table::{IndexSegment, Metadata, Snapshot};

use super::report::IndexHealth;
use crate::Result;
use crate::context::Context;
use crate::memory::workers_for_reading;

/// From about this many rows on, or this many numbers, a scan for each search takes tens of milliseconds.
const MANY_ROWS: u64 = 50_000;
const MANY_NUMBERS: u64 = 8 << 20;
/// Shorter lists are more likely coordinates than embeddings.
const LEAST_DIMENSION: i32 = 8;

pub(super) async fn describe_indices(
    context: &Context,
    snapshot: &Snapshot,
    measures_recall: bool,
) -> Result<Vec<IndexHealth>> {
    let mut indices = Vec::new();
    for segments in snapshot.indices().into_values() {
        let mut remappable = true;
        for segment in &segments {
            remappable &= context.kind_of(snapshot, segment).await?.is_remappable();
        }
        let kind = context.kind_of(snapshot, segments[0]).await?;
        let mut recall = None;
        if measures_recall && remappable && kind.is_trained() {
            recall = measure_recall(snapshot, &segments, &workers_for_reading(&context.workers, snapshot, 0)?).await?;
        }
        indices.push(IndexHealth { kind: kind.name().to_owned(), remappable, recall, ..outline(snapshot, &segments) });
    }
    Ok(indices)
}

/// What the manifest alone says of the index with these segments.
pub(super) fn outline(table: &Metadata, segments: &[&IndexSegment]) -> IndexHealth {
    IndexHealth {
        name: segments[0].name().to_owned(),
        kind: IndexKind::declared_name(segments[0]),
        segments: segments.len() as u64,
        unindexed_rows: table.unindexed_rows(segments),
        remappable: false,
        recall: None,
    }
}

/// The vector columns that have no index, and so many vectors that one is worth having.
pub(super) fn unindexed_vector_columns(table: &Metadata) -> Vec<String> {
    let mut found = Vec::new();
    let mut unvisited = Vec::from_iter(table.schema().fields().iter().rev().map(|field| (quote(field.name()), field)));
    while let Some((path, field)) = unvisited.pop() {
        let is_indexed = |field: &Field| table.segments().iter().any(|each| each.field_ids().contains(&field.id()));
        let arrow = field.to_arrow();
        let values = match arrow.data_type() {
            DataType::List(item) | DataType::LargeList(item) => item.data_type(),
            other => other,
        };
        match values {
            DataType::FixedSizeList(item, dimension @ LEAST_DIMENSION..) if item.data_type().is_floating() => {
                let rows = table.live_rows();
                let is_large = rows >= MANY_ROWS || rows * *dimension as u64 >= MANY_NUMBERS;
                found.extend((is_large && !is_indexed(field)).then_some(path));
            }
            _ if matches!(arrow.data_type(), DataType::Struct(_)) => {
                let below = field.children().iter().rev();
                unvisited.extend(below.map(|child| (format!("{path}.{}", quote(child.name())), child)));
            }
            _ => {}
        }
    }
    found
}
