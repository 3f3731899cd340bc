//! Finds the compaction that wrote a data file, and so the fragments that had its rows before.

use std::collections::HashMap;

use lancepack_core::ErrorKind;
use lancepack_core::wire::WithUnknownFields;
use lancepack_rows::FragmentId;
use prost::Message;

use crate::manifest::proto;
use crate::transaction::IdCheck;
use crate::{Fragment, Result, Snapshot, Table, Version};

/// One group of a compaction, as its transaction lists it.
#[derive(Debug, Clone)]
pub struct Origin {
    /// The newest version from before the compaction that the table still has.
    pub before: Snapshot,
    /// The fragments that the compaction read, with the deletions that they had then.
    pub old: Vec<Fragment>,
    /// The fragments that the compaction wrote.
    pub new: Vec<Fragment>,
    /// The release of lancepack that committed the compaction, unless another program did.
    pub lancepack_release: Option<String>,
    /// Whether only columns moved between files, and each row kept its place.
    is_fold: bool,
}

impl Origin {
    /// Whether the rewrite is known to be a compaction, which keeps rows in order unless its file names show a sort.
    ///
    /// Any program can commit a rewrite, with the rows in any order. Only a compaction reserves its fragment ids first.
    pub async fn is_compaction(&self) -> Result<bool> {
        if self.lancepack_release.is_some() || self.is_fold {
            return Ok(true);
        }
        match async { IdCheck::new(self.new.iter().map(Fragment::id))?.check(&self.before).await }.await {
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Memory | ErrorKind::Cancelled) => {
                Err(error)
            }
            outcome => Ok(outcome.is_ok()),
        }
    }
}

fn has_file(fragment: &Fragment, path: &str) -> bool {
    fragment.0.files.iter().any(|file| file.path == path)
}

impl Table {
    /// The origin of each data file at `paths` that a compaction among `versions` wrote. The version before the
    /// compaction must be among `versions` too. `versions` must be readable, and ascend.
    pub async fn origins(&self, paths: &[String], versions: &[Version]) -> Result<HashMap<String, Origin>> {
        let mut origins = HashMap::new();
        for pair in versions.windows(2).rev() {
            if origins.len() == paths.len() {
                break;
            }
            let folds = self.folds_of(pair[0], pair[1]).await?;
            let is_fold = !folds.is_empty();
            for (old, new) in [self.groups_of(pair[1]).await?, folds].concat() {
                // A fragment that only got a new id keeps its files.
                let is_written = |path: &&String| {
                    new.iter().any(|new| has_file(new, path)) && !old.iter().any(|old| has_file(old, path))
                };
                for path in paths.iter().filter(is_written) {
                    let writer = self.at(pair[1]).await?.record.writer.clone();
                    let lancepack_release =
                        writer.filter(|writer| writer.library == "lancepack").map(|writer| writer.version);
                    let before = self.at(pair[0]).await?;
                    let origin = Origin { before, old: old.clone(), new: new.clone(), lancepack_release, is_fold };
                    origins.insert(path.clone(), origin);
                }
            }
        }
        Ok(origins)
    }

    /// The fragments whose files `version` folded, each as it is in `before` and in `version`. A fold keeps deleted
    /// rows too.
    async fn folds_of(&self, before: Version, version: Version) -> Result<Vec<(Vec<Fragment>, Vec<Fragment>)>> {
        let Some(proto::Operation::DataReplacement(fold)) = self.operation_of(version).await? else {
            return Ok(Vec::new());
        };
        // A version in between may have written a column again.
        if fold.changes_values != Some(false) || before.next() != version {
            return Ok(Vec::new());
        }
        let snapshots = [self.at(before).await?, self.at(version).await?];
        let both = |replacement: &proto::Replacement| {
            let [old, new] = snapshots.each_ref().map(|each| each.fragment(FragmentId(replacement.fragment_id as u32)));
            let mut old = old?.clone();
            old.edit().deletions = None;
            Some((vec![old], vec![new?.clone()]))
        };
        Ok(fold.replacements.iter().filter_map(both).collect())
    }

    /// What a version did, unless its transaction is lost or damaged.
    async fn operation_of(&self, version: Version) -> Result<Option<proto::Operation>> {
        match self.transaction_of(version).await {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            outcome => Ok(outcome?.and_then(|transaction| transaction.operation)),
        }
    }

    /// The old and the new fragments of each group that a version rewrote.
    pub(crate) async fn groups_of(&self, version: Version) -> Result<Vec<(Vec<Fragment>, Vec<Fragment>)>> {
        let Some(proto::Operation::Rewrite(rewrite)) = self.operation_of(version).await? else {
            return Ok(Vec::new());
        };
        let fragment = |record| Fragment::from_record(record, "").ok();
        let decode = |group: proto::RewriteGroup| {
            let old = group.old.iter().map(|bytes| fragment(WithUnknownFields::decode(&bytes[..]).ok()?));
            Some((old.collect::<Option<_>>()?, group.new.into_iter().map(fragment).collect::<Option<_>>()?))
        };
        Ok(rewrite.groups.into_iter().filter_map(decode).collect())
    }
}
