//! The one way in which a version is committed.
//!
//! Writers race to create the manifest of the next version. A transaction that loses reads the winner's version, checks
//! its preconditions against it, applies its operation again, and tries the number after that.

mod confirm;
mod in_flight;
mod operation;

use std::time::Duration;

use bytes::Bytes;
use lancepack_core::ErrorKind;
use lancepack_store::{Store, UndoLog};
use prost::Message;

use self::confirm::confirm;
pub use self::in_flight::WriteInFlight;
pub(crate) use self::in_flight::is_own_transaction;
use self::in_flight::own_transaction_id;
pub(crate) use self::operation::{Evidence, IdCheck, Operation, Precondition};
use crate::manifest::{DraftManifest, proto, transaction_file_name};
use crate::table::StoredManifest;
use crate::{Committer, Conflict, Error, PlainCommitter, Publication, Result, Snapshot, Table, Version};

const ATTEMPTS: u32 = 200;
/// A busy writer leaves only short gaps, so we try again at once, and back off only if that keeps failing.
const ATTEMPTS_WITHOUT_PAUSE: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// A commit in the making. It owns the files that are written for it, and either publishes or removes them.
#[derive(Debug)]
#[must_use]
pub(crate) struct Transaction {
    table: Table,
    /// What must hold for the version that the commit lands on. Each attempt checks these again.
    pub preconditions: Vec<Precondition>,
    files: UndoLog,
    /// The content of the transaction file, once that has been written.
    record: Option<proto::Transaction>,
}

impl Transaction {
    pub(crate) fn new(table: &Table, preconditions: Vec<Precondition>) -> Self {
        Self { table: table.clone(), preconditions, files: UndoLog::new(table.store()), record: None }
    }

    /// The table's directory. Whatever is written through this handle belongs to the transaction.
    pub(crate) fn store(&self) -> &Store {
        self.files.store()
    }

    /// Commits `operation` on top of the latest version, or removes the transaction's files.
    ///
    /// `known` is the latest version, or any earlier one of the same table.
    pub(crate) async fn commit(mut self, known: &Snapshot, operation: &mut impl Operation) -> Result<Snapshot> {
        let outcome = self.try_commit(known, operation).await;
        self.end(outcome).await
    }

    /// Commits, but after a failure keeps the files for another try, until [`abandon`](Self::abandon) is called.
    pub(crate) async fn try_commit(&mut self, known: &Snapshot, operation: &mut impl Operation) -> Result<Snapshot> {
        let outcome = self.race(known, operation).await;
        if matches!(outcome, Ok(_) | Err(Error::CommitUnknown { .. })) {
            // A manifest may name the files now, so nothing must remove them.
            self.files = UndoLog::new(self.table.store());
            self.record = None;
        }
        outcome
    }

