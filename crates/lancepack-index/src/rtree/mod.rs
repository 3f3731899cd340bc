//! RTREE: the rectangle around each geometry, in pages of near ones, and above those the rectangles around the pages.
//!
//! The leaves are in the order of a Hilbert curve through their centres. A remap keeps that order, and packs them again.

mod bounds;
mod pages;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lancepack_core::wire::little_endian;
use lancepack_fragment::FileReader;
use lancepack_sort::push_hilbert_distance;
use lancepack_store::Store;
use roaring::{RoaringBitmap, RoaringTreemap};

pub(crate) use self::bounds::is_geometry;
use self::bounds::{Bounds, bounds_of};
pub(crate) use self::pages::{DEFAULT_PAGE_ROWS, PAGES, schema};
use self::pages::{Entry, ID, TreeWriter, entries_of, leaf_entries, recorded_bounds};
use crate::Result;
use crate::bitmap::{decode_addresses, encode_addresses};
use crate::build::{Family, SegmentBuild, live_rows, split_range};
use crate::column::IndexedColumn;
use crate::files::{batch_of, column};
use crate::json::JsonPath;
use crate::rows::{Rows, Scan};
use crate::translation::unite;

/// The file, and its one column, with the set of rows whose geometry is null.
pub(crate) const NULLS: &str = "nulls.lance";
pub(crate) const NULLS_COLUMN: &str = "nulls";
/// So many new rows are read beforehand, to see what area the curve has to fill.
const SAMPLED_ROWS: f64 = 4096.0;
const ENTRY_BYTES: usize = size_of::<Entry>();

/// Entries, and the ids of rows that are null. A geometry without a point is neither.
type Step = (Vec<Entry>, Vec<u64>);

pub(crate) struct RTree;

#[async_trait]
impl Family for RTree {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let (pages, nulls_file) = (build.open(PAGES).await?, build.open(NULLS).await?);
        let mut tree = TreeWriter::create(build, &pages)?;
        let old_entries = if build.additions.keeps_entries { leaf_entries(&pages)? } else { 0 };
        let most_entries = u64::from(old_entries) + live_rows(&build.additions.fragments);
        let _memory = build.reserve(0, build.sort_bytes() + tree.held_bytes(most_entries)).await?;
        let file = pages.clone();
        let mut old =
            build.pipeline(split_range(0..old_entries, entries_per_step(build) as u32), move |build, rows| {
                let file = file.clone();
                async move { entries_of(&file, &build.translate(&file, &file.read(rows).await?, ID)?.0) }
            });
        let mut nulls = BTreeMap::new();
        if build.adds_rows() {
            let area = if old_entries > 0 { Bounds::EMPTY.around(recorded_bounds(&pages)?) } else { Bounds::EMPTY };
            nulls = write_with_new_rows(build, old, area, &mut tree).await?;
        } else {
            while let Some(entries) = old.try_next().await? {
                tree.push(&entries).await?;
            }
        }
        tree.finish().await?;

        if build.additions.keeps_entries {
            unite(&mut nulls, build.translation.apply_to_set(read_nulls(&nulls_file).await?.into_iter()));
        }
        let mut writer = build.create(NULLS, &nulls_file)?;
        let set = Arc::new(BinaryArray::from_iter_values([encode_addresses(nulls)]));
        writer.write(&batch_of(&nulls_file, &[(NULLS_COLUMN, set)])?).await?;
        build.finish(writer, &nulls_file, None).await
    }

    async fn entries(&self, directory: &Store, _: &[String]) -> Result<u64> {
        let nulls = read_nulls(&FileReader::open(directory, NULLS).await?).await?;
        let null_rows: u64 = nulls.iter().flat_map(|(_, rows)| rows).map(RoaringBitmap::len).sum();
        Ok(u64::from(leaf_entries(&FileReader::open(directory, PAGES).await?)?) + null_rows)
    }
}

fn entries_per_step(build: &SegmentBuild) -> usize {
    build.step_bytes() as usize / 2 / ENTRY_BYTES
}

