//! The record of a namespace that manages its tables' versions.

use std::ops::Range;

use async_trait::async_trait;
use lancepack_store::{Store, key_as_typed};
use lancepack_table::{ManifestDirectory, Protocol, Result, Version};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::Operation;
use super::client::Subject;
use crate::error::unless;
use crate::record::Keyed;
use crate::{Failure, FailureKind, Record, Recorded};

#[derive(Debug)]
pub(super) struct ManagedVersions {
    table: Subject,
    main: Store,
    /// The key of the main branch's directory, as the namespace spells it.
    key: String,
}

#[derive(Deserialize)]
struct Entry {
    version: Version,
    manifest_path: String,
}

#[derive(Deserialize)]
struct One {
    version: Entry,
}

#[derive(Deserialize)]
struct Many {
    versions: Vec<Entry>,
}

/// One branch of the table.
struct Chain<'a> {
    table: &'a Subject,
    directory: Keyed<'a>,
    branch: Option<String>,
}

impl ManagedVersions {
    /// `main` is the directory that `location` names.
    pub(super) fn new(table: Subject, main: &Store, location: &str) -> Result<Self> {
        Ok(Self { table, main: main.clone(), key: key_as_typed(location)? })
    }

    fn chain<'a>(&'a self, directory: &'a Store) -> Result<Chain<'a>, Failure> {
        let below = self.main.path_to(directory).filter(|below| below.is_empty() || below.starts_with("tree/"));
        let problem = || format!("{} is no branch of {}", directory.uri(), self.table.id);
        let below = below.ok_or_else(|| Failure::new(FailureKind::Unsupported, problem()))?;
        let key = format!("{}/{below}", self.key).trim_matches('/').to_owned();
        let branch = below.strip_prefix("tree/").map(str::to_owned);
        Ok(Chain { table: &self.table, directory: Keyed { table: directory, key }, branch })
    }
}

impl Chain<'_> {
    async fn ask<T: DeserializeOwned>(&self, operation: Operation, mut request: Value) -> Result<T, Failure> {
        request["branch"] = json!(self.branch);
        self.table.ask(operation, request).await
    }

    /// `asked` is the version that the entry must be for, if any. The size is left out, as Lance leaves it: nothing can
    /// correct it after a repair.
    fn read(&self, entry: Entry, asked: Option<Version>) -> Result<Recorded, Failure> {
        self.directory.recorded(asked.unwrap_or(entry.version), &entry.manifest_path, None)
    }
}

#[async_trait]
impl Record for ManagedVersions {
    fn protocol(&self) -> Protocol {
        Protocol::Namespace
    }

    async fn latest(&self, table: &Store) -> Result<Option<Recorded>, Failure> {
        let chain = self.chain(table)?;
        let answer = chain.ask::<Many>(Operation::ListTableVersions, json!({ "descending": true, "limit": 1 })).await;
        let entries = unless(FailureKind::Missing, answer)?.into_iter().flat_map(|many| many.versions);
        entries.max_by_key(|entry| entry.version).map(|entry| chain.read(entry, None)).transpose()
    }

    async fn get(&self, table: &Store, version: Version) -> Result<Option<Recorded>, Failure> {
        // A server may take version 0 to mean the latest.
        if version == Version(0) {
            return Ok(None);
        }
        let chain = self.chain(table)?;
        let answer = chain.ask::<One>(Operation::DescribeTableVersion, json!({ "version": version })).await;
        unless(FailureKind::Missing, answer)?.map(|one| chain.read(one.version, Some(version))).transpose()
    }

    async fn claim(&self, manifests: &ManifestDirectory, claim: &Recorded) -> Result<Recorded, Failure> {
        let chain = self.chain(manifests.store())?;
        let request = json!({
            "version": claim.version,
            "manifest_path": chain.directory.key_of(&claim.path),
            "manifest_size": claim.size_bytes,
            "naming_scheme": if manifests.has_inverted_names() { "V2" } else { "V1" },
        });
        let One { version } = chain.ask(Operation::CreateTableVersion, request).await?;
        // The version has been created, so an answer that makes no sense must not pass for a refusal.
        chain.read(version, Some(claim.version)).map_err(|failure| Failure::new(FailureKind::Unavailable, failure))
    }

    async fn forget(&self, table: &Store, versions: &[Range<Version>]) -> Result<(), Failure> {
        let ranges = versions.iter().map(|range| json!({ "start_version": range.start, "end_version": range.end }));
        let request = json!({ "ranges": Vec::from_iter(ranges) });
        self.chain(table)?.ask::<IgnoredAny>(Operation::BatchDeleteTableVersions, request).await.map(drop)
    }
}
