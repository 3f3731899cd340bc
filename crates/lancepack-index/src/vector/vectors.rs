//! Takes the vectors out of rows, and prepares them for an index.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use futures::stream::BoxStream;
use lancepack_table::{Fragment, IndexSegment, Snapshot};
use lancepack_vector::{Metric, normalize};

use super::settings::Distance;
use super::tensor::{floats_per_value, is_supported, to_floats};
use crate::build::SegmentBuild;
use crate::column::{IndexedColumn, as_lists, item_type, items_of};
use crate::rows::{Rows, Scan};
use crate::{Error, Result};

/// The type of a column's vectors.
pub(super) struct VectorType {
    pub element: DataType,
    /// How many floats stand for one vector.
    pub dimension: usize,
    /// Whether each row has a list of vectors.
    pub is_multivector: bool,
}

impl VectorType {
    pub(super) fn of(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        let column = IndexedColumn::of(snapshot, segment)?.data_type();
        Self::in_column(&column).ok_or_else(|| Error::cannot_extend(segment, format_args!("its vectors are {column}")))
    }

    pub(super) fn in_column(column: &DataType) -> Option<Self> {
        let inner = item_type(column).filter(|item| item.is_nested());
        let DataType::FixedSizeList(item, length @ 1..) = inner.unwrap_or(column) else { return None };
        let (element, is_multivector) = (item.data_type().clone(), inner.is_some());
        let dimension = *length as usize * floats_per_value(&element);
        is_supported(&element).then_some(Self { element, dimension, is_multivector })
    }

    /// The most vectors that `rows` rows may have.
    pub(super) fn most_in(&self, rows: u64) -> u64 {
        if self.is_multivector { u64::MAX } else { rows }
    }

    /// Reads the usable vectors of `fragments`, or of a `share` of their rows, and runs `convert` on each step.
    pub(super) fn read<R: Send + 'static>(
        &self,
        build: &Arc<SegmentBuild>,
        distance: Distance,
        fragments: Vec<Fragment>,
        share: Option<f64>,
        convert: impl Fn(&SegmentBuild, Vectors) -> R + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<R>> {
        let scan = Scan { share, ..Scan::of(fragments, build.step_bytes() / floats_per_value(&self.element) as u64) };
        build.scan(scan, move |build, rows| {
            Ok(convert(build, Vectors::of(&rows, distance).map_err(|error| build.cannot_extend(error))?))
        })
    }
}

/// The usable vectors of some rows. A multivector row has several, each with the row's id.
pub(super) struct Vectors {
    pub ids: Vec<u64>,
    pub floats: Vec<f32>,
    /// The values of all the vectors as they were read, and the positions of the usable vectors among them.
    pub source: ArrayRef,
    pub positions: Vec<usize>,
}

impl Vectors {
    /// Takes the usable vectors out of `rows`. A vector is unusable if it is null, if its length is not finite, or if
    /// its length is zero and the distance is cosine.
    fn of(rows: &Rows, distance: Distance) -> Result<Self, ArrowError> {
        let (lists, owners): (ArrayRef, Vec<(usize, u64)>) = match item_type(rows.values.data_type()) {
            Some(vector) if vector.is_nested() => {
                let lists = as_lists(&rows.values, vector)?;
                let owners =
                    (0..).zip(&rows.ids).flat_map(|(row, &id)| items_of(&lists, row).map(move |item| (item, id)));
                (lists.values().clone(), owners.collect())
            }
            _ => (rows.values.clone(), rows.ids.iter().copied().enumerate().collect()),
        };
        let lists = lists.as_fixed_size_list();
        let length = lists.value_length() as usize;
        let dimension = length * floats_per_value(&lists.value_type());
        let has_null = |position: usize| {
            lists.values().nulls().is_some_and(|nulls| nulls.slice(position * length, length).null_count() > 0)
        };
        let mut floats = to_floats(lists.values())?;
        let mut ids = Vec::new();
        let mut positions = Vec::new();
        for (position, id) in
            owners.into_iter().filter(|&(position, _)| lists.is_valid(position) && !has_null(position))
        {
            let span = position * dimension..(position + 1) * dimension;
            let vector = &mut floats[span.clone()];
            if distance == Distance::Cosine {
                normalize(vector);
            }
            if Metric::Dot.distance(vector, vector).is_finite() {
                if position != ids.len() {
                    floats.copy_within(span, ids.len() * dimension);
                }
                ids.push(id);
                positions.push(position);
            }
        }
        floats.truncate(ids.len() * dimension);
        Ok(Self { ids, floats, source: lists.values().clone(), positions })
    }
}
