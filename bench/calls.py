"""Single calls from Python beside pylance's, both in this process."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import lance
import lancepack
import numpy as np
import pyarrow as pa
import upkeep
from measure import Settings, copy_of
from workloads import Builder, Rng, lists, prose, vectors

Call = Callable[..., object]


def _rows(rng: Rng, scale: float) -> pa.Table:
    rows = int(200_000 * scale)
    meta = pa.array([json.dumps({"user": int(user)}) for user in rng.integers(0, 5000, rows)], pa.json_())
    tags = lists(rng, rows, range(5), lambda count: prose(rng, count, 1))
    return upkeep.chunks(rng, 0, rows, 128).append_column("tags", tags).append_column("meta", meta)


def _named(name: str, build: Builder) -> Builder:
    build.__name__ = f"calls_{name}"
    return build


def _thinned(table: Callable[[Rng, float], pa.Table], **options: Any) -> Builder:
    def build(path: Path, rng: Rng, scale: float) -> None:
        rows = table(rng, scale)
        lance.write_dataset(rows, path, max_rows_per_file=len(rows) // 20, **options).delete("lot < 15")

    return build


def _half_indexed(column: str, kind: Any, **options: Any) -> Builder:
    def build(path: Path, rng: Rng, scale: float) -> None:
        ds = lance.write_dataset(_rows(rng, scale / 2), path)
        (ds.create_index if column == "vector" else ds.create_scalar_index)(column, kind, **options)
        ds.insert(_rows(rng, scale / 2))

    return build


def _searchable(path: Path, rng: Rng, scale: float) -> None:
    ds = lance.write_dataset(_rows(rng, scale), path)
    ds.create_scalar_index("id", "BTREE")
    ds.create_scalar_index("text", "INVERTED")
    ds.create_index("vector", "IVF_PQ", target_partition_size=2048, num_sub_vectors=16, max_iters=4)
    ds.delete("id = 7")


def _dictionaries(rng: Rng, scale: float) -> pa.Table:
    rows = int(1_000_000 * scale)
    columns = {f"c{number}": prose(rng, rows, 1).dictionary_encode() for number in range(4)}
    return pa.table({"lot": rng.integers(0, 100, rows), **columns})


def _narrow(rng: Rng, scale: float) -> pa.Table:
    rows = int(4_000_000 * scale)
    columns = {
        "lot": rng.integers(0, 100, rows, dtype=np.int32),
        "time": pa.array(rng.integers(0, 10**6, rows).cumsum(), pa.timestamp("us")),
        "price": pa.array(rng.integers(0, 10**9, rows)).cast(pa.decimal128(22, 2)),
        "flag": pa.array(rng.random(rows) < 0.5, mask=rng.random(rows) < 0.2),
        "position": vectors(rng, rows, 4),
    }
    return pa.table(columns)


def _batches(take: Call, path: Path, **_: bool) -> None:
    ds = lance.dataset(path)
    for offsets in np.random.default_rng(1).integers(0, ds.count_rows(), (100, 32)).tolist():
        take(ds, offsets, ["id", "text", "vector"])


def _purge_by_pylance(path: Path) -> None:
    lance.dataset(path).optimize.compact_files(materialize_deletions_threshold=0)
    lance.dataset(path).cleanup_old_versions(timedelta(0))


def _cases() -> dict[str, tuple[Builder, Call, Call]]:
    index = lancepack.index, lambda path: lance.dataset(path).optimize.optimize_indices()
    compact = lancepack.compact, lambda path: lance.dataset(path).optimize.compact_files()
    by_user = lance.indices.IndexConfig("json", {"target_index_type": "btree", "path": "user"})
    legacy = _thinned(lambda rng, scale: _rows(rng, scale).drop_columns("meta"), data_storage_version="legacy")
    return {
        "ngram": (_half_indexed("text", "NGRAM"), *index),
        "labels": (_half_indexed("tags", "LABEL_LIST"), *index),
        "json": (_half_indexed("meta", by_user), *index),
        "flat": (_half_indexed("vector", "IVF_FLAT", target_partition_size=2048, max_iters=4), *index),
        "legacy": (legacy, *compact),
        "dictionaries": (_thinned(_dictionaries), *compact),
        "narrow": (_thinned(_narrow), *compact),
        "purge": (_searchable, lancepack.purge, _purge_by_pylance),
        "batches": (_thinned(_rows), partial(_batches, lancepack.take), partial(_batches, lance.LanceDataset.take)),
    }


def _seconds(source: Path, call: Call) -> float:
    table = copy_of(source)
    started = time.perf_counter()
    call(table)
    return time.perf_counter() - started


def calls(settings: Settings) -> Iterator[str]:
    for name, (build, ours, theirs) in _cases().items():
        source = settings.source(_named(name, build))
        contenders = (ours, partial(ours, fsync=False), theirs)
        default, unsynced, peer = (min(_seconds(source, call) for _ in range(settings.runs)) for call in contenders)
        times = " | ".join(f"{1000 * seconds:.0f}" for seconds in (default, unsynced, peer))
        yield f"| {name} | {times} | {peer / default:.1f}× / {peer / unsynced:.1f}× |"
