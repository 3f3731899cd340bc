//! The table or the database that a call is about, as a name or as an object of pylance or LanceDB gives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancepack::{CatalogOptions, Engine, Namespace, Result, Selection, Table};
use lancepack_table::{Error as TableError, PinKind, Version};
use pyo3::prelude::*;

use crate::catalog::{PythonLock, PythonNamespace};

/// A `lancepack._handles.Target`, which describes the fields.
#[derive(FromPyObject)]
pub(crate) struct Target {
    pub name: String,
    pub branch: Option<String>,
    open_at: Option<String>,
    manifest: Option<Vec<u8>>,
    may_be_pinned: bool,
    namespace: Option<(String, BTreeMap<String, String>)>,
    requests: Option<Py<PyAny>>,
    commit_lock: Option<Py<PyAny>>,
}

/// The version that a call reads.
#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AtVersion {
    Latest,
    Number(Version),
    Tag(String),
    /// The version that a pylance dataset has open. The dataset does not say whether it was opened at that version or
    /// has fallen behind, so it means that version only if it is tagged or detached.
    IfTagged(Version),
}

impl AtVersion {
    /// The branch, and the version unless that is the latest.
    pub(crate) async fn find_in(self, table: Table) -> Result<(Table, Option<Version>)> {
        let version = match self {
            Self::Latest => None,
            Self::Number(version) => Some(version),
            Self::Tag(name) => return Ok(table.tag(&name).await.map(|(table, version)| (table, Some(version)))?),
            Self::IfTagged(version) if version == table.latest_version().await? => None,
            Self::IfTagged(version) => {
                let is_tagged =
                    table.pins().await?.iter().any(|pin| pin.kind == PinKind::Tag && pin.version == version);
                (is_tagged || version.is_detached()).then_some(version)
            }
        };
        Ok((table, version))
    }
}

impl Target {
    pub(crate) fn take_catalog(&mut self) -> Result<CatalogOptions> {
        let mut options = CatalogOptions::default();
        let built_in = self.namespace.take().map(|(kind, properties)| Namespace::new(&kind, properties)).transpose()?;
        let in_python = |requests| Namespace::of_client(Arc::new(PythonNamespace(Arc::new(requests))));
        options.namespace = built_in.or(self.requests.take().map(in_python));
        options.commit_lock = self.commit_lock.take().map(|lock| Arc::new(PythonLock(Arc::new(lock))) as _);
        Ok(options)
    }

    /// Opens the table, unless this is a database. Only a table has versions, so one that is asked `at` must be there.
    pub(crate) async fn open_unless_database(
        &self,
        engine: &Engine,
        selection: &Selection,
        at: &AtVersion,
    ) -> Result<Option<Table>> {
        let may_be_database = matches!(at, AtVersion::Latest) && self.manifest.is_none() && self.open_at.is_none();
        if may_be_database && (self.name.is_empty() || selection.has_patterns()) {
            return Ok(None);
        }
        match self.open(engine).await {
            Err(error) if may_be_database && error.location_without_table().is_some() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Opens the table on its branch. Operations act on the latest version, so an object that means another history is
    /// refused.
    pub(crate) async fn open(&self, engine: &Engine) -> Result<Table> {
        let mut table = engine.open(&self.name).await?;
        let other = |table: &Table, open: String| Err(TableError::OtherHistory { uri: table.name(), open }.into());
        // After a rename, the object's name may be another table's.
        if let Some(uri) = &self.open_at
            && !table.store().contains(&table.store().open_other(uri)?)
        {
            return other(&table, format!("{uri}, which no longer has that name"));
        }
        if let Some(manifest) = &self.manifest {
            let version;
            (table, version) = table.branch_of_open_manifest(manifest).await?;
            if version.is_detached() && !self.may_be_pinned {
                return other(&table, "a detached version, to which it is pinned".to_owned());
            }
        }
        if let Some(branch) = &self.branch {
            table = table.branch(branch).await?;
        }
        Ok(table.skip_first_refresh())
    }
}
