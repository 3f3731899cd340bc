//! Reads chosen rows. Every kind of key resolves to addresses, and each address is read once.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch};
use lancepack_fragment::{Field, FragmentReader, gather};
use lancepack_rows::{FragmentId, RowAddress, RowId};
use lancepack_store::{Run, Workers};
use roaring::RoaringBitmap;

use super::cache::Cache;
use super::scan::{Projection, ranges};
use crate::row_ids::RowIdIndex;
use crate::{Error, Fragment, Result, Snapshot};

/// Each of a reader's two caches holds at most this much, and at most a sixteenth of the budget.
const CACHE_BYTES: u64 = 64 << 20;

/// Which rows to take.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Keys {
    /// Positions in a scan, which skips deleted rows.
    Offsets(Vec<u64>),
    /// Row ids.
    RowIds(Vec<RowId>),
    /// Row addresses.
    Addresses(Vec<RowAddress>),
}

impl Snapshot {
    /// Reads rows in the order of `keys`, duplicates included, with some top-level columns or all. They must fit twice
    /// in the store's [budget](lancepack_store::StoreOptions::budget).
    pub async fn take(&self, keys: &Keys, columns: Option<&[&str]>) -> Result<RecordBatch> {
        RowReader::new(self.clone()).take(keys, columns).await
    }
}

/// Takes rows from one version again and again, as a training loop does. It remembers which rows are deleted, and the
/// footers of files in a bucket. Clones share that.
#[derive(Debug, Clone)]
pub struct RowReader {
    snapshot: Snapshot,
    workers: Workers,
    live: Arc<Cache<FragmentId, RoaringBitmap>>,
    /// Each fragment, as it was opened for the fields with these ids.
    readers: Arc<Cache<(FragmentId, Vec<i32>), FragmentReader>>,
}

impl RowReader {
    /// A reader that remembers nothing yet.
    pub fn new(snapshot: Snapshot) -> Self {
        let bytes = CACHE_BYTES.min(snapshot.table().store().options().budget.free_bytes() / 16);
        Self {
            snapshot,
            workers: Workers::default(),
            live: Cache::new(bytes).into(),
            readers: Cache::new(bytes).into(),
        }
    }

