//! Finds the files that a fragment's blobs are in.

use lancepack_fragment::{Field, FragmentReader};
use lancepack_table::{Fragment, Snapshot};

use crate::Result;

/// About this much of a column of blob descriptors is read at a time.
const BLOB_BATCH_BYTES: u64 = 1 << 20;

pub(super) fn blob_columns(snapshot: &Snapshot) -> impl Iterator<Item = &Field> {
    snapshot.schema().fields().iter().filter(|field| field.descendants().any(Field::is_blob))
}

/// The files that a fragment's blobs are in. With `check`, each blob is checked to lie inside its file.
pub(super) async fn blob_files(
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

/// Fails unless each blob of a fragment lies inside a file that exists.
pub(crate) async fn check_blobs(snapshot: &Snapshot, fragment: &Fragment, reader: &FragmentReader) -> Result<()> {
    blob_files(snapshot, fragment, reader, true).await.map(drop)
}
