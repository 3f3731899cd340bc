"""A repair gets the same rows and the same answers back, or says what would be lost and changes nothing."""

import os
import shutil
import threading
import time
from datetime import timedelta

import lance
import lancepack
import pyarrow as pa
import pytest
from lance.query import PhraseQuery
from test_indices import INDICES, STABLE, large, nearest

from support import (
    FAILURE,
    add_unknown_index,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    ids,
    index_files,
    manifest,
    order,
    unchanged,
    unindexed_rows,
    untouched,
    vintage,
    write,
)


def data_file(path, fragment=0, file=0):
    return path / "data" / lance.dataset(path).get_fragments()[fragment].data_files()[file].path


def cut(file, share=0.5):
    """It was cut long ago, so a repair need not wait to see whether it grows."""
    times = (file.stat().st_atime, time.time() - 2.5)
    os.truncate(file, int(file.stat().st_size * share))
    os.utime(file, times)


def repaired(path, *options):
    assert "lancepack repair" in command("verify", path, "--deep", code=FAILURE)
    before = files(path)
    plan = as_json("repair", path, "--dry-run")
    assert files(path) == before
    report = as_json("repair", path, *options)
    assert (report["losses"], report["set_aside"]) == (plan["losses"], plan["set_aside"])
    assert bool(report["losses"]) == ("--accept-data-loss" in options)
    command("verify", path, "--deep")
    after = files(path)
    assert "whole" in command("repair", path) and files(path) == after
    return report


def refused(path):
    with untouched(path):
        message = command("repair", path, code=FAILURE)
    assert "--accept-data-loss" in message
    return message


def survives_the_next_writes(path):
    before = ids(ds := lance.dataset(path))
    ds.delete(f"id = {before[0]}")
    ds.optimize.compact_files()
    lance.dataset(path).validate()
    assert ids(lance.dataset(path)) == before[1:]


COMMITS = {
    "append": lambda ds: ds.insert(documents(50, 5000)),
    "delete": lambda ds: ds.delete("id < 450 OR id % 7 = 0"),
    "update": lambda ds: ds.update({"lot": "3"}, where="id % 9 = 0"),
    "upsert": lambda ds: (
        ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(documents(90, 1950))
    ),
    "update_columns": lambda ds: (
        ds.merge_insert("id").when_matched_update_all().execute(documents(90, 390).select(["id", "lot"]))
    ),
    "add_columns": lambda ds: ds.add_columns({"twice": "2 * id"}),
    "drop_columns": lambda ds: ds.drop_columns(["lot"]),
    "rename": lambda ds: ds.alter_columns({"path": "text", "name": "prose"}),
    "overwrite": lambda ds: lance.write_dataset(documents(70, 9000), ds.uri, mode="overwrite"),
    "restore": lambda ds: ds.checkout_version(1).restore(),
    "index": lambda ds: ds.create_scalar_index("id", "BITMAP"),
    "config": lambda ds: ds.update_config({"owner": "me"}),
    "their_compaction": lambda ds: ds.optimize.compact_files(),
    "our_compaction": lambda ds: command("compact", ds.uri),
}


@STABLE
@pytest.mark.parametrize("commit", COMMITS)
def test_an_empty_newest_manifest_is_rebuilt(commit, stable, path):
    (ds := fragmented(path, enable_stable_row_ids=stable)).create_scalar_index("lot", "BTREE")
    COMMITS[commit](ds)

    def state():
        ds = lance.dataset(path)
        found = ids(ds, filter="lot = 3") if "lot" in ds.schema.names else None
        return ds.version, ds.schema, ds.config(), sorted(index.name for index in ds.describe_indices()), found

    expected = state()
    with unchanged(path):
        cut(manifest(path), 0)
        # Only its manifest said whether an overwrite gave the schema any metadata.
        repaired(path, *["--accept-data-loss"] * (commit == "overwrite"))
    assert state() == expected
    lance.dataset(path).insert(content(path).select(lance.dataset(path).schema.names).slice(0, 0))
    survives_the_next_writes(path)


@pytest.mark.parametrize("damage", [lambda file: cut(file, 0.999), cut, os.unlink], ids=["footer", "half", "gone"])
def test_so_is_one_that_is_cut_off_or_gone(damage, path):
    fragmented(path).insert(documents(50, 5000))
    with unchanged(path):
        damage(manifest(path))
        repaired(path)


