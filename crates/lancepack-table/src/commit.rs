//! The race to publish the next version.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lancepack_fragment::wire::Kept;
use lancepack_fragment::{Error as FileError, FileVersion, Schema, Store};
use prost::Message;

use crate::confirm::{confirm, replaced};
use crate::{Error, Fragment, IndexSegment, Result, Snapshot, Table, Version, flags, manifest, proto};

const ATTEMPTS: u32 = 200;
/// A busy writer leaves only short gaps, so we try again at once, and back off only if that keeps failing.
const ATTEMPTS_WITHOUT_PAUSE: u32 = 20;
const PUT_ATTEMPTS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The next version, before it is published.
#[derive(Clone)]
pub(crate) struct Draft {
    pub record: Kept<proto::Manifest>,
    pub schema: Schema,
    pub file_version: FileVersion,
    pub fragments: Vec<Fragment>,
    pub segments: Vec<IndexSegment>,
}

impl Draft {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let state = &snapshot.0;
        let mut record = state.record.clone();
        record.max_fragment_id = snapshot.max_fragment_id();
        let reuse = state.reuse.iter().map(|reuse| reuse.segment.clone());
        let segments = state.segments.iter().cloned().chain(reuse).collect();
        let (schema, fragments) = (state.schema.clone(), state.fragments.clone());
        Self { record, schema, file_version: state.file_version, fragments, segments }
    }

    /// Fills in everything that follows from the rest.
    fn seal(&mut self, version: Version, now: SystemTime, transaction_file: String) -> Result<()> {
        self.fragments.sort_by_key(Fragment::id);
        assert!(self.fragments.is_sorted_by(|a, b| a.id() < b.id()), "fragment ids are unique");
        let versions = || self.fragments.iter().flat_map(Fragment::versions);
        if versions().any(|version| (version == FileVersion::Legacy) != (self.file_version == FileVersion::Legacy)) {
            return Err(Error::MixedFormats);
        }
        let mixed = versions().any(|version| version != self.file_version);
        let deletions = || self.fragments.iter().filter_map(|fragment| fragment.0.deletions.as_ref());
        let record = &mut *self.record;
        for word in [&mut record.reader_flags, &mut record.writer_flags] {
            flags::set(word, flags::DELETION_FILES, deletions().next().is_some());
            flags::set(word, flags::INLINE_DELETIONS, deletions().any(|deletions| deletions.inline.is_some()));
            *word |= if mixed { flags::MIXED_VERSIONS } else { 0 };
        }
        flags::set(&mut record.writer_flags, flags::NO_TRANSACTION_FILE, false);
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        record.timestamp = Some(proto::Timestamp { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() as i32 });
        record.writer = Some(proto::Writer { library: "lancepack".into(), version: env!("CARGO_PKG_VERSION").into() });
        let name = if self.file_version == FileVersion::Legacy { "0.1".into() } else { self.file_version.to_string() };
        record.data_format = Some(proto::DataFormat { name: "lance".into(), version: name });
        record.max_fragment_id = record.max_fragment_id.max(self.fragments.last().map(|last| last.id().0));
        let highest_field_id = self.schema.all_fields().map(|field| field.id()).max();
        record.max_field_id = record.max_field_id.map(|mark| mark.max(highest_field_id.unwrap_or(mark)));
        (record.version, record.transaction_file, record.tag) = (version.0, transaction_file, String::new());
        Ok(())
    }
}

/// A change that can be applied to whichever version is the latest.
pub(crate) trait Operation {
    /// Checks its preconditions against `base` again, and builds the next version. New files go through `scratch`.
    fn apply(
        &mut self,
        base: &Snapshot,
        scratch: &Store,
    ) -> impl Future<Output = Result<(Draft, proto::Operation)>> + Send;

    /// Whether `later`, the first version after ours that still exists, shows the change.
    ///
    /// `follows` says that it is the very next one, and that its transaction accounts for how its fragments differ.
    fn is_shown_by(&self, later: &Snapshot, follows: bool) -> impl Future<Output = Result<bool>> + Send;
}

/// The transaction file, which a retry writes again only if it would differ.
#[derive(Default)]
pub(crate) struct Journal(Option<proto::Transaction>);

fn file_name(transaction: &proto::Transaction) -> String {
    format!("{}-{}.txn", transaction.read_version, transaction.uuid)
}

