//! Moves blobs into a new data file and its sidecars, without holding them in memory.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef};
use lancepack_store::{Part, Sink, Source, Store, Workers};
use tokio::sync::Mutex;

use super::locate::{Locator, sidecar_path};
use crate::descriptor::{DEDICATED, Descriptor, INLINE, MANAGED, MANAGED_WITH_BASE, PACKED, descriptors, to_array};
use crate::{Error, Field, FragmentReader, Result, nested};

/// Lance's defaults for where a blob goes by its size.
const LARGEST_INLINE_BYTES: u64 = 64 << 10;
const LARGEST_PACKED_BYTES: u64 = 4 << 20;
const PACK_BYTES: u64 = 1 << 30;

/// The files that receive the blobs of one new data file.
pub(crate) struct Sidecars {
    directory: Store,
    data_path: String,
    data_file: Sink,
    workers: Workers,
    state: Mutex<State>,
    /// Whether managed blobs, which lie in other files of the table, are copied instead of being referred to.
    copies_managed: bool,
}

#[derive(Default)]
struct State {
    last_id: u32,
    /// The pack that is being filled, its id and its size.
    pack: Option<(Sink, u32, u64)>,
}

/// Blobs that will be appended to one file together.
#[derive(Default)]
struct Batch {
    parts: Vec<Part>,
    bytes: u64,
    /// The row of each blob, and its offset within the batch.
    rows: Vec<(usize, u64)>,
}

impl Batch {
    fn push(&mut self, row: usize, source: &Source, range: std::ops::Range<u64>) {
        self.rows.push((row, self.bytes));
        self.bytes += range.end - range.start;
        Part::push_range(&mut self.parts, source, range);
    }

    async fn write(&mut self, sink: &Sink, kind: u8, id: u32, blobs: &mut [Option<Descriptor>]) -> Result<()> {
        let batch = std::mem::take(self);
        let start = sink.append(batch.parts, 1).await?;
        for (row, offset) in batch.rows {
            let size = blobs[row].as_ref().map_or(0, |blob| blob.size);
            blobs[row] = Some(Descriptor { kind, position: start + offset, size, id, uri: String::new() });
        }
        Ok(())
    }
}

impl Sidecars {
    pub(crate) fn new(
        directory: &Store,
        data_path: &str,
        data_file: Sink,
        copies_managed: bool,
        workers: &Workers,
    ) -> Self {
        let directory = directory.clone();
        let data_path = data_path.to_owned();
        let workers = workers.clone();
        Self { directory, data_path, data_file, workers, state: Mutex::default(), copies_managed }
    }

    /// Copies the blobs that `array` describes, and returns their new descriptors and their bytes.
    pub(crate) async fn copy(
        &self,
        reader: &FragmentReader,
        field: &Field,
        array: &ArrayRef,
    ) -> Result<(ArrayRef, u64)> {
        self.copy_from(field, array, &vec![0; array.len()], |_, leaf| Locator::new(reader, leaf)).await
    }

