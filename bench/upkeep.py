"""`optimize` and `index` beside pylance's compaction and `optimize_indices`, on tables with rows that no index has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
from measure import Run, Settings, copy_of, lancepack, pylance, pylance_index
from workloads import Builder, Rng, prose

DIMENSION = 384


def chunks(rng: Rng, first: int, rows: int, dimension: int = DIMENSION) -> pa.Table:
    """Text whose vectors gather around topics in few dimensions, as embeddings do."""
    columns = {"id": np.arange(first, first + rows), "lot": rng.integers(0, 100, rows), "text": prose(rng, rows, 40)}
    if dimension:
        fixed = np.random.default_rng(0)
        topics = fixed.standard_normal((500, 24), np.float32)
        points = topics[rng.integers(0, 500, rows)] + 0.7 * rng.standard_normal((rows, 24), np.float32)
        values = points @ fixed.standard_normal((24, dimension), np.float32)
        columns["vector"] = pa.FixedSizeListArray.from_arrays(values.ravel(), dimension)
    return pa.table(columns)


def _index_vectors(ds: lance.LanceDataset) -> None:
    ds.create_index("vector", "IVF_PQ", metric="cosine", target_partition_size=2048, num_sub_vectors=24, max_iters=8)


def _index_text_and_keys(ds: lance.LanceDataset) -> None:
    ds.create_scalar_index("text", "INVERTED")
    ds.create_scalar_index("id", "BTREE")
    ds.create_scalar_index("lot", "BITMAP")


def _add_half(path: Path, rng: Rng) -> None:
    ds = lance.dataset(path)
    rows = chunks(rng, ds.count_rows(), ds.count_rows() // 2, DIMENSION if "vector" in ds.schema.names else 0)
    lance.write_dataset(rows, path, mode="append", max_rows_per_file=5000)


def vectors(path: Path, rng: Rng, scale: float) -> None:
    """450k vectors under IVF_PQ, a third new"""
    _index_vectors(lance.write_dataset(chunks(rng, 0, int(300_000 * scale)), path))
    _add_half(path, rng)


def graph(path: Path, rng: Rng, scale: float) -> None:
    """90k vectors under IVF_HNSW_SQ, a third new"""
    lance.write_dataset(chunks(rng, 0, int(60_000 * scale)), path).create_index(
        "vector", "IVF_HNSW_SQ", metric="cosine"
    )
    _add_half(path, rng)


def text(path: Path, rng: Rng, scale: float) -> None:
    """900k documents under INVERTED, BTREE and BITMAP, a third new"""
    _index_text_and_keys(lance.write_dataset(chunks(rng, 0, int(600_000 * scale), 0), path))
    _add_half(path, rng)


def steady(path: Path, rng: Rng, scale: float) -> None:
    """150k rows under IVF_PQ and those three; 30 rounds of 300 appended, 50 replaced and 20 deleted"""
    ds = lance.write_dataset(chunks(rng, 0, int(150_000 * scale)), path)
    _index_vectors(ds)
    _index_text_and_keys(ds)


def traffic(path: Path | str, turn: int, storage_options: dict[str, str] | None = None) -> None:
    rng = np.random.default_rng(turn)
    ds = lance.dataset(path, storage_options=storage_options)
    for part in range(3):
        ds.insert(chunks(rng, 10**8 + 300 * turn + 100 * part, 100))
    changed = chunks(rng, 0, 50).set_column(0, "id", pa.array(rng.choice(30_000, 50, replace=False)))
    ds.merge_insert("id").when_matched_update_all().execute(changed)
    ds.delete(f"id IN {tuple(rng.integers(0, 30_000, 20).tolist())}")


def _size_mib(path: Path) -> float:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) / 2**20


def _maintain(source: Path, rounds: int, written_mib: list[float], work: Callable[..., Run], *flags: str) -> Run:
    table = copy_of(source)
    runs = []
    written_mib.append(0)
    for turn in range(rounds):
        if rounds > 1:
            traffic(table, turn)
        before = _size_mib(table)
        runs.append(work(table, *flags))
        written_mib[-1] += _size_mib(table) - before
    ds = lance.dataset(table)
    if any(ds.stats.index_stats(index.name)["num_unindexed_rows"] for index in ds.describe_indices()):
        raise RuntimeError(f"rows of {source} were left unindexed")
    return Run(sum(run.seconds for run in runs), max(run.peak_mib for run in runs))


def _race(settings: Settings, command: str, theirs: Callable[[Path], Run], rounds: dict[Builder, int]) -> Iterator[str]:
    for build, count in rounds.items():
        written: list[float] = []
        maintain = partial(_maintain, settings.source(build), count, written)
        race = settings.beside(settings.best(partial(maintain, theirs)), partial(maintain, partial(lancepack, command)))
        yield f"| {build.__name__}: {build.__doc__} | {race} | {written[-1]:.0f} / {written[0]:.0f} |"


def upkeep(settings: Settings) -> Iterator[str]:
    return _race(settings, "optimize", partial(pylance, indexes=True), {vectors: 1, graph: 1, text: 1, steady: 30})


def index(settings: Settings) -> Iterator[str]:
    return _race(settings, "index", pylance_index, {vectors: 1, graph: 1, text: 1})
