//! Reads versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use lancepack_core::FileVersion;
use lancepack_store::Source;
use prost::Message;

use super::{Snapshot, State};
use crate::manifest::{ParsedManifest, Sequence, fingerprint, flags, proto};
use crate::reuse::ReuseIndex;
use crate::table::StoredManifest;
use crate::{Error, Fragment, Metadata, Result, Table, Version};

/// How often a listing may name a version that a cleanup removes before we have read it.
const LISTING_ATTEMPTS: usize = 8;

impl Table {
    /// Reads the latest version.
    pub async fn latest(&self) -> Result<Snapshot> {
        self.latest_from(self.latest_version().await?, None).await
    }

    /// Reads `listed`, which a listing has just named as the latest version, or a later one if that is gone already.
    pub(super) async fn latest_from(&self, mut listed: Version, similar: Option<&Snapshot>) -> Result<Snapshot> {
        for _ in 1..LISTING_ATTEMPTS {
            match self.at_like(listed, similar).await {
                Err(Error::NoSuchVersion { .. }) => listed = self.list_newest().await?.1,
                outcome => return outcome,
            }
        }
        match self.at_like(listed, similar).await {
            Err(Error::NoSuchVersion { .. }) if self.protocol().keeps_record() => {
                Err(lancepack_core::Error::Missing { file: self.manifest_name(listed) }.into())
            }
            outcome => outcome,
        }
    }

    /// Reads `version`, or else the latest.
    pub async fn at_or_latest(&self, version: Option<Version>) -> Result<Snapshot> {
        match version {
            Some(version) => self.at(version).await,
            None => self.latest().await,
        }
    }

    /// What a manifest tells, even if [`at`](Self::at) refuses the version for a feature. That feature may change what
    /// the figures mean.
    pub async fn metadata_at(&self, version: Version) -> Result<Metadata> {
        let bytes = self.required_manifest(version).await?.bytes;
        let parsed = ParsedManifest::decode_with(&bytes, None, u64::MAX, &self.manifest_name(version))?;
        let numbers = parsed.record.data_format.as_ref().and_then(|format| format.version.split_once('.'));
        let recorded =
            numbers.and_then(|(major, minor)| Some(FileVersion::numbered(major.parse().ok()?, minor.parse().ok()?)));
        Ok(Metadata::new(self, parsed, recorded.unwrap_or_default(), fingerprint(&bytes)))
    }

    /// Reads one version.
    pub async fn at(&self, version: Version) -> Result<Snapshot> {
        self.at_like(version, None).await
    }

    /// Reads one version, and shares the fragments that `similar` has too, which saves time and memory.
    pub async fn at_like(&self, version: Version, similar: Option<&Snapshot>) -> Result<Snapshot> {
        Snapshot::decode(&self.without_history(), version, &self.required_manifest(version).await?, similar).await
    }

    /// The branch and the version that a Lance client has open, given the client's serialised `manifest`.
    ///
    /// It fails if the client is on a table that has since been replaced.
    pub async fn branch_of_open_manifest(&self, manifest: &[u8]) -> Result<(Self, Version)> {
        let uri = self.store().uri();
        let theirs = proto::ManifestIdentity::decode(manifest).map_err(|error| Error::damaged(&uri, error))?;
        let version = Version(theirs.version);
        let table = self.branch(theirs.branch.as_deref().unwrap_or("main")).await?;
        let is_same_table = match table.at(version).await {
            Err(Error::NoSuchVersion { .. }) => version < table.latest_version().await?,
            ours => ours?.record.timestamp == theirs.timestamp,
        };
        let open = "a table that is not, or is no longer, at that location".to_owned();
        if is_same_table { Ok((table, version)) } else { Err(Error::OtherHistory { uri, open }) }
    }
}

