//! The fast paths keep every list, null and value of a nested column.

use lancepack_fragment::arrow::array::ArrayRef;
use lancepack_fragment::*;
use proptest::prelude::*;
use proptest::sample::select;

use crate::columns::*;
use crate::compare::*;
use crate::nesting::Layer::*;
use crate::nesting::Lengths::*;
use crate::nesting::Nesting;

fn arrays_of(nesting: &Nesting) -> impl Fn(&Input) -> ArrayRef {
    |input| nesting.array(input.rows, input.null_share, input.seed)
}

fn input_of(rows: usize, seed: u64) -> Input {
    let version = FileVersion::V2_2;
    Input { rows, null_share: 0.1, deleted: 15, version, by_codec: true, small_pages: false, seed }
}

#[test]
fn every_nesting_keeps_every_value() {
    let layers = vec![
        Struct,
        Struct,
        List(Short),
        List(NeverEmpty),
        List(Long),
        List(Sparse(40)),
        LargeList,
        Map,
        FixedSizeList,
    ];
    let compression = select(vec![None, None, None, Some("zstd"), Some("lz4"), Some("none")]);
    let nesting = (0..KINDS, prop::collection::vec(select(layers), 1..4), compression)
        .prop_map(|(kind, layers, compression)| Nesting { kind, layers, compression });
    let cases = (nesting, prop::collection::vec(input(), 1..4), select(vec![FileVersion::V2_1, FileVersion::V2_2]));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let outcome = runner(250, 1).run(&cases, |(nesting, mut inputs, mut version)| {
        for input in &mut inputs {
            input.rows = input.rows.div_ceil(nesting.layers.len());
            // One long list of large values needs more memory than small pages come with.
            input.small_pages &= !nesting.layers.contains(&List(Long));
            // Version 2.0 has no null structs, and maps and fixed-size lists of structs need 2.2.
            if nesting.layers.contains(&Struct) {
                input.version = input.version.max(FileVersion::V2_1);
            }
            if nesting.layers.contains(&Map) || nesting.layers.contains(&FixedSizeList) {
                input.version = FileVersion::V2_2;
                version = FileVersion::V2_2;
            }
        }
        runtime.block_on(check(arrays_of(&nesting), &inputs, version));
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}

#[test]
fn every_nesting_of_version_2_0_keeps_every_value() {
    let layers = vec![NeverNullStruct, List(Short), List(UnderNulls), List(Long), List(Sparse(40)), LargeList];
    let nesting = (0..KINDS, prop::collection::vec(select(layers), 1..4));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let outcome =
        runner(150, 2).run(&(nesting, prop::collection::vec(input(), 1..4)), |((kind, layers), mut inputs)| {
            for input in &mut inputs {
                input.rows = input.rows.div_ceil(layers.len());
                input.small_pages &= !layers.contains(&List(Long));
                input.version = if input.seed % 4 == 0 { input.version } else { FileVersion::V2_0 };
            }
            runtime.block_on(check(arrays_of(&Nesting::new(kind, &layers)), &inputs, FileVersion::V2_0));
            Ok(())
        });
    assert!(outcome.is_ok(), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lists_structs_and_nulls_of_version_2_0_are_spliced() {
    let version = FileVersion::V2_0;
    let inputs = [1, 2, 3].map(|seed| Input { version, ..input_of(4000, seed) });
    for kind in [0, 2, 8, 9, 10, 13, 16, 22, 24, 25] {
        for layers in [&[][..], &[List(Short)], &[NeverNullStruct, LargeList, NeverNullStruct, List(Short)]] {
            let paths = check(arrays_of(&Nesting::new(kind, layers)), &inputs, version).await;
            assert!(paths.splice > 0 && paths.reencode == 0, "kind {kind} in {layers:?}: {paths:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn common_nestings_are_never_decoded() {
    let nestings = [
        Nesting::new(3, &[List(Long)]),
        Nesting::new(8, &[List(Long)]),
        Nesting::new(23, &[List(Short)]),
        Nesting::new(10, &[List(Short)]),
        Nesting::new(11, &[Struct]),
        Nesting::new(7, &[List(Short), Struct]),
        Nesting::new(9, &[Struct, LargeList, List(Short)]),
        Nesting::new(0, &[Map]),
        Nesting::new(3, &[FixedSizeList, List(Short)]),
        Nesting::new(16, &[FixedSizeList]),
        Nesting::new(25, &[List(Short)]),
        Nesting::new(22, &[List(Sparse(40))]),
        Nesting::new(16, &[List(Short)]),
        Nesting::new(16, &[List(Short), List(Short)]),
        Nesting { compression: Some("zstd"), ..Nesting::new(11, &[Struct]) },
        Nesting { compression: Some("lz4"), ..Nesting::new(4, &[List(Short)]) },
    ];
    for nesting in nestings {
        let paths = check(arrays_of(&nesting), &[input_of(4000, 1), input_of(4000, 2)], FileVersion::V2_2).await;
        assert!(paths.repack + paths.splice > 0 && paths.reencode == 0, "{nesting:?}: {paths:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_end_between_rows_whose_lists_cross_chunks() {
    for kind in [0, 10, 22] {
        let nesting = Nesting::new(kind, &[List(NeverEmpty), List(Long)]);
        let inputs: Vec<_> = (0..12).map(|seed| Input { small_pages: true, ..input_of(40, seed) }).collect();
        check(arrays_of(&nesting), &inputs, FileVersion::V2_2).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_that_are_nearly_all_empty_fit_their_chunks() {
    for rarity in [30, 500, 20_000] {
        for (kind, version) in [(1, FileVersion::V2_1), (8, FileVersion::V2_2), (10, FileVersion::V2_2)] {
            let nesting = Nesting::new(kind, &[List(Sparse(rarity))]);
            check(arrays_of(&nesting), &[input_of(70_000, 1), input_of(70_000, 2)], version).await;
        }
    }
}
