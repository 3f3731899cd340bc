//! What a fold lands over.

use super::*;

/// The fragment's one file, written again.
async fn refolded(snapshot: &Snapshot, fragment: &Fragment) -> FoldedFiles {
    let data = snapshot.table().store().child("data").unwrap();
    let slices = [Slice::new(snapshot.files_of(fragment).unwrap(), Vec::from([0..fragment.physical_rows(); 1]))];
    let options = RewriteOptions::new(snapshot.file_version());
    let path = snapshot.new_data_path();
    let (file, _) = rewrite(&data, &path, snapshot.schema(), &slices, &options, &Workers::default()).await.unwrap();
    FoldedFiles::new(fragment, &Vec::from_iter(fragment.files().map(|file| file.path)), file.into())
}

#[test]
fn it_lands_over_a_delete_and_leaves_out_the_files_that_another_writer_has_replaced() {
    block_on(async {
        let read = table(&[10, 10, 10, 10], FileVersion::STABLE, false).await;
        let mut folds = Vec::new();
        for fragment in read.fragments() {
            folds.push(refolded(&read, fragment).await);
        }
        let deleted = delete(&read, |id| id == 3 || (10..20).contains(&id)).await;
        let rival = deleted.fold(&[refolded(&deleted, &read.fragments()[2]).await]).await.unwrap();

        let committed = read.fold(&folds).await.unwrap();
        assert_eq!(Vec::from_iter(folds.iter().map(|fold| fold.is_in(&committed))), [true, false, false, true]);
        assert_eq!(rows(&committed).await, rows(&rival).await);
        let conflict = read.fold(&folds[1..3]).await.unwrap_err();
        assert!(matches!(conflict, Error::Conflict { source: Conflict::FragmentColumnsChanged { .. }, .. }));
    });
}