impl Snapshot {
    pub(crate) async fn decode(
        table: &Table,
        version: Version,
        stored: &StoredManifest,
        similar: Option<&Self>,
    ) -> Result<Self> {
        let StoredManifest { bytes, etag } = stored;
        let store = table.store();
        let file = table.manifest_name(version);
        let mut parsed = ParsedManifest::decode(bytes, similar.map(|similar| &similar.fragments), &file)?;
        let ParsedManifest { record, schema, fragments, .. } = &mut parsed;
        if record.version != version.0 {
            return Err(Error::damaged(file, format!("it says that it is version {}", record.version)));
        }
        let file_version = default_version(record, fragments.all(), &file)?;
        let has_dictionaries = || schema.to_record().fields.iter().any(|field| field.dictionary.is_some());
        let is_legacy = |version| version == FileVersion::Legacy;
        if (is_legacy(file_version) || fragments.all().iter().flat_map(Fragment::versions).any(is_legacy))
            && has_dictionaries()
        {
            let manifest = Source::in_memory(store, &table.manifest_path(version), bytes.clone())?;
            *schema = schema.clone().load_legacy_dictionaries(&manifest).await?;
        }
        let mut bases = BTreeMap::from([(None, store.clone())]);
        for base in &record.bases {
            bases.insert(Some(base.id), store.open_base(base.id, &base.path)?);
        }
        let mut segments = std::mem::take(&mut parsed.segments);
        let metadata = Metadata::new(table, parsed, file_version, fingerprint(bytes));
        let mut state = State {
            table: table.clone(),
            metadata,
            reuse: None,
            bases: Arc::new(bases),
            etag: etag.clone(),
            seen_as_latest: Arc::default(),
        };
        if state.metadata.record.reader_flags & flags::TAGGED_REUSE == 0 {
            state.reuse = ReuseIndex::extract(&mut segments, |segment| state.index_directory(segment), &file).await?;
        }
        state.metadata.segments = segments;
        Ok(Self(Arc::new(state)))
    }
}

impl Metadata {
    fn new(table: &Table, parsed: ParsedManifest, file_version: FileVersion, fingerprint: u64) -> Self {
        let ParsedManifest { record, schema, fragments, segments, size } = parsed;
        let with_lineage = || schema.with_fields([schema.fields(), Sequence::schema(&Sequence::ALL).fields()].concat());
        let schema_with_lineage = (record.reader_flags & flags::SPILLED_LINEAGE != 0).then(with_lineage);
        let (uri, name) = (table.store().uri(), table.name());
        Self { uri, name, record, schema, schema_with_lineage, fragments, segments, file_version, fingerprint, size }
    }
}

/// The version that new data files get.
///
/// Some releases recorded none, or recorded `legacy` for a table of version 2 files. Then the files decide.
fn default_version(record: &proto::Manifest, fragments: &[Fragment], file: &str) -> Result<FileVersion> {
    let unsupported = |format: &proto::DataFormat| Error::UnsupportedFeature {
        file: file.to_owned(),
        feature: format!("the data format {} {}", format.name, format.version),
    };
    let recorded = match &record.data_format {
        Some(format) => format.version.parse().map_err(|_| unsupported(format))?,
        None if record.writer_flags & flags::OBSOLETE_V2_MARKER != 0 => FileVersion::V2_0,
        None => FileVersion::Legacy,
    };
    let newest = || fragments.iter().flat_map(Fragment::versions).max();
    Ok(if recorded == FileVersion::Legacy || record.data_format.is_none() {
        newest().unwrap_or(recorded)
    } else {
        recorded
    })
}

/// How many manifests may be on their way from an object store, and about how large they may be together.
const MANIFESTS_AHEAD: usize = 8;
const BYTES_AHEAD: usize = 8 << 20;

/// Reads versions in turn. Neighbouring versions share most of their fragments, and each is decoded only once.
pub struct VersionReader {
    table: Table,
    unread: std::vec::IntoIter<Version>,
    fetching: FuturesOrdered<BoxFuture<'static, (Version, Result<StoredManifest>)>>,
    /// The last manifest, whose size is the best guess at that of the next ones.
    last: Bytes,
    previous: Option<Snapshot>,
}

impl Table {
    /// Starts to read `versions`, in the given order.
    pub fn read_versions(&self, versions: Vec<Version>) -> VersionReader {
        let (unread, fetching) = (versions.into_iter(), FuturesOrdered::new());
        VersionReader { table: self.clone(), unread, fetching, last: Bytes::new(), previous: None }
    }
}

impl VersionReader {
    /// The manifest file of the version that was read last.
    pub fn manifest(&self) -> &Bytes {
        &self.last
    }

    /// The next version, with what [`Table::at`] would return for it.
    pub async fn next(&mut self) -> Option<(Version, Result<Snapshot>)> {
        let most = if self.table.store().is_local() { 1 } else { MANIFESTS_AHEAD };
        let ahead = BYTES_AHEAD.checked_div(self.last.len()).unwrap_or(2).clamp(1, most);
        for version in self.unread.by_ref().take(ahead.saturating_sub(self.fetching.len())) {
            let table = self.table.clone();
            self.fetching.push_back(async move { (version, table.required_manifest(version).await) }.boxed());
        }
        let (version, manifest) = self.fetching.next().await?;
        let outcome = match manifest {
            Ok(stored) => {
                self.last = stored.bytes.clone();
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
