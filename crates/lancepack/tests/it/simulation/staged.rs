//! A committer that works as DynamoDB's does: it stages the manifest, claims the version in a record, and only then
//! gives the manifest its usual name. Whoever reads a claimed version finishes that commit.

use async_trait::async_trait;
use bytes::Bytes;
use lancepack_core::Error as FileError;
use lancepack_table::{
    Committer, Error, ManifestDirectory, PlainCommitter, Publication, Result, Version, VersionListing,
};

use super::store::{Claim, Connection};

#[derive(Debug)]
pub(super) struct StagedCommitter(pub Connection);

impl StagedCommitter {
    /// One request to the record, which may fail before or after it takes effect.
    async fn ask<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let reply = self.0.request(async { Ok(work.await) }).await;
        Ok(reply.map_err(|error| FileError::Storage { file: "the record".into(), source: error.into() })?)
    }

    async fn claim_of(&self, version: Version) -> Result<Option<Claim>> {
        self.ask(async { self.0.world.record.lock().unwrap().get(&version).cloned() }).await
    }

    async fn finish(&self, manifests: &ManifestDirectory, version: Version, claim: Claim) -> Result<()> {
        if claim.is_finished {
            return Ok(());
        }
        let store = manifests.store();
        match store.read(&claim.staged).await {
            // Another process has finished the commit meanwhile.
            Err(FileError::Missing { .. }) => return Ok(()),
            bytes => store.put(&manifests.path_of(version), bytes?).await?,
        }
        self.ask(async { self.0.world.record.lock().unwrap().get_mut(&version).unwrap().is_finished = true }).await?;
        Ok(store.delete(&[claim.staged]).await?)
    }
}

#[async_trait]
impl Committer for StagedCommitter {
    async fn latest(&self, manifests: &ManifestDirectory) -> Result<VersionListing> {
        let last = async { self.0.world.record.lock().unwrap().last_key_value().map(|(v, claim)| (*v, claim.clone())) };
        let Some((version, claim)) = self.ask(last).await? else { return PlainCommitter.latest(manifests).await };
        self.finish(manifests, version, claim).await.map(|()| VersionListing::only(version))
    }

    async fn locate(&self, manifests: &ManifestDirectory, version: Version) -> Result<String> {
        if let Some(claim) = self.claim_of(version).await? {
            self.finish(manifests, version, claim).await?;
        }
        Ok(manifests.path_of(version))
    }

    async fn publish(&self, manifests: &ManifestDirectory, version: Version, manifest: Bytes) -> Result<Publication> {
        let (store, path, world) = (manifests.store(), manifests.path_of(version), &self.0.world);
        let ours = Claim { staged: format!("{path}-{}", store.options().environment.uuid()), is_finished: false };
        store.put(&ours.staged, manifest.clone()).await?;
        let claim = async {
            let winner = world.record.lock().unwrap().entry(version).or_insert(ours.clone()).clone();
            if winner.staged == ours.staged {
                world.archive_file(&path.clone().into(), manifest.into(), &self.0).await;
            }
            winner
        };
        let winner = match self.ask(claim).await {
            Ok(winner) => winner,
            Err(error) => self.claim_of(version).await.ok().flatten().ok_or(Error::commit_unknown(version, error))?,
        };
        if winner.staged != ours.staged {
            return Ok(store.delete(&[ours.staged]).await.map(|()| Publication::Lost)?);
        }
        // The version is committed now. If this fails, the next reader finishes it.
        let _ = self.finish(manifests, version, winner).await;
        Ok(Publication::Won(None))
    }
}
