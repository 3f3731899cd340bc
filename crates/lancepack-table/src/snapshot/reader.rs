//! Reads many versions one after another.

use futures::stream::{self, BoxStream, StreamExt};

use super::Snapshot;
use crate::table::StoredManifest;
use crate::{Result, Table, Version};

/// How many manifests may be on their way from an object store.
const MANIFESTS_AHEAD: usize = 8;

/// Reads versions in turn. Neighbouring versions share most of their fragments, and each is decoded only once.
pub struct VersionReader {
    table: Table,
    manifests: BoxStream<'static, (Version, Result<StoredManifest>)>,
    previous: Option<Snapshot>,
}

impl Table {
    /// Starts to read `versions`, in the given order.
    pub fn read_versions(&self, versions: Vec<Version>) -> VersionReader {
        let table = self.clone();
        let fetch = move |version| {
            let table = table.clone();
            async move { (version, table.required_manifest(version).await) }
        };
        let ahead = if self.store().is_local() { 1 } else { MANIFESTS_AHEAD };
        let manifests = stream::iter(versions).map(fetch).buffered(ahead).boxed();
        VersionReader { table: self.clone(), manifests, previous: None }
    }
}

impl VersionReader {
    /// The next version, with what [`Table::at`] would return for it.
    pub async fn next(&mut self) -> Option<(Version, Result<Snapshot>)> {
        let (version, manifest) = self.manifests.next().await?;
        let outcome = match manifest {
            Ok(stored) => {
                Snapshot::decode(&self.table.without_history(), version, &stored, self.previous.as_ref()).await
            }
            Err(error) => Err(error),
        };
        if let Ok(snapshot) = &outcome {
            self.previous = Some(snapshot.clone());
        }
        Some((version, outcome))
    }
}
