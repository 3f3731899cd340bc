//! Where the batches and pages of a legacy file are.

use bytes::Bytes;
use lancepack_core::messages;
use lancepack_core::wire::{footer_position, little_endian};
use lancepack_store::Source;
use prost::Message;
use tokio::sync::OnceCell;

use super::footer::Tail;
use crate::Result;

messages! {
    pub(crate) struct Metadata {
        1 => schema_position: u64 = [uint64],
        /// The row at which each batch starts, and the row count.
        2 => batch_starts: Vec<u32> = [uint32, repeated],
        3 => page_table_position: u64 = [uint64],
    }
}

#[derive(Debug)]
pub(crate) struct LegacyFile {
    pub metadata: Metadata,
    /// A position and a length for each column and batch, followed by the rest of the file.
    page_table: OnceCell<Bytes>,
}

async fn read_framed(source: &Source, position: u64) -> Result<Bytes> {
    let length = little_endian(&source.read(source.span(position, 4)?).await?);
    source.read(source.span(position + 4, length)?).await
}

impl LegacyFile {
    pub(crate) async fn open(source: &Source, mut tail: Tail<'_>) -> Result<Self> {
        let position = footer_position(&tail.bytes).ok_or_else(|| source.damaged("it has no footer"))?;
        let length = little_endian(&tail.get(position, 4).await?);
        let metadata = Metadata::decode(tail.get(position + 4, length).await?).map_err(|e| source.damaged(e))?;
        if !metadata.batch_starts.is_sorted() || metadata.batch_starts.first().is_some_and(|&first| first != 0) {
            return Err(source.damaged("its batches are out of order"));
        }
        Ok(Self { metadata, page_table: OnceCell::new() })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.metadata.batch_starts.last().copied().unwrap_or(0).into()
    }

    fn batches(&self) -> usize {
        self.metadata.batch_starts.len().saturating_sub(1)
    }

    /// Whether all batches but the last have one length. Lance relies on that to work out a row's offset.
    pub(crate) fn has_even_batches(&self) -> bool {
        let lengths: Vec<_> = self.metadata.batch_starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
        lengths.split_last().is_none_or(|(_, others)| others.iter().all(|length| *length == lengths[0]))
    }

    pub(crate) async fn schema(&self, source: &Source) -> Result<Bytes> {
        read_framed(source, self.metadata.schema_position).await
    }

    /// The position of the page that has one batch of a column, and how many values it has.
    pub(crate) async fn page(&self, source: &Source, column: usize, batch: usize) -> Result<(u64, u64)> {
        let load = || source.read(self.metadata.page_table_position..source.size_bytes());
        let table = self.page_table.get_or_try_init(load).await?;
        let entry = table.chunks_exact(16).nth(column * self.batches() + batch);
        let entry = entry.ok_or_else(|| source.damaged("its page table is too short"))?;
        Ok((little_endian(&entry[..8]), little_endian(&entry[8..])))
    }

    /// Estimates the bytes of each column. Pages have no recorded size, so it takes the distances
    /// between the pages of the first batch, and assumes that the other batches are alike.
    pub(crate) async fn column_sizes(&self, source: &Source, columns: usize) -> Result<Vec<u64>> {
        let batch_end = self.metadata.page_table_position / self.batches().max(1) as u64;
        let mut starts = vec![(batch_end, None)];
        for column in (0..columns).filter(|_| self.batches() > 0) {
            let (position, length) = self.page(source, column, 0).await?;
            starts.extend((length > 0).then_some((position, Some(column))));
        }
        starts.sort_unstable();
        let stored = starts.iter().filter_map(|(_, column)| *column).max().map_or(0, |last| last + 1);
        let (mut sizes, mut left) = (vec![0; stored], source.size_bytes());
        for (column, bytes) in starts.windows(2).filter_map(|pair| Some((pair[0].1?, pair[1].0 - pair[0].0))) {
            sizes[column] = bytes.saturating_mul(self.batches() as u64).min(left);
            left -= sizes[column];
        }
        Ok(sizes)
    }
}
