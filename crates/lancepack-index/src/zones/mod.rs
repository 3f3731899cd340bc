//! ZONEMAP and BLOOMFILTER: a summary for each run of a fragment's rows. New fragments get new ones from their data.

mod bloom;
mod min_max;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, UInt64Type};
use async_trait::async_trait;
use futures::TryStreamExt;
use lancepack_core::messages;
use lancepack_fragment::{Field, FileReader, FragmentReader};
use lancepack_rows::{FragmentId, RowAddress};
use lancepack_store::Store;
use lancepack_table::{Fragment, IndexSegment, Snapshot};
use roaring::RoaringBitmap;

use crate::bitmap::translate_buffer;
use crate::build::{Family, SegmentBuild, split_range};
use crate::column::IndexedColumn;
use crate::files::{batch_of, filtered, metadata_value, numbers};
use crate::translation::unite;
use crate::{Result, file_names};

/// About what the summary of one zone takes in memory, apart from its bloom filter.
const SUMMARY_BYTES: u64 = 2048;

messages! {
    pub(crate) struct ZoneMapDetails {
        1 => rows_per_zone: Option<u64> = [uint64, optional],
        /// Whether Lance's writers put the summaries of new zones into their data files.
        2 => uses_seeds: Option<bool> = [bool, optional],
        3 => has_null_bitmap: Option<bool> = [bool, optional],
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Zones {
    MinMax,
    Bloom,
}

#[async_trait]
impl Family for Zones {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        self.rebuild_file(build).await
    }

    async fn visit_ids(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        self.visit_first_rows(build).await
    }

    /// A zone map has no entry for each row. Only segments that store stable row ids are counted, and zones never do.
    async fn entries(&self, _: &Store, _: &[String]) -> Result<u64> {
        Ok(0)
    }
}

/// Whether a segment is a zone map on a dictionary column that has its ends, and so makes Lance miss rows for `LIKE`.
///
/// Release 0.1.0 wrote such segments, and rewriting a segment mends it. Nothing is read for a column of any other type.
pub async fn has_misleading_zones(snapshot: &Snapshot, segment: &IndexSegment) -> Result<bool> {
    const ZONES_AT_ONCE: u32 = 4096;
    let is_indexed_dictionary = |field: &Field| {
        segment.field_ids().contains(&field.id()) && matches!(field.to_arrow().data_type(), DataType::Dictionary(..))
    };
    let name = Zones::MinMax.file();
    if !snapshot.schema().all_fields().any(is_indexed_dictionary)
        || !file_names(snapshot, segment).await?.iter().any(|each| each == name)
    {
        return Ok(false);
    }
    let file = FileReader::open(&snapshot.directory_of(segment)?, name).await?;
    for start in (0..file.rows()).step_by(ZONES_AT_ONCE as usize) {
        let zones = file.read(start..file.rows().min(start.saturating_add(ZONES_AT_ONCE))).await?;
        let has_ends = |name| zones.column_by_name(name).is_some_and(|ends| ends.logical_null_count() < ends.len());
        if min_max::withheld_ends(&file, 0).into_iter().any(|(name, _)| has_ends(name)) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Zones {
    pub(crate) const DEFAULT_ROWS: u32 = 8192;

    pub(crate) const fn file(self) -> &'static str {
        match self {
            Self::MinMax => "zonemap.lance",
            Self::Bloom => "bloomfilter.lance",
        }
    }

    async fn visit_first_rows(self, build: &SegmentBuild) -> Result<()> {
        let file = build.open(self.file()).await?;
        for rows in build.steps(&file).await?.0 {
            let batch = file.read(rows).await?;
            let (ids, starts) = (
                numbers::<UInt64Type>(&file, &batch, "fragment_id")?,
                numbers::<UInt64Type>(&file, &batch, "zone_start")?,
            );
            for (&id, &start) in ids.iter().zip(starts) {
                build.translation.get(RowAddress::new(FragmentId(id as u32), start as u32).0);
            }
        }
        Ok(())
    }

    async fn rebuild_file(self, build: &Arc<SegmentBuild>) -> Result<()> {
        let file = build.open(self.file()).await?;
        let (steps, largest_bytes) = build.steps(&file).await?;
        let _memory = build.reserve(largest_bytes.max(build.workers.page_bytes() / 2), 0).await?;
        file.schema().field("min").inspect(|ends| _ = build.json_type.set(ends.to_arrow().data_type().clone()));
        let mut writer = build.create(self.file(), &file)?;
        let mut unzoned: HashSet<u64> = build.covered.iter().map(|fragment| fragment.id().0.into()).collect();
        let is_carried = |id: &u64| build.additions.keeps_entries && build.segment.covers(FragmentId(*id as u32));
        let carried: HashSet<u64> = unzoned.iter().copied().filter(is_carried).collect();
        for rows in steps.into_iter().filter(|_| !carried.is_empty()) {
            let batch = file.read(rows).await?;
            let ids = numbers::<UInt64Type>(&file, &batch, "fragment_id")?;
            ids.iter().filter(|id| carried.contains(id)).for_each(|id| _ = unzoned.remove(id));
            let is_live: BooleanArray = ids.iter().map(|id| Some(carried.contains(id))).collect();
            let unbounded = min_max::withheld_ends(&file, is_live.true_count());
            writer.write(&filtered(&file, &batch, &is_live, &unbounded)?).await?;
        }
        let key = if self == Self::Bloom { "bloomfilter_item" } else { "rows_per_zone" };
        let zone_rows =
            metadata_value::<u64>(&file, key)?.map_or(Self::DEFAULT_ROWS, |rows| rows.clamp(1, u32::MAX.into()) as u32);
        let filter_bytes = if self == Self::Bloom { bloom::filter_bytes(&file, zone_rows).await? } else { 0 };
        // A step holds its summaries until they are written, so a fragment with many zones takes several steps.
        let zones_per_step = (build.step_bytes() / (SUMMARY_BYTES + filter_bytes as u64)).max(1);
        let step_rows = zone_rows.saturating_mul(zones_per_step as u32) / zone_rows * zone_rows;
        let mut steps = Vec::new();
        for fragment in build.covered.iter().filter(|fragment| unzoned.contains(&fragment.id().0.into())) {
            steps.extend(
                split_range(0..fragment.physical_rows(), step_rows).into_iter().map(|rows| (fragment.clone(), rows)),
            );
        }
        let template = file.clone();
        let mut zones = build.pipeline(steps, move |build, (fragment, rows)| {
            self.summarise(build, template.clone(), fragment, rows, zone_rows, filter_bytes)
        });
        let mut nulls = BTreeMap::new();
        while let Some((zones, more_nulls)) = zones.try_next().await? {
            unite(&mut nulls, Some(more_nulls).filter(|(_, rows)| !rows.is_empty()));
            for zone in &zones {
                writer.write(zone).await?;
            }
        }
        build.finish(writer, &file, translate_buffer(build, &file, "null_bitmap", nulls).await?).await
    }

    /// A batch of one row for each zone in `rows` of a fragment, and the rows among them that are null.
    async fn summarise(
        self,
        build: Arc<SegmentBuild>,
        template: FileReader,
        fragment: Fragment,
        rows: Range<u32>,
        zone_rows: u32,
        filter_bytes: usize,
    ) -> Result<(Vec<RecordBatch>, (u32, RoaringBitmap))> {
        let column = IndexedColumn::of(&build.snapshot, &build.segment)?;
        let top = column.top();
        let mut nulls = RoaringBitmap::new();
        let reader = FragmentReader::open(build.snapshot.files_of(&fragment)?).await?;
        let mut zones = Vec::new();
        let batches = reader.batches(top, std::slice::from_ref(&rows), build.workers.page_bytes() / 2).await?;
        let batches: Vec<_> = batches.into_iter().flat_map(|batch| batch.rows).collect();
        for zone in split_range(rows, zone_rows) {
            let mut filter = bloom::Filter::new(filter_bytes);
            let mut extremes = min_max::Extremes::default();
            let first = batches.partition_point(|batch| batch.end <= zone.start);
            let end = batches.partition_point(|batch| batch.start < zone.end);
            for batch in &batches[first..end] {
                let rows = batch.start.max(zone.start)..batch.end.min(zone.end);
                build.workers.check()?;
                let values = reader.read(top, std::slice::from_ref(&rows)).await?.remove(0);
                let values = build.indexed_values(&column, values)?;
                if let Some(valid) = values.logical_nulls() {
                    nulls.extend((!valid.inner()).set_indices().map(|row| rows.start + row as u32));
                }
                let added = if self == Self::Bloom { filter.add(&values) } else { extremes.add(&values) };
                added.map_err(|error| build.unsupported(error))?;
            }
            let mut columns = if self == Self::Bloom { filter.columns() } else { extremes.columns(&template) };
            let place =
                [("fragment_id", fragment.id().0), ("zone_start", zone.start), ("zone_length", zone.end - zone.start)];
            columns.extend(
                place.map(|(name, value)| (name, Arc::new(UInt64Array::from(vec![u64::from(value)])) as ArrayRef)),
            );
            zones.push(batch_of(&template, &columns)?);
        }
        Ok((zones, (fragment.id().0, nulls)))
    }
}
