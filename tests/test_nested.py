"""pylance reads the lists, structs and nulls that our own kernels write, in pages of many chunks."""

from decimal import Decimal

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from workloads import lists, prose, vectors

from support import as_json

ROWS = 12_000


def masked(rng, array, share=0.2):
    return array.take(pa.array(np.arange(len(array)), mask=rng.random(len(array)) < share))


def numbers(rng):
    return lambda count: pa.array(rng.integers(0, 50_000, count, dtype=np.int32))


def struct(rng, **members):
    count = len(next(iter(members.values())))
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=pa.array(rng.random(count) < 0.2))


def long_lists(rng, items):
    """Most are short, and a few span many chunks."""
    lengths = np.where(rng.random(ROWS) < 0.002, rng.integers(0, 30_000, ROWS), rng.integers(1, 30, ROWS))
    return pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()].astype(np.int32), items(int(lengths.sum())))


def maps(rng):
    keys = lists(rng, ROWS, range(4), lambda count: prose(rng, count, 1))
    return pa.MapArray.from_arrays(keys.offsets, keys.values, masked(rng, numbers(rng)(len(keys.values))))


def hinted(rng, scheme, values):
    item = pa.field("item", values(1).type, metadata={"lance-encoding:compression": scheme})
    return lists(rng, ROWS, range(6), values).cast(pa.list_(item))


COLUMNS = {
    "tokens": lambda rng: long_lists(rng, numbers(rng)),
    "masks": lambda rng: long_lists(rng, lambda count: pa.array(rng.random(count) < 0.9)),
    "ones": lambda rng: lists(rng, ROWS, range(9), lambda count: pa.array(np.ones(count, np.int8))),
    "tags": lambda rng: masked(rng, lists(rng, ROWS, range(6), lambda count: masked(rng, prose(rng, count, 1)))),
    "sentences": lambda rng: lists(rng, ROWS, range(3), lambda count: prose(rng, count, 8)),
    "sparse_lists": lambda rng: masked(rng, lists(rng, ROWS, range(3), numbers(rng)), 0.99),
    "structs": lambda rng: lists(rng, ROWS, range(4), lambda n: struct(rng, a=numbers(rng)(n), b=prose(rng, n, 2))),
    "lists_in_structs": lambda rng: struct(
        rng, a=lists(rng, ROWS, range(1, 3), lambda count: lists(rng, count, range(1, 3), numbers(rng)))
    ),
    "maps": maps,
    "booleans": lambda rng: masked(rng, pa.array(rng.random(ROWS) < 0.5)),
    "decimals": lambda rng: masked(rng, numbers(rng)(ROWS).cast(pa.decimal128(20, 2))),
    "few_decimals": lambda rng: masked(rng, pa.array([Decimal(int(n)) for n in rng.integers(0, 20, ROWS)])),
    "short_vectors": lambda rng: masked(rng, vectors(rng, ROWS, 3)),
    "multivectors": lambda rng: masked(rng, lists(rng, ROWS, range(3), lambda count: vectors(rng, count, 64))),
    "zstd": lambda rng: hinted(rng, "zstd", lambda count: prose(rng, count, 4)),
    "lz4": lambda rng: hinted(rng, "lz4", lambda count: pa.array(rng.integers(0, 9000, count) / 4)),
}


@pytest.mark.parametrize("version", ["2.1", "2.2"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_compacted_without_the_codec(tmp_path, name, version):
    if name == "maps" and version == "2.1":
        pytest.skip("maps need version 2.2")
    rng = np.random.default_rng(0)
    table = pa.table({"id": np.arange(ROWS), "lot": rng.integers(0, 100, ROWS), "c": COLUMNS[name](rng)})
    lance.write_dataset(table, tmp_path, max_rows_per_file=ROWS // 4, data_storage_version=version).delete("lot < 15")

    assert as_json("compact", tmp_path)["paths"]["reencode"] == 0

    expected, dataset = table.filter(pc.field("lot") >= 15), lance.dataset(tmp_path)
    offsets = rng.integers(0, len(expected), 300)
    assert dataset.to_table().equals(expected) and dataset.take(offsets).equals(expected.take(offsets))
    dataset.delete("lot < 30")
    assert dataset.to_table().equals(table.filter(pc.field("lot") >= 30))


def test_the_members_of_a_null_struct_are_null_to_a_filter(tmp_path):
    rng = np.random.default_rng(0)
    column = struct(rng, number=pa.array(np.arange(ROWS) % 7), items=lists(rng, ROWS, range(1, 3), numbers(rng)))
    lance.write_dataset(pa.table({"c": column}), tmp_path, max_rows_per_file=ROWS // 4, data_storage_version="2.2")
    filters = ["c.number IS NULL", "c.number = 3", "c.items IS NULL"]
    before = [lance.dataset(tmp_path).count_rows(each) for each in filters]

    assert as_json("compact", tmp_path)["paths"]["reencode"] == 0

    assert [lance.dataset(tmp_path).count_rows(each) for each in filters] == before and before[0] == column.null_count