def test_a_first_manifest_is_rebuilt_only_if_the_loss_of_stable_row_ids_is_accepted(path):
    write(documents(), path, enable_stable_row_ids=True)
    cut(manifest(path), 0)
    assert "stable row ids" in refused(path)
    repaired(path, "--accept-data-loss")
    assert content(path).equals(documents())


def test_several_lost_manifests_are_rebuilt_in_turn(path):
    ds = fragmented(path)
    for start in (5000, 6000):
        time.sleep(0.02)
        ds.insert(documents(50, start))
    with unchanged(path):
        for version in (3, 4):
            os.truncate(manifest(path, version), 0)
        repaired(path)


def test_a_transaction_that_may_not_have_been_committed_is_not_guessed(path):
    fragmented(path).insert(documents(50, 5000))
    (transaction,) = (path / "_transactions").glob("2-*")
    shutil.copy(transaction, transaction.with_name("2-00000000-0000-4000-8000-000000000000.txn"))
    os.truncate(manifest(path), 0)
    assert transaction.name in refused(path)
    repaired(path, "--accept-data-loss")
    assert lance.dataset(path).version == 2


def test_a_damaged_old_manifest_is_set_aside_and_a_tagged_one_rebuilt(path):
    ds = fragmented(path)
    for start in (5000, 6000, 7000):
        ds.insert(documents(50, start))
    ds.tags.create("kept", 2)
    tagged = content(path, version="kept")
    for version in (2, 4):
        cut(manifest(path, version))
    evidence = {manifest(path, version).read_bytes() for version in (2, 4)}
    assert "lancepack repair" in command("cleanup", path, "--older-than", "0s", code=FAILURE)
    with unchanged(path):
        report = repaired(path)
        command("maintain", path, "--older-than", "0s")
    assert {(path / name).read_bytes() for name in report["set_aside"]} == evidence
    assert content(path, version="kept").equals(tagged)


COMPACTIONS = {
    "theirs": lambda path: lance.dataset(path).optimize.compact_files(target_rows_per_fragment=700),
    "ours": lambda path: command("compact", path, "--target-rows-per-fragment", 700),
    "sorted": lambda path: command("compact", path, "--target-rows-per-fragment", 700, "--sort-by", "text DESC"),
    "clustered": lambda path: command("compact", path, "--target-rows-per-fragment", 700, "--cluster-by", "lot,text"),
    "migrated": lambda path: command(
        "migrate", path, "--data-storage-version", "2.2", "--target-rows-per-fragment", 700
    ),
}


@STABLE
@pytest.mark.parametrize("compaction", COMPACTIONS)
def test_a_data_file_is_rebuilt_with_each_row_in_its_place(compaction, stable, path):
    fragmented(path, enable_stable_row_ids=stable, data_storage_version="2.0").create_scalar_index("lot", "BTREE")
    COMPACTIONS[compaction](path)
    (ds := lance.dataset(path)).delete("id % 10 = 3")
    ds.add_columns({"twice": "2 * id"})
    ds.drop_columns(["vector"])
    expected = order(path), ids(ds, filter="lot = 3")
    with unchanged(path):
        cut(data_file(path, 1))
        repaired(path)
    assert (order(path), ids(lance.dataset(path), filter="lot = 3")) == expected
    command("cleanup", path, "--older-than", "0s")
    assert len(files(path / "data")) == 2 * len(ds.get_fragments())
    survives_the_next_writes(path)


def test_a_rewrite_in_an_order_that_we_cannot_know_is_not_rebuilt(path):
    ds = write(documents(), path)
    new = lance.fragment.write_fragments(documents().sort_by("text"), path, max_rows_per_file=1000)
    group = lance.LanceOperation.RewriteGroup([fragment.metadata for fragment in ds.get_fragments()], new)
    lance.LanceDataset.commit(path, lance.LanceOperation.Rewrite([group], []), read_version=1)
    data_file(path).unlink()
    assert "1000 rows are lost" in refused(path)


