//! Makes sure that a commit builds on the table that was read, and that it became a part of that table's history.
//!
//! Creating a manifest if it is absent proves neither. A table can be dropped and created again, and then its version
//! numbers repeat. And a cleanup frees the names of old versions, so a slow writer can win a race that is long over.
//! Manifests do not name their parents, so both questions are answered from their content.

use std::collections::HashSet;

use prost::Message;

use crate::commit::Operation;
use crate::history::{Change, Step};
use crate::{Error, Fragment, Result, Snapshot, Table, Version, proto};

pub(crate) fn fingerprint(manifest: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, manifest)
}

pub(crate) fn replaced(version: Version) -> Error {
    Error::Conflict { version, reason: "the table is no longer the one that was read".into() }
}

impl Table {
    /// The fingerprint of what the store now holds as `version`, if anything.
    pub(crate) async fn stored_fingerprint(&self, version: Version) -> Result<Option<u64>> {
        match self.manifest_bytes(version).await {
            Err(Error::NoSuchVersion { .. }) => Ok(None),
            bytes => Ok(Some(fingerprint(&bytes?))),
        }
    }

    /// Fails unless a client that has `manifest` open, as Lance serialises it, is on this table's own history.
    /// Returns the manifest's version.
    #[doc(hidden)]
    pub async fn check_open_manifest(&self, manifest: &[u8]) -> Result<Version> {
        let uri = self.store().uri();
        let theirs = proto::ManifestIdentity::decode(manifest).map_err(|error| Error::damaged(&uri, error))?;
        let version = Version(theirs.version);
        let (ours, is_same_version) = match self.at(version).await {
            Err(Error::NoSuchVersion { .. }) => (self.latest().await?, false),
            found => (found?, true),
        };
        let is_same_table = match is_same_version {
            true => ours.0.record.timestamp == theirs.timestamp,
            false => version < ours.version(),
        };
        let open = match theirs.branch {
            branch if branch.as_deref() != ours.branch() => format!("branch {:?}", branch.as_deref().unwrap_or("main")),
            _ if !is_same_table => "a table that is not, or is no longer, at that location".to_owned(),
            _ => return Ok(version),
        };
        Err(Error::OtherHistory { uri, open })
    }
}

impl Snapshot {
    /// Whether the store still holds this very version. After a cleanup it does not, nor in a table created anew.
    pub async fn is_stored(&self) -> Result<bool> {
        Ok(self.table().stored_fingerprint(self.version()).await? == Some(self.fingerprint()))
    }

    /// Fails unless `latest` is this version, or a later one of the same table.
    pub(crate) async fn check_leads_to(&self, latest: &Self) -> Result<()> {
        let leads = match self.table().stored_fingerprint(self.version()).await? {
            Some(stored) => stored == self.fingerprint() && latest.version() >= self.version(),
            // It has been cleaned up. The names of data files are random, so two tables have none in common.
            None => {
                let paths: HashSet<_> =
                    self.fragments().iter().flat_map(Fragment::files).map(|file| file.path).collect();
                let mut later = latest.fragments().iter().flat_map(Fragment::files);
                latest.version() > self.version() && later.any(|file| paths.contains(&file.path))
            }
        };
        if leads { Ok(()) } else { Err(replaced(latest.version())) }
    }

    /// Whether the first data file under the table's own directory exists. Without one, nothing says that it does.
    async fn has_its_data(&self) -> Result<bool> {
        let own = self.fragments().iter().flat_map(Fragment::files).find(|file| file.base_id.is_none());
        match own {
            Some(file) => Ok(self.table().store().exists(&format!("data/{}", file.path)).await?),
            None => Ok(false),
        }
    }

    /// Whether the fragments of `next` are these, changed as its transaction says and in no other way.
    fn is_followed_by(&self, next: &Step) -> bool {
        let ours = self.fragment_ids();
        let is_retired = |id: u32| match &next.change {
            Change::Emptied(ids) => ids.contains(id),
            Change::Rewrote(retired) => retired.contains_key(&id),
            _ => false,
        };
        next.version == self.version().next()
            && next.max_fragment_id >= self.max_fragment_id()
            && next.fragment_ids.difference_len(&ours) == next.added_fragments
            && (ours - &next.fragment_ids).iter().all(is_retired)
    }
}

/// Checks the manifest that was just created as `ours`, on top of `base` unless it is a table's first.
pub(crate) async fn confirm(base: Option<&Snapshot>, ours: &Snapshot, operation: &mut impl Operation) -> Result<()> {
    let unknown = |cause: String| Error::CommitUnknown { version: ours.version(), cause };
    match judge(base, ours, operation).await {
        Ok(Verdict::Committed) => Ok(()),
        Ok(Verdict::Withdrawn) => Err(replaced(ours.version())),
        Ok(Verdict::Unproven) => Err(unknown(
            "later versions do not show it, so a cleanup may have freed its number, or the table been replaced".into(),
        )),
        Err(error) => Err(unknown(error.to_string())),
    }
}

enum Verdict {
    Committed,
    /// It landed in another table, and has been removed again.
    Withdrawn,
    Unproven,
}

async fn judge(base: Option<&Snapshot>, ours: &Snapshot, operation: &mut impl Operation) -> Result<Verdict> {
    let table = ours.table();
    // The base was last checked after our transaction file was written, so any drop since has taken that file too.
    let transaction = format!("_transactions/{}", ours.0.record.transaction_file);
    let was_dropped = match base {
        Some(base) if !table.store().exists(&transaction).await? => {
            !base.is_stored().await? && !ours.has_its_data().await? && ours.is_stored().await?
        }
        _ => false,
    };
    let versions = table.versions().await?;
    let later: Vec<_> = versions.into_iter().filter(|later| *later > ours.version() && !later.is_detached()).collect();
    match (was_dropped, later.is_empty()) {
        // A cleanup never removes the latest version, so a number that it has freed has later ones.
        (false, true) => return Ok(Verdict::Committed),
        (true, true) => {
            table.store().delete(&[table.manifest_path(ours.version())]).await?;
            return Ok(Verdict::Withdrawn);
        }
        (true, false) => return Ok(Verdict::Unproven),
        (false, false) => {}
    }
    for version in later {
        let bytes = match table.manifest_bytes(version).await {
            Err(Error::NoSuchVersion { .. }) => continue,
            bytes => bytes?,
        };
        let follows = ours.is_followed_by(&*table.note_step(version, &bytes).await?);
        let is_shown = operation.is_shown_by(&Snapshot::decode(table, version, &bytes).await?, follows).await?;
        return Ok(if is_shown { Verdict::Committed } else { Verdict::Unproven });
    }
    Ok(Verdict::Unproven)
}
