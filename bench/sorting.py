"""Sorting beside pylance's sort in memory, and what an order does for a filter."""

from __future__ import annotations

import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import workloads
from measure import Run, Settings, cleared, copy_of, lancepack, pylance_sort
from workloads import Rng, prose

_FILTERS = ["tenant = 123", "time >= 0.5 AND time < 0.501", "tenant = 123 AND time >= 0.5 AND time < 0.51"]
_ORDERS = {"as they arrived": [], "sort": ["--sort-by", "tenant, time"], "cluster": ["--cluster-by", "tenant, time"]}


def events(path: Path, rng: Rng, scale: float) -> None:
    """3M rows of 40 words, with a tenant and a time"""
    for first in range(0, int(3_000_000 * scale), rows := int(1_000_000 * min(1, scale))):
        keys = {"id": np.arange(first, first + rows), "tenant": rng.integers(0, 1000, rows), "time": rng.random(rows)}
        table = pa.table(keys | {"text": prose(rng, rows, 40)})
        lance.write_dataset(table, path, mode="append" if first else "create", max_rows_per_file=20_000)


def _sorted(source: Path, key: str, *options: str) -> Run:
    run = lancepack("compact", table := copy_of(source), "--sort-by", key, *options)
    keys = [lance.dataset(path).to_table(columns=[key])[key].to_numpy() for path in (source, table)]
    if not np.array_equal(np.sort(keys[0]), keys[1]):
        raise RuntimeError(f"the sort of {source} is wrong")
    return run


def _sorted_by_pylance(source: Path, key: str) -> Run:
    return pylance_sort(copy_of(source), key)


def sort(settings: Settings) -> Iterator[str]:
    for build, key in {workloads.embeddings: "score", events: "time"}.items():
        source = settings.source(build)
        theirs = settings.best(partial(_sorted_by_pylance, source, key))
        yield f"| {build.__name__}: {build.__doc__} | {settings.beside(theirs, partial(_sorted, source, key))} |"


def sort_large(settings: Settings) -> Iterator[str]:
    for build, key, scale in [(workloads.embeddings, "score", 10.2), (events, "time", 25)]:
        source = settings.source(build, scale)
        size = sum(file.stat().st_size for file in (source / "data").iterdir()) / 1e9
        yield f"{build.__name__}, {size:.1f} GB: {_sorted(source, key, '--memory-limit', '256MiB', '--no-fsync')}"
        cleared(source.name)


def filters(settings: Settings) -> Iterator[str]:
    """Milliseconds to read the rows that each filter keeps, with a zone map on both keys."""
    yield " | ".join(["| Order", *_FILTERS]) + " |"
    for name, options in _ORDERS.items():
        ds = lance.dataset(table := copy_of(settings.source(events)))
        for column in ("tenant", "time"):
            ds.create_scalar_index(column, "ZONEMAP")
        lancepack("compact", table, "--no-fsync", *options)
        reads = [partial(lance.dataset(table).to_table, filter=condition) for condition in _FILTERS]
        seconds = [min(timeit.repeat(read, number=1, repeat=3 * settings.runs)) for read in reads]
        yield " | ".join([f"| {name}", *(f"{1000 * each:.1f} ms" for each in seconds)]) + " |"
