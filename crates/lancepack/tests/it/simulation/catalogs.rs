//! A lock, DynamoDB and two kinds of namespace, which decide commits over the same faulty connection as the store's.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use lancepack::catalog::{
    CommitLock, Failure, FailureKind, HeldLock, LockCommitter, Record, Recorded, StagedCommitter,
};
use lancepack::object_store::ObjectStoreExt;
use lancepack_core::Cause;
use lancepack_table::{Committer, ManifestDirectory, PlainCommitter, Protocol, Store, Version};
use tokio::sync::OwnedMutexGuard;

use super::store::Connection;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Decider {
    PlainPut,
    Lock,
    DynamoDb,
    /// A namespace that moves each staged manifest to its usual name.
    FinishingNamespace,
    /// A namespace that names the staged manifests for good.
    StagingNamespace,
}

impl Decider {
    /// Half of the seeds commit by plain puts.
    pub(super) fn of_seed(seed: u64) -> Self {
        let others = [Self::Lock, Self::DynamoDb, Self::FinishingNamespace, Self::StagingNamespace];
        others.get(seed as usize / 2 % 8).copied().unwrap_or(Self::PlainPut)
    }

    pub(super) fn committer(self, connection: &Connection) -> Arc<dyn Committer> {
        let service = Service { decider: self, connection: connection.clone() };
        match self {
            Self::PlainPut => Arc::new(PlainCommitter),
            Self::Lock => Arc::new(LockCommitter(Arc::new(service))),
            _ => Arc::new(StagedCommitter::new(service)),
        }
    }
}

#[derive(Debug, Clone)]
struct Service {
    decider: Decider,
    connection: Connection,
}

fn unanswered(error: lancepack::object_store::Error) -> Failure {
    Failure::new(FailureKind::Unavailable, error)
}

impl Service {
    /// One request, which may fail before or after it takes effect.
    async fn ask<T>(&self, work: impl FnOnce(&mut super::store::Versions) -> T) -> Result<T, Failure> {
        let work = async { Ok(work(&mut self.connection.world.record.lock().unwrap())) };
        self.connection.request(work).await.map_err(unanswered)
    }

    async fn serve_claim(self, mut claim: Recorded) -> Result<Recorded, Failure> {
        let world = &self.connection.world;
        let is_free = match (self.decider, world.record.lock().unwrap()) {
            (Decider::DynamoDb, record) => !record.contains_key(&claim.version),
            (_, record) => record.keys().next_back().is_none_or(|latest| latest.0 + 1 == claim.version.0),
        };
        if !is_free {
            return Err(Failure::new(FailureKind::Taken, "the version is taken"));
        }
        let usual = ManifestDirectory::unstaged(&claim.path).expect("nobody commits by a plain put").to_owned();
        let staged = world.live.get(&claim.path.clone().into()).await.expect("a claim's manifest stays staged");
        world.archive_file(&usual.clone().into(), staged.bytes().await.unwrap().into(), &self.connection).await;
        if self.decider == Decider::FinishingNamespace {
            world.live.rename(&claim.path.into(), &usual.clone().into()).await.unwrap();
            claim.path = usual;
        }
        world.record.lock().unwrap().insert(claim.version, claim.clone());
        Ok(claim)
    }
}

#[async_trait]
impl Record for Service {
    fn protocol(&self) -> Protocol {
        if self.decider == Decider::DynamoDb {
            Protocol::DynamoDb { table: "commits".into() }
        } else {
            Protocol::Namespace
        }
    }

    async fn latest(&self, _: &Store) -> Result<Option<Recorded>, Failure> {
        self.ask(|record| record.values().next_back().cloned()).await
    }

    async fn get(&self, _: &Store, version: Version) -> Result<Option<Recorded>, Failure> {
        self.ask(|record| record.get(&version).cloned()).await
    }

    async fn claim(&self, _: &ManifestDirectory, claim: &Recorded) -> Result<Recorded, Failure> {
        // A store in memory never makes its caller wait, so no other request sees the claim half done.
        let work = tokio::task::unconstrained(self.clone().serve_claim(claim.clone()));
        self.connection.write(true, work).await.map_err(unanswered)?
    }

    async fn repoint(&self, _: &Store, recorded: &Recorded) -> Result<(), Failure> {
        match self.decider {
            Decider::DynamoDb => self.ask(|record| _ = record.insert(recorded.version, recorded.clone())).await,
            _ => Err(Failure::new(FailureKind::Unsupported, "a namespace cannot repoint")),
        }
    }

    async fn forget(&self, _: &Store, versions: &[Range<Version>]) -> Result<(), Failure> {
        let stays = |version: &Version| !versions.iter().any(|range| range.contains(version));
        match self.decider {
            Decider::DynamoDb => Err(Failure::new(FailureKind::Unsupported, "DynamoDB's rows stay")),
            _ => self.ask(|record| record.retain(|version, _| stays(version))).await,
        }
    }
}

struct Held {
    connection: Connection,
    guard: OwnedMutexGuard<()>,
}

#[async_trait]
impl CommitLock for Service {
    async fn acquire(&self, _: Version) -> Result<Option<Box<dyn HeldLock>>, Cause> {
        let guard =
            self.connection.request(async { Ok(self.connection.world.lock.clone().lock_owned().await) }).await?;
        Ok(Some(Box::new(Held { connection: self.connection.clone(), guard })))
    }
}

#[async_trait]
impl HeldLock for Held {
    async fn release(self: Box<Self>, _: bool) -> Result<(), Cause> {
        drop(self.guard);
        Ok(self.connection.request(async { Ok(()) }).await?)
    }
}
