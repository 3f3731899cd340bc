//! Removes what a cleanup has planned to.
//!
//! Lance has no lock, so a version may be tagged, restored or cloned while it is being removed. Manifests therefore go
//! first, and each is held in memory until another look has shown that nobody claimed it meanwhile. Once a manifest is
//! gone nobody can start to use its version, and only then do files go.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_plan::AutoCleanup;
use lancepack_store::{Entry, Workers};
use lancepack_table::{ManifestDirectory, Snapshot, Table, Version};

use super::claims::Claims;
use super::plan::CleanupPlan;
use crate::Result;
use crate::database::CloneSearch;
use crate::files::{FileSet, add_files_of_other_branches, add_needed_files};

/// The most bytes of manifests that are held in memory, whatever the memory limit.
const LARGEST_BATCH_BYTES: u64 = 64 << 20;

/// Removes what `plan` lists, except what has been claimed since. Returns false if the table must be read again.
pub(super) async fn execute_cleanup(
    workers: &Workers,
    latest: &Snapshot,
    plan: &mut CleanupPlan,
    settings: &AutoCleanup,
    clones: Option<&mut CloneSearch>,
) -> Result<bool> {
    let table = latest.table();
    workers.start_stage("removing versions", 0)?;
    // Lance's hint at the latest version may be stale, and must not name one that is about to go.
    if !plan.expired.is_empty() {
        table.check_may_remove_versions().await?;
        table.refresh_hint_to_latest().await?;
    }
    let mut kept = HashSet::new();
    // Versions go oldest first, so that an interruption leaves the newer part of the history.
    for batch in batches(&plan.expired, LARGEST_BATCH_BYTES.min(workers.pool_bytes() / 2)) {
        let manifests = read_manifests(workers, table, batch).await?;
        // A table that has been created again has other manifests under the same names.
        if !latest.is_stored().await? {
            return Ok(false);
        }
        kept.extend(remove_unclaimed(workers, table, manifests, &mut plan.claims, settings).await?);
    }
    // A catalogue cannot take a version back, so it is told only now. The files are useless even if that fails.
    let told = table.forget_versions(&plan.freed_numbers(&kept)).await;
    if plan.garbage.is_empty() {
        plan.keep_versions(&kept);
        return Ok(told.map(|()| true)?);
    }
    if plan.expired.is_empty() {
        plan.claims.refresh().await?;
    }
    let opened = plan.claims.opened_versions();
    let is_too_late = plan.expired.iter().any(|(version, _)| opened.contains(version) && !kept.contains(version));
    plan.keep_versions(&kept);
    // The versions that stay after all need their files, and so may a restore, a branch or a clone that is new.
    let mut needed = FileSet::default();
    add_needed_files(workers, &mut needed, table, &mut plan.seen, |_| true).await?;
    add_files_of_other_branches(workers, &mut needed, table).await?;
    let is_restoring_lost =
        plan.claims.writes.iter().any(|write| write.restores.is_some_and(|version| !plan.seen.contains(&version)));
    plan.garbage.retain(|file| !is_too_late && !is_restoring_lost && !needed.may_contain(&file.path));
    spare_clones(workers, table, plan, clones).await?;
    workers.start_stage("removing files", 0)?;
    remove(workers, table, &Vec::from_iter(plan.garbage.iter().map(|file| file.path.clone())), settings).await?;
    Ok(told.map(|()| true)?)
}

/// Takes the files that clones need out of a plan. The search is skipped if no file in the plan could be a clone's.
pub(super) async fn spare_clones(
    workers: &Workers,
    table: &Table,
    plan: &mut CleanupPlan,
    search: Option<&mut CloneSearch>,
) -> Result<()> {
    if let Some(search) = search.filter(|_| plan.may_concern_clones()) {
        for clone in search.clones_of(workers, table, &plan.nested_tables).await? {
            plan.keep_files_of(&clone);
        }
    }
    Ok(())
}

/// A manifest that is held in memory while it is removed.
struct Held {
    version: Version,
    path: String,
    bytes: Bytes,
}

/// The content of each manifest that another cleanup has not removed already.
async fn read_manifests(workers: &Workers, table: &Table, batch: &[(Version, Vec<Entry>)]) -> Result<Vec<Held>> {
    let store = table.store().clone();
    let read = async move |(version, path): (Version, String)| match store.read(&path).await {
        Err(FileError::Missing { .. }) => Ok(None),
        bytes => bytes.map(|bytes| Some(Held { version, path, bytes })),
    };
    let files = batch.iter().flat_map(|(version, files)| files.iter().map(|file| (*version, file.path.clone())));
    Ok(workers.map_reads(table.store(), files.collect(), read).await?.into_iter().flatten().collect())
}

/// Removes manifests, and puts back those that are claimed meanwhile. Returns the versions that stay.
async fn remove_unclaimed(
    workers: &Workers,
    table: &Table,
    manifests: Vec<Held>,
    claims: &mut Claims,
    settings: &AutoCleanup,
) -> Result<HashSet<Version>> {
    let versions = Vec::from_iter(manifests.iter().map(|held| held.version));
    claims.refresh().await?;
    let kept = claims.among(versions.iter().copied());
    let doomed = Vec::from_iter(manifests.into_iter().filter(|held| !kept.contains(&held.version)));
    // A staged copy goes first, since a reader would restore the manifest from it.
    let (staged, usual): (Vec<_>, Vec<_>) =
        doomed.iter().map(|held| held.path.clone()).partition(|path| ManifestDirectory::unstaged(path).is_some());
    let mut removed = Ok(());
    for paths in staged.chunks(DELETES_AT_ONCE).chain(usual.chunks(DELETES_AT_ONCE)) {
        if removed.is_ok() {
            removed = remove(workers, table, paths, settings).await;
        }
    }
    // A removal that failed or was interrupted may have taken some manifests all the same.
    claims.refresh().await?;
    let claimed = claims.among(versions.into_iter());
    for Held { path, bytes, .. } in doomed.into_iter().filter(|held| claimed.contains(&held.version)) {
        // One manifest that cannot be put back is no reason to give up the others.
        let restored = table.store().ensure(&path, bytes).await;
        removed = restored.map_err(Into::into).and(removed);
    }
    removed.map(|()| &kept | &claimed)
}

/// Splits manifests into batches of at most `most_bytes`. A larger manifest is a batch by itself.
fn batches(mut manifests: &[(Version, Vec<Entry>)], most_bytes: u64) -> Vec<&[(Version, Vec<Entry>)]> {
    let mut batches = Vec::new();
    while !manifests.is_empty() {
        let mut bytes = 0u64;
        let fits = |(_, files): &&(Version, Vec<Entry>)| {
            bytes = files.iter().map(|file| file.size_bytes).fold(bytes, u64::saturating_add);
            bytes <= most_bytes
        };
        let batch;
        (batch, manifests) = manifests.split_at(manifests.iter().take_while(fits).count().max(1));
        batches.push(batch);
    }
    batches
}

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
        let started = table.clock().now();
        let store = table.store().clone();
        let delete = async move |paths: Vec<String>| store.delete(&paths).await;
        workers.map(at_once, paths.chunks(batch_length).map(<[_]>::to_vec).collect(), delete).await?;
        if let Some(per_second) = per_second {
            let elapsed = table.clock().now().duration_since(started).unwrap_or_default();
            let share = Duration::from_secs_f64(paths.len() as f64 / per_second as f64);
            table.clock().pause(share.saturating_sub(elapsed)).await;
        }
    }
    Ok(())
}