async fn read_nulls(file: &FileReader) -> Result<Vec<(u32, Option<RoaringBitmap>)>> {
    let batch = file.read(0..file.rows().min(1)).await?;
    let sets = column(file, &batch, NULLS_COLUMN)?.as_binary_opt::<i32>();
    let set = sets.and_then(|sets| sets.iter().next().map_or(Some(Vec::new()), |set| decode_addresses(set?)));
    Ok(set.ok_or_else(|| file.damaged("its set of nulls is broken"))?)
}

/// Reads the new rows, or a `share` of them, and runs `convert` on each step.
fn read_new<R: Send + 'static>(
    build: &Arc<SegmentBuild>,
    share: Option<f64>,
    convert: impl Fn(Step) -> R + Send + Sync + 'static,
) -> Result<BoxStream<'static, Result<R>>> {
    let mut field = IndexedColumn::of(&build.snapshot, &build.segment)?.field();
    if JsonPath::of(&build.segment).is_some() {
        field.metadata_mut().clear();
    }
    let scan = Scan { share, ..Scan::of(build.additions.fragments.clone(), build.step_bytes() / 4) };
    Ok(build.scan(scan, move |build, Rows { ids, values }| {
        let (mut entries, mut nulls) = Step::default();
        for (bounds, id) in bounds_of(&values, &field).map_err(|error| build.cannot_extend(error))?.into_iter().zip(ids)
        {
            match bounds {
                Some(bounds) => entries.extend((!bounds.is_empty()).then_some((bounds, id))),
                None => nulls.push(id),
            }
        }
        Ok(convert((entries, nulls)))
    }))
}

/// Sorts the `old` entries, which lie in `area`, with those of the new rows. Returns the new rows that are null.
async fn write_with_new_rows(
    build: &Arc<SegmentBuild>,
    old: BoxStream<'static, Result<Vec<Entry>>>,
    mut area: Bounds,
    tree: &mut TreeWriter<'_>,
) -> Result<BTreeMap<u32, RoaringBitmap>> {
    let share = SAMPLED_ROWS / live_rows(&build.additions.fragments) as f64;
    let mut sample = read_new(build, Some(share), |(entries, _)| entries)?;
    while let Some(entries) = sample.try_next().await? {
        let finite =
            entries.into_iter().map(|(bounds, _)| bounds).filter(|bounds| bounds.0.iter().all(|x| x.is_finite()));
        area = finite.fold(area, Bounds::around);
    }
    let with_keys = move |(entries, nulls): Step| {
        let mut keys = Vec::new();
        entries.iter().for_each(|&(bounds, _)| push_hilbert_distance(&mut area.cell_of(bounds), &mut keys));
        (keys, entries, nulls)
    };
    let old = old.map_ok(move |entries| with_keys((entries, Vec::new())));
    let mut steps = old.chain(read_new(build, None, with_keys)?);
    let mut sorter = build.workers.sorter();
    let mut nulls = RoaringTreemap::new();
    while let Some((keys, entries, more_nulls)) = steps.try_next().await? {
        nulls.extend(more_nulls);
        for (key, (Bounds([a, b, c, d]), id)) in keys.chunks(size_of::<[u16; 2]>()).zip(entries) {
            let numbers = [a.to_bits(), b.to_bits(), c.to_bits(), d.to_bits(), id];
            sorter.push(key, numbers.map(u64::to_le_bytes).as_flattened())?;
        }
    }
    let mut sorted = sorter.finish()?;
    while sorted.peek().is_some() {
        let mut entries = Vec::new();
        while let Some((_, record)) = sorted.peek().filter(|_| entries.len() < entries_per_step(build)) {
            let number = |place: usize| little_endian(&record[8 * place..][..8]);
            entries.push((Bounds([0, 1, 2, 3].map(|side| f64::from_bits(number(side)))), number(4)));
            sorted.advance()?;
        }
        tree.push(&entries).await?;
    }
    Ok(nulls.bitmaps().map(|(upper, lower)| (upper, lower.clone())).collect())
}
