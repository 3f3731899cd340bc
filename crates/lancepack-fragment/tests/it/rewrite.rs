//! Splicing and repacking give the values that re-encoding gives.

use lancepack_fragment::arrow::array::{Array, ArrayRef};
use lancepack_fragment::arrow::compute::concat;
use lancepack_fragment::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::columns::*;

#[derive(Debug, Clone)]
struct Input {
    rows: usize,
    null_share: f64,
    /// Of 100.
    deleted: u64,
    version: FileVersion,
    by_codec: bool,
    small_pages: bool,
    seed: u64,
}

fn input() -> impl Strategy<Value = Input> {
    let rows = prop_oneof![1..70usize, 1000..1050usize, 3000..9000usize];
    let shares = (select(vec![0.0, 0.0, 0.1, 1.0]), select(vec![0u64, 0, 15, 97]));
    (rows, shares, select(VERSIONS.to_vec()), prop::bool::weighted(0.7), any::<bool>(), 0..1u64 << 32).prop_map(
        |(rows, (null_share, deleted), version, by_codec, small_pages, seed)| Input {
            rows,
            null_share,
            deleted,
            version,
            by_codec,
            small_pages,
            seed,
        },
    )
}

fn workers(small_pages: bool) -> Workers {
    Workers::new(2, if small_pages { 80 << 20 } else { u64::MAX }).unwrap()
}

/// Rewrites the inputs both ways, compares each with what went in, and returns the paths of the fast way.
async fn check(kind: usize, inputs: &[Input], version: FileVersion) -> PathBytes {
    let (_directory, store) = scratch();
    let mut slices = Vec::new();
    let mut pieces = Vec::<ArrayRef>::new();
    for input in inputs {
        let array = column(kind, input.rows, input.null_share, input.seed);
        let file = write(&store, &array, input.version, input.by_codec, &workers(input.small_pages)).await;
        let is_deleted =
            |row: &u32| (u64::from(*row) + input.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) / 11 % 100 < input.deleted;
        let deleted: DeletionVector = (1..input.rows as u32).filter(is_deleted).collect();
        let live: Vec<_> = deleted.live_ranges(input.rows as u32).collect();
        pieces.extend(live.iter().map(|rows| array.slice(rows.start as usize, rows.len())));
        slices.push(Slice::new(files_of(&store, &file), live));
    }
    let expected = concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref))).unwrap();
    let schema = schema_of(&expected);
    let workers = workers(inputs[0].small_pages);
    let mut options = RewriteOptions::new(version);
    let mut paths = PathBytes::default();
    for reencode_only in [true, false] {
        options.reencode_only = reencode_only;
        let file;
        (file, paths) =
            rewrite(&store, &format!("{reencode_only}"), &schema, &slices, &options, &workers).await.unwrap();
        let reader = FragmentReader::open(files_of(&store, &file)).await.unwrap();
        let all = 0..expected.len() as u32;
        let middle = expected.len() as u32 / 2;
        for rows in [all, middle..middle + 1] {
            let found = reader.read(schema.fields(), std::slice::from_ref(&rows)).await.unwrap().remove(0);
            assert!(
                found.to_data() == expected.slice(rows.start as usize, rows.len()).to_data(),
                "reencode_only: {reencode_only}"
            );
        }
        check_rewrite(schema.fields(), &slices, files_of(&store, &file), &workers).await.unwrap();
    }
    paths
}

#[test]
fn every_path_keeps_every_value() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for kind in 0..KINDS {
        let config = ProptestConfig {
            cases: 24,
            rng_seed: RngSeed::Fixed(kind as u64),
            max_shrink_iters: 200,
            failure_persistence: None,
            ..Default::default()
        };
        let cases = (prop::collection::vec(input(), 1..5), select(VERSIONS.to_vec()));
        let outcome = TestRunner::new(config).run(&cases, |(inputs, version)| {
            runtime.block_on(check(kind, &inputs, version));
            Ok(())
        });
        assert!(outcome.is_ok(), "kind {kind}: {outcome:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn common_pages_take_their_fast_path() {
    let version = FileVersion::V2_2;
    let input = |null_share, seed| Input {
        rows: 8000,
        null_share,
        deleted: 15,
        version,
        by_codec: true,
        small_pages: false,
        seed,
    };
    for null_share in [0.0, 0.1] {
        let inputs = [input(null_share, 170), input(null_share, 232)];
        for kind in [0, 1, 3, 4, 5, 7, 10, 11, 13] {
            let paths = check(kind, &inputs, version).await;
            assert!(paths.repack > 0 && paths.reencode == 0, "kind {kind} with {null_share} null: {paths:?}");
        }
        for kind in [12, 14, 16] {
            let paths = check(kind, &inputs, version).await;
            assert!(paths.splice > 0 && paths.reencode == 0, "kind {kind} with {null_share} null: {paths:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_comparison_finds_a_changed_value() {
    let (_directory, store) = scratch();
    let workers = Workers::default();
    let old = column(11, 100, 0.1, 1);
    let new = column(11, 100, 0.1, 2);
    let all = 0..100;
    let slices =
        [Slice::new(files_of(&store, &write(&store, &old, FileVersion::V2_2, false, &workers).await), vec![all])];
    let other = files_of(&store, &write(&store, &new, FileVersion::V2_2, false, &workers).await);
    let outcome = check_rewrite(schema_of(&old).fields(), &slices, other, &workers).await;
    assert!(matches!(outcome, Err(Error::RewriteDiffers { .. })), "{outcome:?}");
}
