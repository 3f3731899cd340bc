//! Reads a table from its first row to its last.

use arrow::array::RecordBatch;
use lancepack_fragment::FragmentReader;
use lancepack_rows::RowAddress;

use super::projection::{Projection, ranges};
use crate::{Fragment, Result, Snapshot};

const BATCH_BYTES: u64 = 8 << 20;

/// A scan that is under way.
pub struct Scan {
    projection: Projection,
    next_fragment: usize,
    open: Option<(Fragment, FragmentReader, roaring::bitmap::IntoIter)>,
    addresses: Vec<RowAddress>,
}

impl Snapshot {
    /// Starts a scan of some top-level columns, or of all. Blobs come as bytes.
    pub async fn scan(&self, columns: Option<&[&str]>) -> Result<Scan> {
        Ok(Scan {
            projection: Projection::new(self, columns).await?,
            next_fragment: 0,
            open: None,
            addresses: Vec::new(),
        })
    }
}

impl Scan {
    /// The next rows, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let projection = &self.projection;
        loop {
            if let Some((fragment, reader, live)) = &mut self.open {
                let offsets: Vec<_> =
                    live.take(reader.rows_per_batch(&projection.fields, BATCH_BYTES) as usize).collect();
                if !offsets.is_empty() {
                    self.addresses = offsets.iter().map(|&offset| RowAddress::new(fragment.id(), offset)).collect();
                    return projection.read(fragment, reader, &ranges(&offsets)).await.map(Some);
                }
            }
            let Some(fragment) = projection.snapshot.fragments().get(self.next_fragment) else { return Ok(None) };
            let live = projection.snapshot.live_offsets(fragment).await?.into_iter();
            self.open = Some((fragment.clone(), projection.open(fragment).await?, live));
            self.next_fragment += 1;
        }
    }

    /// The address of each row of the last batch.
    pub fn addresses(&self) -> &[RowAddress] {
        &self.addresses
    }
}
