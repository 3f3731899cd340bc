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

/// A tag or a branch, and the version of the main branch that it keeps.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pin {
    /// Such as `tag "v1"` or `branch "dev"`.
    pub name: String,
    /// The version that the tag names, or that the branch starts from.
    pub version: Version,
}

impl Table {
    /// The versions of the main branch that a tag names, or that another branch starts from.
    pub async fn referenced_versions(&self) -> Result<Vec<Version>> {
        Ok(self.pins().await?.into_iter().map(|pin| pin.version).collect())
    }

    /// The same, with their names.
    pub async fn pins(&self) -> Result<Vec<Pin>> {
        let store = self.store();
        let mut pins = Vec::new();
        for entry in store.list("_refs").await? {
            let name_after =
                |(kind, directory)| Some((kind, entry.path.strip_prefix(directory)?.strip_suffix(".json")?));
            let Some((kind, name)) =
                [("tag", "_refs/tags/"), ("branch", "_refs/branches/")].into_iter().find_map(name_after)
            else {
                continue;
            };
            let reference: Reference = serde_json::from_slice(&store.read(&entry.path).await?)
                .map_err(|error| Error::damaged(store.name_of(&entry.path), error))?;
            if reference.branch.is_none_or(|name| name == "main") {
                // Lance writes the slashes in a branch's name in this way.
                pins.push(Pin { name: format!("{kind} {:?}", name.replace("%2F", "/")), version: reference.version });
            }
        }
        Ok(pins)
    }
}