    /// Passes `outcome` on, and removes the transaction's files if it says that no manifest names them.
    pub(crate) async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::CommitUnknown) {
            self.abandon().await;
        }
        outcome
    }

    pub(crate) async fn abandon(self) {
        self.files.roll_back().await;
    }

    /// Commits the first version of a table, unless there is one already.
    pub(crate) async fn commit_first(
        mut self,
        draft: DraftManifest,
        described: proto::Operation,
        evidence: &mut impl Evidence,
    ) -> Result<Snapshot> {
        let outcome = async {
            self.table.check_store().await?;
            self.write_record(Version(0), described).await?;
            let manifest = self.publish(draft, Version(1)).await?;
            let manifest = manifest.ok_or_else(|| Error::TableExists { uri: self.table.store().uri() })?;
            self.confirmed(None, Version(1), &manifest, evidence).await
        };
        let outcome = outcome.await;
        self.end(outcome).await
    }

    /// Publishes a version outside the table's history, which the transaction goes on owning.
    pub(crate) async fn publish_detached(
        &mut self,
        read: Version,
        draft: DraftManifest,
        described: proto::Operation,
    ) -> Result<Version> {
        let version = Version(self.table.randomness().uuid().as_u64_pair().1 | Version::DETACHED);
        self.files.add(&self.table.manifest_path(version))?;
        self.write_record(read, described).await?;
        self.publish(draft, version).await?.ok_or(Error::Contended { attempts: 1 })?;
        Ok(version)
    }

    async fn race(&mut self, known: &Snapshot, operation: &mut impl Operation) -> Result<Snapshot> {
        self.table.check_can_commit().await?;
        // `known` may be stale, so a failure to prepare is ignored here. The loop below finds the true cause.
        if known.take_recent_listing()
            && let Ok(draft) = self.prepare(known, operation).await
            && let Some(committed) = self.attempt(known, draft, operation).await?
        {
            return Ok(committed);
        }
        let mut base = known.clone();
        for attempt in 0..ATTEMPTS {
            if attempt > ATTEMPTS_WITHOUT_PAUSE {
                let longest = LONGEST_PAUSE * (attempt - ATTEMPTS_WITHOUT_PAUSE) / ATTEMPTS;
                self.table.randomness().back_off(longest).await;
            }
            let Some(latest) = self.catch_up(&base).await? else { continue };
            base = latest;
            let draft = self.prepare(&base, operation).await?;
            if let Some(committed) = self.attempt(&base, draft, operation).await? {
                return Ok(committed);
            }
        }
        Err(Error::Contended { attempts: ATTEMPTS })
    }

    /// Checks the preconditions against `base`, and builds the version after it.
    async fn prepare<O: Operation>(
        &mut self,
        base: &Snapshot,
        operation: &mut O,
    ) -> Result<(DraftManifest, proto::Operation)> {
        if O::MENDS { base.check_features_are_writable() } else { base.check_writable() }?;
        base.check_protocol().await?;
        for precondition in &mut self.preconditions {
            precondition.check(base).await?;
        }
        let (mut draft, described) = operation.apply(base, self.store()).await?;
        draft.withdraw_catch_up(base.segments(), base.fragments())?;
        Ok((draft, described))
    }

    /// Commits the version after `base`, unless that is no longer the latest.
    async fn attempt(
        &mut self,
        base: &Snapshot,
        (draft, described): (DraftManifest, proto::Operation),
        evidence: &mut impl Evidence,
    ) -> Result<Option<Snapshot>> {
        // If the table is dropped after this check, the transaction file goes with it, which `confirm` notices.
        if self.write_record(base.version(), described).await? && !base.is_stored().await? {
            return Ok(None);
        }
        // A cleanup spares the version that is being restored only from when it can see the transaction file.
        for precondition in self.preconditions.iter_mut().filter(|each| matches!(each, Precondition::VersionRemains(_)))
        {
            precondition.check(base).await?;
        }
        let version = base.version().next();
        let Some(manifest) = self.publish(draft, version).await? else { return Ok(None) };
        self.confirmed(Some(base), version, &manifest, evidence).await.map(Some)
    }

    /// Reads the latest version, and checks that it descends from `known`.
    ///
    /// It returns `None` if a cleanup removed that version between the listing and the read.
    async fn catch_up(&self, known: &Snapshot) -> Result<Option<Snapshot>> {
        let (listing, version) = self.table.list_newest().await?;
        if version == known.version() {
            if known.is_shown_by(&listing) {
                return Ok(Some(known.clone()));
            }
            return match self.table.stored_fingerprint(version).await? {
                Some(stored) if stored != known.fingerprint() => Err(Error::conflict(version, Conflict::TableReplaced)),
                stored => Ok(stored.map(|_| known.clone())),
            };
        }
        let Some(manifest) = self.table.stored_manifest(version).await? else { return Ok(None) };
        let latest = Snapshot::decode(&self.table, version, &manifest, Some(known)).await?;
        known.check_leads_to(&latest).await?;
        self.table.summarise(version, &manifest.bytes).await?;
        Ok(Some(latest))
    }

    /// Writes the transaction file, unless that of an earlier attempt says the same. Returns whether it wrote one.
    async fn write_record(&mut self, read: Version, described: proto::Operation) -> Result<bool> {
        let path = |record: &proto::Transaction| format!("_transactions/{}", transaction_file_name(record));
        let operation = Some(described);
        if let Some(stale) = self.record.take_if(|written| written.operation != operation) {
            // If this fails, a cleanup removes the file later.
            let _ = self.store().delete(&[path(&stale)]).await;
        }
        if self.record.is_some() {
            return Ok(false);
        }
        let uuid = own_transaction_id(self.table.randomness().uuid());
        let record = proto::Transaction { read_version: read.0, uuid, operation };
        self.store().put(&path(&record), record.encode_to_vec()).await?;
        self.record = Some(record);
        Ok(true)
    }

    /// Creates the manifest and returns it, unless another writer has taken the version.
    async fn publish(&self, mut draft: DraftManifest, version: Version) -> Result<Option<StoredManifest>> {
        draft.mark(&self.table);
        let record = self.record.as_ref().expect("the transaction file is written first");
        let bytes = Bytes::from(draft.finish(version, self.table.clock().now(), record)?);
        // A detached version is in no catalogue's record.
        let committer: &dyn Committer = if version.is_detached() { &PlainCommitter } else { &*self.table.committer };
        let publication = committer.publish(&self.table.manifests, version, bytes.clone()).await?;
        tracing::debug!(%version, ?publication, "raced to commit");
        Ok(match publication {
            Publication::Won(etag) => Some(StoredManifest { bytes, etag }),
            Publication::Lost => None,
        })
    }

    /// Returns the version whose manifest was just created, once it is sure to be a part of the table's history.
    async fn confirmed(
        &self,
        base: Option<&Snapshot>,
        version: Version,
        manifest: &StoredManifest,
        evidence: &mut impl Evidence,
    ) -> Result<Snapshot> {
        let unknown = |error: Error| Error::commit_unknown(version, error);
        let ours = Snapshot::decode(&self.table, version, manifest, base).await.map_err(unknown)?;
        confirm(base, &ours, evidence).await?;
        // The hint only saves readers a listing, so the commit stands without it.
        let _ = self.table.refresh_hint(version).await;
        self.table.summarise(version, &manifest.bytes).await.map_err(unknown)?;
        Ok(ours)
    }
}
