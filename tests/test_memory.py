"""The memory limit holds however well a column compresses, and wherever its large values are."""

import os
import struct

import lance
import memory_shapes as shapes
import numpy as np
import pyarrow as pa
import pytest
from lance.indices import IndexConfig
from memory_sweep import measure, until_accepted

from support import FAILURE, command, documents, files, fragments, unindexed_rows

LIMIT_MIB = 100
# Each column decodes to about twice the limit.
ROWS, LONG = 8000, 25_000


def check_holds(limit_mib, *args):
    run = measure(limit_mib, *args)
    assert run.status == 0 and run.peak_mib <= limit_mib, run


def repeated(distinct, length=LONG):
    return pa.array([f"{n:04}" * (length // 4) for n in range(distinct)]).take(np.arange(ROWS) % distinct)


def after_nulls(array):
    return pa.concat_arrays([pa.nulls(3000, array.type), array])


def in_lists(array):
    return pa.ListArray.from_arrays([0] * 3000 + [*range(0, len(array) + 1, 4)], array)


def null_vectors():
    return pa.nulls(4 * ROWS, pa.list_(pa.float32(), LONG // 16))


def hint(scheme, layout=None):
    return {"lance-encoding:compression": scheme} | ({"lance-encoding:structural-encoding": layout} if layout else {})


COLUMNS = {
    "constant": ("2.2", None, lambda: after_nulls(repeated(1))),
    "dictionary": ("2.2", None, lambda: after_nulls(repeated(20))),
    "lists of constants": ("2.2", None, lambda: in_lists(repeated(1))),
    "lists of dictionary values": ("2.2", None, lambda: in_lists(repeated(20))),
    "zstd values": ("2.1", hint("zstd"), lambda: after_nulls(repeated(ROWS))),
    "zstd chunks": ("2.2", hint("zstd", "miniblock"), lambda: after_nulls(repeated(ROWS, 4000))),
    "lists of zeros": (
        "2.1",
        None,
        lambda: in_lists(pa.ListArray.from_arrays(np.arange(1001) * LONG, np.zeros(1000 * LONG))),
    ),
    "null vectors": ("2.2", None, null_vectors),
    "2.0 dictionary": ("2.0", None, lambda: after_nulls(repeated(20))),
    "2.0 lists": ("2.0", None, lambda: in_lists(repeated(ROWS))),
    "legacy": ("legacy", None, lambda: pa.concat_arrays([pa.array(["x"] * 90_000), repeated(20)])),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_the_limit_holds(name, path):
    version, metadata, make = COLUMNS[name]
    array = make()
    schema = pa.schema([("id", pa.int64()), pa.field("c", array.type, metadata=metadata)])
    lance.write_dataset(pa.table([np.arange(len(array)), array], schema=schema), path, data_storage_version=version)
    lance.dataset(path).delete("id % 5 = 0")
    for operation in (["verify", path, "--deep"], ["compact", path, "--verify"]):
        check_holds(LIMIT_MIB, *operation)
    assert lance.dataset(path).take([len(array) * 4 // 5 - 1])["c"][0] == array[-1]


def test_the_limit_holds_for_an_index_of_long_repeated_keys(path):
    dataset = lance.write_dataset(
        pa.table({"id": range(ROWS * 6), "c": pa.concat_arrays([repeated(3, 4000)] * 6)}), path
    )
    dataset.create_scalar_index("c", "BTREE")
    dataset.delete("id % 5 = 0")
    for operation in (["verify", path, "--deep"], ["compact", path]):
        check_holds(160, *operation)


def test_the_limit_holds_for_a_fragment_of_many_zones(path):
    dataset = lance.write_dataset(pa.table({"id": range(ROWS * 50)}), path, max_rows_per_file=ROWS * 25)
    dataset.create_scalar_index("id", IndexConfig("zonemap", {"rows_per_zone": 8}))
    check_holds(LIMIT_MIB, "compact", path)
    assert lance.dataset(path).to_table(filter=f"id = {ROWS * 40}")["id"].to_pylist() == [ROWS * 40]


def test_the_limit_holds_while_indices_take_rows_that_do_not_fit(path):
    dataset = lance.write_dataset(documents(1000, dim=128), path)
    for name, kind in enumerate(["BTREE", "NGRAM"]):
        dataset.create_scalar_index("text", kind, name=f"text_{name}")
    dataset.create_scalar_index("text", "INVERTED", with_position=True)
    dataset.create_scalar_index("id", "BITMAP")
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    dataset.insert(documents(300_000, 1000, dim=128))
    check_holds(128, "optimize", path)
    assert unindexed_rows(path) == 0


def test_a_graph_that_would_not_fit_gets_more_partitions(path):
    dataset = lance.write_dataset(documents(1000, dim=512), path)
    dataset.create_index("vector", "IVF_HNSW_FLAT", m=4, ef_construction=10)
    dataset.insert(documents(60_000, 1000, dim=512))
    check_holds(128, "index", path)
    assert unindexed_rows(path) == 0


def test_a_limit_that_is_too_small_gives_one_that_works(path):
    rows = [[np.random.default_rng(i).bytes(1 << 20)] * 30 for i in range(4)]
    lance.write_dataset(pa.table({"id": range(4), "frames": rows}), path, max_rows_per_file=2).delete("id = 0")
    runs = until_accepted(1, "compact", path)
    assert len(runs) <= 3 and runs[-1].limit_mib > 64 and fragments(path) == 1


@pytest.mark.parametrize(
    "shape, sizes, limit_mib, command_line, fits",
    [
        (shapes.long_keys, (8000, 70, "btree"), 96, "index", True),
        (shapes.many_words, (2_400_000, 20, 9, "text"), 80, "index", True),
        (shapes.long_documents, (1, 6, None, "phrases"), 128, "index", False),
        (shapes.stable_row_ids, (600_000, 30, True), 96, "verify", False),
        (shapes.stable_row_ids, (600_000, 30, True), 96, "optimize", False),
        (shapes.wide, (8000, "struct", 2, "2.2"), 96, "compact --sort-by id", False),
        (shapes.large_metadata, (12, "schema"), 96, "optimize", False),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_a_limit_is_kept_or_refused_whatever_is_large(shape, sizes, limit_mib, command_line, fits, path):
    shape(path, *sizes)
    runs = until_accepted(limit_mib, *command_line.split(), path)
    assert runs[-1].status == 0 and all(run.peak_mib <= run.limit_mib for run in runs), runs
    assert len(runs) == 1 or not fits


@pytest.mark.parametrize("name", ["task", "_refs/tags/large.json", "_versions/latest_version_hint.json"])
def test_a_large_file_where_a_small_one_belongs_is_not_read(name, path):
    lance.write_dataset(documents(10), path).tags.create("first", 1)
    with open(path / name, "wb") as file:
        file.truncate(512 << 20)
    run = measure(64, *(["run", path / name, "--out", path / "out"] if name == "task" else ["cleanup", path]))
    assert name in run.message and run.needed_mib and run.peak_mib <= 64


def test_rows_that_are_taken_must_fit(path):
    lance.write_dataset(pa.table({"c": [os.urandom(1 << 20) for _ in range(100)]}), path)
    runs = until_accepted(80, "take", path, "--offsets", ",".join(map(str, range(100))), "--out", path / "rows.arrow")
    assert len(runs) > 1 and runs[-1].status == 0 and all(run.peak_mib <= run.limit_mib for run in runs), runs


@pytest.mark.parametrize("version, layout", [("2.0", None), ("2.1", "miniblock"), ("2.2", "fullzip")])
def test_a_buffer_that_claims_a_terabyte_is_damage(version, layout, path):
    field = pa.field("c", pa.string(), metadata=hint("zstd", layout))
    table = pa.table([[os.urandom(40).hex() for _ in range(2000)]], schema=pa.schema([field]))
    lance.write_dataset(table, path, data_storage_version=version)
    (file,) = files(path / "data")
    whole = file.read_bytes()
    frame = whole.index(b"\x28\xb5\x2f\xfd")
    file.write_bytes(whole[: frame - 8] + struct.pack("<Q", 1 << 40) + whole[frame:])
    for operation in (["verify", path, "--deep"], ["take", path, "--offsets", 0]):
        assert "impossible size" in command(*operation, code=FAILURE)
