//! Reads the entries of an existing segment, and carries them over where no row is added and no graph changes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lancepack_fragment::FileReader;
use lancepack_store::Store;

use super::codes::CodeLayout;
use super::entries::ROW_ID;
use super::partitions::{INDEX, Layout};
use super::settings::{STORAGE_KEY, first_description};
use crate::Result;
use crate::build::{SegmentBuild, split_range};
use crate::files::{filtered, numbers};

/// The file of row ids and codes.
pub(crate) const AUXILIARY: &str = "auxiliary.idx";

pub(super) struct OldSegment {
    pub index: FileReader,
    pub auxiliary: FileReader,
    /// Where the partitions are in the auxiliary file.
    pub layout: Layout,
}

/// Rows of one partition, translated: all of them, unless its codes are stored row by row.
pub(super) struct Piece {
    pub partition: usize,
    pub batch: RecordBatch,
    /// Which of the old rows are in the batch.
    pub is_live: BooleanArray,
}

/// Rows that are read together, by partition.
type Step = Vec<(usize, Range<u32>)>;

impl OldSegment {
    pub(super) async fn open(directory: &Store) -> Result<Self> {
        let auxiliary = FileReader::open(directory, AUXILIARY).await?;
        Self::of_files(FileReader::open(directory, INDEX).await?, auxiliary).await
    }

    pub(super) async fn of_files(index: FileReader, auxiliary: FileReader) -> Result<Self> {
        Ok(Self { index, layout: Layout::read(&auxiliary).await?, auxiliary })
    }

    fn row_bytes(&self) -> u64 {
        self.auxiliary.size_bytes() / u64::from(self.auxiliary.rows().max(1)) + 8
    }

    fn steps(&self, step_rows: u64, splits_partitions: bool) -> Vec<Step> {
        let step_rows = step_rows.max(1) as u32;
        let mut steps: Vec<Step> = Vec::new();
        for (partition, rows) in self.layout.rows.iter().enumerate() {
            for rows in split_range(rows.clone(), if splits_partitions { step_rows } else { u32::MAX }) {
                let joins = |step: &&mut Step| {
                    step[step.len() - 1].1.end == rows.start && rows.end - step[0].1.start <= step_rows
                };
                match steps.last_mut().filter(joins) {
                    Some(step) => step.push((partition, rows)),
                    None => steps.push(vec![(partition, rows)]),
                }
            }
        }
        steps
    }

    /// The entries in the order of their partitions, without the dead ones.
    pub(super) fn translated(
        &self,
        build: &Arc<SegmentBuild>,
        codes: Option<CodeLayout>,
    ) -> BoxStream<'static, Result<Piece>> {
        let file = self.auxiliary.clone();
        let steps = self.steps(build.step_bytes() / self.row_bytes(), codes.is_none());
        let steps = build.pipeline(steps, move |build, step| translate(build, file.clone(), codes, step));
        steps.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten().boxed()
    }

    /// How many live entries each partition has.
    pub(super) async fn live_sizes(&self, build: &SegmentBuild) -> Result<Vec<u64>> {
        let mut sizes = vec![0; self.layout.rows.len()];
        for step in self.steps(build.step_bytes() / 8, true) {
            build.workers.check()?;
            let first = step[0].1.start;
            let ids = self.auxiliary.read_column(ROW_ID, first..step[step.len() - 1].1.end).await?;
            let ids = ids
                .as_primitive_opt::<UInt64Type>()
                .ok_or_else(|| self.auxiliary.damaged("its row ids are no numbers"))?;
            for (partition, rows) in step {
                let ids = &ids.values()[(rows.start - first) as usize..][..rows.len()];
                sizes[partition] += ids.iter().filter_map(|&id| build.translation.get(id)).count() as u64;
            }
        }
        Ok(sizes)
    }

    /// Writes the live entries with whatever columns they have, and copies the centroids and any graphs.
    pub(super) async fn carry_over(self, build: &Arc<SegmentBuild>) -> Result<()> {
        let codes = CodeLayout::named_in(&first_description(&self.auxiliary, STORAGE_KEY)?);
        let largest = self.layout.rows.iter().map(|rows| rows.len() as u64).max().filter(|_| codes.is_some());
        let _memory = build.reserve(largest.unwrap_or(0) * self.row_bytes(), 0).await?;
        let mut writer = build.create(AUXILIARY, &self.auxiliary)?;
        let mut lengths = vec![0; self.layout.rows.len()];
        let mut pieces = self.translated(build, codes);
        while let Some(piece) = pieces.try_next().await? {
            writer.write(&piece.batch).await?;
            lengths[piece.partition] += piece.batch.num_rows() as u32;
        }
        build.finish(writer, &self.auxiliary, self.layout.with_lengths(lengths)).await?;
        build.copy(INDEX).await
    }
}

async fn translate(
    build: Arc<SegmentBuild>,
    file: FileReader,
    codes: Option<CodeLayout>,
    step: Step,
) -> Result<Vec<Piece>> {
    let first = step[0].1.start;
    let all = file.read(first..step[step.len() - 1].1.end).await?;
    let translate_piece = |(partition, rows): &(usize, Range<u32>)| {
        let batch = all.slice((rows.start - first) as usize, rows.len());
        let (ids, is_live) = build.translation.apply(numbers::<UInt64Type>(&file, &batch, ROW_ID)?);
        let mut new = vec![(ROW_ID, ids)];
        new.extend(codes.map(|codes| codes.filter(&file, &batch, &is_live)).transpose()?);
        Ok(Piece { partition: *partition, batch: filtered(&file, &batch, &is_live, &new)?, is_live })
    };
    step.iter().map(translate_piece).collect()
}
