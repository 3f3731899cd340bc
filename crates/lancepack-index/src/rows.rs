//! Reads the indexed column of a table, with the id that each row has in the index.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field as ArrowField};
use arrow::error::ArrowError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lancepack_fragment::{Batch, Field, FragmentReader};
use lancepack_rows::RowAddress;
use lancepack_store::Reserved;
use lancepack_table::{Fragment, IndexSegment, RowIds, Snapshot};
use twox_hash::XxHash64;

use crate::build::SegmentBuild;
use crate::json::JsonPath;
use crate::{Error, Result};

/// Live rows of the indexed column.
pub(crate) struct Rows {
    pub ids: Vec<u64>,
    pub values: ArrayRef,
}

/// The fields from a top-level column down to the indexed one.
#[derive(Clone)]
pub(crate) struct IndexedColumn(Vec<Field>);

impl IndexedColumn {
    pub(crate) fn of(snapshot: &Snapshot, segment: &IndexSegment) -> Result<Self> {
        let id = segment.field_ids().first().copied();
        let leads_there = |field: &&Field| field.descendants().any(|below| Some(below.id()) == id);
        let mut path: Vec<Field> = snapshot.schema().all_fields().filter(leads_there).cloned().collect();
        let is_struct = |field: &Field| matches!(field.to_arrow().data_type(), DataType::Struct(_));
        // An index of a list's items reads the list.
        if matches!(&path[..], [.., parent, _] if !is_struct(parent)) {
            path.pop();
        }
        match path.split_last() {
            None => Err(Error::cannot_extend(segment, "its column is gone")),
            Some((_, parents)) if parents.iter().all(is_struct) => Ok(Self(path)),
            Some(_) => Err(Error::cannot_extend(segment, "its column is inside a list")),
        }
    }

    pub(crate) fn top(&self) -> &[Field] {
        &self.0[..1]
    }

    pub(crate) fn data_type(&self) -> DataType {
        self.0[self.0.len() - 1].to_arrow().data_type().clone()
    }

    /// The plain values of the indexed field in an array of the top-level one, null where a struct around them is.
    pub(crate) fn values_in(&self, mut values: ArrayRef) -> Result<ArrayRef, ArrowError> {
        for field in &self.0[1..] {
            let (fields, mut children) = values.as_struct().flatten();
            values = children.swap_remove(fields.find(field.name()).expect("it was read by this field").0);
        }
        match values.data_type() {
            DataType::Dictionary(_, plain) => cast(&values, plain),
            _ => Ok(values),
        }
    }
}

/// The type of the items, if this is any kind of list.
pub(crate) fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// Lists of any kind as one kind, with items of the type `item`.
pub(crate) fn as_lists(values: &dyn Array, item: &DataType) -> Result<LargeListArray, ArrowError> {
    let lists = DataType::LargeList(Arc::new(ArrowField::new_list_field(item.clone(), true)));
    Ok(cast(values, &lists)?.as_list().clone())
}

/// Where the items of one list are. A null list has none.
pub(crate) fn items_of(lists: &LargeListArray, row: usize) -> Range<usize> {
    if lists.is_null(row) { 0..0 } else { lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize }
}

/// What to read.
pub(crate) struct Scan {
    pub fragments: Vec<Fragment>,
    /// How much one step decodes.
    pub step_bytes: u64,
    /// The share of the rows to read, which are drawn evenly.
    pub share: f64,
    /// How many times its decoded size a row takes until the build is done with it.
    pub copies: u64,
}

impl Scan {
    pub(crate) fn of(fragments: Vec<Fragment>, step_bytes: u64) -> Self {
        Self { fragments, step_bytes, share: 1.0, copies: 10 }
    }
}

struct OpenFragment {
    fragment: Fragment,
    reader: FragmentReader,
    column: IndexedColumn,
    /// The id of each physical row, if the index stores stable ids.
    stable_ids: Option<RowIds>,
    /// How much of the progress one row is worth.
    stored_row_bytes: f64,
}

type Step = (Arc<OpenFragment>, Batch);

