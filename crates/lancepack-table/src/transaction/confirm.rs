//! Makes sure that a manifest which was just created has become a part of the history of the table that was read.
//!
//! A successful conditional put does not prove that. A table can be dropped and created again, and then its version
//! numbers repeat. A cleanup frees the numbers of old versions, so a slow writer can win a race that is long over.
//! Manifests do not name their parents, so the proof has to come from their content.

use std::collections::BTreeSet;

use lancepack_rows::FragmentId;

use super::Evidence;
use crate::history::{Change, VersionSummary};
use crate::{Conflict, Error, Fragment, Result, Snapshot, VersionListing};

enum Verdict {
    Committed,
    /// The manifest landed in another table, and has been removed again.
    Withdrawn,
    Unproven,
}

/// Checks the manifest that was just created as `ours`, on top of `base` unless it is a table's first.
pub(super) async fn confirm(base: Option<&Snapshot>, ours: &Snapshot, evidence: &mut impl Evidence) -> Result<()> {
    match judge(base, ours, evidence).await {
        Ok(Verdict::Committed) => Ok(()),
        Ok(Verdict::Withdrawn) => Err(Error::conflict(ours.version(), Conflict::TableReplaced)),
        Ok(Verdict::Unproven) => Err(Error::commit_unknown(
            ours.version(),
            "later versions do not show it, so a cleanup may have freed its number, or the table been replaced",
        )),
        Err(error) => Err(Error::commit_unknown(ours.version(), error)),
    }
}

async fn judge(base: Option<&Snapshot>, ours: &Snapshot, evidence: &mut impl Evidence) -> Result<Verdict> {
    let table = ours.table();
    let mut listing = table.newest_versions().await?;
    let mut was_dropped = false;
    match base {
        // This is the usual case, in which the listing is the only request.
        Some(base) if base.is_shown_by(&listing) => {
            table.remember_fingerprint(base.version(), Some(base.fingerprint()))
        }
        Some(base) => {
            was_dropped = was_table_dropped(base, ours).await?;
            if was_dropped || !listing.is_complete {
                listing = VersionListing::complete(table.store()).await?;
            }
        }
        None => {}
    }
    let mut later: BTreeSet<_> = listing.attached().filter(|later| *later > ours.version()).collect();
    // The listing may lack the next version, if that was only staged then.
    if table.protocol().keeps_record() && !later.is_empty() {
        later.insert(ours.version().next());
    }
    match (was_dropped, later.is_empty()) {
        // A cleanup never removes the latest version, so a number that it has freed always has later ones.
        (false, true) => {
            ours.note_seen_as_latest();
            return Ok(Verdict::Committed);
        }
        (true, true) => {
            table.store().delete(&[table.manifest_path(ours.version())]).await?;
            return Ok(Verdict::Withdrawn);
        }
        (true, false) => return Ok(Verdict::Unproven),
        (false, false) => {}
    }
    for version in later {
        let Some(manifest) = table.stored_manifest(version).await? else { continue };
        let is_successor = is_successor(&*table.summarise(version, &manifest.bytes).await?, ours);
        let later = Snapshot::decode(table, version, &manifest, Some(ours)).await?;
        let is_visible = evidence.is_visible_in(&later, is_successor).await?;
        return Ok(if is_visible { Verdict::Committed } else { Verdict::Unproven });
    }
    Ok(Verdict::Unproven)
}

/// Whether everything of the table that was read is gone, except for our manifest.
///
/// The base was last seen after our transaction file was written, so any drop since then has taken that file too.
async fn was_table_dropped(base: &Snapshot, ours: &Snapshot) -> Result<bool> {
    let transaction = format!("_transactions/{}", ours.record.transaction_file);
    Ok(!ours.table().store().exists(&transaction).await?
        && !base.is_stored().await?
        && !has_own_data_file(ours).await?
        && ours.is_stored().await?)
}

/// Whether the version has a data file under the table's own directory, and the first such file exists.
async fn has_own_data_file(snapshot: &Snapshot) -> Result<bool> {
    match snapshot.fragments().iter().flat_map(Fragment::files).find(|file| file.base_id.is_none()) {
        Some(file) => Ok(snapshot.table().store().exists(&file.path_in_table()).await?),
        None => Ok(false),
    }
}

/// Whether the fragments of `next` are those of `ours`, changed as its transaction says and in no other way.
fn is_successor(next: &VersionSummary, ours: &Snapshot) -> bool {
    let our_ids = ours.fragment_ids();
    let was_removed = |id: u32| match &next.change {
        Change::Emptied(ids) => ids.contains(id),
        change => change.rewrote(FragmentId(id)),
    };
    next.version == ours.version().next()
        && next.max_fragment_id >= ours.max_fragment_id()
        && next.fragment_ids.difference_len(&our_ids) == next.added_fragments
        && (our_ids - &next.fragment_ids).iter().all(was_removed)
}
