"""The measurements beside the main table. Each returns its lines of text."""

from __future__ import annotations

import importlib
import subprocess
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import lance
import numpy as np
import workloads
from calls import calls
from indexing import create, recall
from measure import BINARY, Run, Settings, cleared, copy_of, cp, lancepack, pylance, pylance_cleanup
from remote import s3
from sorting import filters, sort, sort_large
from upkeep import index, upkeep


def migration(settings: Settings) -> Iterator[str]:
    source = settings.source(workloads.old_format)

    def ours(*flags: str) -> Run:
        return lancepack("migrate", copy_of(source), "--data-storage-version", "2.2", *flags)

    yield str(settings.beside(settings.best(lambda: pylance(copy_of(source), data_storage_version="2.2")), ours))


def recompress(settings: Settings) -> Iterator[str]:
    source = settings.source(workloads.new_compression)
    sizes = []

    def sized(rewrite: Callable[[Path], Run]) -> Run:
        run = rewrite(table := copy_of(source))
        sizes.append(sum(field.bytes_on_disk for field in lance.dataset(table).stats.data_stats().fields) / 2**20)
        return run

    def ours(*flags: str) -> Run:
        return sized(lambda table: lancepack("compact", table, "--force-rewrite", *flags))

    race = settings.beside(settings.best(partial(sized, pylance)), ours)
    yield f"{race}; the data comes to {sizes[-1]:.0f} MiB, and pylance's to {sizes[0]:.0f} MiB"


def cleanup(settings: Settings) -> Iterator[str]:
    source = settings.source(workloads.long_history)

    def checked(clean: Callable[[Path], Run]) -> Run:
        run = clean(table := copy_of(source))
        after = lance.dataset(table)
        if len(after.versions()) != 1 or after.to_table() != lance.dataset(source).to_table():
            raise RuntimeError(f"the cleanup of {source} is wrong")
        return run

    ours = settings.best(partial(checked, lambda table: lancepack("cleanup", table, "--older-than", "0s")))
    theirs = settings.best(partial(checked, pylance_cleanup))
    yield f"lancepack {ours}; pylance {theirs}; {theirs.seconds / ours.seconds:.1f}×"


def copy(settings: Settings) -> Iterator[str]:
    def beside_cp(build: workloads.Builder) -> str:
        source = settings.source(build)
        ours = settings.best(lambda: lancepack("copy", source, cleared("table"), "--memory-limit", "256MiB"))
        theirs = settings.best(partial(cp, source, sync=True)).seconds
        return f"| {build.__name__} | {ours} | {theirs:.2f} s | {ours.seconds / theirs:.2f}× |"

    yield from map(beside_cp, (workloads.embeddings, workloads.indexed, workloads.trickle, workloads.long_history))


def scale(settings: Settings) -> Iterator[str]:
    def beside_cp(build: workloads.Builder, factor: float) -> tuple[float, str]:
        source = settings.source(build, factor)
        ours = settings.best(lambda: lancepack("compact", copy_of(source), "--no-fsync"))
        ratio = ours.seconds / settings.best(partial(cp, source)).seconds
        # All tables at their largest would fill many a disk.
        cleared(source.name)
        return ratio, f"{ratio:.2f}× `cp`, {ours.peak_mib:.0f} MiB"

    for name, build in workloads.WORKLOADS.items():
        (small, small_text), (large, large_text) = beside_cp(build, 0.3), beside_cp(build, 3)
        yield f"| {name} | {small_text} | {large_text} | {large / small:.2f}× |"


def take(settings: Settings) -> Iterator[str]:
    import lancepack as package

    for build in (workloads.deletes, workloads.fulltext, workloads.wide):
        table = copy_of(settings.source(build))
        for state in ("fragmented", "compacted"):
            for count in (10, 1000):
                offsets = np.random.default_rng(count).integers(0, lance.dataset(table).count_rows(), count)
                ours = min(timeit.repeat(partial(package.take, table, offsets), number=1, repeat=3 * settings.runs))
                opened_anew = partial(lambda table, offsets: lance.dataset(table).take(offsets), table, offsets)
                theirs = min(timeit.repeat(opened_anew, number=1, repeat=3 * settings.runs))
                times = f"lancepack {ours * 1e3:.1f} ms, pylance {theirs * 1e3:.1f} ms"
                yield f"{build.__name__}, {state}, {count} rows: {times}"
            package.compact(table, fsync=False, progress=False)


def ray(settings: Settings) -> Iterator[str]:
    def let_lance_ray_import() -> None:
        """lance-ray 0.5.0 imports a type that pylance 15 no longer has. Its compaction does not use it."""
        vars(importlib.import_module("lance.dataset")).setdefault("Index", dict)

    let_lance_ray_import()
    import lance_ray
    import lancepack.ray
    import ray

    source, target = settings.source(workloads.deletes), 40_000
    ours = partial(lancepack.ray.compact, target_rows_per_fragment=target, progress=False)
    contenders: dict[str, Callable[[str], object]] = {
        "lancepack.ray": ours,
        "lancepack.ray with fsync=False": partial(ours, fsync=False),
        "lance-ray": lambda uri: lance_ray.compact_files(
            uri, compaction_options={"target_rows_per_fragment": target}, num_workers=2
        ),
    }
    workers = {"worker_process_setup_hook": let_lance_ray_import}
    ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", runtime_env=workers)
    for name, compact in contenders.items():
        seconds = []
        for _ in range(settings.runs + 1):
            uri, started = str(copy_of(source)), time.perf_counter()
            compact(uri)
            seconds.append(time.perf_counter() - started)
        yield f"{name}: {min(seconds):.2f} s, leaving {len(lance.dataset(uri).get_fragments())} fragments"
    ray.shutdown()


def fragments(settings: Settings) -> Iterator[str]:
    for count in (25_000, 50_000, 100_000):
        table, tasks = cleared("table"), cleared("tasks")
        one = lance.write_dataset([{"id": row} for row in range(10)], table)
        # Every fragment names the same small file: only the manifest is large.
        lance.LanceDataset.commit(
            table, lance.LanceOperation.Append([one.get_fragments()[0].metadata] * (count - 1)), 1
        )
        planning = lancepack("plan", table, "--target-rows-per-fragment", 10_000, "--out", tasks)
        for task in tasks.iterdir():
            subprocess.run([BINARY, "run", task, "--out", f"{task}.result"], check=True, capture_output=True)
        committing = lancepack("commit", table, *tasks.glob("*.result"))
        yield f"{count} fragments: plan {planning}; commit {committing}"


def row_map(settings: Settings) -> Iterator[str]:
    yield from subprocess.run(
        [Path(BINARY).parent / "examples/row_map"], check=True, capture_output=True, text=True
    ).stdout.splitlines()


_ALL = (upkeep, index, sort, sort_large, filters, migration, cleanup, scale, s3, take, ray, fragments, row_map, calls)
EXTRAS = {extra.__name__: extra for extra in (*_ALL, create, recall, recompress, copy)}
