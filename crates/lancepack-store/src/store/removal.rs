//! Removes the files of a store, and makes sure that they are gone.

use std::collections::HashSet;
use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::Store;
use crate::{Error, Result, disk, system};

impl Store {
    /// Removes files. A file that is already gone is no error.
    pub async fn delete(&self, paths: &[String]) -> Result<()> {
        self.delete_resolved(paths.iter().map(|path| self.resolve(path)).collect::<Result<_>>()?).await
    }

    pub(crate) async fn delete_resolved(&self, paths: Vec<Path>) -> Result<()> {
        let is_failure = |error: &Error| !matches!(error, Error::Missing { .. });
        if self.is_local() {
            let errors = Vec::from_iter(paths.iter().filter_map(|path| self.delete_on_disk(path).err()));
            return errors.into_iter().find(is_failure).map_or(Ok(()), Err);
        }
        let deletions = self.backend.objects.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
        let mut deleted = HashSet::new();
        for outcome in deletions.collect::<Vec<_>>().await {
            match outcome.map_err(|error| self.failure(&self.root, error)) {
                Ok(path) => _ = deleted.insert(path),
                Err(error) if is_failure(&error) => return Err(error),
                Err(_) => {}
            }
        }
        // "Not found" may be about a file, or about the whole request: a store that cannot delete in bulk answers so.
        let unconfirmed = stream::iter(paths.into_iter().filter(move |path| !deleted.contains(path)));
        unconfirmed.map(Ok).try_for_each_concurrent(self.concurrency(1), |path| self.check_is_gone(path)).await
    }

    /// Starts work that nobody can await, such as aborting an upload that has been dropped.
    pub(crate) fn tidy_up_later(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let mut tidying = self.backend.tidying.lock().expect("nothing panics under the lock");
            tidying.retain(|earlier| !earlier.is_finished());
            tidying.push(runtime.spawn(crate::run::in_current_run(work)));
        }
    }

    /// Waits for the work of [`tidy_up_later`](Self::tidy_up_later), which the end of the process would cut off.
    pub(crate) async fn tidied_up(&self) {
        let tidying = std::mem::take(&mut *self.backend.tidying.lock().expect("nothing panics under the lock"));
        futures::future::join_all(tidying).await;
    }

    async fn check_is_gone(&self, path: Path) -> Result<()> {
        match self.backend.objects.head(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failure(&path, error)),
            Ok(_) => {
                let cause = "the store answered \"not found\" to its deletion, and still has it; if the store cannot \
                             delete in bulk, give the storage option aws_disable_bulk_delete=true";
                Err(Error::Storage { file: self.describe(&path), source: cause.into() })
            }
        }
    }

    /// Removes a local file directly, since object_store refuses the names of its own unfinished uploads.
    fn delete_on_disk(&self, path: &Path) -> Result<()> {
        let file = PathBuf::from(self.describe(path));
        let removed = system::patiently(|| std::fs::remove_file(&file)).map_err(|error| disk::failure(&file, error));
        // A deeper directory belongs to one set of files, and goes with the last of them. The directories directly
        // under the root stay, since another writer may be about to use them.
        if path.parts().count() > self.root.parts().count() + 2 {
            let _ = file.parent().map(std::fs::remove_dir);
        }
        removed
    }
}
