//! Tags and branches, which keep the versions that they refer to from being cleaned up.
//!
//! A branch is a table of its own in `tree/NAME` under the main one. The tags and branch records of all branches are
//! under the main branch.

use lancepack_core::Error as FileError;
use lancepack_store::{Entry, Store};
use serde::Deserialize;

use crate::{Error, ManifestDirectory, Result, Table, Version};

pub(crate) const MAIN: &str = "main";
const BRANCH_DIRECTORY: &str = "tree";
/// A message names at most this many tags.
const LISTED_TAGS: usize = 20;

/// The JSON file of a tag or a branch. A branch's file calls its starting version the parent.
#[derive(Deserialize)]
pub(crate) struct Reference {
    /// The branch that the version is on, unless that is the main one.
    #[serde(default, alias = "parentBranch")]
    pub branch: Option<String>,
    #[serde(alias = "parentVersion")]
    pub version: Version,
}

impl Reference {
    async fn read(main: &Store, path: &str) -> Result<Self, FileError> {
        serde_json::from_slice(&main.read(path).await?).map_err(|error| FileError::damaged(main.name_of(path), error))
    }
}

/// What refers to a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PinKind {
    /// A tag names the version.
    Tag,
    /// A branch starts from the version.
    Branch,
}

/// A tag or a branch, and the version that it keeps.
#[derive(Debug, Clone, PartialEq, derive_more::Display)]
#[display("{} {name:?}", if *kind == PinKind::Tag { "tag" } else { "branch" })]
#[non_exhaustive]
pub struct Pin {
    /// Whether the pin is a tag or a branch.
    pub kind: PinKind,
    /// The name of the tag or the branch.
    pub name: String,
    /// The version that the tag names, or that the branch starts from.
    pub version: Version,
}

impl Table {
    /// The version that `name` means: a number on this branch, or a tag, which may be on another branch.
    pub async fn version_named(&self, name: &str) -> Result<(Self, Version)> {
        let name = name.trim();
        let number = name.parse().ok().map(Version);
        match (self.tag(name).await, number) {
            (Err(Error::NoSuchTag { .. }), Some(number)) => Ok((self.clone(), number)),
            (Ok((_, tagged)), Some(number)) if tagged != number && self.has_version(number).await? => {
                Err(Error::VersionOrTag { number, tagged })
            }
            (tagged, _) => tagged,
        }
    }

    /// The branch and the version that a tag names.
    pub async fn tag(&self, name: &str) -> Result<(Self, Version)> {
        let (main, path) = self.tag_file(name).await?;
        let reference = Reference::read(&main, &path).await?;
        Ok((self.branch(reference.branch.as_deref().unwrap_or(MAIN)).await?, reference.version))
    }

