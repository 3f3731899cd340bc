"""Seeded tables in the shapes that need compacting, written by pylance."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute

Rng = np.random.Generator


def vectors(rng: Rng, rows: int, dim: int) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rng.standard_normal(rows * dim, dtype=np.float32), dim)


def prose(rng: Rng, rows: int, words: int) -> pa.Array:
    """Words of made-up spelling whose frequencies follow Zipf's law."""
    speller, alphabet = np.random.default_rng(0), np.frombuffer(b"abcdefghilmnoprstuwy", np.uint8)
    ends = np.r_[0, speller.integers(3, 10, 30_000).cumsum()].astype(np.int32)
    letters = speller.choice(alphabet, ends[-1])
    vocabulary = pa.StringArray.from_buffers(30_000, pa.py_buffer(ends), pa.py_buffer(letters))
    chosen = vocabulary.take(rng.zipf(1.2, rows * words) % 30_000)
    return pa.compute.binary_join(pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * words, chosen), " ")


def _write(path: Path, rng: Rng, per_fragment: int, columns: dict[str, Any], **options: Any) -> lance.LanceDataset:
    rows = len(next(iter(columns.values())))
    keys = {"id": np.arange(rows), "lot": rng.integers(0, 100, rows, dtype=np.int32), "score": rng.random(rows)}
    return lance.write_dataset(pa.table(keys | columns), path, max_rows_per_file=per_fragment, **options)


def _with_nulls(rng: Rng, array: pa.Array, share: float) -> pa.Array:
    return pa.compute.if_else(rng.random(len(array)) < share, None, array)


def trickle(path: Path, rng: Rng, scale: float) -> None:
    """5,000 fragments of 50 rows"""
    rows = int(250_000 * scale)
    _write(path, rng, 50, {"text": prose(rng, rows, 12), "vector": vectors(rng, rows, 128)})


def embeddings(path: Path, rng: Rng, scale: float, **options: Any) -> None:
    """1 GB of 768-wide vectors in 40 fragments"""
    # A gigabyte at a time, so that the table may be larger than memory.
    for done in np.arange(0, scale):
        rows = int(320_000 * min(1, scale - done))
        columns = {"text": prose(rng, rows, 12), "vector": vectors(rng, rows, 768)}
        _write(path, rng, 8_000, columns, mode="append" if done else "create", **options)


def deletes(path: Path, rng: Rng, scale: float) -> None:
    """the same, 15% deleted"""
    embeddings(path, rng, scale)
    lance.dataset(path).delete("lot < 15")


def media(path: Path, rng: Rng, scale: float) -> None:
    """1 GB of 250 kB images, 15% deleted"""
    images = (rng.bytes(size) for size in rng.integers(100_000, 400_000, int(4_000 * scale)).tolist())
    _write(path, rng, 100, {"image": pa.array(images, pa.large_binary())}).delete("lot < 15")


def indexed(path: Path, rng: Rng, scale: float) -> None:
    """3M rows under IVF_PQ, BTREE and BITMAP, 15% deleted"""
    rows = int(3_000_000 * scale)
    ds = _write(path, rng, 50_000, {"text": prose(rng, rows, 2), "vector": vectors(rng, rows, 32)})
    ds.create_index("vector", "IVF_PQ", num_partitions=256, num_sub_vectors=8, max_iters=5)
    ds.create_scalar_index("id", "BTREE")
    ds.create_scalar_index("lot", "BITMAP")
    ds.delete("score < 0.15")


def fulltext(path: Path, rng: Rng, scale: float) -> None:
    """600k documents under INVERTED, 15% deleted"""
    ds = _write(path, rng, 20_000, {"text": prose(rng, int(600_000 * scale), 60)})
    ds.create_scalar_index("text", "INVERTED")
    ds.delete("lot < 15")


def wide(path: Path, rng: Rng, scale: float) -> None:
    """300 numeric columns in 100 fragments, a third with deletions"""
    rows = int(400_000 * scale)
    columns = {f"c{n}": rng.random(rows) if n % 2 else rng.integers(0, 10 ** (1 + n % 7), rows) for n in range(300)}
    _write(path, rng, 4_000, columns).delete("(id / 4000) % 3 = 0 AND lot < 15")


def lists(rng: Rng, rows: int, lengths: range, items: Callable[[int], Any]) -> pa.Array:
    """Lists whose lengths are drawn evenly from `lengths`. `items` makes as many values as it is asked for."""
    offsets = np.r_[0, rng.integers(lengths.start, lengths.stop, rows).cumsum()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items(int(offsets[-1])))


