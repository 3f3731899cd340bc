"""Tables in which one thing is far larger than usual. Each has the columns `id` and `value`, and others if it is wide.

A shape takes a path and its sizes. `SHAPES` says from what the memory sweep draws each size.
"""

import json
import os
from dataclasses import dataclass

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.indices import IndexConfig

from support import command, write

MIB = 1 << 20


def words(rows, per_row, letters=9, distinct=None):
    """Texts of random words. With `distinct`, the words come from a vocabulary of that size."""
    rng = np.random.default_rng(0)
    count = rows * per_row
    vocabulary = rng.integers(97, 123, (distinct or count, letters + 1), dtype=np.uint8)
    vocabulary[:, -1] = ord(" ")
    text = vocabulary[rng.integers(0, distinct, count)] if distinct else vocabulary
    ends = np.arange(rows + 1, dtype=np.int32) * per_row * (letters + 1)
    return pa.StringArray.from_buffers(rows, pa.py_buffer(ends), pa.py_buffer(text))


def with_ids(values):
    return pa.table({"id": np.random.default_rng(0).permutation(len(values)), "value": values})


INDICES = {
    "btree": ("BTREE", {}),
    "bitmap": ("BITMAP", {}),
    "zonemap": (IndexConfig("zonemap", {"rows_per_zone": 64}), {}),
    "bloom": ("BLOOMFILTER", {}),
    "labels": ("LABEL_LIST", {}),
    "ngram": ("NGRAM", {}),
    "minhash": (IndexConfig("minhashlsh", {}), {}),
    "text": ("INVERTED", {"stem": False}),
    "phrases": ("INVERTED", {"with_position": True}),
    "trigram text": ("INVERTED", {"base_tokenizer": "ngram", "stem": False}),
}


def indexed(path, values, index, is_current):
    """The index has the first ten values, or else all of them and some deleted ones."""
    if index == "labels":
        values = pc.split_pattern(values, " ")
    table = with_ids(values)
    kind, options = INDICES[index]
    write(table[:10], path, 1).create_scalar_index("value", kind, **options)
    write(table[10:], path, 3, mode="append")
    if is_current:
        command("index", path, "--no-fsync")
        lance.dataset(path).delete("id % 7 = 3")


