//! Take agrees with scan.

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

async fn check(sizes: Vec<i64>, version: FileVersion, stable: bool, deleted: i64, picks: Vec<Index>) {
    let mut snapshot = delete(&table(&sizes, version, stable).await, |id| id % deleted == 1).await;
    let first_two = merged(&snapshot, &snapshot.fragments()[..snapshot.fragments().len().min(2)], version).await;
    snapshot = delete(&transaction(&snapshot, first_two).await.commit().await.unwrap(), |id| id % 11 == 3).await;
    let all = rows(&snapshot).await;
    let offsets: Vec<_> = picks.iter().map(|pick| pick.index(all.len())).collect();
    let picked = || offsets.iter().map(|&offset| all[offset]);
    let expected: Vec<_> = picked().map(|(id, _)| format!("row {id}")).collect();
    for keys in [
        Keys::Offsets(offsets.iter().map(|&offset| offset as u64).collect()),
        Keys::Addresses(picked().map(|(_, address)| address).collect()),
        Keys::RowIds(picked().map(|(id, address)| RowId(if stable { id as u64 } else { address.0 })).collect()),
    ] {
        let taken = snapshot.take(&keys, Some(&["text", "id"])).await.unwrap();
        assert_eq!(taken.column(0).as_string::<i32>().iter().flatten().collect::<Vec<_>>(), expected);
        assert_eq!(taken.num_columns(), 2);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_kind_of_key_finds_the_rows_of_a_scan(
        sizes in prop::collection::vec(2..300i64, 1..5),
        version in prop::sample::select(vec![FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_2]),
        stable in any::<bool>(),
        deleted in 2..60i64,
        picks in prop::collection::vec(any::<Index>(), 0..200),
    ) {
        block_on(check(sizes, version, stable, deleted, picks));
    }
}

#[tokio::test]
async fn a_key_that_is_deleted_or_out_of_range_is_named() {
    let snapshot = delete(&table(&[10], FileVersion::STABLE, true).await, |id| id == 7).await;
    for (keys, key) in [
        (Keys::Offsets(vec![0, 9]), 9),
        (Keys::RowIds(vec![RowId(7)]), 7),
        (Keys::Addresses(vec![RowAddress(1 << 32)]), 1 << 32),
    ] {
        assert!(matches!(snapshot.take(&keys, None).await, Err(Error::NoSuchRow { key: named, .. }) if named == key));
    }
}
