"""An index that we create is one that pylance could have made."""

import shlex
import shutil
from contextlib import nullcontext

import lance
import lancedb
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from lance.query import PhraseQuery
from new_rows import ONLY_WE_EXTEND, QUERIES, SCALARS, STABLE, WORDS, recall, rows, scores
from workloads import vectors

from support import (
    USAGE,
    add_places,
    as_json,
    busy_writer,
    command,
    documents,
    fragmented,
    ids,
    index_files,
    segments,
    unchanged,
    unindexed_rows,
    untouched,
    versions,
    write,
)


def described(path):
    return [
        (index.name, index.index_type, index.field_names, index.details, {s.index_version for s in index.segments})
        for index in lance.dataset(path).describe_indices()
    ]


def twin_of(path):
    return lance.dataset(shutil.copytree(path, path.with_name("twin")))


def assert_no_stray_files(path):
    assert set((path / "_indices").glob("*/*")) == set(index_files(path, "*"))


def pylance_carries_on(path, table):
    ds = lance.write_dataset(table, path, mode="append")
    ds.delete("id % 7 = 0")
    ds.optimize.optimize_indices(num_indices_to_merge=9)
    ds.optimize.compact_files()
    ds.optimize.optimize_indices()
    assert unindexed_rows(path) == 0


def assert_filters_agree(path, *conditions):
    ds = lance.dataset(path)
    for condition in conditions:
        assert "_idx" in ds.scanner(filter=condition).explain_plan()
        assert ids(ds, filter=condition) == ids(ds, filter=condition, use_scalar_index=False) != []


@STABLE
@pytest.mark.parametrize("kind", SCALARS)
def test_a_scalar_index_is_as_pylances(kind, stable, path):
    column, config, conditions = SCALARS[kind]
    write(rows(9000), path, enable_stable_row_ids=stable).delete("id % 6 = 1")
    (twin := twin_of(path)).create_scalar_index(column, config)
    report = lancepack.create_index(path, column, config)
    assert [index.rows_added for index in report.indices] == [7500] and versions(path) == [1, 2, 3]
    assert described(path) == described(twin.uri)
    assert_no_stray_files(path)
    assert_filters_agree(path, *conditions)
    if kind not in ONLY_WE_EXTEND:
        pylance_carries_on(path, rows(100, 9000))
        assert_filters_agree(path, *conditions)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"with_position": True, "remove_stop_words": False},
        {"base_tokenizer": "whitespace", "lower_case": False, "stem": False, "max_token_length": None},
        {"base_tokenizer": "ngram", "min_ngram_length": 2, "max_ngram_length": 3, "prefix_only": True},
        {"language": "German", "custom_stop_words": WORDS[:1]},
        {"analyzer": "code", "split_identifiers": True},
    ],
    ids=str,
)
def test_a_text_index_scores_as_pylances(options, path):
    fragmented(path)
    (twin := twin_of(path)).create_scalar_index("text", "INVERTED", **options)
    lancepack.create_index(path, "text", "fts", **options)
    assert described(path) == described(twin.uri)
    words = documents()["text"][4].as_py().split()
    queries = [*words[:3], *[PhraseQuery(" ".join(words[2:4]), "text")] * ("with_position" in options)]
    for ours, expected in zip(scores(lance.dataset(path), queries), scores(twin, queries), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4)
    pylance_carries_on(path, documents(100, 2000))


@pytest.mark.parametrize(
    "kind, options",
    [
        ("IVF_FLAT", {"metric": "dot"}),
        ("IVF_SQ", {"metric": "cosine"}),
        ("IVF_PQ", {"num_sub_vectors": 8}),
        ("IVF_PQ", {"num_sub_vectors": 16, "num_bits": 4}),
        ("IVF_RQ", {}),
        ("IVF_HNSW_FLAT", {"m": 12, "ef_construction": 80}),
        ("IVF_HNSW_SQ", {}),
        ("IVF_HNSW_PQ", {"num_sub_vectors": 8}),
        ("IVF_HNSW_RQ", {}),
    ],
    ids=str,
)
def test_a_vector_index_finds_as_much_as_pylances(kind, options, path):
    fragmented(path)
    twin = twin_of(path).create_index("vector", kind, num_partitions=4, **options)
    with unchanged(path):
        lancepack.create_index(path, "vector", kind, num_partitions=4, **options)
    ours, theirs = (ds.stats.index_stats("vector_idx")["indices"][0] for ds in (lance.dataset(path), twin))
    assert all(ours[key] == theirs[key] for key in ("index_type", "metric_type", "num_partitions"))
    search = {"metric": options.get("metric", "l2")}
    assert recall(lance.dataset(path), QUERIES, **search) >= recall(twin, QUERIES, **search) - 0.06
    pylance_carries_on(path, documents(100, 2000))


def test_segments_share_one_model_so_that_pylance_can_merge_them(path):
    write(documents(), path)
    command("create-index", path, "vector", "ivf-sq", "--param=num_partitions=4", "--max-rows-per-segment", 800)
    models = [each["centroids"] for each in lance.dataset(path).stats.index_stats("vector_idx")["indices"]]
    assert len(models) == 3 and models == models[:1] * 3 and versions(path) == [1, 2]
    assert_no_stray_files(path)
    pylance_carries_on(path, documents(100, 2000))
    assert segments(path) == 1


def test_given_centroids_are_used(path):
    write(documents(), path)
    lancepack.create_index(path, "vector", "IVF_FLAT", ivf_centroids=(given := np.eye(3, 16, dtype=np.float32)))
    assert lance.dataset(path).stats.index_stats("vector_idx")["indices"][0]["centroids"] == given.tolist()


