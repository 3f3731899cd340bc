//! Runs one fold: writes the columns of several data files of a fragment to one file.

use lancepack_fragment::{FragmentReader, RewriteOptions, Slice, check_rewrite, rewrite};
use lancepack_plan::{Fold, Outcome};
use lancepack_store::UndoLog;
use lancepack_table::DataFile;

use super::writer::{TaskWriter, locate};
use crate::files::check_blobs;
use crate::{Error, Result};

pub(super) async fn run_fold(writer: &TaskWriter, fold: &Fold, files: &UndoLog) -> Result<Outcome> {
    let TaskWriter { snapshot, workers, .. } = writer;
    let bad = || Error::BadTask { version: fold.version, problem: "it names files that are not there" };
    let fragment = snapshot.fragment(fold.fragment).ok_or_else(bad)?;
    let old = Vec::from_iter(fragment.files().filter(|file| fold.files.contains(&file.path)));
    // A struct's other children may be in a file that stays, or in none. The new file must not claim those children.
    let schema = snapshot.schema().stored_in(&Vec::from_iter(old.iter().flat_map(|file| file.field_ids.clone())));
    // The file version that held the values can hold them again, and goes together with the fragment's other files.
    let options = RewriteOptions::new(old.iter().map(|file| file.version).max().ok_or_else(bad)?);
    let mut source = snapshot.files_of(fragment)?;
    source.files.retain(|file| old.iter().any(|old| old.stored_name() == file.path));
    // Deleted rows are written too, since every other row has to keep its offset.
    let rows = fragment.physical_rows();
    let slices = [Slice::new(source, Vec::from([0..rows; 1]))];
    let directory = files.store().child("data")?;
    let (file, paths) = rewrite(&directory, &snapshot.new_data_path(), &schema, &slices, &options, workers).await?;
    let file = DataFile::from(file);
    let new = locate(&directory, &file, rows, &slices[0]);
    check_blobs(snapshot, fragment, &FragmentReader::open(new.clone()).await?).await?;
    if fold.verify {
        check_rewrite(schema.fields(), &slices, new, workers).await?;
    }
    Ok(Outcome::Folded(file, paths))
}
