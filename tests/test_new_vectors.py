"""Vector indices take new rows, and find neighbours as well as pylance's do."""

import shutil

import lance
import numpy as np
import pyarrow as pa
import pytest
from new_rows import QUERIES, ROWS, STABLE, check_through_upkeep, neighbours, recall, rows

from support import (
    as_json,
    command,
    documents,
    index_files,
    unindexed_rows,
    write,
)

VECTORS = {
    "IVF_FLAT": {},
    "IVF_PQ": {"num_sub_vectors": 8},
    "IVF_SQ": {},
    "IVF_RQ": {},
    "IVF_HNSW_FLAT": {"ef_construction": 40},
    "IVF_HNSW_SQ": {"ef_construction": 40},
    "IVF_HNSW_PQ": {"ef_construction": 40, "num_sub_vectors": 8},
    "IVF_HNSW_RQ": {"ef_construction": 40},
}


@STABLE
@pytest.mark.parametrize(
    "kind, new_rows, expected_segments",
    [("IVF_FLAT", 500, 2), ("IVF_PQ", 12_000, 1), ("IVF_HNSW_SQ", 500, 2), ("IVF_HNSW_FLAT", 30_000, 1)],
)
def test_vectors(kind, new_rows, expected_segments, stable, path):
    def check(ds):
        assert recall(ds, QUERIES, refine_factor=10, ef=150) >= 0.98
        # The vectors that these rows had at first must be forgotten.
        stale = rows(ROWS)["vector"].take([97, 97 * 2]).to_pylist() + rows(200, ROWS)["vector"][1:3].to_pylist()
        assert all(found["_distance"][0] > 0.5 for found in neighbours(ds, stale, nprobes=4))

    def create(ds):
        ds.create_index("vector", kind, num_partitions=4, max_iters=2, **VECTORS[kind])

    check_through_upkeep(path, stable, "vector", create, check, new_rows, expected_segments, "optimize")


def beside_pylance(path):
    """Indexes the new rows, and returns the table with a copy that pylance has indexed."""
    twin = lance.dataset(shutil.copytree(path, path.with_name("twin")))
    twin.optimize.optimize_indices(num_indices_to_merge=1)
    command("index", path)
    assert unindexed_rows(path) == 0
    return lance.dataset(path), twin


ENCODINGS = {
    **{kind: (kind, options) for kind, options in VECTORS.items()},
    "4-bit PQ": ("IVF_PQ", {"num_sub_vectors": 16, "num_bits": 4}),
    **{f"{bits}-bit RQ": ("IVF_RQ", {"num_bits": bits}) for bits in (1, 2, 3, 4, 6, 7, 8, 9)},
}


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_codes_are_as_good_as_pylances(name, metric, path):
    kind, options = ENCODINGS[name]
    write(documents(600, dim=80), path).create_index("vector", kind, metric=metric, num_partitions=2, **options)
    lance.dataset(path).insert(documents(550, 600, dim=80))
    queries = np.random.default_rng(3).standard_normal((20, 80))
    ours, theirs = beside_pylance(path)
    assert recall(ours, queries, metric, ef=100) >= recall(theirs, queries, metric, ef=100) - 0.04
    exact = [
        dict(zip(*each.values(), strict=True))
        for each in neighbours(ours, queries, k=1150, use_index=False, metric=metric)
    ]

    def error(ds):
        found = [zip(*each.values(), strict=True) for each in neighbours(ds, queries, k=50, nprobes=2)]
        return np.mean(
            [abs(distance - true[id]) for true, each in zip(exact, found, strict=True) for id, distance in each]
        )

    assert error(ours) <= 1.15 * error(theirs) + 1e-3


def typed_vectors(count, start, element, per_row):
    rng = np.random.default_rng(start)
    values = rng.standard_normal(count * (per_row or 1) * 16) * (40 if element == "uint8" else 1)
    vectors = pa.FixedSizeListArray.from_arrays(
        values.astype(np.int64 if element == "uint8" else element).astype(element), 16
    )
    if per_row:
        vectors = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * per_row, vectors)
    return pa.table({"id": range(start, start + count), "vector": vectors})


