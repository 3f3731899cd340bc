//! Replaces several data files that hold columns of one fragment with one file. No row moves and no value changes.

use std::collections::HashMap;

use lancepack_store::Store;

use crate::manifest::{DraftManifest, proto};
use crate::transaction::{Evidence, Operation, Transaction};
use crate::{Conflict, DataFile, Error, Fragment, Result, Snapshot};

/// Some of a fragment's data files, and the one file that has all their columns.
#[derive(Debug, Clone)]
pub struct FoldedFiles {
    /// The fragment as it was read, with only those files.
    old: Fragment,
    new: DataFile,
}

impl FoldedFiles {
    /// `new` has the values of the files of `fragment` at `paths`, for every row and at the same offsets.
    pub fn new(fragment: &Fragment, paths: &[String], new: DataFile) -> Self {
        let mut old = fragment.clone();
        old.edit().files.retain(|file| paths.contains(&file.path));
        Self { old, new }
    }

    /// Whether `snapshot` has the new file.
    pub fn is_in(&self, snapshot: &Snapshot) -> bool {
        snapshot.fragment(self.old.id()).is_some_and(|fragment| fragment.files().any(|file| file.path == self.new.path))
    }

    /// The fragment of `base` with the new file, unless the old files have changed. File names are random, and
    /// rewriting a column removes it from its old file's record, so equal records mean equal values.
    fn applied_to(&self, base: &Snapshot) -> Option<Fragment> {
        let mut fragment = base.fragment(self.old.id())?.clone();
        let holds = self.old.0.files.iter().all(|file| fragment.0.files.contains(file));
        let paths: Vec<_> = self.old.files().map(|file| file.path).collect();
        fragment.replace_files(&paths, Some(&self.new));
        holds.then_some(fragment)
    }
}

impl Snapshot {
    /// Commits the `folds` whose old files are unchanged in the latest version. Fails with a conflict if there are
    /// none.
    pub async fn fold(&self, folds: &[FoldedFiles]) -> Result<Snapshot> {
        Transaction::new(self.table(), Vec::new()).commit(self, &mut Fold(folds)).await
    }
}

struct Fold<'a>(&'a [FoldedFiles]);

impl Operation for Fold<'_> {
    async fn apply(&mut self, base: &Snapshot, _: &Store) -> Result<(DraftManifest, proto::Operation)> {
        let mut described = proto::DataReplacement { replacements: Vec::new(), changes_values: Some(false) };
        let mut folded = HashMap::new();
        for fold in self.0 {
            let Some(fragment) = fold.applied_to(base) else { continue };
            let file = fragment.0.files.iter().find(|file| file.path == fold.new.path).cloned();
            described.replacements.push(proto::Replacement { fragment_id: fragment.0.id, file });
            folded.insert(fragment.id(), fragment);
        }
        if folded.is_empty() {
            let first = self.0.first().map_or(lancepack_rows::FragmentId(0), |fold| fold.old.id());
            return Err(Error::conflict(base.version(), Conflict::FragmentColumnsChanged { fragment: first }));
        }
        let mut draft = base.draft();
        for fragment in &mut draft.fragments {
            if let Some(new) = folded.remove(&fragment.id()) {
                *fragment = new;
            }
        }
        Ok((draft, proto::Operation::DataReplacement(described)))
    }
}

impl Evidence for Fold<'_> {
    async fn is_visible_in(&self, later: &Snapshot, _: bool) -> Result<bool> {
        later.has_or_replaced_any(&self.0.iter().map(|fold| fold.new.path.clone()).collect()).await
    }
}
