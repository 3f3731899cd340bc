//! Which files versions of a table need.

use std::collections::{BTreeSet, HashSet};

use lancepack_fragment::{ErrorKind, Field, FragmentReader, Store};
use lancepack_table::{Fragment, Snapshot, Table, Version};

use crate::cleanup::files::owner;
use crate::{Engine, Result};

/// About this much of a column of blob descriptors is read at a time.
const BLOB_BATCH_BYTES: u64 = 1 << 20;
/// How often a listing may end in a version that is gone before we have read it.
const LISTING_ATTEMPTS: u32 = 16;

/// Files, and directories of index files.
#[derive(Debug, Default)]
pub(crate) struct References {
    /// Absolute names, with each base path resolved as this process sees it.
    names: HashSet<String>,
    /// The [`unique_part`] of each name.
    unique_parts: HashSet<String>,
    /// The data files whose blob descriptors have been read.
    scanned: HashSet<String>,
}

/// The end of a name, which is random and so tells the file wherever it is. A sidecar is numbered within its directory.
fn unique_part(name: &str) -> &str {
    let components = if name.ends_with(".blob") { 2 } else { 1 };
    name.rmatch_indices('/').nth(components - 1).map_or(name, |(slash, _)| &name[slash + 1..])
}

impl References {
    /// Whether this very file of the table at `store` is named, by itself or with its index or data file.
    pub(crate) fn names(&self, store: &Store, path: &str) -> bool {
        [Some(path.to_owned()), owner(path)]
            .into_iter()
            .flatten()
            .any(|path| self.names.contains(&store.name_of(&path)))
    }

    /// Whether a file of this name is named under any base path.
    ///
    /// A base path is stored as it was typed. It may be relative to a directory that we cannot know, or reach the table
    /// through a mount or a link, so no comparison of locations could say that a file is not the one meant.
    pub(crate) fn may_need(&self, path: &str) -> bool {
        [Some(path.to_owned()), owner(path)]
            .into_iter()
            .flatten()
            .any(|path| self.unique_parts.contains(unique_part(&path)))
    }

    fn extend(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names.into_iter().filter(|name| !self.names.contains(name)).collect::<Vec<_>>() {
            self.unique_parts.insert(unique_part(&name).to_owned());
            self.names.insert(name);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self, wanted: impl Fn(&str) -> bool) {
        self.extend(other.names.into_iter().filter(|name| wanted(name)));
    }

    /// Adds what the manifest names.
    fn add_files(&mut self, snapshot: &Snapshot) -> Result<()> {
        snapshot.check_understood()?;
        self.extend(snapshot.bookkeeping_files()?);
        for segment in snapshot.segments() {
            self.extend([snapshot.directory_of(segment)?.uri()]);
        }
        for fragment in snapshot.fragments() {
            self.extend(data_names(snapshot, fragment)?);
        }
        Ok(())
    }

    /// Adds those and the files of managed blobs, which only their descriptors name.
    pub(crate) async fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.add_files(snapshot)?;
        let blobs: Vec<_> = blob_columns(snapshot).filter(|_| snapshot.has_managed_blobs()).collect();
        if blobs.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = blobs.iter().flat_map(|field| field.descendants()).map(Field::id).collect();
        for fragment in snapshot.fragments() {
            let key = format!("{:?} {ids:?}", data_names(snapshot, fragment)?);
            if !self.scanned.contains(&key) {
                let reader = FragmentReader::open(snapshot.files_of(fragment)?).await?;
                self.extend(blob_files(snapshot, fragment, &reader, false).await?);
                self.scanned.insert(key);
            }
        }
        Ok(())
    }
}

fn data_names(snapshot: &Snapshot, fragment: &Fragment) -> Result<Vec<String>> {
    // Going through `child` refuses a path that could be spelt in two ways.
    snapshot.files_of(fragment)?.files.iter().map(|file| Ok(file.directory.child(&file.path)?.uri())).collect()
}

fn blob_columns(snapshot: &Snapshot) -> impl Iterator<Item = &Field> {
    snapshot.schema().fields().iter().filter(|field| field.descendants().any(Field::is_blob))
}

/// The files that a fragment's blobs are in. With `check`, each blob is checked to lie inside its file.
pub(crate) async fn blob_files(
    snapshot: &Snapshot,
    fragment: &Fragment,
    reader: &FragmentReader,
    check: bool,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let rows = [0..fragment.physical_rows(); 1];
    for field in Vec::from_iter(blob_columns(snapshot)) {
        for batch in reader.batches(std::slice::from_ref(field), &rows, BLOB_BATCH_BYTES).await? {
            names.extend(reader.blob_files(field, &batch.rows, check).await?);
        }
    }
    Ok(names)
}

/// The branches of the table at `root`, whether or not a reference still names them.
pub(crate) async fn branch_tables(root: &Store) -> Result<Vec<Table>> {
    let manifests = root.list("tree").await?.into_iter().filter(|entry| entry.path.ends_with(".manifest"));
    let paths: std::collections::BTreeSet<_> =
        manifests.filter_map(|entry| Some(entry.path.rsplit_once("/_versions/")?.0.to_owned())).collect();
    let mut tables = Vec::new();
    for path in paths {
        tables.push(Table::open_store(root.child(&path)?).await?);
    }
    Ok(tables)
}

/// Reads a version that a listing named, unless another cleanup has removed it since.
pub(crate) async fn read_unless_removed(table: &Table, version: Version) -> Result<Option<Snapshot>> {
    match table.at(version).await {
        Err(lancepack_table::Error::NoSuchVersion { .. }) => Ok(None),
        outcome => unless_removed(table, version, outcome.map_err(Into::into)).await,
    }
}

/// A file that is missing is no damage if the version that names it has gone too.
async fn unless_removed<T>(table: &Table, version: Version, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error)
            if error.kind() == ErrorKind::Damaged && !table.store().exists(&table.manifest_path(version)).await? =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Engine {
    /// Adds what the versions of `table` need that are `wanted` and not yet `seen`.
    pub(crate) async fn add_versions(
        &self,
        references: &mut References,
        table: &Table,
        seen: &mut BTreeSet<Version>,
        wanted: fn(&Snapshot) -> bool,
    ) -> Result<()> {
        for _ in 0..LISTING_ATTEMPTS {
            let versions = table.versions().await?;
            let latest = versions.iter().copied().rfind(|version| !version.is_detached());
            for version in versions {
                self.workers.check()?;
                if !seen.contains(&version)
                    && let Some(snapshot) = read_unless_removed(table, version).await?
                    && (!wanted(&snapshot)
                        || unless_removed(table, version, references.add(&snapshot).await).await?.is_some())
                {
                    seen.insert(version);
                }
            }
            // If the latest was removed, there are later ones that the listing missed, and they need its files.
            if latest.is_some_and(|latest| seen.contains(&latest)) {
                return Ok(());
            }
        }
        Err(lancepack_table::Error::Contended { attempts: LISTING_ATTEMPTS }.into())
    }
}
