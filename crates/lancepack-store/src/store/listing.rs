//! Lists the files and the directories of a store.

use futures::TryStreamExt;

use super::Store;
use crate::entry::Entries;
use crate::{ETag, Entry, Result, disk};

impl Store {
    /// Every file at any depth under `directory`, which need not exist.
    pub async fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.list_until(directory, |_| false).await
    }

    /// Lists like [`list`](Self::list), but asks an object store for no further page once the entries so far are
    /// `enough`.
    pub async fn list_until(&self, directory: &str, enough: impl Fn(&[Entry]) -> bool) -> Result<Vec<Entry>> {
        let prefix = self.resolve(directory)?;
        let mut entries = Entries::within(self.options().budget);
        if let Some((root, directory)) = self.on_disk(&self.root).zip(self.on_disk(&prefix)) {
            disk::list(&root, &directory, &mut entries)?;
            return entries.finish(&self.describe(&prefix));
        }
        let mut listing = self.backend.objects.list(Some(&prefix));
        while !enough(&entries.kept)
            && let Some(meta) = listing.try_next().await.map_err(|error| self.failure(&prefix, error))?
        {
            entries.push(Entry {
                path: self.relative(&meta.location),
                size_bytes: meta.size,
                modified: meta.last_modified.into(),
                etag: ETag::parse(meta.e_tag),
            });
        }
        entries.finish(&self.describe(&prefix))
    }

    /// The names of the files and directories directly inside `directory`, which need not exist.
    pub async fn names(&self, directory: &str) -> Result<Vec<String>> {
        let prefix = self.resolve(directory)?;
        if let Some(directory) = self.on_disk(&prefix) {
            return disk::names(&directory);
        }
        let listing = self.backend.objects.list_with_delimiter(Some(&prefix));
        let listing = listing.await.map_err(|error| self.failure(&prefix, error))?;
        let paths = listing.objects.into_iter().map(|meta| meta.location).chain(listing.common_prefixes);
        Ok(paths.filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// The names of the directories directly inside this one, which need not exist.
    pub async fn directories(&self) -> Result<Vec<String>> {
        Ok(self.directories_and_marker("").await?.0)
    }

    /// The [directories](Self::directories), and whether a file named `marker` lies beside them.
    pub async fn directories_and_marker(&self, marker: &str) -> Result<(Vec<String>, bool)> {
        if let Some(directory) = self.on_disk(&self.root) {
            return Ok((disk::directories(&directory)?, directory.join(marker).is_file()));
        }
        let listing = self.backend.objects.list_with_delimiter(Some(&self.root));
        let listing = listing.await.map_err(|error| self.failure(&self.root, error))?;
        let directories = listing.common_prefixes.iter().filter_map(|path| path.filename().map(str::to_owned));
        Ok((directories.collect(), listing.objects.iter().any(|file| file.location.filename() == Some(marker))))
    }
}
