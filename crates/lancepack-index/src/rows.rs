//! Reads the indexed column of a table, with the id that each row has in the index.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lancepack_fragment::{Batch, FragmentReader};
use lancepack_rows::RowAddress;
use lancepack_store::Reserved;
use lancepack_table::{Fragment, RowIds};
use twox_hash::XxHash64;

use crate::build::SegmentBuild;
use crate::column::IndexedColumn;
use crate::json::JsonPath;
use crate::{Error, Result};

/// Live rows of the indexed column.
pub(crate) struct Rows {
    pub ids: Vec<u64>,
    pub values: ArrayRef,
}

/// What to read.
pub(crate) struct Scan {
    pub fragments: Vec<Fragment>,
    /// How much one step decodes.
    pub step_bytes: u64,
    /// The share of the rows to read, which are drawn evenly, if only a sample is wanted. That counts as no progress.
    pub share: Option<f64>,
    /// How many times its decoded size a row takes until the build is done with it.
    pub copies: u64,
}

impl Scan {
    pub(crate) fn of(fragments: Vec<Fragment>, step_bytes: u64) -> Self {
        Self { fragments, step_bytes, share: None, copies: 10 }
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

    async fn steps_of(self: Arc<Self>, fragment: Fragment, step_bytes: u64, share: Option<f64>) -> Result<Vec<Step>> {
        let column = IndexedColumn::of(&self.snapshot, &self.segment)?;
        let deleted = self.snapshot.deletions(&fragment).await?;
        let live = deleted.live_ranges(fragment.physical_rows());
        let draw = |row: &u32| XxHash64::oneshot(fragment.id().0.into(), &row.to_le_bytes()) as f64 / u64::MAX as f64;
        let ranges = match share.filter(|&share| share < 1.0) {
            Some(share) => Vec::from_iter(live.flatten().filter(|row| draw(row) < share).map(|row| row..row + 1)),
            None => Vec::from_iter(live),
        };
        // Each thread opens a fragment ahead, and holds its ranges twice. One that fits is not kept reserved, since the
        // steps of the fragment before it would have to wait.
        let ranges_bytes = 2 * size_of_val(&ranges[..]) as u64;
        self.workers.budget().check(ranges_bytes * self.workers.threads() as u64, self.job())?;
        let reader = FragmentReader::open(self.snapshot.files_of(&fragment)?).await?;
        let batches = reader.batches(column.top(), &ranges, step_bytes).await?;
        let stable_ids = if self.stores_addresses { None } else { Some(self.snapshot.row_ids(&fragment).await?) };
        let counts = !self.segment.covers(fragment.id()) && share.is_none();
        let stored_row_bytes =
            fragment.size_bytes().filter(|_| counts).unwrap_or(0) as f64 / f64::from(fragment.live_rows().max(1));
        let open = Arc::new(OpenFragment { fragment, reader, column, stable_ids, stored_row_bytes });
        Ok(batches.into_iter().map(|batch| (open.clone(), batch)).collect())
    }

    /// What the index holds of each row, given an array of the top-level field of its column.
    pub(crate) fn indexed_values(&self, column: &IndexedColumn, top: ArrayRef) -> Result<ArrayRef> {
        let values = column.values_in(top).map_err(|error| self.cannot_extend(error))?;
        let Some(path) = JsonPath::of(&self.segment) else { return Ok(values) };
        let data_type = self.json_type.get().cloned().or(path.recorded_type());
        path.select(&values, data_type.as_ref()).map_err(|problem| self.cannot_extend(problem))
    }

    async fn read_rows(&self, open: &OpenFragment, ranges: &[Range<u32>]) -> Result<Rows> {
        let top = open.reader.read(open.column.top(), ranges).await?.remove(0);
        let values = self.indexed_values(&open.column, top)?;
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