@pytest.mark.parametrize("train", [True, False], ids=["extended", "trained"])
@pytest.mark.parametrize(
    "kind, element, metric, per_row",
    [
        *[(kind, element, "l2", 0) for kind in VECTORS for element in ("float16", "float32", "float64")],
        ("IVF_FLAT", "uint8", "hamming", 0),
        ("IVF_HNSW_FLAT", "uint8", "hamming", 0),
        ("IVF_FLAT", "float32", "cosine", 3),
        ("IVF_PQ", "float32", "cosine", 3),
        ("IVF_HNSW_SQ", "float32", "cosine", 3),
        ("IVF_PQ", "float32", "dot", 0),
    ],
)
def test_every_type_of_vector_finds_itself(kind, element, metric, per_row, train, path):
    ds = write(typed_vectors(400, 0, element, per_row), path)
    ds.create_index("vector", kind, metric=metric, train=train, target_partition_size=400, **VECTORS[kind])
    ds.insert(new := typed_vectors(900, 400, element, per_row))
    (index,) = as_json("index", path)["indices"]
    assert (index["kind"], index["trained"], unindexed_rows(path)) == (kind, not train, 0)
    queries = [np.array(vector, element) for vector in new["vector"][:10].to_pylist()]
    for _ in range(2):
        ds = lance.dataset(path)
        found = neighbours(ds, queries, nprobes=100, refine_factor=10, metric=metric)
        assert all(400 + number in each["id"] for number, each in enumerate(found))
        assert "KNN" not in ds.scanner(nearest={"column": "vector", "q": queries[0], "metric": metric}).explain_plan()
        ds.insert(typed_vectors(50, 10_000, element, per_row))
        ds.optimize.optimize_indices(num_indices_to_merge=2)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("kind", VECTORS)
def test_unusable_vectors_stop_nothing(kind, metric, path):
    write(documents(600), path).create_index("vector", kind, metric=metric, num_partitions=2, **VECTORS[kind])
    odd = pa.array(
        [None, [0.0] * 16, [np.nan] * 16, [np.inf] * 16, [3e30] * 16, [2.0] * 16], pa.list_(pa.float32(), 16)
    )
    lance.dataset(path).insert(documents(6, 600).set_column(3, "vector", odd))
    for retrain in ([], ["--retrain"]):
        command("index", path, *retrain)
        (found,) = neighbours(lance.dataset(path), [np.full(16, 2.0)], nprobes=9, refine_factor=20)
        assert (found["id"][0], unindexed_rows(path)) == (605, 0)


def test_a_declared_index_waits_for_enough_vectors(path):
    ds = lance.write_dataset(documents().schema.empty_table(), path)
    ds.create_index("vector", "IVF_PQ", num_sub_vectors=8, train=False)
    ds.insert(documents(100))
    report = as_json("index", path)
    assert (report["commits"], [index["cause"] for index in report["skipped"]]) == ([], ["too_few_vectors"])
    ds.insert(documents(400, 100))
    assert as_json("index", path)["indices"][0]["trained"]
    assert unindexed_rows(path) == 0 and recall(lance.dataset(path), QUERIES, refine_factor=5) >= 0.95


def partition_sizes(path):
    statistics = lance.dataset(path).stats.index_stats("vector_idx")["indices"]
    return np.sum([[partition["size"] for partition in segment["partitions"]] for segment in statistics], axis=0)


@pytest.mark.parametrize("kind", ["IVF_PQ", "IVF_RQ", "IVF_HNSW_SQ"])
def test_partitions_split_as_the_table_grows_and_join_as_it_shrinks(kind, path):
    write(documents(600), path).create_index("vector", kind, target_partition_size=200, **VECTORS[kind])
    lance.dataset(path).insert(documents(9000, 600))
    command("optimize", path)
    assert max(partition_sizes(path)) <= 800 and sum(partition_sizes(path)) == 9600
    lance.dataset(path).delete("id % 20 > 0")
    lance.dataset(path).insert(documents(120, 20_000))
    command("optimize", path)
    assert len(partition_sizes(path)) <= 8 and sum(partition_sizes(path)) == 600
    assert recall(lance.dataset(path), QUERIES, refine_factor=10) >= 0.98


def test_retraining_is_for_the_named_vector_indices(path):
    ds = write(documents(), path)
    ds.create_index("vector", "IVF_SQ", target_partition_size=500), ds.create_scalar_index("lot", "BTREE")
    ds.insert(documents(50, 2000))
    old = {file.read_bytes() for file in index_files(path, "index.idx")}
    (index,) = as_json("index", path, "--retrain", "--name", "vector_idx")["indices"]
    assert (index["name"], index["trained"], unindexed_rows(path)) == ("vector_idx", True, 50)
    assert old.isdisjoint(file.read_bytes() for file in index_files(path, "index.idx"))
    assert recall(lance.dataset(path), QUERIES, refine_factor=3) >= 0.99