def test_a_lost_file_of_blobs_is_rebuilt(path):
    blobs = lance.blob_array([bytes([row]) * 100_000 for row in range(20)])
    schema = pa.schema([pa.field("id", pa.int64()), lance.blob_field("blob")])
    write(pa.table([range(20), blobs], schema=schema), path, data_storage_version="2.2").delete("id = 3")
    command("compact", path)
    with unchanged(path):
        next(data_file(path).with_suffix("").iterdir()).unlink()
        repaired(path)


def test_a_lost_column_file_costs_only_its_values(path):
    (ds := fragmented(path)).add_columns({"half": "lot / 2"})
    ds.create_scalar_index("half", "BTREE")
    expected = content(path).drop_columns("half")
    data_file(path, 1, 1).unlink()
    assert '["half"] become null in 333 rows: rows 333 to 665' in refused(path)
    repaired(path, "--accept-data-loss")
    assert content(path).drop_columns("half").equals(expected) and unindexed_rows(path) == 0
    ds = lance.dataset(path)
    assert ids(ds, filter="half = 3") == ids(ds, filter="half = 3", use_scalar_index=False) != []
    assert ids(ds, filter="half IS NOT NULL AND id BETWEEN 400 AND 799") == []


@STABLE
def test_lost_rows_are_named_and_go_only_when_told(stable, path):
    fragmented(path, enable_stable_row_ids=stable).create_scalar_index("lot", "BTREE")
    expected = [row for row in order(path) if row < 1600]
    (lost := data_file(path, 4)).unlink()
    assert "lancepack repair" in command("compact", path, code=FAILURE)
    message = refused(path)
    assert lost.name in message and "333 rows are lost: rows 1333 to 1665" in message
    with pytest.raises(lancepack.DamagedError, match="333 rows"):
        lancepack.repair(path)
    repaired(path, "--accept-data-loss")
    ds = lance.dataset(path)
    assert order(path) == expected and ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)


def newest_deletion_file(path):
    return path / lance.dataset(path).get_fragments()[0].deletion_file()


def test_only_the_deletions_that_no_version_has_come_back(path):
    (ds := fragmented(path)).delete("id IN (2, 3)")
    ds.create_scalar_index("id", "BTREE")
    expected = sorted([*order(path), 2, 3])
    newest_deletion_file(path).unlink()
    assert "2 deleted rows of fragment 0 come back" in refused(path)
    repaired(path, "--accept-data-loss")
    assert order(path) == ids(lance.dataset(path), filter="id >= 0") == expected


def test_stable_ids_tell_which_rows_were_updated(path):
    fragmented(path, enable_stable_row_ids=True).update({"lot": "77"}, where="id % 5 = 0")
    with unchanged(path):
        cut(newest_deletion_file(path))
        repaired(path)


@STABLE
@pytest.mark.parametrize("kind", sorted(INDICES.keys() - {"IVF_FLAT", "IVF_SQ", "IVF_PQ", "IVF_PQ_4BIT", "IVF_RQ"}))
def test_a_lost_scalar_index_gives_the_same_answers(kind, stable, path):
    create, ask = INDICES[kind]
    create(write(large().slice(0, 5000), path, enable_stable_row_ids=stable))
    (ds := lance.dataset(path)).delete("id % 5 = 0")
    expected = ask(ds), ds.describe_indices()[0].details
    shutil.rmtree(path / "_indices")
    repaired(path)
    ds = lance.dataset(path)
    assert (ask(ds), ds.describe_indices()[0].details) == expected and unindexed_rows(path) == 0
    ds.insert(large().slice(5000, 100))
    ds.optimize.optimize_indices()
    assert unindexed_rows(path) == 0


@pytest.mark.parametrize("lost", ["*", "*invert*"])
@pytest.mark.parametrize("options", [{}, {"stem": False, "block_size": 256}, {"format_version": 1}], ids=str)
def test_a_full_text_index_keeps_its_analyser(options, lost, path):
    (ds := write(documents(), path)).create_scalar_index("text", "INVERTED", with_position=True, **options)
    words = documents()["text"][4].as_py().split()
    queries = [words[0], f"{words[1]}s", PhraseQuery(" ".join(words[:2]), "text")]
    expected = (
        [ids(ds, full_text_query=query) for query in queries],
        ds.stats.index_stats("text_idx")["indices"][0]["params"],
    )
    for file in index_files(path, lost):
        file.unlink()
    repaired(path)
    ds = lance.dataset(path)
    assert [ids(ds, full_text_query=query) for query in queries] == expected[0]
    params = ds.stats.index_stats("text_idx")["indices"][0]["params"]
    assert params == expected[1]


