"""The memory limit holds however well a column compresses, and wherever its large values are."""

import os
import re
import struct
import subprocess
import sys

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.indices import IndexConfig

from support import BINARY, FAILURE, command, documents, files, fragments, unindexed_rows

LIMIT_MIB = 100
# Each column decodes to about twice the limit.
ROWS, LONG = 8000, 25_000


def peak_mib(*args):
    """A child's peak counts its parent's memory at the fork, so a small process starts the command."""
    script = "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
    script += "print(status, usage.ru_maxrss)"
    done = subprocess.run([sys.executable, "-S", "-c", script, BINARY, *map(str, args)], capture_output=True, text=True)
    status, peak = map(int, done.stdout.split()[-2:])
    assert status == 0, done.stderr
    return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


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
        assert peak_mib(*operation, "--memory-limit", f"{LIMIT_MIB}MiB") <= LIMIT_MIB
    assert lance.dataset(path).take([len(array) * 4 // 5 - 1])["c"][0] == array[-1]


def test_the_limit_holds_for_an_index_of_long_repeated_keys(path):
    dataset = lance.write_dataset(
        pa.table({"id": range(ROWS * 6), "c": pa.concat_arrays([repeated(3, 4000)] * 6)}), path
    )
    dataset.create_scalar_index("c", "BTREE")
    dataset.delete("id % 5 = 0")
    for operation in (["verify", path, "--deep"], ["compact", path]):
        assert peak_mib(*operation, "--memory-limit", "160MiB") <= 160


def test_the_limit_holds_for_a_fragment_of_many_zones(path):
    dataset = lance.write_dataset(pa.table({"id": range(ROWS * 50)}), path, max_rows_per_file=ROWS * 25)
    dataset.create_scalar_index("id", IndexConfig("zonemap", {"rows_per_zone": 8}))
    assert peak_mib("compact", path, "--memory-limit", f"{LIMIT_MIB}MiB") <= LIMIT_MIB
    assert lance.dataset(path).to_table(filter=f"id = {ROWS * 40}")["id"].to_pylist() == [ROWS * 40]


def test_the_limit_holds_while_indices_take_rows_that_do_not_fit(path):
    dataset = lance.write_dataset(documents(1000, dim=128), path)
    for name, kind in enumerate(["BTREE", "NGRAM"]):
        dataset.create_scalar_index("text", kind, name=f"text_{name}")
    dataset.create_scalar_index("text", "INVERTED", with_position=True)
    dataset.create_scalar_index("id", "BITMAP")
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2)
    dataset.insert(documents(300_000, 1000, dim=128))
    assert peak_mib("optimize", path, "--memory-limit", "128MiB") <= 128
    assert unindexed_rows(path) == 0


def test_a_graph_that_would_not_fit_gets_more_partitions(path):
    dataset = lance.write_dataset(documents(1000, dim=512), path)
    dataset.create_index("vector", "IVF_HNSW_FLAT", m=4, ef_construction=10)
    dataset.insert(documents(60_000, 1000, dim=512))
    assert peak_mib("index", path, "--memory-limit", "128MiB") <= 128
    assert unindexed_rows(path) == 0


def test_a_limit_that_is_too_small_gives_one_that_works(path):
    rows = [[np.random.default_rng(i).bytes(1 << 20)] * 30 for i in range(4)]
    lance.write_dataset(pa.table({"id": range(4), "frames": rows}), path, max_rows_per_file=2).delete("id = 0")
    limit = 1
    for _ in range(3):
        done = subprocess.run(
            [BINARY, "compact", path, "--memory-limit", f"{limit}MiB"], capture_output=True, text=True
        )
        if done.returncode == 0:
            break
        limit = int(re.search(r"needs a limit of (\d+) MiB", done.stderr)[1])
    assert limit > 64 and fragments(path) == 1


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
