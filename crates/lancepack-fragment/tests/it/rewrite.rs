//! Splicing and repacking give the values that re-encoding gives.

use std::sync::Arc;

use lancepack_fragment::arrow::array::{ArrayRef, StringArray};
use lancepack_fragment::*;
use proptest::prelude::*;
use proptest::sample::select;

use crate::columns::*;
use crate::compare::*;

fn of_kind(kind: usize) -> impl Fn(&Input) -> ArrayRef {
    move |input| column(kind, input.rows, input.null_share, input.seed)
}

#[test]
fn every_path_keeps_every_value() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for kind in 0..KINDS {
        let cases = (prop::collection::vec(input(), 1..5), select(VERSIONS.to_vec()));
        let outcome = runner(24, kind as u64).run(&cases, |(inputs, version)| {
            runtime.block_on(check(of_kind(kind), &inputs, version));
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
        for kind in [0, 1, 3, 4, 5, 7, 8, 9, 10, 11, 13, 19, 20, 21, 22] {
            let paths = check(of_kind(kind), &inputs, version).await;
            assert!(paths.repack > 0 && paths.reencode == 0, "kind {kind} with {null_share} null: {paths:?}");
        }
        for kind in [12, 14, 16, 17] {
            let paths = check(of_kind(kind), &inputs, version).await;
            assert!(paths.splice > 0 && paths.reencode == 0, "kind {kind} with {null_share} null: {paths:?}");
        }
    }
}

#[test]
fn packed_structs_keep_their_nulls() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let structs = |input: &Input| {
        packed_structs(input.rows, column(0, input.rows, input.null_share, input.seed).nulls().cloned(), input.seed)
    };
    let outcome = runner(24, 1).run(&prop::collection::vec(input(), 1..5), |mut inputs| {
        inputs.iter_mut().for_each(|input| input.version = input.version.max(FileVersion::V2_1));
        runtime.block_on(check(structs, &inputs, inputs[0].version));
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn version_2_0_starts_a_new_page_when_a_byte_cannot_number_the_strings() {
    let version = FileVersion::V2_0;
    let strings = |input: &Input| {
        let string = |row| (row % 7 > 0).then(|| format!("{} of {}", row % 90, input.seed));
        Arc::new(StringArray::from_iter((0..input.rows).map(string))) as ArrayRef
    };
    let input =
        |seed| Input { rows: 500, null_share: 0.0, deleted: 15, version, by_codec: true, small_pages: false, seed };
    assert_eq!(check(strings, &Vec::from_iter((0..8).map(input)), version).await.reencode, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_page_is_copied_whole_unless_it_loses_a_row_or_changes_version() {
    let version = FileVersion::V2_2;
    let full =
        Input { rows: 150_000, null_share: 0.1, deleted: 0, version, by_codec: true, small_pages: false, seed: 1 };
    let small = Input { rows: 100, ..full.clone() };
    let paths = check(of_kind(7), &[small.clone(), full.clone(), full.clone(), small], version).await;
    assert!(paths.splice > 2 << 20 && (1..4096).contains(&paths.repack), "{paths:?}");
    for other in [Input { deleted: 1, ..full.clone() }, Input { version: FileVersion::V2_1, ..full }] {
        assert_eq!(check(of_kind(7), &[other], version).await.splice, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_several_threads_write_keeps_its_order() {
    for version in VERSIONS {
        let input = |seed| Input {
            rows: 90_000,
            null_share: 0.1,
            deleted: 15,
            version,
            by_codec: true,
            small_pages: true,
            seed,
        };
        check(of_kind(0), &Vec::from_iter((0..7).map(input)), version).await;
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
