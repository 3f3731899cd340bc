//! Fetches, in one round trip, the small files in a bucket that the work on indices would ask for one after another.

use std::collections::HashMap;

use futures::future::join_all;
use lancepack_store::{Source, Store};
use lancepack_table::{Fragment, IndexSegment, Snapshot};

use crate::Result;

/// A file up to this size is fetched whole. Of a larger index file only the end is, which has the metadata.
const WHOLE_BYTES: u64 = 1 << 20;
const END_BYTES: u64 = 256 << 10;
const MOST_FILES: usize = 128;
/// What an operation holds, at most, and the same as a share of its memory.
const MOST_BYTES: u64 = 32 << 20;
const MEMORY_SHARE: u64 = 64;

/// The files that one operation has fetched. None of them ever changes, so later reads of them need no request.
#[derive(Debug, Default)]
pub(crate) struct Prefetched {
    files: HashMap<String, Option<Source>>,
    bytes: u64,
}

impl Prefetched {
    /// Fetches the files of `segments`, the small data files of `read`, and the deletion files of `covered`.
    pub(crate) async fn add(
        &mut self,
        snapshot: &Snapshot,
        segments: &[&IndexSegment],
        read: &[&Fragment],
        covered: &[&Fragment],
    ) -> Result<()> {
        let store = snapshot.table().store();
        if store.is_local() {
            return Ok(());
        }
        let mut wanted: Vec<(Store, String, u64)> = Vec::new();
        for segment in segments {
            let directory = snapshot.directory_of(segment)?;
            wanted.extend(segment.files().map(|(name, bytes)| (directory.clone(), name.to_owned(), bytes)));
        }
        for fragment in read.iter().take(MOST_FILES) {
            let files = snapshot.files_of(fragment)?.files.into_iter();
            let small = files.filter_map(|file| Some((file.directory, file.path, file.size_bytes?)));
            wanted.extend(small.filter(|(.., bytes)| *bytes <= WHOLE_BYTES));
        }
        for fragment in covered.iter().filter(|fragment| fragment.deleted_rows() > 0).take(MOST_FILES) {
            let bytes = 1024 + 4 * u64::from(fragment.deleted_rows());
            wanted.extend(snapshot.deletion_file(fragment)?.map(|(store, path)| (store.clone(), path, bytes)));
        }
        let most_bytes = MOST_BYTES.min(store.options().budget.free_bytes() / MEMORY_SHARE);
        let mut fetches = Vec::new();
        for (directory, path, bytes) in wanted {
            let (name, bytes) = (directory.name_of(&path), if bytes <= WHOLE_BYTES { bytes.max(1) } else { END_BYTES });
            if fetches.len() < MOST_FILES && self.bytes + bytes <= most_bytes && !self.files.contains_key(&name) {
                self.bytes += bytes;
                // A file that cannot be fetched is asked for again by whoever needs it, who then reports the failure.
                fetches.push(async move { (name, Source::share(&directory, &path, bytes).await.ok()) });
            }
        }
        self.files.extend(join_all(fetches).await);
        Ok(())
    }
}
