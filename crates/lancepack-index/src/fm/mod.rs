//! FM: an index of substrings, in partitions that each hold the texts of some rows in a compressed, searchable form.
//!
//! A partition lists its rows' addresses in its metadata, so it follows a rewrite with that list alone. No row can be
//! taken out of a partition, so the other rows of a partition that loses one are read from the table again.

mod partition;
mod wavelet;

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use lancepack_core::FileVersion;
use lancepack_fragment::FileReader;
use lancepack_store::Store;
use lancepack_table::Fragment;
use roaring::RoaringTreemap;

pub(crate) use self::partition::Texts;
use self::partition::{ROW_IDS, row_ids, to_hex};
use crate::build::{Family, SegmentBuild};
use crate::files::{file_names, required_metadata};
use crate::rows::{Rows, Scan};
use crate::{Error, Result};

pub(crate) const VERSION: i32 = 10;
pub(crate) const ENDING: &str = "_fm.lance";
pub(crate) const FIRST_FILE: &str = "part_0_fm.lance";
/// The most rows of a partition, as in Lance. Each row takes 32 bytes of the file's metadata.
const PARTITION_ROWS: usize = 10_000;
/// A text is held as itself, as four bytes of the suffix array for each byte, transformed, as bits and encoded.
const COPIES_OF_TEXT: u64 = 8;

pub(crate) struct Fm;

#[async_trait]
impl Family for Fm {
    async fn rebuild(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        let threads = build.workers.threads() as u64;
        let _memory = build.reserve(0, threads * COPIES_OF_TEXT * partition_bytes(build)).await?;
        let mut carried = RoaringTreemap::new();
        let (mut count, mut has_leftovers) = (0, false);
        for name in file_names(&build.snapshot, &build.segment).await?.iter().filter(|_| build.additions.keeps_entries)
        {
            match carry(build, &build.open(name).await?, count).await? {
                Some(ids) => (carried, count) = (carried | ids, count + 1),
                None => has_leftovers = true,
            }
        }
        let is_old = |fragment: &&Fragment| has_leftovers && build.segment.covers(fragment.id());
        let has_uncarried_rows = |fragment: &&Fragment| {
            let own = carried.bitmaps().find(|(id, _)| *id == fragment.id().0).map_or(0, |(_, rows)| rows.len());
            own < fragment.live_rows().into()
        };
        let old = build.snapshot.fragments().iter().filter(is_old).filter(has_uncarried_rows);
        let fragments = old.chain(&build.additions.fragments).cloned().collect();
        let mut partitions = build.pipeline_of(gather(build, fragments, carried).boxed(), async |build, texts| {
            let texts: Texts = texts?;
            build
                .workers
                .budget()
                .check(build.workers.threads() as u64 * COPIES_OF_TEXT * texts.bytes(), build.job())?;
            Ok(texts.into_partition())
        });
        // Lance cannot open a segment without a partition.
        while let Some((rows, metadata)) =
            partitions.try_next().await?.or_else(|| (count == 0).then(|| Texts::default().into_partition()))
        {
            let version = build.snapshot.file_version().max(FileVersion::V2_0);
            build.write_file(&file_name(count), version, rows, &metadata).await?;
            count += 1;
        }
        Ok(())
    }

    async fn visit_ids(&self, build: &Arc<SegmentBuild>) -> Result<()> {
        for name in file_names(&build.snapshot, &build.segment).await? {
            build.translation.apply(&row_ids(&FileReader::open(&build.from, &name).await?)?);
        }
        Ok(())
    }

    async fn entries(&self, directory: &Store, names: &[String]) -> Result<u64> {
        let mut entries = 0;
        for name in names {
            entries += row_ids(&FileReader::open(directory, name).await?)?.len() as u64;
        }
        Ok(entries)
    }
}

fn file_name(number: usize) -> String {
    format!("part_{number}{ENDING}")
}

fn partition_bytes(build: &SegmentBuild) -> u64 {
    build.workers.page_bytes() / 2
}

/// Writes an old partition under a new `number`, and returns its rows' new addresses. A partition is not carried over
/// if it has lost a row, or if it is small and new rows can join its rows.
async fn carry(build: &SegmentBuild, file: &FileReader, number: usize) -> Result<Option<RoaringTreemap>> {
    let ids: Option<Vec<u64>> = row_ids(file)?.into_iter().map(|id| build.translation.get(id)).collect();
    let has_few_bytes = required_metadata::<u64>(file, "bwt_len")? < partition_bytes(build) / 2;
    let is_small = |ids: &[u64]| has_few_bytes && ids.len() < PARTITION_ROWS / 2 && build.adds_rows();
    let Some(ids) = ids.filter(|ids| !ids.is_empty() && !is_small(ids)) else { return Ok(None) };
    let mut writer = build.create(&file_name(number), file)?;
    for rows in build.steps(file).await?.0 {
        build.workers.check()?;
        writer.write(&file.read(rows).await?).await?;
    }
    writer.set_metadata(ROW_IDS, to_hex(ids.iter().copied()));
    build.close(writer).await?;
    Ok(Some(ids.into_iter().collect()))
}

/// The texts of each new partition: those of the live rows of `fragments` that are not `carried`.
fn gather(
    build: &Arc<SegmentBuild>,
    fragments: Vec<Fragment>,
    carried: RoaringTreemap,
) -> impl futures::Stream<Item = Result<Texts>> + use<> {
    let most_bytes = partition_bytes(build);
    let convert = move |build: &SegmentBuild, Rows { ids, values }| {
        let texts = cast(&values, &DataType::LargeBinary).map_err(|error| build.cannot_extend(error))?;
        // Only a build that adds rows knows where a rewrite moves the rows that it reads.
        let moved = |id| if build.adds_rows() { Some(id) } else { build.translation.get(id) };
        let ids = Vec::from_iter(ids.into_iter().map(|id| moved(id).filter(|&id| !carried.contains(id))));
        Ok((ids, texts.as_binary::<i64>().clone()))
    };
    let steps = build.scan(Scan::of(fragments, build.step_bytes() / 4), convert);
    let mut open = Texts::default();
    let cut = steps.map_ok(Some).chain(stream::iter([Ok(None)])).map_ok(move |step| {
        let mut full = Vec::new();
        let rows = step.iter().flat_map(|(ids, texts)| ids.iter().copied().zip(texts));
        for (id, text) in rows.filter_map(|(id, text)| id.zip(text)) {
            open.push(id, text);
            if open.rows() == PARTITION_ROWS || open.bytes() >= most_bytes {
                full.push(std::mem::take(&mut open));
            }
        }
        full.extend((step.is_none() && open.rows() > 0).then(|| std::mem::take(&mut open)));
        stream::iter(full).map(Ok::<_, Error>)
    });
    cut.try_flatten()
}
