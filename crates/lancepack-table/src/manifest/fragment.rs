//! What a manifest says about a fragment.

use std::collections::HashSet;
use std::sync::Arc;

use lancepack_core::FileVersion;
use lancepack_core::wire::WithUnknownFields;
use lancepack_fragment::WrittenFile;
use lancepack_rows::{DeletionVector, FragmentId};
use lancepack_store::Store;
use object_store::path::PathPart;
use serde::{Deserialize, Serialize};

use super::proto;
use crate::{Error, Result, Version};

/// The format number of a deletion file that is a Roaring bitmap. The other format is Arrow.
pub(crate) const ROARING: i32 = 1;

/// A run of rows, with the files that hold their columns.
#[derive(Debug, Clone, PartialEq)]
pub struct Fragment(pub(crate) Arc<WithUnknownFields<proto::Fragment>>);

/// A data file, as a manifest records it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DataFile {
    /// The file's name in the manifest. The file is found under its [stored name](Self::stored_name).
    pub path: String,
    /// The file's format version.
    pub version: FileVersion,
    /// The file's size, if the manifest records it.
    pub size_bytes: Option<u64>,
    /// The ids of the fields that the file stores.
    pub field_ids: Vec<i32>,
    /// The base path that the file is under, if not the table's own directory.
    #[serde(skip)]
    pub base_id: Option<u32>,
}

impl From<WrittenFile> for DataFile {
    fn from(file: WrittenFile) -> Self {
        let WrittenFile { path, version, size_bytes, field_ids, .. } = file;
        Self { path, version, size_bytes: Some(size_bytes), field_ids, base_id: None }
    }
}

/// The file that a manifest calls `name`. Lance percent-encodes slashes, some punctuation and all but ASCII.
pub(crate) fn stored_name(name: &str) -> String {
    PathPart::from(name).as_ref().to_owned()
}

impl DataFile {
    /// The file's name in the directory of data files, where `zürich.lance` is `z%C3%BCrich.lance`.
    pub fn stored_name(&self) -> String {
        stored_name(&self.path)
    }

    /// The file's path from the table's directory, unless the file is under another base path.
    pub fn path_in_table(&self) -> String {
        format!("data/{}", self.stored_name())
    }

    /// The record of a file that we wrote.
    fn record(&self) -> WithUnknownFields<proto::DataFile> {
        let (major, minor) = self.version.numbers();
        let columns = if self.version == FileVersion::Legacy { 0 } else { self.field_ids.len() as i32 };
        let path = self.path.clone();
        let field_ids = self.field_ids.clone();
        let columns = (0..columns).collect();
        let size_bytes = self.size_bytes.unwrap_or(0);
        proto::DataFile { path, field_ids, columns, major, minor, size_bytes, base_id: self.base_id }.into()
    }
}

impl Fragment {
    /// A fragment without an id, of files that we wrote.
    pub(crate) fn of_new_files(files: &[DataFile], rows: u32) -> Self {
        let files = files.iter().map(DataFile::record).collect();
        Self(Arc::new(proto::Fragment { files, physical_rows: rows.into(), ..Default::default() }.into()))
    }

    /// Takes a record from the manifest `file`, unless it is impossible or has files of an unknown version.
    pub(crate) fn from_record(record: WithUnknownFields<proto::Fragment>, file: &str) -> Result<Self> {
        let fragment = Self::of_any_version(record, file)?;
        fragment.check_versions(file).map(|()| fragment)
    }

    pub(super) fn of_any_version(record: WithUnknownFields<proto::Fragment>, file: &str) -> Result<Self> {
        let deleted_rows = record.deletions.as_ref().map_or(0, |deletions| deletions.count);
        // The oldest writers recorded deletions but no row count.
        let too_many_deleted = deleted_rows > record.physical_rows && record.physical_rows > 0;
        if record.id.max(record.physical_rows).max(deleted_rows) > u32::MAX.into() || too_many_deleted {
            return Err(Error::damaged(file, format!("fragment {} has impossible numbers", record.id)));
        }
        Ok(Self(Arc::new(record)))
    }

    pub(super) fn check_versions(&self, file: &str) -> Result<()> {
        match self.versions().find(|version| matches!(version, FileVersion::Unsupported { .. })) {
            Some(version) => {
                Err(Error::UnsupportedFeature { file: file.into(), feature: format!("file version {version}") })
            }
            None => Ok(()),
        }
    }

    /// The id.
    pub fn id(&self) -> FragmentId {
        FragmentId(self.0.id as u32)
    }

    /// How many rows the fragment's files have, deleted ones included.
    pub fn physical_rows(&self) -> u32 {
        self.0.physical_rows as u32
    }

    /// How many rows are deleted.
    pub fn deleted_rows(&self) -> u32 {
        self.0.deletions.as_ref().map_or(0, |deletions| deletions.count as u32)
    }

    /// How many rows are not deleted.
    pub fn live_rows(&self) -> u32 {
        self.physical_rows().saturating_sub(self.deleted_rows())
    }