    /// Makes a tag name another version of this branch, whose manifest has the given size. A tag that no longer names
    /// `from` stays as it is, and so does all else that its file says.
    pub(crate) async fn move_tag(
        &self,
        name: &str,
        from: Version,
        (to, manifest_bytes): (Version, usize),
    ) -> Result<()> {
        let (main, path) = match self.tag_file(name).await {
            Err(Error::NoSuchTag { .. }) => return Ok(()),
            found => found?,
        };
        let damaged = |error| Error::damaged(main.name_of(&path), error);
        let bytes = main.read(&path).await?;
        let Reference { branch, version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version == from && branch.filter(|branch| branch != MAIN) == self.main_directory().await?.1 {
            let mut fields: serde_json::Map<_, _> = serde_json::from_slice(&bytes).map_err(damaged)?;
            fields.extend([("version".into(), to.0.into()), ("manifestSize".into(), manifest_bytes.into())]);
            main.put(&path, serde_json::to_vec_pretty(&fields).map_err(damaged)?).await?;
        }
        Ok(())
    }

    async fn tag_file(&self, name: &str) -> Result<(Store, String)> {
        let main = self.main_directory().await?.0;
        let mut files = main.names("_refs/tags").await?;
        files.sort_unstable();
        let Some(file) = files.iter().find(|file| reference_name(file).as_deref() == Some(name)) else {
            let known = files.iter().filter_map(|file| reference_name(file)).take(LISTED_TAGS).collect();
            return Err(Error::NoSuchTag { uri: main.uri(), name: name.to_owned(), known });
        };
        Ok((main, format!("_refs/tags/{file}")))
    }

    /// The directory of the main branch, and this branch's name unless this is the main branch.
    ///
    /// Only the location counts, so the answer is known even if the latest manifest is damaged.
    pub async fn main_directory(&self) -> Result<(Store, Option<String>)> {
        let mut found = (self.store().clone(), None);
        let mut directory = self.store().clone();
        let mut below: Vec<String> = Vec::new();
        while let Some((parent, name)) = directory.parent() {
            // A branch's name may have slashes and the word `tree` in it, so the outermost table counts.
            if name == BRANCH_DIRECTORY && !below.is_empty() && self.may_be_under(&parent).await? {
                found = (parent.clone(), Some(below.join("/")));
            }
            below.insert(0, name);
            directory = parent;
        }
        Ok(found)
    }

    /// Whether `directory` is a table. Whoever may use a table need not be allowed to list what is above it, so a
    /// failure counts only if this table's manifest says that it is a branch.
    async fn may_be_under(&self, directory: &Store) -> Result<bool> {
        match directory.names(ManifestDirectory::NAME).await {
            Ok(names) => Ok(!names.is_empty()),
            Err(error) if self.at(self.list_newest().await?.1).await?.branch().is_some() => Err(error.into()),
            Err(_) => Ok(false),
        }
    }

    /// Opens another branch of the same table, which may be `main`.
    pub async fn branch(&self, name: &str) -> Result<Self> {
        let name = name.trim().trim_matches('/');
        let (main, own_name) = self.main_directory().await?;
        if name == own_name.as_deref().unwrap_or(MAIN) {
            return Ok(self.clone());
        }
        if name == MAIN {
            return self.open_beside(main).await;
        }
        let files = main.names("_refs/branches").await?;
        let mut known: Vec<_> = files.iter().filter_map(|file| reference_name(file)).collect();
        if known.iter().any(|known| known == name) {
            return self.open_beside(main.child(&format!("{BRANCH_DIRECTORY}/{name}"))?).await;
        }
        known.sort_unstable();
        known.insert(0, MAIN.to_owned());
        Err(Error::NoSuchBranch { uri: main.uri(), name: name.to_owned(), known })
    }

    /// The table's other branches, the main one included, whether or not a reference still names them.
    pub async fn other_branches(&self) -> Result<Vec<Self>> {
        let (main, own_name) = self.main_directory().await?;
        let mut stores = Self::branch_directories(&main).await?;
        stores.extend(own_name.map(|_| main));
        let mut tables = Vec::new();
        for store in stores.into_iter().filter(|store| store.uri() != self.store().uri()) {
            tables.push(self.open_beside(store).await?);
        }
        Ok(tables)
    }

    /// The directory of each branch of the table whose main branch is in `main`.
    pub async fn branch_directories(main: &Store) -> Result<Vec<Store>> {
        let files = main.list(BRANCH_DIRECTORY).await?;
        let manifests = files.iter().filter(|entry| entry.path.ends_with(".manifest"));
        let paths: std::collections::BTreeSet<_> =
            manifests.filter_map(|entry| ManifestDirectory::table_above(&entry.path)).collect();
        Ok(paths.into_iter().map(|path| main.child(path)).collect::<Result<_, _>>()?)
    }

    /// The tags that name a version of this branch, and the branches that start from one.
    pub async fn pins(&self) -> Result<Vec<Pin>> {
        self.pins_in(&self.reference_files().await?).await
    }

    /// The files of the tags and branches of every branch. The pins change only if these files do.
    pub async fn reference_files(&self) -> Result<Vec<Entry>> {
        let mut files = self.main_directory().await?.0.list("_refs").await?;
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The pins that some of the [reference files](Self::reference_files) hold. Fails if one is damaged.
    pub async fn pins_in(&self, files: &[Entry]) -> Result<Vec<Pin>> {
        let (main, own_name) = self.main_directory().await?;
        let mut pins = Vec::new();
        for entry in files {
            let name_after = |(kind, directory)| Some((kind, reference_name(entry.path.strip_prefix(directory)?)?));
            let kinds = [(PinKind::Tag, "_refs/tags/"), (PinKind::Branch, "_refs/branches/")];
            let Some((kind, name)) = kinds.into_iter().find_map(name_after) else { continue };
            let reference = match Reference::read(&main, &entry.path).await {
                // The tag or the branch has been deleted since the listing.
                Err(FileError::Missing { .. }) => continue,
                reference => reference?,
            };
            if reference.branch.filter(|branch| branch != MAIN) == own_name {
                pins.push(Pin { kind, name, version: reference.version });
            }
        }
        pins.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        Ok(pins)
    }
}

/// The name of a tag or a branch, given that of its file. Lance escapes slashes and letters outside ASCII there.
pub(crate) fn reference_name(file: &str) -> Option<String> {
    Some(percent_encoding::percent_decode_str(file.strip_suffix(".json")?).decode_utf8_lossy().into_owned())
}
