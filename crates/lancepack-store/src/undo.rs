//! Remembers the files that a job writes, so that they can be removed if it fails.

use crate::{Result, Store};

/// The files that have been written through one handle to a directory. Clones share the list.
#[derive(Debug, Clone)]
pub struct UndoLog {
    store: Store,
}

impl UndoLog {
    /// An empty log for files in `store`.
    pub fn new(store: &Store) -> Self {
        Self { store: store.recording_new_files() }
    }

    /// The handle whose new files are logged, as are those of its [children](Store::child).
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Logs a file that is written in some other way, such as by [`Store::put_if_absent`].
    pub fn add(&self, path: &str) -> Result<()> {
        self.store.resolve_new(path).map(drop)
    }

    /// The paths of the logged files. Whoever takes them is now responsible for removing the files.
    pub fn into_paths(self) -> Vec<String> {
        self.store.take_new_files().iter().map(|path| self.store.relative(path)).collect()
    }

    /// Removes the logged files, waits until the unfinished uploads among them have been aborted, and empties the log.
    ///
    /// Failures are ignored: a file that stays is harmless, since nothing refers to it, and a cleanup removes it later.
    pub async fn roll_back(&self) {
        let _ = tokio::join!(self.store.tidied_up(), self.store.delete_resolved(self.store.take_new_files()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_files_that_were_logged_are_removed() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().to_str().unwrap(), &Default::default()).unwrap();
        let undo = UndoLog::new(&store);
        store.put("theirs", "x").await.unwrap();
        undo.store().put_if_absent("published", "x").await.unwrap();
        undo.store().child("data").unwrap().put("ours", "x").await.unwrap();
        undo.add("never written").unwrap();
        undo.roll_back().await;

        store.put("data/ours", "a later writer's").await.unwrap();
        undo.roll_back().await;
        let mut left: Vec<_> = store.list("").await.unwrap().into_iter().map(|entry| entry.path).collect();
        left.sort();
        assert_eq!(left, ["data/ours", "published", "theirs"]);
    }
}