    /// Copies the blobs of rows that come from several fragments. `origins` numbers each row's fragment for `locator`.
    pub(crate) async fn copy_from<'a>(
        &self,
        field: &Field,
        array: &ArrayRef,
        origins: &[u32],
        locator: impl Fn(u32, &Field) -> Locator<'a>,
    ) -> Result<(ArrayRef, u64)> {
        let mut leaves = Vec::new();
        let mut bytes = 0;
        for ((leaf, array), origins) in
            nested::leaves(field, array).into_iter().zip(nested::spread(field, array, origins))
        {
            if leaf.is_blob() {
                let mut blobs: Vec<_> = descriptors(&array).collect();
                bytes += blobs.iter().flatten().filter(|blob| !blob.is_reference()).map(|blob| blob.size).sum::<u64>();
                self.copy_leaf(&origins, |origin| locator(origin, leaf), leaf.is_blob_v2(), &mut blobs).await?;
                leaves.push(to_array(&blobs));
            } else {
                leaves.push(array);
            }
        }
        let array = nested::with_leaves(field, array, &mut leaves.into_iter())
            .map_err(|error| Error::BadColumn { column: field.name().to_owned(), problem: error.to_string() })?;
        Ok((array, bytes))
    }

    async fn copy_leaf<'a>(
        &self,
        origins: &[u32],
        new_locator: impl Fn(u32) -> Locator<'a>,
        v2: bool,
        blobs: &mut [Option<Descriptor>],
    ) -> Result<()> {
        let mut locators = HashMap::new();
        let mut inline = Batch::default();
        let mut packed = Batch::default();
        for row in 0..blobs.len() {
            let Some(blob) = &mut blobs[row] else { continue };
            let locator = locators.entry(origins[row]).or_insert_with(|| new_locator(origins[row]));
            if v2 && blob.is_reference() && !(self.copies_managed && [MANAGED, MANAGED_WITH_BASE].contains(&blob.kind))
            {
                // The new data file is under the table's root, so a base that was implied must now be named.
                if let (MANAGED, Some(base_id)) = (blob.kind, locator.base_id()) {
                    blob.kind = MANAGED_WITH_BASE;
                    blob.id = base_id;
                }
                continue;
            }
            let (source, range) = locator.locate(blob).await?;
            blob.size = range.end - range.start;
            match blob.kind {
                _ if !v2 => inline.push(row, &source, range),
                INLINE if blob.size <= LARGEST_INLINE_BYTES => inline.push(row, &source, range),
                INLINE | MANAGED | MANAGED_WITH_BASE if blob.size <= LARGEST_PACKED_BYTES => {
                    packed.push(row, &source, range)
                }
                PACKED => packed.push(row, &source, range),
                _ => *blob = self.copy_to_own_sidecar(source, range).await?,
            }
            if packed.bytes >= PACK_BYTES / 16 {
                self.pack(&mut packed, blobs).await?;
            }
        }
        self.pack(&mut packed, blobs).await?;
        inline.write(&self.data_file, INLINE, 0, blobs).await
    }

    fn next_sidecar(&self, state: &mut State) -> (u32, String) {
        state.last_id += 1;
        (state.last_id, sidecar_path(&self.data_path, state.last_id))
    }

    async fn copy_to_own_sidecar(&self, source: Source, range: std::ops::Range<u64>) -> Result<Descriptor> {
        let (id, path) = self.next_sidecar(&mut *self.state.lock().await);
        let size = range.end - range.start;
        if size != source.size_bytes() || !source.try_duplicate(&self.directory, &path).await? {
            let sink = Sink::create(&self.directory, &path, size, &self.workers)?;
            sink.append(vec![Part::Copy(source, vec![range])], 1).await?;
            sink.finish().await?;
        }
        Ok(Descriptor { kind: DEDICATED, size, id, ..Default::default() })
    }

    async fn pack(&self, batch: &mut Batch, blobs: &mut [Option<Descriptor>]) -> Result<()> {
        if batch.rows.is_empty() {
            return Ok(());
        }
        let mut state = self.state.lock().await;
        let (sink, id, size) = match state.pack.take() {
            Some(pack) => pack,
            None => {
                let (id, path) = self.next_sidecar(&mut state);
                (Sink::create(&self.directory, &path, PACK_BYTES, &self.workers)?, id, 0)
            }
        };
        let size = size + batch.bytes;
        batch.write(&sink, PACKED, id, blobs).await?;
        if size >= PACK_BYTES {
            return sink.finish().await.map(drop);
        }
        state.pack = Some((sink, id, size));
        Ok(())
    }

    pub(crate) async fn finish(&self) -> Result<()> {
        match self.state.lock().await.pack.take() {
            Some((sink, ..)) => sink.finish().await.map(drop),
            None => Ok(()),
        }
    }
}
