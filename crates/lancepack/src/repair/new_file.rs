//! Writes a data file in the place of others, with the same rows at the same offsets.

use lancepack_core::FileVersion;
use lancepack_fragment::{DataFileRef, FragmentFiles, RewriteOptions, Schema, Slice, check_rewrite, rewrite};
use lancepack_sort::{Order, sort};
use lancepack_store::{Store, UndoLog, Workers};
use lancepack_table::DataFile;

use crate::Result;

pub(super) struct NewFile {
    /// The position of the file's fragment in the latest version.
    pub position: usize,
    /// The paths of the files that the new file replaces.
    pub replaces: Vec<String>,
    pub path: String,
    pub schema: Schema,
    pub version: FileVersion,
    /// The file's rows or, if a sort wrote the file, all input rows of that sort.
    pub slices: Vec<Slice>,
    pub sort: Option<Sort>,
}

/// A sort that has to be run again for one of its files.
pub(super) struct Sort {
    pub order: Order,
    /// A path and the number of rows for each file.
    pub outputs: Vec<(String, u32)>,
    /// The position of the lost file in `outputs`.
    pub wanted: usize,
    /// Another output of the original sort that is still whole, to check the order against: its position and its files.
    pub witness: Option<(usize, FragmentFiles)>,
}

impl NewFile {
    /// Writes the file into `directory`, the table's data directory, through a handle that logs new files.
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
            // Copy the wanted output, since all files of the sort, with their blob files, are removed below.
            Ok(rewrite(directory, &self.path, &self.schema, &whole(*wanted), &options, workers).await?.0.into())
        };
        let written = written.await;
        all.roll_back().await;
        written
    }
}