@pytest.mark.parametrize("count, options", [(100, []), (2000, ["--param", "train=false"])])
def test_an_index_that_is_only_declared_is_trained_later(count, options, path):
    write(documents(count), path)
    command("create-index", path, "vector", "IVF_PQ", *options)
    assert unindexed_rows(path) == count
    lance.dataset(path).insert(documents(500, count))
    assert as_json("index", path)["indices"][0]["trained"] and unindexed_rows(path) == 0


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["vectr", "IVF_PQ"], "vectr"),
        (["text", "IVF_PQ"], "text"),
        (["vector", "INVERTED"], "vector"),
        (["lot", "OCTREE"], "OCTREE"),
        (["vector", "IVF_PQ", "--param", "num_sub_vectors=7"], "num_sub_vectors"),
        (["vector", "IVF_PQ", "--param", "num_partitons=7"], "num_partitons"),
        (["vector", "IVF_PQ", "--param", "num_partitions=-1"], "num_partitions"),
        (["text", "INVERTED", "--param", "language=Klingon"], "Klingon"),
        (["id", "BTREE"], "id_idx"),
        (["lot", "BTREE", "--name", "id_idx", "--replace"], "id_idx"),
        (["lot", "RTREE"], "geometries"),
        (["at", "LIST_ELEMENT", "--param", "keys=x"], "a list of structs"),
    ],
    ids=str,
)
def test_a_mistake_is_named_and_nothing_is_written(arguments, cause, path):
    add_places(write(documents(), path)).create_scalar_index("id", "BTREE")
    with untouched(path):
        assert cause in command("create-index", path, *arguments, code=USAGE)


def test_a_replacement_is_one_version_and_a_drop_takes_every_segment(path):
    (ds := write(documents(), path)).create_scalar_index("id", "BTREE")
    command("create-index", path, "lot", "BTREE", "--max-rows-per-segment", 800)
    command("create-index", path, "lot", "Bitmap", "--replace", "--max-rows-per-segment", 1200)
    assert [index[:2] for index in described(path)] == [("id_idx", "BTree"), ("lot_idx", "Bitmap")]
    assert versions(path)[-1] == ds.version + 2
    assert "lot_idx" in command("drop-index", path, "lot", code=USAGE)
    with unchanged(path):
        assert lancepack.drop_index(path, "lot_idx").segments == 2
    assert [index[0] for index in described(path)] == ["id_idx"]
    command("cleanup", path, "--older-than", "0s")
    assert_no_stray_files(path)


def test_it_lands_beside_a_busy_writer(path):
    write(documents(), path)
    with busy_writer(path) as wait_for_new_rows:
        for kind in ("BTREE", "BITMAP", "ZONEMAP"):
            wait_for_new_rows()
            command("create-index", path, "lot", kind, "--replace")
    assert_filters_agree(path, "lot = 3", "lot IS NULL")


@STABLE
@pytest.mark.parametrize("rival", ["compact", "update in place"])
def test_what_a_rival_does_during_the_build_leaves_the_index_right(rival, stable, path):
    ds = write(documents(), path, 1, enable_stable_row_ids=stable)
    write(documents(100, 2000), path, mode="append").create_scalar_index("id", "BTREE")
    changed = pa.table({"id": range(2000, 2010), "lot": pa.array([3] * 10, pa.int32())})
    rivals = [
        lambda ds: ds.optimize.compact_files(target_rows_per_fragment=1000),
        lambda ds: ds.merge_insert("id").when_matched_update_all().execute(changed),
    ]
    waiting = [rivals[rival != "compact"]]

    def lock(version):
        while waiting:
            waiting.pop()(lance.dataset(path))
        return nullcontext()

    lancepack.create_index(path, "lot", "BTREE", commit_lock=lock)
    assert not waiting and lance.dataset(path).version > ds.version + 3
    assert_filters_agree(path, "lot = 3", "lot IS NULL")
    assert rival != "compact" or unindexed_rows(path) == 0
    command("verify", path, "--deep")


def test_a_lancedb_table_searches_with_its_new_index(tmp_path):
    table = lancedb.connect(tmp_path).create_table("docs", documents())
    lancepack.create_index(table, "text", "FTS")
    assert [index.name for index in table.list_indices()] == ["text_idx"]
    lancepack.drop_index(table, "text_idx")
    assert not list(table.list_indices())


def test_inspect_names_a_large_vector_column_that_has_no_index(path):
    write(pa.table({"embedding": vectors(np.random.default_rng(0), 60_000, 8)}), path, 1)
    advised = shlex.split(command("inspect", path).rpartition("lancepack ")[2])
    assert advised[:3] == ["create-index", str(path), "embedding"]
    command(*advised)
    assert "create-index" not in command("inspect", path)


def test_inspect_advises_retraining_only_once_the_vectors_have_drifted(path):
    write(documents(), path)
    command("create-index", path, "vector", "IVF_SQ")
    (fresh,) = lancepack.inspect(path, recall=True).indices
    assert fresh.recall.now > 0.9 and not fresh.recall.retraining_helps
    moved = np.random.default_rng(1).standard_normal(2000 * 16, np.float32) + 9
    lance.dataset(path).insert(
        documents(2000, 2000).set_column(3, "vector", pa.FixedSizeListArray.from_arrays(moved, 16))
    )
    command("index", path)
    assert "--retrain" in command("inspect", path, "--recall")
    command("index", path, "--retrain")
    assert "--retrain" not in command("inspect", path, "--recall")
