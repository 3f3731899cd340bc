//! Damaged bytes give an error or wrong values, never a panic, a hang or a huge allocation.

use lancepack_fragment::*;
use lancepack_rows::DeletionFormat;
use lancepack_store::UndoLog;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::columns::*;
use crate::nesting::{Layer, Lengths, Nesting};

#[tokio::test(flavor = "multi_thread")]
async fn damaged_data_files_are_named() {
    let (directory, store) = scratch();
    let workers = Workers::default();
    let mut rng = StdRng::seed_from_u64(1);
    let mut refused = 0;
    let rounds = std::env::var("LANCEPACK_DAMAGE_ROUNDS").map_or(30, |rounds| rounds.parse().unwrap());
    let flat = (0..KINDS).map(|kind| column(kind, 1100, 0.1 * (kind % 2) as f64, 40));
    let listed = [3, 6, 8, 10, 16].map(|kind| Nesting::new(kind, &[Layer::List(Lengths::Short)]).array(1100, 0.1, 40));
    for (array, version) in flat.chain(listed).flat_map(|array| VERSIONS.map(|version| (array.clone(), version))) {
        let kind = array.data_type();
        let file = write(&store, &array, version, true, &workers).await;
        let schema = schema_of(&array);
        let path = directory.path().join(&file.path);
        let slices = [Slice::new(files_of(&store, &file), vec![0..500, 600..1100])];
        let whole = std::fs::read(&path).unwrap();
        for _ in 0..rounds {
            let mut bytes = whole.clone();
            let from_an_end = rng.random_range(0..bytes.len().min(300));
            let position =
                [from_an_end, bytes.len() - 1 - from_an_end, rng.random_range(0..bytes.len())][rng.random_range(0..3)];
            bytes[position] = [0, 0xff, 0x7f, rng.random()][rng.random_range(0..4)];
            std::fs::write(&path, bytes).unwrap();
            let output = UndoLog::new(&store);
            if let Err(error) =
                rewrite(output.store(), "new", &schema, &slices, &RewriteOptions::new(FileVersion::V2_2), &workers)
                    .await
            {
                assert!(error.to_string().contains(&file.path), "{kind}, {version}, byte {position}: {error}");
                refused += 1;
            }
            output.roll_back().await;
        }
    }
    assert!(refused > 100);
}

#[test]
fn damaged_deletion_vectors_are_refused() {
    let bytes = DeletionVector::from_iter([3, 4, 70_000]).encode();
    let decode = |bytes: &[u8], rows| DeletionVector::decode(bytes, DeletionFormat::Roaring, rows, "the file");
    assert_eq!(decode(&bytes, 70_001).unwrap().live_ranges(70_001).collect::<Vec<_>>(), [0..3, 5..70_000]);
    assert!(decode(&bytes, 70_000).is_err());
    assert!((0..bytes.len()).all(|length| decode(&bytes[..length], 70_001).is_err()));
    assert!(DeletionVector::decode(&bytes, DeletionFormat::Arrow, 70_001, "the file").is_err());
}

#[tokio::test]
async fn no_path_leaves_the_store() {
    let (_directory, store) = scratch();
    for path in ["../outside", "/outside", "a/../../outside"] {
        assert!(matches!(store.put(path, "x").await, Err(Error::EscapingPath { .. })), "{path}");
        assert!(matches!(store.delete(&[path.to_owned()]).await, Err(Error::EscapingPath { .. })), "{path}");
    }
}
