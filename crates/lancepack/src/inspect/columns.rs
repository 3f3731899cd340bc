//! Measures what each column takes in the latest version's data files, from their footers.

use std::cmp::Reverse;

use lancepack_fragment::{ColumnBytes, Field, FragmentReader};
use lancepack_plan::Survey;
use lancepack_store::Workers;
use lancepack_table::{Fragment, Snapshot};

use super::report::ColumnSize;
use crate::Result;
use crate::files::unless_unreadable;
use crate::memory::workers_for_reading;

/// This many of the largest fragments are measured, and as many of the others, which stand for the rest.
const MEASURED_FRAGMENTS: usize = 128;

pub(super) async fn measure_columns(
    workers: &Workers,
    snapshot: &Snapshot,
    survey: &Survey,
) -> Result<Vec<ColumnSize>> {
    let size = |fragment: &Fragment| survey.size_of(fragment).size_bytes;
    let mut fragments = Vec::from_iter(snapshot.fragments());
    fragments.sort_by_key(|fragment| Reverse(size(fragment)));
    let (largest, others) = fragments.split_at(fragments.len().min(MEASURED_FRAGMENTS));
    let groups = largest.chunks(1).chain(others.chunks(others.len().div_ceil(MEASURED_FRAGMENTS).max(1)));
    let fields = snapshot.schema().fields();
    let has_blobs = |field: &Field| field.descendants().any(Field::is_blob);
    let blob_columns = fields.iter().filter(|field| has_blobs(field)).count() as u64;
    let mut columns = Vec::from_iter(fields.iter().map(|field| ColumnSize::empty(field.name())));
    let workers = workers_for_reading(workers, snapshot, 0)?;
    // A wide table has many figures for each fragment, so those of only a few fragments are held at a time.
    for groups in Vec::from_iter(groups).chunks(32) {
        let read = snapshot.clone();
        let measure = async move |fragment: Fragment| {
            let measured = async {
                let reader = FragmentReader::open(read.files_of(&fragment)?).await?;
                Ok::<_, crate::Error>(reader.column_bytes(read.schema().fields()).await?)
            };
            unless_unreadable(measured.await)
        };
        let middles = Vec::from_iter(groups.iter().map(|group| group[group.len() / 2].clone()));
        for (group, found) in groups.iter().zip(workers.map_reads(snapshot.table().store(), middles, measure).await?) {
            let own = survey.size_of(group[group.len() / 2]);
            let weight = group.iter().map(|each| size(each) as f64).sum::<f64>() / own.size_bytes.max(1) as f64;
            // Blobs lie between the pages, or in files of their own.
            let paged_bytes = found.iter().map(|column| column.bytes).sum::<u64>() + own.unused_bytes;
            let blob_bytes = own.size_bytes.saturating_sub(paged_bytes) / blob_columns.max(1);
            for ((column, field), ColumnBytes { bytes, outdated_bytes }) in columns.iter_mut().zip(fields).zip(found) {
                column.bytes += (weight * (bytes + if has_blobs(field) { blob_bytes } else { 0 }) as f64) as u64;
                let managed_bytes = (own.managed.live_bytes + own.managed.dead_bytes()) / blob_columns.max(1);
                column.bytes += if has_blobs(field) { (weight * managed_bytes as f64) as u64 } else { 0 };
                column.outdated_bytes += (weight * outdated_bytes as f64) as u64;
            }
        }
    }
    Ok(columns)
}
