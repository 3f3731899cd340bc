//! The race to publish the next version.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lancepack_fragment::wire::Kept;
use lancepack_fragment::{Error as FileError, FileVersion, Schema, Store};
use prost::Message;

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
}

/// The transaction file, which a retry writes again only if it would differ.
#[derive(Default)]
pub(crate) struct Journal(Option<proto::Transaction>);

impl Journal {
    async fn record(
        &mut self,
        scratch: &Store,
        read: Version,
        operation: proto::Operation,
    ) -> Result<(&proto::Transaction, String)> {
        let name = |transaction: &proto::Transaction| format!("{}-{}.txn", transaction.read_version, transaction.uuid);
        let operation = Some(operation);
        if let Some(stale) = self.0.take_if(|written| written.operation != operation) {
            // Cleanup removes it if this fails.
            let _ = scratch.delete(&[format!("_transactions/{}", name(&stale))]).await;
        }
        if self.0.is_none() {
            let transaction =
                proto::Transaction { read_version: read.0, uuid: scratch.new_uuid().to_string(), operation };
            scratch.put(&format!("_transactions/{}", name(&transaction)), transaction.encode_to_vec()).await?;
            self.0 = Some(transaction);
        }
        let transaction = self.0.as_ref().expect("just written");
        Ok((transaction, name(transaction)))
    }
}

impl Table {
    /// Commits `operation` on top of the latest version. `known` is any recent one.
    pub(crate) async fn commit(&self, known: &Snapshot, operation: &mut impl Operation) -> Result<Snapshot> {
        self.check_store().await?;
        let scratch = self.store().tracked();
        match self.race(known, operation, &scratch).await {
            Ok((version, bytes)) => self.committed(version, &bytes).await,
            Err(error) if error.may_have_committed() => Err(error),
            Err(error) => {
                scratch.discard_written().await;
                Err(error)
            }
        }
    }

    async fn race(
        &self,
        known: &Snapshot,
        operation: &mut impl Operation,
        scratch: &Store,
    ) -> Result<(Version, Bytes)> {
        let (mut base, mut journal) = (known.clone(), Journal::default());
        for attempt in 0..ATTEMPTS {
            if attempt > ATTEMPTS_WITHOUT_PAUSE {
                self.store().pause(LONGEST_PAUSE * (attempt - ATTEMPTS_WITHOUT_PAUSE) / ATTEMPTS).await;
            }
            let latest = self.latest_version().await?;
            if latest != base.version() {
                let bytes = match self.manifest_bytes(latest).await {
                    Err(Error::NoSuchVersion { .. }) => continue,
                    bytes => bytes?,
                };
                base = Snapshot::decode(self, latest, &bytes).await?;
                self.note_step(latest, &bytes).await?;
            }
            base.check_writable()?;
            let (draft, described) = operation.apply(&base, scratch).await?;
            let version = latest.next();
            if let Some(bytes) = self.publish(draft, described, (latest, version), &mut journal, scratch).await? {
                return self.confirm(latest).await.map(|()| (version, bytes));
            }
        }
        Err(Error::Contended { attempts: ATTEMPTS })
    }

    /// Writes the manifest and returns its bytes, unless another writer has taken the version.
    pub(crate) async fn publish(
        &self,
        mut draft: Draft,
        operation: proto::Operation,
        (read, version): (Version, Version),
        journal: &mut Journal,
        scratch: &Store,
    ) -> Result<Option<Bytes>> {
        let (transaction, name) = journal.record(scratch, read, operation).await?;
        draft.seal(version, self.store().now(), name)?;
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

    /// A version's name is free again once a cleanup has removed it, so a slow writer can win a race long over.
    /// Cleanup removes the oldest first, so while our base exists, that has not happened.
    async fn confirm(&self, base: Version) -> Result<()> {
        let unknown = |cause: String| Error::CommitUnknown { version: base.next(), cause };
        let versions = self.versions().await.map_err(|error| unknown(error.to_string()))?;
        let overtaken = versions.iter().any(|version| *version > base.next() && !version.is_detached());
        match overtaken && !versions.contains(&base) {
            true => Err(unknown("a cleanup removed the version before it meanwhile".into())),
            false => Ok(()),
        }
    }

    pub(crate) async fn committed(&self, version: Version, bytes: &[u8]) -> Result<Snapshot> {
        if !version.is_detached() {
            // The hint only saves readers a listing.
            let _ = self.refresh_hint(version).await;
        }
        let snapshot = async {
            self.note_step(version, bytes).await?;
            Snapshot::decode(self, version, bytes).await
        };
        snapshot.await.map_err(|error| Error::CommitUnknown { version, cause: error.to_string() })
    }
}
