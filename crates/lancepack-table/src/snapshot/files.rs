//! Where the files of a version are.

use lancepack_core::wire::WithUnknownFields;
use lancepack_fragment::{DataFileRef, FragmentFiles, Slice};
use lancepack_rows::{DeletionFormat, DeletionVector};
use lancepack_store::Store;
use roaring::RoaringBitmap;

use super::{Snapshot, State};
use crate::manifest::{ROARING, proto, stored_name};
use crate::{Error, Fragment, IndexSegment, Result};

impl Snapshot {
    /// Where a fragment's columns are.
    pub fn files_of(&self, fragment: &Fragment) -> Result<FragmentFiles> {
        let locate = |file: &WithUnknownFields<proto::DataFile>| {
            let directory = self.0.directory(file.base_id, "data")?;
            let mut located = DataFileRef::new(directory, stored_name(&file.path), file.field_ids.clone());
            located.size_bytes = Some(file.size_bytes).filter(|&size| size > 0);
            located.columns = file.columns.clone();
            located.base_id = file.base_id;
            Ok(located)
        };
        let files = fragment.0.files.iter().map(locate).collect::<Result<_>>()?;
        let mut files = FragmentFiles::new(files, fragment.physical_rows());
        files.bases = self.0.bases.clone();
        Ok(files)
    }

    /// The directory of a segment's files.
    pub fn directory_of(&self, segment: &IndexSegment) -> Result<Store> {
        self.0.index_directory(segment)
    }

    /// The fragments that may need a file which they do not need in `other`, a version of any table.
    pub fn fragments_unlike(&self, other: &Self) -> Vec<&Fragment> {
        match self.record.bases == other.record.bases && self.table().store().uri() == other.table().store().uri() {
            true => self.fragments.missing_from(&other.fragments),
            false => self.fragments().iter().collect(),
        }
    }

    /// The absolute names of what the version needs besides data files and indices: its transaction file, the deletion
    /// files of `fragments`, and the directory of its fragment reuse index.
    pub fn bookkeeping_files_of(&self, fragments: &[&Fragment]) -> Result<Vec<String>> {
        let transaction = Some(&self.record.transaction_file).filter(|name| !name.is_empty());
        let transaction =
            transaction.map(|name| self.table().store().name_of(&format!("_transactions/{}", stored_name(name))));
        let mut names = Vec::from_iter(transaction);
        for fragment in fragments {
            names.extend(self.deletion_file(fragment)?.map(|(store, path)| store.name_of(&path)));
        }
        if let Some(reuse) = &self.0.reuse {
            names.push(self.directory_of(&reuse.segment)?.name());
        }
        Ok(names)
    }

    /// The directory and the path of a fragment's deletion file, if it has one.
    pub fn deletion_file(&self, fragment: &Fragment) -> Result<Option<(&Store, String)>> {
        let (Some(deletions), Some(path)) = (&fragment.0.deletions, fragment.deletion_path()) else { return Ok(None) };
        Ok(Some((self.0.base(deletions.base_id)?, path)))
    }

    /// Reads which rows of a fragment are deleted, and checks their number against the manifest.
    pub async fn deletions(&self, fragment: &Fragment) -> Result<DeletionVector> {
        let (deleted, file) = self.uncounted_deletions(fragment).await?;
        let (found, recorded) = (deleted.count(), u64::from(fragment.deleted_rows()));
        match found == recorded {
            true => Ok(deleted),
            false => Err(Error::damaged(file, format!("it deletes {found} rows, not {recorded}"))),
        }
    }

    /// The deleted rows of a fragment, however many the manifest says, and the name of the file that has them.
    pub(crate) async fn uncounted_deletions(&self, fragment: &Fragment) -> Result<(DeletionVector, String)> {
        let Some(record) = &fragment.0.deletions else { return Ok(Default::default()) };
        let (bytes, file) = match self.deletion_file(fragment)? {
            Some((store, path)) => (store.read(&path).await?, store.name_of(&path)),
            None => (record.inline.clone().unwrap_or_default(), self.manifest_name()),
        };
        let is_roaring = record.inline.is_some() || record.format == ROARING;
        let format = if is_roaring { DeletionFormat::Roaring } else { DeletionFormat::Arrow };
        Ok((DeletionVector::decode(&bytes, format, fragment.physical_rows(), &file)?, file))
    }

    /// The offsets of a fragment's rows that are not deleted.
    pub async fn live_offsets(&self, fragment: &Fragment) -> Result<RoaringBitmap> {
        Ok(self.deletions(fragment).await?.live_offsets(fragment.physical_rows()))
    }

    /// The rows of a fragment that are not deleted, as the input of a rewrite.
    pub async fn live_slice(&self, fragment: &Fragment) -> Result<Slice> {
        let live = self.deletions(fragment).await?.live_ranges(fragment.physical_rows()).collect();
        Ok(Slice::new(self.files_of(fragment)?, live))
    }
}

impl State {
    fn base(&self, id: Option<u32>) -> Result<&Store> {
        let unknown = || Error::damaged(self.table.store().uri(), format!("it has no base path {id:?}"));
        self.bases.get(&id).ok_or_else(unknown)
    }

    /// The directory `name` under a base path. A base that is not the root of a table holds its files directly.
    fn directory(&self, base_id: Option<u32>, name: &str) -> Result<Store> {
        let is_plain = self.metadata.record.bases.iter().any(|base| Some(base.id) == base_id && !base.is_table_root);
        Ok(if is_plain { self.base(base_id)?.clone() } else { self.base(base_id)?.child(name)? })
    }

    pub(crate) fn index_directory(&self, segment: &IndexSegment) -> Result<Store> {
        Ok(self.directory(segment.record.base_id, "_indices")?.child(&segment.uuid().to_string())?)
    }
}
