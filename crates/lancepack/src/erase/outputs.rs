//! The files that an erasure has written. Several versions share them, so no single commit can own them.

use std::collections::HashMap;

use lancepack_core::ErrorKind;
use lancepack_store::UndoLog;

use crate::Result;

#[derive(Default)]
pub(super) struct Outputs {
    /// What no version names yet, by the name of the data file or the index segment.
    uncommitted: HashMap<String, UndoLog>,
    /// What the version in the making names.
    in_use: Vec<String>,
    /// How many data files have been written.
    pub files: u64,
    /// The size of those, and of the index segments.
    pub bytes: u64,
}

impl Outputs {
    pub(super) fn add(&mut self, name: &str, files: UndoLog) {
        self.uncommitted.insert(name.to_owned(), files);
    }

    pub(super) fn note_use(&mut self, name: &str) {
        self.in_use.push(name.to_owned());
    }

    /// Ends the version in the making, and passes its `outcome` on. Its files stay for good if it may have landed.
    pub(super) fn settle<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let used = std::mem::take(&mut self.in_use);
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::CommitUnknown) {
            used.iter().for_each(|name| drop(self.uncommitted.remove(name)));
        }
        outcome
    }

    pub(super) async fn remove_uncommitted(&mut self) {
        for files in Vec::from_iter(std::mem::take(&mut self.uncommitted).into_values()) {
            files.roll_back().await;
        }
    }
}
