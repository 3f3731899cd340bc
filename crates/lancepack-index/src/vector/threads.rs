//! Lends a build's threads to a long computation.

use lancepack_vector::Threads;

use crate::Result;
use crate::build::SegmentBuild;

/// Runs `job`, and fails if the build was cancelled meanwhile, which leaves the result unfinished.
pub(super) fn with_threads<R>(build: &SegmentBuild, job: impl FnOnce(Threads) -> R) -> Result<R> {
    let is_cancelled = || build.workers.check().is_err();
    let result = job(Threads::new(build.workers.threads()).stopping_when(&is_cancelled));
    build.workers.check()?;
    Ok(result)
}