impl Journal {
    /// Returns the transaction, and whether its file had to be written.
    pub(crate) async fn record(
        &mut self,
        scratch: &Store,
        read: Version,
        operation: proto::Operation,
    ) -> Result<(&proto::Transaction, bool)> {
        let path = |transaction: &proto::Transaction| format!("_transactions/{}", file_name(transaction));
        let operation = Some(operation);
        if let Some(stale) = self.0.take_if(|written| written.operation != operation) {
            // Cleanup removes it if this fails.
            let _ = scratch.delete(&[path(&stale)]).await;
        }
        let is_new = self.0.is_none();
        if is_new {
            let transaction =
                proto::Transaction { read_version: read.0, uuid: scratch.new_uuid().to_string(), operation };
            scratch.put(&path(&transaction), transaction.encode_to_vec()).await?;
            self.0 = Some(transaction);
        }
        Ok((self.0.as_ref().expect("just written"), is_new))
    }
}

impl Table {
    /// Commits `operation` on top of the latest version. `known` is any earlier one of the same table.
    pub(crate) async fn commit(&self, known: &Snapshot, operation: &mut impl Operation) -> Result<Snapshot> {
        self.check_store().await?;
        let scratch = self.store().tracked();
        let outcome = self.race(known, operation, &scratch).await;
        if outcome.as_ref().is_err_and(|error| !error.may_have_committed()) {
            scratch.discard_written().await;
        }
        outcome
    }

    async fn race(&self, known: &Snapshot, operation: &mut impl Operation, scratch: &Store) -> Result<Snapshot> {
        let (mut base, mut journal) = (known.clone(), Journal::default());
        for attempt in 0..ATTEMPTS {
            if attempt > ATTEMPTS_WITHOUT_PAUSE {
                self.store().pause(LONGEST_PAUSE * (attempt - ATTEMPTS_WITHOUT_PAUSE) / ATTEMPTS).await;
            }
            let Some(latest) = self.catch_up(&base).await? else { continue };
            base = latest;
            base.check_writable()?;
            let (draft, described) = operation.apply(&base, scratch).await?;
            let (transaction, is_new) = journal.record(scratch, base.version(), described).await?;
            // From here on, a drop of the table takes the transaction file with it, which `confirm` notices.
            if is_new && !base.is_stored().await? {
                continue;
            }
            let version = base.version().next();
            if let Some(bytes) = self.publish(draft, transaction, version).await? {
                return self.committed(Some(&base), version, &bytes, operation).await;
            }
        }
        Err(Error::Contended { attempts: ATTEMPTS })
    }

    /// The latest version, which `known` must lead to, unless a cleanup removed it before it could be read.
    async fn catch_up(&self, known: &Snapshot) -> Result<Option<Snapshot>> {
        let version = self.latest_version().await?;
        if version == known.version() {
            return if known.is_stored().await? { Ok(Some(known.clone())) } else { Err(replaced(version)) };
        }
        let bytes = match self.manifest_bytes(version).await {
            Err(Error::NoSuchVersion { .. }) => return Ok(None),
            bytes => bytes?,
        };
        let latest = Snapshot::decode(self, version, &bytes).await?;
        known.check_leads_to(&latest).await?;
        self.note_step(version, &bytes).await?;
        Ok(Some(latest))
    }

    /// Writes the manifest and returns its bytes, unless another writer has taken the version.
    pub(crate) async fn publish(
        &self,
        mut draft: Draft,
        transaction: &proto::Transaction,
        version: Version,
    ) -> Result<Option<Bytes>> {
        draft.seal(version, self.store().now(), file_name(transaction))?;
        let (path, bytes) = (self.manifest_path(version), Bytes::from(manifest::encode(&draft, transaction)?));
        let mut cause = String::new();
        for _ in 0..PUT_ATTEMPTS {
            let Err(failure) = self.store().put_if_absent(&path, bytes.clone()).await else { return Ok(Some(bytes)) };
            // Even "it exists" may be the answer to a second try of our own request.
            match self.store().read(&path).await {
                Ok(found) => return Ok((found == bytes).then_some(bytes)),
                // Unlike a request, a system call that failed cannot take effect later.
                Err(FileError::Missing { .. })
                    if self.store().is_local() && !matches!(failure, FileError::AlreadyExists { .. }) =>
                {
                    return Err(failure.into());
                }
                Err(_) => cause = failure.to_string(),
            }
            self.store().pause(LONGEST_PAUSE).await;
        }
        Err(Error::CommitUnknown { version, cause })
    }

    /// The version whose manifest was just created, once it is sure to be a part of the table's history.
    pub(crate) async fn committed(
        &self,
        base: Option<&Snapshot>,
        version: Version,
        bytes: &[u8],
        operation: &mut impl Operation,
    ) -> Result<Snapshot> {
        let unknown = |error: Error| Error::CommitUnknown { version, cause: error.to_string() };
        let ours = Snapshot::decode(self, version, bytes).await.map_err(unknown)?;
        confirm(base, &ours, operation).await?;
        // The hint only saves readers a listing.
        let _ = self.refresh_hint(version).await;
        self.note_step(version, bytes).await.map_err(unknown)?;
        Ok(ours)
    }
}
