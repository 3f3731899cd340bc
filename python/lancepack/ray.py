"""Compaction, indexing and migration on a Ray cluster. Needs the extra `lancepack[ray]`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, cast

import ray

from . import _operations
from ._errors import ConflictError, StorageError, UsageError
from ._handles import TableLike
from ._index_reports import IndexingReport, OptimizeReport
from ._options import Executor, Options, PlanOptions, call, locate
from ._reports import Report, build
from ._tasks import Plan, Task, TaskResult
from ._upkeep import index_with, optimize_with

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["compact", "index", "migrate", "optimize"]

_ROUNDS = 8
_MOST_TASKS_IN_FLIGHT = 1024
_WORKER_BYTES = 128 << 20  # What a Ray worker takes before it runs anything.


def _run(task: Task, options: Options) -> TaskResult:
    """Every attempt writes files of new names, and only the attempt that returns can have them committed."""
    return _operations.run(task, **options)


def _run_file(task: str, options: Options) -> str:
    """The same for the file of any task: a rewrite, a remap or the build of a segment."""
    return str(call("run_json", "", options, task=task)[0])


@dataclass(frozen=True)
class _Workers:
    """What each task declares to Ray, and the options that it runs with."""

    resources: dict[str, Any]
    options: Options

    def remote(self, function: Callable[[Any, Options], object]) -> Any:
        return ray.remote(function).options(**self.resources)

    def run_files(self, tasks: list[str]) -> list[str]:
        remote = self.remote(_run_file)
        running = [remote.remote(task, self.options) for task in tasks]
        try:
            return list(ray.get(running))
        except BaseException:
            for task in running:
                ray.cancel(task)
            raise

    def executor(self) -> Executor:
        if not ray.is_initialized():
            ray.init()
        cpus = ray.cluster_resources().get("CPU", 1)
        return self.run_files, max(1, int(cpus / max(self.resources["num_cpus"], 1)))


def _workers(
    table: TableLike,
    options: Mapping[str, Any],
    task_cpus: int,
    task_memory: int | str,
    max_retries: int,
    ray_remote_args: Mapping[str, Any] | None,
) -> _Workers:
    uri, settings = locate(table, options.get("storage_options"))
    (memory,) = call("sizes", uri, {}, sizes=[task_memory])[0]
    resources = {"num_cpus": task_cpus, "memory": memory + _WORKER_BYTES, "max_retries": max_retries}
    return _Workers(
        {**resources, "retry_exceptions": [StorageError], **(ray_remote_args or {})},
        Options(
            storage_options=settings,
            memory_limit=memory,
            num_threads=task_cpus,
            spill_dir=options.get("spill_dir"),
            fsync=options.get("fsync", True),
            progress=False,
        ),
    )


def _finished_batches(plan: Plan, workers: _Workers) -> Iterator[list[TaskResult]]:
    """Runs the tasks, and yields their results whenever they are worth a commit. The workers go on meanwhile."""
    remote = workers.remote(_run)
    waiting = plan.tasks[::-1]
    batch: list[TaskResult] = []
    batch_bytes = 0
    running: dict[Any, Task] = {}
    try:
        while waiting or running:
            while waiting and len(running) < _MOST_TASKS_IN_FLIGHT:
                task = waiting.pop()
                running[remote.remote(task, workers.options)] = task
            (done,), _ = ray.wait(list(running))
            batch_bytes += running.pop(done).source_bytes
            batch.append(ray.get(done))
            if batch_bytes >= plan.batch_bytes and plan.migration is None and (waiting or running):
                yield batch
                batch = []
                batch_bytes = 0
        yield batch
    finally:
        for unfinished in running:
            ray.cancel(unfinished)


def compact(
    table: TableLike,
    *,
    task_cpus: int = 1,
    task_memory: int | str = "512MiB",
    max_retries: int = 3,
    batch_bytes: int | str | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    **options: Unpack[PlanOptions],
) -> Report:
    """Plans on the driver, rewrites and remaps on the workers, and commits in batches, or once for a migration.

    Each task declares `task_cpus` and `task_memory` to Ray and stays within them. One whose worker is lost, or whose
    store fails, runs again up to `max_retries` times. `memory_limit` and `num_threads` are the driver's.
    """
    started = time.monotonic()
    uri, options["storage_options"] = locate(table, options.get("storage_options"), options.pop("branch", None))
    common: Any = {key: value for key, value in options.items() if key in Options.__annotations__}
    (batch_bytes,) = call("sizes", uri, {}, sizes=[batch_bytes])[0]
    workers = _workers(uri, options, task_cpus, task_memory, max_retries, ray_remote_args)
    committing: Any = {"drop_conflicts": True, "executor": workers.executor()}
    reports: list[Any] = []
    for _ in range(_ROUNDS):
        plan = _operations.plan(uri, **options)
        if batch_bytes is not None:
            plan = Plan(**{**vars(plan), "batch_bytes": batch_bytes})
        landed = [
            call("commit", uri, common, results=[result.json for result in batch], **committing)[0]
            for batch in _finished_batches(plan, workers)
        ]
        reports += landed
        if plan.migration or not any(report["replanned"] for report in landed):
            if plan.folds and not plan.migration:
                folding = {**options, "scope": "repack_columns", "data_storage_version": None}
                reports.append(call("compact", uri, folding, plans=True)[0])
            reports[-1]["held_back"] = [asdict(held) for held in plan.held_back]
            reports[-1]["postponed_fragments"] = plan.postponed_fragments
            return build(Report, *call("merge", uri, {}, reports=reports, seconds=time.monotonic() - started)[:2])
        # What was committed must not be forced again.
        options["force_rewrite"] = False
    raise ConflictError(f"conflict: other writers overtook the work {_ROUNDS} times")


def migrate(table: TableLike, data_storage_version: str, **options: Any) -> Report:
    """`compact` to another file version: the workers rewrite the table, and one commit switches it."""
    if not data_storage_version:
        raise UsageError('migrate needs a data_storage_version, such as "stable"')
    return compact(table, data_storage_version=data_storage_version, **options)


def index(
    table: TableLike,
    names: Iterable[str] | str | None = None,
    *,
    task_cpus: int = 1,
    task_memory: int | str = "512MiB",
    max_retries: int = 3,
    ray_remote_args: Mapping[str, Any] | None = None,
    **options: Any,
) -> IndexingReport:
    """`lancepack.index`, with each segment built on a worker.

    An index gets one new segment, unless `max_rows_per_segment` spreads its new rows over several.
    """
    workers = _workers(table, options, task_cpus, task_memory, max_retries, ray_remote_args)
    return cast(IndexingReport, index_with(workers.executor(), table, names, **options))


def optimize(
    table: TableLike,
    *,
    task_cpus: int = 1,
    task_memory: int | str = "512MiB",
    max_retries: int = 3,
    ray_remote_args: Mapping[str, Any] | None = None,
    **options: Any,
) -> OptimizeReport:
    """`lancepack.optimize`, with rewrites, remaps and segment builds on the workers. The driver cleans up."""
    workers = _workers(table, options, task_cpus, task_memory, max_retries, ray_remote_args)
    return cast(OptimizeReport, optimize_with(workers.executor(), table, **options))
