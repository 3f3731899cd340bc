"""Folding the column files of a fragment, which moves no row."""

import lance
import lancepack
import pyarrow as pa
import pytest

from support import USAGE, as_json, command, content, documents, files, ids, unchanged, write

FOLD = ["--scope", "repack_columns", "--max-data-files-per-fragment"]


def grown(path, columns=6, **options):
    ds = write(documents(), path, 2, **options)
    for number in range(columns):
        ds.add_columns({f"c{number}": f"id * {number}"})
    return ds


def layout(path):
    return {each.fragment_id: [file.path for file in each.data_files()] for each in lance.dataset(path).get_fragments()}


@pytest.mark.parametrize("version", ["legacy", "2.0", "2.2"])
@pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_ids"])
def test_rows_keep_their_addresses_and_indices_their_files(version, stable, path):
    ds = grown(path, data_storage_version=version, enable_stable_row_ids=stable)
    ds.create_scalar_index("c1", "BTREE")
    ds.delete("id % 3 = 0")
    addresses, index_files, before = ds.to_table(["id"], with_row_address=True), files(path / "_indices"), layout(path)
    assert "fold" in command("compact", path, *FOLD, 2, "--dry-run") and layout(path) == before
    with unchanged(path):
        report = as_json("compact", path, *FOLD, 2, "--verify")
    ds = lance.dataset(path)
    assert ds.to_table(["id"], with_row_address=True) == addresses and files(path / "_indices") == index_files
    if version == "legacy":
        assert (report["files_folded"], report["after"]["data_files"]) == (14, 2)
    else:
        assert report["files_folded"] == 12 and [paths[:-1] for paths in layout(path).values()] == [
            paths[:1] for paths in before.values()
        ]
    assert (
        ds.stats.index_stats("c1_idx")["num_unindexed_rows"] == 0 and not as_json("compact", path, *FOLD, 2)["commits"]
    )
    ds.add_columns({"later": "c2 + 1"})
    ds.delete("c1 = 7")
    assert ds.to_table(["later"], filter="c1 < 9")["later"].to_pylist() == [3, 5, 9, 11, 17]


def test_overwritten_and_dropped_columns_and_a_struct_in_two_files(path):
    ds = lance.write_dataset(
        pa.table({"id": range(500), "s": [{"a": n} for n in range(500)], "pad": ["x" * 99] * 500}), path
    )
    ds.add_columns(pa.table({"s": [{"b": str(n)} for n in range(500)], "gone": range(500)}).to_reader())
    ds.add_columns({"c": "id", "d": "id + 1"})
    ds.drop_columns(["gone"])
    fragment, fields = ds.get_fragment(0).update_columns(pa.table({"id": range(500), "c": [7] * 500}), "id")
    update = lance.LanceOperation.Update(updated_fragments=[fragment], fields_modified=fields)
    lance.LanceDataset.commit(path, update, read_version=ds.version)
    for most in (2, 1):
        with unchanged(path):
            assert as_json("compact", path, *FOLD, most, "--verify")["after"]["data_files"] == most


def test_blobs_get_files_of_their_own_again(path):
    ds = lance.write_dataset(pa.table({"id": range(3)}), path, data_storage_version="2.2")
    blobs = pa.table([lance.blob_array([b"a", b"b" * 100_000, None])], pa.schema([lance.blob_field("blob")]))
    ds.add_columns(blobs.to_reader())
    with unchanged(path):
        assert as_json("optimize", path, *FOLD, 1, "--older-than", "0s")["compaction"]["files_folded"] == 2


def test_the_config_sets_the_limit_and_a_rewrite_comes_first(path):
    ds = grown(path)
    ds.delete("id < 500")
    ds.update_config({"lance.compaction.max_data_files_per_fragment": "3"})
    options = {"target_rows_per_fragment": 1000, "min_bytes_per_file": 1}
    assert not lancepack.plan(path, scope="rewrite_fragments", **options).folds
    limited = lancepack.plan(path, max_source_fragments=1, **options)
    assert (len(limited.tasks), limited.folds, limited.postponed_fragments) == (1, [], 1)
    with unchanged(path):
        report = lancepack.compact(path, preserve_order=True, **options)
    assert (report.fragments_removed, report.fragments_folded) == (1, 1)
    assert [len(paths) for paths in layout(path).values()] == [1, 3]
    ds.delete_config_keys(["lance.compaction.max_data_files_per_fragment"])
    assert "max_data_files_per_fragment" in command("compact", path, *FOLD[:2], code=USAGE)


def test_a_writer_that_began_before_the_fold_loses_nothing(path):
    stale = grown(path)
    command("compact", path, *FOLD, 1)
    stale.delete("id = 5")
    command("cleanup", path, "--older-than", "0s")
    assert ids(lance.dataset(path), filter="c1 < 7") == [0, 1, 2, 3, 4, 6] and len(files(path / "data")) == 2


@pytest.mark.parametrize("lost", ["data/*.lance", "_versions/*.manifest"])
def test_repair_undoes_the_loss_of_what_a_fold_wrote(lost, path):
    grown(path).delete("id % 3 = 0")
    expected, before = content(path), files(path)
    command("compact", path, *FOLD, 2)
    min(set(path.glob(lost)) - set(before)).write_bytes(b"")
    assert not as_json("repair", path)["losses"] and content(path) == expected