    /// Reads rows as [`Snapshot::take`] does.
    pub async fn take(&self, keys: &Keys, columns: Option<&[&str]>) -> Result<RecordBatch> {
        let projection = Arc::new(Projection::new(&self.snapshot, columns).await?);
        let (store, workers) = (self.snapshot.table().store(), self.workers.working_for(Run::current()));
        let addresses = self.resolve(keys, &workers).await?;
        let mut unique = addresses.clone();
        unique.sort_unstable();
        unique.dedup();
        // A large request for one fragment is still shared among the threads.
        let share = unique.len().div_ceil(workers.threads()).max(64);
        let of_each_fragment = unique.chunk_by(|a, b| a.fragment() == b.fragment());
        let jobs = Vec::from_iter(of_each_fragment.flat_map(|run| run.chunks(share)).map(Vec::from));
        let place = |address: &RowAddress| {
            let job = jobs.partition_point(|job| job[0] <= *address) - 1;
            (job, jobs[job].partition_point(|earlier| earlier < address))
        };
        let places: Vec<_> = addresses.iter().map(place).collect();
        let (this, shared, held_bytes) = (self.clone(), projection.clone(), Arc::new(AtomicU64::new(0)));
        let budget = store.options().budget;
        // The rows are held as they were read, and then once more in their order.
        let hold = move |bytes| budget.check(2 * (held_bytes.fetch_add(bytes, Relaxed) + bytes), "these rows");
        let read = async move |rows: Vec<RowAddress>| {
            let fragment = shared.snapshot.existing(rows[0].fragment())?;
            let offsets = Vec::from_iter(rows.iter().map(|row| row.offset()));
            let (reader, rows) = (this.open(&shared, fragment).await?, ranges(&offsets));
            // Measuring rows takes further reads, so it is done only if they could be too large.
            let mut measured_bytes = 0;
            if fragment.size_bytes().is_some_and(|bytes| bytes > budget.free_bytes() / 4) {
                let batches = reader.batches(&shared.fields, &rows, 1 << 20).await?;
                measured_bytes = batches.iter().map(|batch| batch.decoded_bytes).sum();
                hold(measured_bytes)?;
            }
            let batch = shared.read(fragment, &reader, &rows).await?;
            let own_bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0) as u64;
            hold(batch.columns().iter().map(own_bytes).sum::<u64>().saturating_sub(measured_bytes))?;
            Ok::<_, Error>(batch)
        };
        let batches = workers.map_reads(store, jobs, read).await?;
        let empty = projection.empty().await?;
        let gather = |(column, field)| match batches.is_empty() {
            true => Ok(empty.column(column).clone()),
            false => gather(field, &Vec::from_iter(batches.iter().map(|batch| batch.column(column).clone())), &places),
        };
        let columns = projection.fields.iter().enumerate().map(gather).collect::<Result<_, _>>()?;
        projection.assemble(&empty.schema(), columns, places.len())
    }

    async fn open(&self, projection: &Projection, fragment: &Fragment) -> Result<Arc<FragmentReader>> {
        // A local file opens in microseconds, and must not keep its descriptor, nor its disk space once it is removed.
        let weigh = |reader: &FragmentReader| reader.remote_footer_bytes();
        let key = (fragment.id(), projection.fields.iter().map(Field::id).collect());
        self.readers.get_or_load(key, projection.open(fragment), weigh).await
    }

    async fn resolve(&self, keys: &Keys, workers: &Workers) -> Result<Vec<RowAddress>> {
        let (kind, candidates): (_, Vec<(u64, Vec<RowAddress>)>) = match keys {
            Keys::Offsets(offsets) => return self.resolve_offsets(offsets, workers).await,
            Keys::Addresses(addresses) => {
                ("address", addresses.iter().map(|&address| (address.0, vec![address])).collect())
            }
            Keys::RowIds(ids) => {
                let wanted: HashSet<_> = ids.iter().map(|id| id.0).collect();
                let index = RowIdIndex::new(&self.snapshot, |id| wanted.contains(&id)).await?;
                ("row id", ids.iter().map(|&id| (id.0, index.candidates(id).collect())).collect())
            }
        };
        let exists = |row: &&RowAddress| {
            self.snapshot.fragment(row.fragment()).is_some_and(|found| row.offset() < found.physical_rows())
        };
        let touched = candidates.iter().flat_map(|(_, rows)| rows).filter(exists).map(|row| row.fragment()).collect();
        let live = self.live_in(touched, workers).await?;
        let choose = |(key, rows): &(u64, Vec<RowAddress>)| {
            let reason =
                if rows.iter().any(|row| exists(&row)) { "it is deleted" } else { "it is deleted or out of range" };
            let chosen = rows.iter().filter(exists).find(|row| live[&row.fragment()].contains(row.offset()));
            chosen.copied().ok_or_else(|| Error::NoSuchRow { kind, key: *key, reason: reason.into() })
        };
        candidates.iter().map(choose).collect()
    }

    async fn resolve_offsets(&self, offsets: &[u64], workers: &Workers) -> Result<Vec<RowAddress>> {
        let mut total = 0;
        let ends = Vec::from_iter(self.snapshot.fragments().iter().map(|fragment| {
            total += u64::from(fragment.live_rows());
            total
        }));
        let locate = |&key: &u64| {
            let position = ends.partition_point(|&end| end <= key);
            let beyond = || Error::NoSuchRow { kind: "offset", key, reason: format!("the table has {total} rows") };
            let fragment = self.snapshot.fragments().get(position).ok_or_else(beyond)?;
            Ok((fragment.id(), fragment.live_rows() - (ends[position] - key) as u32))
        };
        let places = offsets.iter().map(locate).collect::<Result<Vec<_>>>()?;
        let live = self.live_in(places.iter().map(|(id, _)| *id).collect(), workers).await?;
        let address = |&(id, rank): &(FragmentId, u32)| {
            RowAddress::new(id, live[&id].select(rank).expect("the count was checked"))
        };
        Ok(places.iter().map(address).collect())
    }

    async fn live_in(
        &self,
        ids: BTreeSet<FragmentId>,
        workers: &Workers,
    ) -> Result<BTreeMap<FragmentId, Arc<RoaringBitmap>>> {
        let mut known = BTreeMap::from_iter(ids.iter().filter_map(|id| Some((*id, self.live.get(id)?))));
        let unknown = ids.into_iter().filter(|id| !known.contains_key(id)).collect();
        let Self { snapshot, live, .. } = self.clone();
        let read = async move |id| {
            let weigh = |offsets: &RoaringBitmap| Some(offsets.serialized_size() as u64);
            Ok::<_, Error>((id, live.get_or_load(id, snapshot.live_offsets(snapshot.existing(id)?), weigh).await?))
        };
        known.extend(workers.map_reads(self.snapshot.table().store(), unknown, read).await?);
        Ok(known)
    }
}