def test_a_lost_minhash_index_is_built_again(path):
    (ds := write(documents(), path)).create_scalar_index("text", lance.indices.IndexConfig("minhashlsh", {}))
    tables = lambda: [lance.file.LanceFileReader(str(file)).read_all().to_table() for file in index_files(path, "*")]  # noqa: E731
    expected = tables()
    shutil.rmtree(path / "_indices")
    repaired(path)
    assert [table.to_pydict() for table in tables()] == [table.to_pydict() for table in expected]
    (ds := lance.dataset(path)).insert(documents(50, 5000))
    ds.optimize.optimize_indices()
    assert unindexed_rows(path) == 0


@pytest.mark.parametrize(
    "kind, options", [("IVF_PQ", {"num_sub_vectors": 4}), ("IVF_HNSW_SQ", {"m": 9}), ("IVF_RQ", {})]
)
def test_a_lost_vector_index_keeps_its_type_and_distance(kind, options, path):
    (ds := write(documents(), path)).create_index("vector", kind, metric="cosine", num_partitions=2, **options)
    expected = ds.describe_indices()[0].details, nearest(ds, k=3, use_index=False, metric="cosine")
    cut(index_files(path, "auxiliary.idx")[0])
    repaired(path)
    ds = lance.dataset(path)
    assert ds.stats.index_stats("vector_idx")["index_type"] == kind and unindexed_rows(path) == 0
    assert (ds.describe_indices()[0].details, nearest(ds, k=3, nprobes=99, refine_factor=600, ef=2000)) == expected


def test_an_index_that_we_cannot_build_is_dropped_by_name(path):
    add_unknown_index(write(documents(), path))
    manifest(path).write_bytes(manifest(path).read_bytes().replace(b"RTreeIndexDetails", b"XTreeIndexDetails"))
    shutil.rmtree(path / "_indices")
    assert 'Drop the index "at_idx"' in repaired(path)["actions"][0]
    assert lance.dataset(path).describe_indices() == []


def test_a_file_that_still_grows_is_no_damage(path):
    fragmented(path)
    whole = (file := data_file(path)).read_bytes()

    def copy_slowly():
        with file.open("ab", buffering=0) as stream:
            for start in range(100, len(whole), step := len(whole) // 4):
                time.sleep(0.5)
                stream.write(whole[start : start + step])

    with unchanged(path):
        os.truncate(file, 100)
        (copy := threading.Thread(target=copy_slowly)).start()
        report = lancepack.repair(path, accept_data_loss=True)
        copy.join()
    assert report and report.problems == report.commits == []


# The ids of each table, and whether a compaction mends it on its way.
FAULTY = {
    "counts-0.7.5": ([*range(10), *range(20, 100)], True),
    "counts-0.8.0": ([*range(10), *range(20, 100), *range(1000, 1010)], True),
    "coverage-0.7.5": (range(320), True),
    "coverage-0.8.14": (range(360), True),
    "coverage-0.21.0": (range(320), True),
    "fields-0.10.5": (range(100), False),
    "mixed-0.16.0": (range(110), False),
    "ids-0.5.9": (range(100), False),
}


@pytest.mark.parametrize("operation", ["repair", "optimize"])
@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_writers_table_is_mended(name, operation, path):
    expected, is_mended_in_passing = FAULTY[name]
    vintage(f"faulty-{name}", path)
    if operation == "optimize" and not is_mended_in_passing:
        assert "lancepack repair" in command(operation, path, code=3)
        return
    command(operation, path)
    command("verify", path, "--deep")
    (ds := lance.dataset(path)).validate()
    assert ids(ds) == list(expected) and ds.count_rows() == len(expected)
    if "coverage" in name:
        assert ids(ds, nearest={"column": "vector", "q": [1, 2, 3, 4], "k": 999}) == list(expected)
        assert unindexed_rows(path) <= 40
    if "fields" in name:
        assert content(path)["triple"].to_pylist() == [3 * row for row in expected]
    command("compact", path, "--force-rewrite")
    ds.checkout_latest()
    ds.cleanup_old_versions(timedelta(0))
    survives_the_next_writes(path)
