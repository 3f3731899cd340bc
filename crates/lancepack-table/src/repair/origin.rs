//! Finds the compaction that wrote a data file, and so the fragments that had its rows before.

use std::collections::HashMap;

use lancepack_fragment::wire::WithUnknownFields;
use prost::Message;

use crate::manifest::proto;
use crate::{ErrorKind, Fragment, Result, Snapshot, Table, Version};

/// One group of a compaction, as its transaction lists it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Origin {
    /// The newest version from before the compaction that the table still has.
    pub before: Snapshot,
    /// The fragments that it read, with the deletions that they had then.
    pub old: Vec<Fragment>,
    /// The fragments that it wrote.
    pub new: Vec<Fragment>,
}

fn has_file(fragment: &Fragment, path: &str) -> bool {
    fragment.0.files.iter().any(|file| file.path == path)
}

impl Table {
    /// The origin of each of the data files at `paths` that a compaction among `versions` wrote, if an older one of them is
    /// left too. `versions` must be whole, and ascend.
    pub async fn origins(&self, paths: &[String], versions: &[Version]) -> Result<HashMap<String, Origin>> {
        let mut origins = HashMap::new();
        for pair in versions.windows(2).rev() {
            if origins.len() == paths.len() {
                break;
            }
            for (old, new) in self.groups_of(pair[1]).await? {
                // A fragment that only got a new id keeps its files.
                let is_written = |path: &&String| {
                    new.iter().any(|new| has_file(new, path)) && !old.iter().any(|old| has_file(old, path))
                };
                for path in paths.iter().filter(is_written) {
                    origins.insert(
                        path.clone(),
                        Origin { before: self.at(pair[0]).await?, old: old.clone(), new: new.clone() },
                    );
                }
            }
        }
        Ok(origins)
    }

    /// The old and the new fragments of each group that a version rewrote.
    async fn groups_of(&self, version: Version) -> Result<Vec<(Vec<Fragment>, Vec<Fragment>)>> {
        let transaction = match self.transaction_of(version).await {
            Err(error) if error.kind() == ErrorKind::Damaged => None,
            outcome => outcome?,
        };
        let Some(proto::Operation::Rewrite(rewrite)) = transaction.and_then(|transaction| transaction.operation) else {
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
