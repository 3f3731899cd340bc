//! Writes a data file in the place of others, with the same rows at the same offsets.

use lancepack_core::FileVersion;
use lancepack_fragment::{DataFileRef, FragmentFiles, RewriteOptions, Schema, Slice, check_rewrite, rewrite};
use lancepack_sort::{Order, sort};
use lancepack_store::{Store, UndoLog, Workers};
use lancepack_table::DataFile;

use crate::Result;

pub(super) struct NewFile {
    /// The position of its fragment in the latest version.
    pub position: usize,
    /// The paths of the files that it takes the place of.
    pub replaces: Vec<String>,
    pub path: String,
    pub schema: Schema,
    pub version: FileVersion,
    /// Its rows or, if it comes out of a sort, all the rows that go into that.
    pub slices: Vec<Slice>,
    pub sort: Option<Sort>,
}

/// A sort that has to be run again for one of its files.
pub(super) struct Sort {
    pub order: Order,
    /// A path and the number of rows for each file.
    pub outputs: Vec<(String, u32)>,
    /// The position among those of the one that was lost.
    pub wanted: usize,
    /// The position of another that the first sort wrote and that is still whole, with its fragment.
    pub witness: Option<(usize, FragmentFiles)>,
}

impl NewFile {
    /// `directory` is that of data files, and logs what is written to it.
    pub(super) async fn write(&self, directory: &Store, workers: &Workers) -> Result<DataFile> {
        // Copying pages undecoded could carry damage over.
        let mut options = RewriteOptions::new(self.version);
        options.reencode_only = self.sort.is_none();
        let Some(Sort { order, outputs, wanted, witness }) = &self.sort else {
            return Ok(rewrite(directory, &self.path, &self.schema, &self.slices, &options, workers).await?.0.into());
        };
        let all = UndoLog::new(directory);
        let written = async {
            let sorted = sort(all.store(), outputs, &self.schema, &self.slices, order, &options, workers).await?;
            let whole = |position: usize| {
                let (file, rows) = (DataFile::from(sorted.files[position].clone()), outputs[position].1);
                let mut fragment =
                    FragmentFiles::new(vec![DataFileRef::new(directory.clone(), &file.path, file.field_ids)], rows);
                fragment.bases = self.slices[0].fragment.bases.clone();
                [Slice::new(fragment, Vec::from([0..rows; 1]))]
            };
            // Rows in another order would not fit the fragment's deletions and indices.
            if let Some((position, first)) = witness {
                check_rewrite(self.schema.fields(), &whole(*position), first.clone(), workers).await?;
            }
            // The sort's own files all go again, with whatever files hold their blobs.
            Ok(rewrite(directory, &self.path, &self.schema, &whole(*wanted), &options, workers).await?.0.into())
        };
        let written = written.await;
        all.roll_back().await;
        written
    }
}
