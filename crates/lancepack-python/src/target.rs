//! The table or the database that a call is about, as a name or as an object of pylance or LanceDB gives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancepack::{CatalogOptions, Engine, Namespace, Result, Table};
use lancepack_table::Error as TableError;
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

impl Target {
    pub(crate) fn take_catalog(&mut self) -> Result<CatalogOptions> {
        let mut options = CatalogOptions::default();
        let built_in = self.namespace.take().map(|(kind, properties)| Namespace::new(&kind, properties)).transpose()?;
        let in_python = |requests| Namespace::of_client(Arc::new(PythonNamespace(Arc::new(requests))));
        options.namespace = built_in.or(self.requests.take().map(in_python));
        options.commit_lock = self.commit_lock.take().map(|lock| Arc::new(PythonLock(Arc::new(lock))) as _);
        Ok(options)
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
