//! Which files versions of a table need, by their absolute names.

use std::collections::HashSet;

use lancepack_fragment::{Field, FragmentReader, Store};
use lancepack_table::{Fragment, Snapshot, Table};

use crate::{Engine, Result};

/// The descriptors of this many blobs are read at a time.
const BLOB_BATCH_ROWS: u32 = 1 << 16;

/// Files, and directories of index files.
#[derive(Debug, Default)]
pub(crate) struct References {
    names: HashSet<String>,
    /// The data files whose blob descriptors have been read.
    scanned: HashSet<String>,
}

impl References {
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub(crate) fn absorb(&mut self, other: Self, wanted: impl Fn(&str) -> bool) {
        self.names.extend(other.names.into_iter().filter(|name| wanted(name)));
    }

    /// Adds what the manifest names.
    pub(crate) fn add_files(&mut self, snapshot: &Snapshot) -> Result<()> {
        snapshot.check_understood()?;
        self.names.extend(snapshot.bookkeeping_files()?);
        for segment in snapshot.segments() {
            self.names.insert(snapshot.directory_of(segment)?.uri());
        }
        for fragment in snapshot.fragments() {
            self.names.extend(data_names(snapshot, fragment)?);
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
            if self.scanned.insert(format!("{:?} {ids:?}", data_names(snapshot, fragment)?)) {
                let reader = FragmentReader::open(snapshot.files_of(fragment)?).await?;
                self.names.extend(blob_files(snapshot, fragment, &reader, false).await?);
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
    let (mut names, rows) = (Vec::new(), fragment.physical_rows());
    for field in Vec::from_iter(blob_columns(snapshot)) {
        for start in (0..rows).step_by(BLOB_BATCH_ROWS as usize) {
            let batch = start..rows.min(start.saturating_add(BLOB_BATCH_ROWS));
            names.extend(reader.blob_files(field, &[batch], check).await?);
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

impl Engine {
    /// Adds what any version of `table` needs, or any for which `wanted` holds.
    pub(crate) async fn add_versions(
        &self,
        references: &mut References,
        table: &Table,
        wanted: fn(&Snapshot) -> bool,
    ) -> Result<()> {
        for version in table.versions().await? {
            self.workers.check()?;
            let snapshot = table.at(version).await?;
            if wanted(&snapshot) {
                references.add(&snapshot).await?;
            }
        }
        Ok(())
    }
}
