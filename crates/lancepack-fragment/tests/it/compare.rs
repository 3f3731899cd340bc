//! Rewrites seeded inputs by the fast paths and by the codec alone, and compares both with what went in.

use lancepack_fragment::arrow::array::{Array, ArrayRef};
use lancepack_fragment::arrow::compute::concat;
use lancepack_fragment::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::columns::*;

#[derive(Debug, Clone)]
pub(crate) struct Input {
    pub rows: usize,
    pub null_share: f64,
    /// Of 100.
    pub deleted: u64,
    pub version: FileVersion,
    pub by_codec: bool,
    pub small_pages: bool,
    pub seed: u64,
}

pub(crate) fn input() -> impl Strategy<Value = Input> {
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
pub(crate) async fn check(column: impl Fn(&Input) -> ArrayRef, inputs: &[Input], version: FileVersion) -> PathBytes {
    let (_directory, store) = scratch();
    let mut slices = Vec::new();
    let mut pieces = Vec::<ArrayRef>::new();
    for input in inputs {
        let array = column(input);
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
        for rows in [all.clone(), middle..middle + 1, middle / 2..all.end - middle / 3] {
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

/// `LANCEPACK_CASES` multiplies the number of cases.
pub(crate) fn runner(cases: u32, seed: u64) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases: cases * std::env::var("LANCEPACK_CASES").map_or(1, |factor| factor.parse().unwrap()),
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Default::default()
    })
}
