//! Keeps one damaged index from stopping the upkeep of the others.

use lancepack_core::Error as FileError;
use lancepack_table::Snapshot;

use crate::context::Context;
use crate::{Error, Result};

/// Runs `work` on the latest version. If `work` meets a damaged index, runs it again with that index treated as one
/// that cannot be remapped. The damage is reported after the other indices have their new rows.
pub(crate) async fn passing_over_damage<T, F: Future<Output = Result<T>>>(
    context: &Context,
    mut latest: Snapshot,
    work: impl Fn(Snapshot) -> F,
) -> Result<T> {
    let mut names = Vec::new();
    let mut first_damage = None;
    loop {
        let error = match work(latest.clone()).await {
            Ok(done) => return first_damage.map_or(Ok(done), |source| Err(Error::IndicesDamaged { names, source })),
            Err(error) => error,
        };
        let Some(FileError::Missing { file } | FileError::Damaged { file, .. }) = error.file_error() else {
            return Err(error);
        };
        latest = latest.refreshed().await?;
        let damaged = latest.indices().into_iter().find(|(name, segments)| {
            !names.iter().any(|known| known == name)
                && segments.iter().any(|segment| file.contains(&segment.uuid().to_string()))
        });
        let Some((name, segments)) = damaged else { return Err(error) };
        tracing::warn!(%error, index = name, "passing over a damaged index");
        segments.into_iter().for_each(|segment| context.mark_damaged(segment));
        names.push(name.to_owned());
        first_damage.get_or_insert(Box::new(error));
    }
}
