"""pylance reads the lists, structs and nulls that our own kernels write, in pages of many chunks."""

import os
import subprocess
import sys
from decimal import Decimal

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from lance.file import LanceFileReader
from workloads import lists, prose, vectors

from support import as_json, command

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


def labels(rng, count):
    return masked(rng, pa.array(rng.choice(["", "cat", "dog", "naïve"], count)))


def triples(rng, count):
    structs = struct(rng, a=pa.array(rng.random(3 * count)), b=prose(rng, 3 * count, 2))
    return pa.FixedSizeListArray.from_arrays(structs, 3, mask=pa.array(rng.random(count) < 0.2))


def packed_structs(rng):
    members = pa.struct([("a", pa.int32()), ("b", pa.float64())])
    item = pa.field("item", members, metadata={"packed": "true"})

    def structs(count):
        return pa.StructArray.from_arrays([numbers(rng)(count), pa.array(rng.random(count))], fields=members)

    return lists(rng, ROWS, range(4), structs).cast(pa.list_(item))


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
    "never_null_structs": lambda rng: lists(
        rng, ROWS, range(4), lambda n: pa.StructArray.from_arrays([masked(rng, numbers(rng)(n)), labels(rng, n)], "ab")
    ),
    "labels": lambda rng: labels(rng, ROWS),
    "null_items": lambda rng: masked(rng, pa.FixedSizeListArray.from_arrays(masked(rng, numbers(rng)(3 * ROWS)), 3)),
    "late_numbers": lambda rng: pa.array(np.arange(ROWS), mask=np.arange(ROWS) < ROWS // 2),
    "packed_structs": packed_structs,
    "triples": lambda rng: triples(rng, ROWS),
}
# Version 2.0 has no null structs, and compresses a page only as a whole.
SINCE = {"maps": "2.2", "triples": "2.2", "structs": "2.1", "lists_in_structs": "2.1", "zstd": "2.1"}


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_compacted_without_the_codec(tmp_path, name, version):
    if version < SINCE.get(name, "2.0"):
        pytest.skip(f"{name} need version {SINCE[name]}")
    rng = np.random.default_rng(0)
    table = pa.table({"id": np.arange(ROWS), "lot": rng.integers(0, 100, ROWS), "c": COLUMNS[name](rng)})
    lance.write_dataset(table, tmp_path, max_rows_per_file=ROWS // 4, data_storage_version=version).delete("lot < 15")

    assert as_json("compact", tmp_path)["paths"]["reencode"] == 0

    expected, dataset = table.filter(pc.field("lot") >= 15), lance.dataset(tmp_path)
    offsets = rng.integers(0, len(expected), 300)
    assert dataset.to_table().equals(expected) and dataset.take(offsets).equals(expected.take(offsets))
    dataset.delete("lot < 30")
    assert dataset.to_table().equals(table.filter(pc.field("lot") >= 30))


def pages_of_each_column(path):
    (file,) = lance.dataset(path).get_fragments()[0].data_files()
    return [column.pages for column in LanceFileReader(str(path / "data" / file.path)).metadata().columns]


def test_the_members_of_a_null_struct_are_null_to_a_filter(tmp_path):
    rng = np.random.default_rng(0)
    column = struct(rng, number=pa.array(np.arange(ROWS) % 7), items=lists(rng, ROWS, range(1, 3), numbers(rng)))
    lance.write_dataset(pa.table({"c": column}), tmp_path, max_rows_per_file=ROWS // 4, data_storage_version="2.2")
    filters = ["c.number IS NULL", "c.number = 3", "c.items IS NULL"]
    before = [lance.dataset(tmp_path).count_rows(each) for each in filters]

    assert as_json("compact", tmp_path)["paths"]["reencode"] == 0

    assert [lance.dataset(tmp_path).count_rows(each) for each in filters] == before and before[0] == column.null_count


def test_the_structs_of_a_fixed_size_list_stay_in_one_page(tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({"lot": rng.integers(0, 100, 200_000), "c": triples(rng, 200_000)})
    lance.write_dataset(table, tmp_path, max_rows_per_file=10_000, data_storage_version="2.2").delete("lot < 15")

    assert as_json("compact", tmp_path, "--memory-limit", "66MiB")["paths"]["reencode"] == 0

    assert all(len(pages) > 2 for pages in pages_of_each_column(tmp_path)[1:])
    expected, offsets = table.filter(pc.field("lot") >= 15), range(0, 160_000, 997)
    assert lance.dataset(tmp_path).to_table() == expected
    assert lance.dataset(tmp_path).take(offsets) == expected.take(list(offsets))


def test_version_2_0_lists_whose_pages_end_elsewhere_than_those_of_their_items(tmp_path):
    """Small pages cut the ends of the lists many times, and their few items never. pylance 10 reads that too."""
    rng = np.random.default_rng(0)
    column = lists(rng, 600_000, range(2), lambda count: pa.array(rng.integers(0, 100, count, dtype=np.int8)))
    table = pa.table({"lot": rng.integers(0, 100, len(column)), "c": column})
    lance.write_dataset(table, tmp_path, max_rows_per_file=50_000, data_storage_version="2.0").delete("lot < 15")

    command("compact", tmp_path, "--memory-limit", "66MiB")

    _, ends, items = pages_of_each_column(tmp_path)
    assert len(ends) > len(items)
    script = "import lance, sys; ds = lance.dataset(sys.argv[1]); old = ds.checkout_version(2).to_table()\n"
    script += "offsets = list(range(0, len(old), 997))\n"
    script += "assert ds.to_table() == old and ds.take(offsets) == old.take(offsets)"
    for search_path in ("", os.environ["LANCEPACK_OLD_PYLANCE"]):
        subprocess.run([sys.executable, "-c", script, tmp_path], env={"PYTHONPATH": search_path}, check=True)


def test_version_2_0_null_lists_that_span_items(tmp_path):
    rng = np.random.default_rng(0)
    structs = pa.StructArray.from_arrays([numbers(rng)(3 * ROWS), labels(rng, 3 * ROWS)], "ab")
    offsets = np.arange(0, 3 * ROWS + 1, 3, dtype=np.int32)
    column = pa.ListArray.from_arrays(offsets, structs, mask=pa.array(np.arange(ROWS) % 5 == 0))
    table = pa.table({"lot": rng.integers(0, 100, ROWS), "c": column})
    lance.write_dataset(table, tmp_path, max_rows_per_file=ROWS // 4, data_storage_version="2.0").delete("lot < 15")

    assert as_json("compact", tmp_path, "--verify")["paths"]["reencode"] == 0

    assert lance.dataset(tmp_path).to_table() == table.filter(pc.field("lot") >= 15)


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_no_page_is_written_whose_null_structs_lance_would_miscount(version, tmp_path):
    """Once the empty innermost list is deleted, the codec would put the other rows in such a page."""
    label = pa.dictionary(pa.int32(), pa.string())
    kind = pa.list_(pa.struct([("rings", pa.list_(pa.list_(label)))]))
    rows = [[{"rings": [[]]}], [None, {"rings": [["a"]]}], [], [{"rings": [["b", "c"]]}]]
    dataset = lance.write_dataset(
        pa.table({"id": range(4), "c": pa.array(rows, kind)}), tmp_path, data_storage_version=version
    )
    dataset.delete("id = 0")

    assert as_json("compact", tmp_path)["paths"]["reencode"] > 0

    assert lance.dataset(tmp_path).to_table()["c"].to_pylist() == rows[1:]
