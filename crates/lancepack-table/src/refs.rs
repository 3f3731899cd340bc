//! Tags and branches.

use lancepack_fragment::Store;
use serde::Deserialize;

use crate::{Error, Result, Version};

/// A version that a tag names, or that a branch starts from.
#[derive(Debug, Clone, Deserialize)]
pub struct Reference {
    /// The branch that the version is on, unless that is the main one.
    #[serde(default, alias = "parentBranch")]
    pub branch: Option<String>,
    /// The version.
    #[serde(alias = "parentVersion")]
    pub version: Version,
}

async fn read_all(root: &Store, directory: &str) -> Result<Vec<(String, Reference)>> {
    let mut references = Vec::new();
    for entry in root.list(directory).await? {
        let Some(name) = entry.path[directory.len() + 1..].strip_suffix(".json") else { continue };
        let reference = serde_json::from_slice(&root.read(&entry.path).await?);
        references
            .push((name.to_owned(), reference.map_err(|error| Error::damaged(root.name_of(&entry.path), error))?));
    }
    Ok(references)
}

/// What the tags of the table at `root` name.
pub async fn tags(root: &Store) -> Result<Vec<Reference>> {
    Ok(read_all(root, "_refs/tags").await?.into_iter().map(|(_, tag)| tag).collect())
}

/// The name of each branch of the table at `root`, and where it starts.
pub async fn branches(root: &Store) -> Result<Vec<(String, Reference)>> {
    let branches = read_all(root, "_refs/branches").await?.into_iter();
    Ok(branches.map(|(name, start)| (name.replace("%2F", "/").replace("%252F", "/"), start)).collect())
}