    /// Whether both fragments have the same record of deleted rows.
    pub fn has_same_deletions(&self, other: &Self) -> bool {
        self.0.deletions == other.0.deletions
    }

    /// The data files.
    pub fn files(&self) -> impl Iterator<Item = DataFile> + '_ {
        self.0.files.iter().zip(self.versions()).map(|(file, version)| DataFile {
            path: file.path.clone(),
            version,
            size_bytes: Some(file.size_bytes).filter(|&size| size > 0),
            field_ids: file.field_ids.clone(),
            base_id: file.base_id,
        })
    }

    /// The version of each data file.
    pub fn versions(&self) -> impl Iterator<Item = FileVersion> + '_ {
        self.0.files.iter().map(|file| FileVersion::numbered(file.major, file.minor))
    }

    /// The size of the data files, if the manifest records that of each.
    pub fn size_bytes(&self) -> Option<u64> {
        let add = |sum: u64, file: &WithUnknownFields<proto::DataFile>| {
            sum.checked_add(file.size_bytes).filter(|_| file.size_bytes > 0)
        };
        self.0.files.iter().try_fold(0, add)
    }

    /// The id of each field that a data file has, dropped ones included.
    pub fn field_ids(&self) -> impl Iterator<Item = i32> + '_ {
        self.0.files.iter().flat_map(|file| file.field_ids.iter().copied())
    }

    /// Whether two of the fragment's files claim one field, as they could after release 0.10.5 had dropped a column and
    /// added another.
    pub fn has_a_field_twice(&self) -> bool {
        let mut seen = HashSet::new();
        self.0.files.len() > 1 && !self.field_ids().filter(|&id| id >= 0).all(|id| seen.insert(id))
    }

    /// For each of `fields`, the file that has it.
    pub(crate) fn files_of_fields(&self, fields: &[i32]) -> Vec<Option<(String, Option<u32>)>> {
        let file_of = |id| self.0.files.iter().find(|file| file.field_ids.contains(id));
        fields.iter().map(|id| file_of(id).map(|file| (file.path.clone(), file.base_id))).collect()
    }

    pub(crate) fn shares_a_file_with(&self, other: &Self) -> bool {
        self.0.files.iter().any(|ours| other.0.files.iter().any(|theirs| ours.path == theirs.path))
    }

    /// A copy of the record, for a transaction.
    pub(crate) fn record(&self) -> WithUnknownFields<proto::Fragment> {
        (*self.0).clone()
    }

    pub(crate) fn edit(&mut self) -> &mut proto::Fragment {
        Arc::<WithUnknownFields<_>>::make_mut(&mut self.0)
    }

    /// Takes the data files at `paths` out, and puts `new` where the first of them was.
    pub(crate) fn replace_files(&mut self, paths: &[String], new: Option<&DataFile>) {
        let files = &mut self.edit().files;
        let first = files.iter().position(|file| paths.contains(&file.path)).unwrap_or(files.len());
        files.retain(|file| !paths.contains(&file.path));
        files.splice(first..first, new.map(DataFile::record));
    }

    /// The path of the deletion file from the root of its base, if there is such a file.
    pub(crate) fn deletion_path(&self) -> Option<String> {
        let deletions = self.0.deletions.as_ref().filter(|deletions| deletions.inline.is_none())?;
        let extension = if deletions.format == ROARING { "bin" } else { "arrow" };
        let usual = || format!("_deletions/{}-{}-{}.{extension}", self.0.id, deletions.read_version, deletions.id);
        Some(deletions.path.clone().unwrap_or_else(usual))
    }

    /// Writes a deletion file for this fragment, which must have its final id.
    ///
    /// If that fails the fragment is unchanged, since a commit that is tried again would take the file for written.
    pub(crate) async fn store_deletions(
        &mut self,
        store: &Store,
        read: Version,
        deleted: &DeletionVector,
    ) -> Result<()> {
        let (high, low) = store.options().environment.uuid().as_u64_pair();
        let read_version = read.0;
        let id = high ^ low;
        let count = deleted.count();
        let record = proto::Deletions { format: ROARING, read_version, id, count, ..Default::default() };
        let mut changed = self.clone();
        changed.edit().deletions = (count > 0).then(|| record.into());
        if let Some(path) = changed.deletion_path() {
            store.put(&path, deleted.encode()).await?;
        }
        *self = changed;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_fragment_names_no_deletion_file_that_could_not_be_written() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("_deletions"), "not a directory").unwrap();
        let store = Store::open(directory.path().to_str().unwrap(), &Default::default()).unwrap();
        let mut fragment = Fragment::of_new_files(&[], 10);
        let deleted = roaring::RoaringBitmap::from([3]).into();
        fragment.store_deletions(&store, Version(1), &deleted).await.unwrap_err();
        assert_eq!((fragment.deleted_rows(), fragment.deletion_path()), (0, None));
    }
}