impl SegmentBuild {
    /// Reads live rows in steps, runs `convert` on each step in parallel, and yields the results in order.
    pub(crate) fn scan<R: Send + 'static>(
        self: &Arc<Self>,
        scan: Scan,
        convert: impl Fn(&Self, Rows) -> Result<R> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<R>> {
        let build = self.clone();
        let open = move |fragment| build.clone().steps_of(fragment, scan.step_bytes, scan.share);
        let fragments = stream::iter(scan.fragments).map(open).buffered(self.workers.threads());
        let steps = fragments.map_ok(|steps| stream::iter(steps).map(Ok::<_, Error>)).try_flatten();
        // The build's reservation allows for steps of the usual size, and a huge row needs more. Steps reserve in their
        // order, or a later one could take what the step needs that the build is waiting for.
        let build = self.clone();
        let steps = steps.and_then(move |(open, batch): Step| {
            let build = build.clone();
            async move {
                let memory = build.workers.reserve_input(batch.memory_bytes(scan.copies), build.job()).await?;
                Ok((open, batch.rows, memory))
            }
        });
        let convert = Arc::new(convert);
        let results = self.pipeline_of(steps.boxed(), move |build, step| {
            let convert = convert.clone();
            async move {
                let (open, ranges, memory) = step?;
                let rows = build.read_rows(&open, &ranges).await?;
                build.workers.advance((open.stored_row_bytes * rows.ids.len() as f64) as u64);
                Ok((convert(&build, rows)?, memory))
            }
        });
        // A step's memory stays reserved until the build asks for the next step.
        let next = async |(mut results, memory): (BoxStream<'static, Result<(R, Reserved)>>, Option<Reserved>)| {
            drop(memory);
            Ok(results.try_next().await?.map(|(result, memory)| (result, (results, Some(memory)))))
        };
        stream::try_unfold((results, None), next).boxed()
    }

    async fn steps_of(self: Arc<Self>, fragment: Fragment, step_bytes: u64, share: f64) -> Result<Vec<Step>> {
        let column = IndexedColumn::of(&self.snapshot, &self.segment)?;
        let deleted = self.snapshot.deletions(&fragment).await?;
        let live = deleted.live_ranges(fragment.physical_rows());
        let draw = |row: &u32| XxHash64::oneshot(fragment.id().0.into(), &row.to_le_bytes()) as f64 / u64::MAX as f64;
        let ranges = match share < 1.0 {
            true => Vec::from_iter(live.flatten().filter(|row| draw(row) < share).map(|row| row..row + 1)),
            false => Vec::from_iter(live),
        };
        // Each thread opens a fragment ahead, and holds its ranges twice. One that fits is not kept reserved, since the
        // steps of the fragment before it would have to wait.
        let ranges_bytes = 2 * size_of_val(&ranges[..]) as u64;
        self.workers.budget().check(ranges_bytes * self.workers.threads() as u64, self.job())?;
        let reader = FragmentReader::open(self.snapshot.files_of(&fragment)?).await?;
        let batches = reader.batches(column.top(), &ranges, step_bytes).await?;
        let stable_ids = (!self.stores_addresses).then(|| self.snapshot.row_ids(&fragment)).transpose()?;
        let counts = !self.segment.covers(fragment.id()) && share == 1.0;
        let stored_row_bytes =
            fragment.size_bytes().filter(|_| counts).unwrap_or(0) as f64 / f64::from(fragment.live_rows().max(1));
        let open = Arc::new(OpenFragment { fragment, reader, column, stable_ids, stored_row_bytes });
        Ok(batches.into_iter().map(|batch| (open.clone(), batch)).collect())
    }

    async fn read_rows(&self, open: &OpenFragment, ranges: &[Range<u32>]) -> Result<Rows> {
        let top = open.reader.read(open.column.top(), ranges).await?.remove(0);
        let mut values = open.column.values_in(top).map_err(|error| self.cannot_extend(error))?;
        if let Some(path) = JsonPath::of(&self.segment) {
            values = path.select(&values, self.json_type.get()).map_err(|problem| self.cannot_extend(problem))?;
        }
        let moved = |row| self.additions.moves.get(RowAddress::new(open.fragment.id(), row));
        let ids = match &open.stable_ids {
            Some(ids) => ids.of_rows(ranges).into_iter().map(|id| id.0).collect(),
            None => {
                ranges.iter().cloned().flatten().map(|row| moved(row).expect("a rewrite keeps live rows").0).collect()
            }
        };
        Ok(Rows { ids, values })
    }
}
