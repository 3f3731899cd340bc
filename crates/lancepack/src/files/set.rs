//! The set of files that some versions need.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use lancepack_fragment::{Field, FragmentReader};
use lancepack_table::{Fragment, Sibling, Snapshot};

use super::listing::owner;
use crate::Result;

/// Files, and directories of index files.
#[derive(Debug, Default)]
pub(crate) struct FileSet {
    /// Absolute names, with each base path resolved as this process sees it.
    names: HashSet<String>,
    /// The [`unique_part`] of each name.
    unique_parts: HashSet<String>,
    /// The data files whose blob descriptors have been read.
    scanned: HashSet<String>,
    /// For each table that has been asked, whether it has files of managed blobs.
    has_blob_files: HashMap<String, bool>,
    /// The version that was added last. The next version's files need adding only where its fragments differ.
    last_added: Option<Snapshot>,
    /// In a set that names [each file](Self::of_each_file), the names that have not been taken yet.
    untaken: Option<Vec<String>>,
}

/// The random end of a name, which identifies the file wherever it is. A sidecar's own name is only a number, so its
/// directory counts too. So do those of a deletion file, whose name a writer may have chosen.
fn unique_part(name: &str) -> &str {
    let is_deletion_file = name.ends_with(".arrow") || name.ends_with(".bin");
    if let Some((_, below)) = name.rsplit_once("_deletions/").filter(|_| is_deletion_file) {
        return below;
    }
    let components = if name.ends_with(".blob") { 2 } else { 1 };
    name.rmatch_indices('/').nth(components - 1).map_or(name, |(slash, _)| &name[slash + 1..])
}

fn with_owner(path: &str) -> impl Iterator<Item = String> {
    [Some(path.to_owned()), owner(path)].into_iter().flatten()
}

impl FileSet {
    /// Whether the set has this very file of the table at `root`, by itself or with its index or data file.
    pub(crate) fn contains(&self, root: &str, path: &str) -> bool {
        let root = root.strip_suffix('/').unwrap_or(root);
        with_owner(path).any(|path| self.names.contains(&format!("{root}/{path}")))
    }

    /// Whether the set has a file of this name under any base path.
    ///
    /// A base path is stored as it was typed. It may be relative to a directory that we cannot know, or reach the table
    /// through a mount or a link, so no comparison of locations could say that a file is not the one meant.
    pub(crate) fn may_contain(&self, path: &str) -> bool {
        with_owner(path).any(|path| self.unique_parts.contains(unique_part(&path)))
    }

    /// The set [may contain](Self::may_contain) a path if one of these is among its [`keys`](Self::keys).
    pub(crate) fn keys_of(path: &str) -> impl Iterator<Item = String> {
        with_owner(path).map(|path| unique_part(&path).to_owned())
    }

    /// A set that [may contain](Self::may_contain) what the set with these [`keys`](Self::keys) may.
    pub(crate) fn of_keys(keys: impl IntoIterator<Item = String>) -> Self {
        Self { unique_parts: keys.into_iter().collect(), ..Self::default() }
    }

    /// A set that also names each sidecar by itself, and keeps track of [new names](Self::take_new).
    pub(crate) fn of_each_file() -> Self {
        Self { untaken: Some(Vec::new()), ..Self::default() }
    }

    /// The names that have been added since the last call.
    pub(crate) fn take_new(&mut self) -> Vec<String> {
        self.untaken.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Takes the files of a version for dealt with, without reading which blobs those have.
    pub(crate) fn pass_over(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.add_files(snapshot)?;
        self.take_new();
        for fragment in snapshot.fragments().iter().filter(|_| blob_columns(snapshot).next().is_some()) {
            self.scanned.insert(scan_key(snapshot, fragment)?);
        }
        Ok(())
    }

    /// Whether some file may be in both sets.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !self.unique_parts.is_disjoint(&other.unique_parts)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.unique_parts.iter().map(String::as_str)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub(crate) fn extend(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names.into_iter().filter(|name| !self.names.contains(name)).collect::<Vec<_>>() {
            self.unique_parts.insert(unique_part(&name).to_owned());
            if let Some(untaken) = self.untaken.as_mut().filter(|_| !self.names.contains(&name)) {
                untaken.push(name.clone());
            }
            self.names.insert(name);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self, wanted: impl Fn(&str) -> bool) {
        self.extend(other.names.into_iter().filter(|name| wanted(name)));
    }