def tokens(path: Path, rng: Rng, scale: float) -> None:
    """300k lists of token ids with their masks"""
    # A part at a time, so that the table may be larger than memory.
    for done in np.arange(0, scale, 0.5):
        rows = int(300_000 * min(0.5, scale - done))
        ids = lists(rng, rows, range(50, 900), lambda count: rng.integers(0, 50_000, count, dtype=np.int32))
        mask = pa.ListArray.from_arrays(ids.offsets, rng.integers(0, 10, len(ids.values), dtype=np.int8) > 0)
        _write(path, rng, 5_000, {"input_ids": ids, "mask": mask}, mode="append" if done else "create")


def filtered_tokens(path: Path, rng: Rng, scale: float) -> None:
    """the same, 15% deleted"""
    tokens(path, rng, scale)
    lance.dataset(path).delete("lot < 15")


def nested(path: Path, rng: Rng, scale: float) -> None:
    """1.5M rows of structs, tag lists and lists of structs, 15% deleted"""
    rows = int(1_500_000 * scale)
    members = {"source": prose(rng, rows, 1), "seen": rng.integers(0, 10**9, rows), "quality": rng.random(rows)}

    def boxes(count: int) -> pa.Array:
        sides = {side: rng.random(count, np.float32) for side in ("left", "top", "width", "height")}
        return pa.record_batch(sides | {"label": rng.integers(0, 80, count, np.int16)}).to_struct_array()

    columns = {
        "meta": _with_nulls(rng, pa.record_batch(members).to_struct_array(), 0.1),
        "tags": lists(rng, rows, range(6), lambda count: prose(rng, count, 1)),
        "boxes": lists(rng, rows, range(5), boxes),
        "caption": _with_nulls(rng, prose(rng, rows, 8), 0.3),
    }
    _write(path, rng, 25_000, columns).delete("lot < 15")


def multivector(path: Path, rng: Rng, scale: float) -> None:
    """20k lists of 20 to 100 vectors, 15% deleted"""
    embedding = lists(rng, int(20_000 * scale), range(20, 100), lambda count: vectors(rng, count, 128))
    _write(path, rng, 500, {"embedding": embedding}).delete("lot < 15")


def nullable(path: Path, rng: Rng, scale: float) -> None:
    """150 columns that are 10% to 90% null, 15% deleted"""
    rows, words = int(400_000 * scale), prose(rng, 200, 1)
    kinds: list[Callable[[], Any]] = [
        lambda: pa.array(rng.random(rows, np.float32)),
        lambda: pa.array(rng.integers(0, 5000, rows)),
        lambda: pa.array(rng.random(rows) < 0.3),
        lambda: words.take(rng.integers(0, len(words), rows)),
    ]
    columns = {f"f{n}": _with_nulls(rng, kinds[n % 4](), (1 + n % 9) / 10) for n in range(150)}
    _write(path, rng, 8_000, columns).delete("lot < 15")


def long_history(path: Path, rng: Rng, scale: float) -> None:
    """20,000 versions: appends of ten rows, compacted after every 300"""
    rows = pa.table({"id": np.arange(10), "score": rng.random(10)})
    # pylance would clean up by itself as it goes.
    ds = lance.write_dataset(rows, path, auto_cleanup_options=None)
    while ds.version < 20_000 * scale:
        ds.insert(rows)
        if ds.version % 300 == 0:
            ds.optimize.compact_files()


def old_format(path: Path, rng: Rng, scale: float) -> None:
    """`embeddings` in file version 2.0"""
    embeddings(path, rng, scale, data_storage_version="2.0")


def new_compression(path: Path, rng: Rng, scale: float) -> None:
    """1,500,000 rows of text and times in 10 fragments, whose columns have since been set to zstd"""
    rows = int(1_500_000 * scale)
    columns = {"text": prose(rng, rows, 30), "time": rng.integers(0, 1000, rows).cumsum()}
    zstd: dict[str, str | None] = {"lance-encoding:compression": "zstd", "lance-encoding:compression-level": "3"}
    _write(path, rng, -(-rows // 10), columns).update_field_metadata(dict.fromkeys(["text", "time", "score"], zstd))


Builder = Callable[[Path, Rng, float], None]
_FLAT = (trickle, embeddings, deletes, media, indexed, fulltext, wide)
_NESTED = (tokens, filtered_tokens, nested, multivector, nullable)
WORKLOADS: dict[str, Builder] = {build.__name__: build for build in (*_FLAT, *_NESTED)}