def long_keys(path, key_bytes, total_mib, index, is_current=False):
    indexed(path, words(max(20, total_mib * MIB // key_bytes), key_bytes // 10), index, is_current)


def many_words(path, count, per_row, letters, index, is_current=False):
    indexed(path, words(max(20, count // per_row), min(per_row, count // 20), letters), index, is_current)


def long_documents(path, count, mib, distinct, index, is_current=False):
    texts = words(count, mib * MIB // 10, distinct=distinct)
    indexed(path, pa.concat_arrays([words(20, 3), texts]), index, is_current)


def stable_row_ids(path, rows, appends, is_sorted, has_index=False, spills=False):
    """After a sort, the manifest or a data file has each row's id and lineage."""
    table = with_ids(np.arange(rows))
    for start in range(0, rows, step := -(-rows // appends)):
        lance.write_dataset(table[start : start + step], path, mode="append", enable_stable_row_ids=True)
    if spills:
        lance.dataset(path).update_config({"lance.row_lineage.spill": "true"})
    if has_index:
        lance.dataset(path).create_scalar_index("value", "BTREE")
    if is_sorted:
        command("compact", path, "--sort-by", "id", "--no-fsync")
    lance.dataset(path).delete("value % 7 = 3")


def wide(path, columns, kind, parts, version):
    rows = 40 * parts
    numbers = pa.array(np.random.default_rng(0).random(rows, np.float32))
    lists = pa.ListArray.from_arrays(np.arange(rows + 1), numbers)
    column = {"text": words(rows, 1), "lists": lists}.get(kind, numbers)
    others = {f"c{n}": column for n in range(columns)}
    if kind == "struct":
        others = {"all": pa.StructArray.from_arrays(list(others.values()), list(others))}
    table = pa.table({"id": np.arange(rows)[::-1], "value": numbers} | others)
    write(table, path, parts, data_storage_version=version)


def many_fragments(path, count, columns, is_compacted):
    """Each fragment's file is a link to the first one's, since writing so many takes long."""
    table = pa.table({"id": [2, 1], "value": [3, 4]} | {f"c{n}": [5, 6] for n in range(columns)})
    (first,) = lance.write_dataset(table, path).get_fragments()
    record, fragments = first.metadata.to_json(), []
    source = path / "data" / record["files"][0]["path"]
    for n in range(count):
        record["files"][0]["path"] = name = f"{n:050x}.lance"
        os.link(source, source.with_name(name))
        fragments.append(lance.FragmentMetadata.from_json(json.dumps(record)))
    lance.LanceDataset.commit(path, lance.LanceOperation.Append(fragments), read_version=1)
    for _ in range(3):
        lance.dataset(path).insert(table)
    if is_compacted:
        command("compact", path, "--no-fsync")


def tall(path, rows, deleted_every, has_stable_ids, index):
    """Two fragments of very many rows."""
    numbers = np.random.default_rng(0).integers(0, 120, rows, np.int8)
    table = pa.table({"id": numbers, "value": numbers[::-1]})
    write(table[:10], path, 1, enable_stable_row_ids=has_stable_ids)
    if index:
        lance.dataset(path).create_scalar_index("value", INDICES[index][0])
    write(table[10:], path, 2, mode="append").delete(f"id % {deleted_every} = 1")


def large_values(path, mib, kind, version):
    cells = np.random.default_rng(0).integers(32, 127, (6, mib * MIB), np.uint8)
    values = {
        "binary": lambda: pa.array([cell.tobytes() for cell in cells]),
        "text": lambda: pa.array([cell.tobytes().decode() for cell in cells]),
        "lists": lambda: pa.array(list(cells)),
        "tensors": lambda: pa.FixedSizeListArray.from_arrays(cells.ravel(), mib * MIB),
    }[kind]()
    write(with_ids(values), path, 2, data_storage_version=version).delete("id = 1")


def long_vectors(path, dimensions, total_mib, kind):
    rows = min(100_000, max(600, total_mib * MIB // 4 // dimensions))
    numbers = np.random.default_rng(0).random(rows * dimensions, np.float32)
    table = with_ids(pa.FixedSizeListArray.from_arrays(numbers, dimensions))
    options = {"num_sub_vectors": 8} if "PQ" in kind else {"m": 4, "ef_construction": 10} if "HNSW" in kind else {}
    write(table[:300], path, 1).create_index("value", kind, num_partitions=1, **options)
    write(table[300:], path, 2, mode="append").delete("id % 7 = 3")


def large_metadata(path, mib, place):
    table, note = with_ids(np.arange(100)), {"note": "x" * mib * MIB}
    dataset = write(table.replace_schema_metadata(note if place == "schema" else None), path)
    if place == "config":
        dataset.update_config(note)
    lance.dataset(path).delete("id = 1")


@dataclass(frozen=True)
class Between:
    """Whole numbers whose logarithms are spread evenly."""

    least: int
    most: int


EITHER = [False, True]
VERSIONS = ["2.0", "2.1", "2.2", "legacy"]
SHAPES = {
    long_keys: [Between(300, 400_000), Between(10, 70), ["btree", "btree", "bitmap", "zonemap", "bloom"], EITHER],
    many_words: [
        Between(300_000, 2_400_000),
        Between(2, 2000),
        Between(5, 30),
        ["text", "text", "phrases", "labels", "ngram", "btree"],
        EITHER,
    ],
    long_documents: [
        Between(1, 3),
        Between(1, 8),
        [None, 50, 50_000],
        ["text", "phrases", "trigram text", "ngram", "minhash", "labels", "btree", "bitmap"],
        EITHER,
    ],
    stable_row_ids: [Between(200_000, 2_400_000), Between(2, 30), EITHER, EITHER, EITHER],
    wide: [Between(1000, 20_000), ["numbers", "text", "lists", "struct"], Between(2, 5), VERSIONS],
    many_fragments: [Between(2000, 20_000), Between(1, 40), EITHER],
    tall: [Between(2_000_000, 12_000_000), Between(2, 50), EITHER, [None, "bitmap", "zonemap"]],
    large_values: [Between(1, 24), ["binary", "text", "lists", "tensors"], VERSIONS],
    long_vectors: [[64, 1024, 4096], Between(10, 80), ["IVF_FLAT", "IVF_PQ", "IVF_SQ", "IVF_RQ", "IVF_HNSW_SQ"]],
    large_metadata: [Between(1, 30), ["schema", "config"]],
}