    /// Adds what the manifest names.
    pub(crate) fn add_files(&mut self, snapshot: &Snapshot) -> Result<()> {
        snapshot.check_understood()?;
        let fragments = match &self.last_added {
            Some(last) => snapshot.fragments_unlike(last),
            None => snapshot.fragments().iter().collect(),
        };
        self.extend(snapshot.bookkeeping_files_of(&fragments)?);
        for segment in snapshot.segments() {
            self.extend([snapshot.directory_of(segment)?.name()]);
        }
        for fragment in fragments {
            self.extend(data_names(snapshot, fragment)?);
            // Some program may have stored a file under its raw name. Lance cannot read it, but it is the only copy.
            let escaped = fragment.files().filter(|file| file.stored_name() != file.path);
            self.unique_parts.extend(escaped.map(|file| unique_part(&file.path).to_owned()));
        }
        self.last_added = Some(snapshot.clone());
        Ok(())
    }

    /// Adds all that a version needs. That includes the files of managed blobs, which only their descriptors name.
    pub(crate) async fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.add_files(snapshot)?;
        let names_sidecars = self.untaken.is_some() && snapshot.schema().all_fields().any(Field::is_blob_v2);
        if blob_columns(snapshot).next().is_none() || !(names_sidecars || self.may_have_managed_blobs(snapshot).await?)
        {
            return Ok(());
        }
        for fragment in snapshot.fragments() {
            let key = scan_key(snapshot, fragment)?;
            if !self.scanned.contains(&key) {
                let reader = FragmentReader::open(snapshot.files_of(fragment)?).await?;
                self.extend(blob_files(snapshot, &reader, &[0..fragment.physical_rows(); 1], false).await?);
                self.scanned.insert(key);
            }
        }
        Ok(())
    }

    /// Whether the table may have managed blobs. A rebuilt manifest may lack the feature flag, so look for files too.
    async fn may_have_managed_blobs(&mut self, snapshot: &Snapshot) -> Result<bool> {
        let store = snapshot.table().store();
        if !snapshot.has_managed_blobs() && !self.has_blob_files.contains_key(&store.name()) {
            let names = store.names(Sibling::DIRECTORY).await?;
            self.has_blob_files.insert(store.name(), names.iter().any(|name| name.ends_with(".blob")));
        }
        Ok(snapshot.has_managed_blobs() || self.has_blob_files[&store.name()])
    }
}

/// What decides which blobs a fragment has.
fn scan_key(snapshot: &Snapshot, fragment: &Fragment) -> Result<String> {
    let ids = Vec::from_iter(blob_columns(snapshot).flat_map(Field::descendants).map(Field::id));
    Ok(format!("{:?} {ids:?}", data_names(snapshot, fragment)?))
}

fn data_names(snapshot: &Snapshot, fragment: &Fragment) -> Result<Vec<String>> {
    // Going through `child` refuses a path that could be spelt in two ways.
    snapshot.files_of(fragment)?.files.iter().map(|file| Ok(file.directory.child(&file.path)?.name())).collect()
}

/// About this much of a column of blob descriptors is read at a time.
const BLOB_BATCH_BYTES: u64 = 1 << 20;

pub(super) fn blob_columns(snapshot: &Snapshot) -> impl Iterator<Item = &Field> {
    snapshot.schema().fields().iter().filter(|field| field.descendants().any(Field::is_blob))
}

/// The files that the blobs of some rows are in. With `check`, each blob is checked to lie inside its file.
pub(crate) async fn blob_files(
    snapshot: &Snapshot,
    reader: &FragmentReader,
    rows: &[Range<u32>],
    check: bool,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for field in Vec::from_iter(blob_columns(snapshot)) {
        for batch in reader.batches(std::slice::from_ref(field), rows, BLOB_BATCH_BYTES).await? {
            names.extend(reader.blob_files(field, &batch.rows, check).await?);
        }
    }
    Ok(names)
}

/// Fails unless each blob of a fragment lies inside a file that exists.
pub(crate) async fn check_blobs(snapshot: &Snapshot, fragment: &Fragment, reader: &FragmentReader) -> Result<()> {
    blob_files(snapshot, reader, &[0..fragment.physical_rows(); 1], true).await.map(drop)
}
