//! Removes files no faster than a store should be asked to.

use std::time::Duration;

use lancepack_plan::AutoCleanup;
use lancepack_store::Workers;
use lancepack_table::Table;

use crate::Result;

/// S3 removes this many files in one request.
pub(super) const DELETES_AT_ONCE: usize = 1000;

/// Removes files in any order, within the limits of `settings`.
pub(super) async fn remove(workers: &Workers, table: &Table, paths: &[String], settings: &AutoCleanup) -> Result<()> {
    let as_usize = |limit: std::num::NonZeroU64| usize::try_from(limit.get()).unwrap_or(usize::MAX);
    // A batch's files are removed concurrently, so a limit on concurrency needs batches of one file.
    let (at_once, batch_length) =
        settings.delete_concurrency.map_or((workers.threads(), DELETES_AT_ONCE), |limit| (as_usize(limit).min(64), 1));
    let per_second = settings.delete_rate_limit.map(as_usize);
    for paths in paths.chunks(per_second.unwrap_or(usize::MAX)) {
        let started = table.environment().now();
        let store = table.store().clone();
        let delete = async move |paths: Vec<String>| store.delete(&paths).await;
        workers.map(at_once, paths.chunks(batch_length).map(<[_]>::to_vec).collect(), delete).await?;
        if let Some(per_second) = per_second {
            let elapsed = table.environment().now().duration_since(started).unwrap_or_default();
            let share = Duration::from_secs_f64(paths.len() as f64 / per_second as f64);
            table.environment().pause(share.saturating_sub(elapsed)).await;
        }
    }
    Ok(())
}
