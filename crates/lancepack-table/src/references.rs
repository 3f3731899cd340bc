//! Tags and branches, which keep the versions that they refer to from being cleaned up.

use serde::Deserialize;

use crate::{Error, Result, Table, Version};

/// The file of a tag, or of a branch, which calls the version that it starts from its parent.
#[derive(Deserialize)]
struct Reference {
    /// The branch that the version is on, unless that is the main one.
    #[serde(default, alias = "parentBranch")]
    branch: Option<String>,
    #[serde(alias = "parentVersion")]
    version: Version,
}

impl Table {
    /// The versions of the main branch that a tag names, or that another branch starts from.
    pub async fn referenced_versions(&self) -> Result<Vec<Version>> {
        let store = self.store();
        let mut versions = Vec::new();
        let is_reference = |path: &str| {
            path.ends_with(".json") && (path.starts_with("_refs/tags/") || path.starts_with("_refs/branches/"))
        };
        for entry in store.list("_refs").await?.into_iter().filter(|entry| is_reference(&entry.path)) {
            let reference: Reference = serde_json::from_slice(&store.read(&entry.path).await?)
                .map_err(|error| Error::damaged(store.name_of(&entry.path), error))?;
            if reference.branch.is_none_or(|name| name == "main") {
                versions.push(reference.version);
            }
        }
        Ok(versions)
    }
}
