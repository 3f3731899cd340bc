//! Where the bytes of an open file are, and the open files that the readers of one store share.

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, RwLock, Weak};

use bytes::Bytes;
use object_store::path::Path;

/// How many descriptors open files hold.
pub(crate) static OPEN_FILES: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Content {
    pub size_bytes: u64,
    pub access: Access,
}

pub(crate) enum Access {
    Memory(Bytes),
    Disk(Option<File>),
    /// A remote file, with the parts that are kept in memory, and where each starts.
    Remote(RwLock<Vec<(u64, Bytes)>>),
}

impl Drop for Content {
    fn drop(&mut self) {
        if matches!(self.access, Access::Disk(Some(_))) {
            OPEN_FILES.fetch_sub(1, Relaxed);
        }
    }
}

/// Files that never change, and that whoever opens them gets without a request for as long as their sharer has them.
#[derive(Default)]
pub(crate) struct SharedFiles(Mutex<HashMap<Path, Weak<Content>>>);

impl SharedFiles {
    pub(crate) fn get(&self, path: &Path) -> Option<Arc<Content>> {
        self.files().get(path)?.upgrade()
    }

    pub(crate) fn insert(&self, path: Path, content: &Arc<Content>) {
        let mut files = self.files();
        files.retain(|_, file| file.strong_count() > 0);
        files.insert(path, Arc::downgrade(content));
    }

    pub(crate) fn clear(&self) {
        self.files().clear();
    }

    fn files(&self) -> MutexGuard<'_, HashMap<Path, Weak<Content>>> {
        self.0.lock().expect("nothing panics under the lock")
    }
}
