//! Notes what an erasure has yet to remove, so that the next one can finish the job after a kill.
//!
//! Manifests are removed before files. Once they are gone, nothing else would tell which files have traces. The notes
//! have the names of files and the numbers of versions, and no value.

use std::collections::BTreeSet;
use std::time::SystemTime;

use lancepack_core::Error as FileError;
use lancepack_store::Store;
use lancepack_table::{Table, Version};
use serde::{Deserialize, Serialize};

use crate::Result;

const DIRECTORY: &str = ".lance-erasing";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Doomed {
    /// The branch, the number and the fingerprint of each version.
    pub versions: BTreeSet<(Option<String>, Version, u64)>,
    /// The files with traces, each by the part of its name that identifies it wherever it is.
    pub files: BTreeSet<String>,
    /// Likewise all files of the versions, which go unless another version needs them.
    pub named: BTreeSet<String>,
}

impl Doomed {
    fn extend(&mut self, more: Self) {
        self.versions.extend(more.versions);
        self.files.extend(more.files);
        self.named.extend(more.named);
    }
}

pub(super) struct Journal {
    directory: Store,
    notes: Vec<String>,
    pub doomed: Doomed,
    /// When the oldest unfinished erasure began, unless that is this one.
    pub unfinished_since: Option<SystemTime>,
}

impl Journal {
    pub(super) async fn read(main: &Table) -> Result<Self> {
        let directory = main.store().child(DIRECTORY)?;
        let entries = directory.list("").await?;
        let unfinished_since = entries.iter().map(|entry| entry.modified).min();
        let notes = Vec::from_iter(entries.into_iter().map(|entry| entry.path));
        let mut doomed = Doomed::default();
        for note in Vec::from_iter(notes.iter().filter(|note| note.ends_with(".json"))) {
            let noted = serde_json::from_slice(&directory.read(note).await?)
                .map_err(|error| FileError::damaged(directory.name_of(note), error))?;
            doomed.extend(noted);
        }
        Ok(Self { directory, notes, doomed, unfinished_since })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    /// Writes a note, unless `more` has nothing new. An empty journal gets one in any case, for its time.
    pub(super) async fn add(&mut self, more: Doomed) -> Result<()> {
        let Doomed { versions, files, named } = &self.doomed;
        let new =
            Doomed { versions: &more.versions - versions, files: &more.files - files, named: &more.named - named };
        if new != Doomed::default() || self.is_empty() {
            let note = format!("{}.json", self.directory.options().environment.uuid());
            self.directory.put(&note, serde_json::to_vec(&new).expect("it has only plain values")).await?;
            self.notes.push(note);
            self.doomed.extend(new);
        }
        Ok(())
    }

    pub(super) async fn close(self) -> Result<()> {
        Ok(self.directory.delete(&self.notes).await?)
    }
}
