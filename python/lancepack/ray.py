"""Compaction and migration on a Ray cluster. Needs the extra `lancepack[ray]`."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import ray

from . import _operations
from ._errors import ConflictError, StorageError, UsageError
from ._options import Options, PlanOptions, TableLike, call, locate
from ._reports import Report, build
from ._tasks import Plan, Task, TaskResult

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["compact", "migrate"]

_ROUNDS = 8
_MOST_TASKS_IN_FLIGHT = 1024
_WORKER_BYTES = 128 << 20  # What a Ray worker takes before it runs anything.


def _run(task: Task, options: Options) -> TaskResult:
    """Every attempt writes files of new names, and only the attempt that returns can have them committed."""
    return _operations.run(task, **options)


def _finished_batches(plan: Plan, remote: Any, options: Options) -> Iterator[list[TaskResult]]:
    """Runs the tasks, and yields their results whenever they are worth a commit. The workers go on meanwhile."""
    waiting = plan.tasks[::-1]
    batch: list[TaskResult] = []
    batch_bytes = 0
    running: dict[Any, Task] = {}
    try:
        while waiting or running:
            while waiting and len(running) < _MOST_TASKS_IN_FLIGHT:
                task = waiting.pop()
                running[remote.remote(task, options)] = task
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
    """Plans on the driver, runs the tasks on the workers, and commits in batches, or once for a migration.

    Each task declares `task_cpus` and `task_memory` to Ray and stays within them. One whose worker is lost, or whose
    store fails, runs again up to `max_retries` times. `memory_limit` and `num_threads` are the driver's.
    """
    started = time.monotonic()
    uri, options["storage_options"] = locate(table, options.get("storage_options"))
    common: Any = {key: value for key, value in options.items() if key in Options.__annotations__}
    memory, batch_bytes = call("sizes", uri, {}, sizes=[task_memory, batch_bytes])[0]
    on_workers: Options = {**common, "memory_limit": memory, "num_threads": task_cpus, "progress": False}  # type: ignore[typeddict-item]
    resources = {"num_cpus": task_cpus, "memory": memory + _WORKER_BYTES, "max_retries": max_retries}
    remote = ray.remote(_run).options(**{**resources, "retry_exceptions": [StorageError], **(ray_remote_args or {})})
    reports: list[Any] = []
    for _ in range(_ROUNDS):
        plan = _operations.plan(uri, **options)
        if batch_bytes is not None:
            plan = Plan(**{**vars(plan), "batch_bytes": batch_bytes})
        landed = [
            call("commit", uri, common, results=[result.json for result in batch], drop_conflicts=True)[0]
            for batch in _finished_batches(plan, remote, on_workers)
        ]
        reports += landed
        if plan.migration or not any(report["replanned"] for report in landed):
            reports[-1]["held_back"] = [asdict(held) for held in plan.held_back]
            return build(Report, *call("merge", uri, {}, reports=reports, seconds=time.monotonic() - started)[:2])
        # What was committed must not be forced again.
        options["force_rewrite"] = False
    raise ConflictError(f"conflict: other writers overtook the work {_ROUNDS} times")


def migrate(table: TableLike, data_storage_version: str, **options: Any) -> Report:
    """`compact` to another file version: the workers rewrite the table, and one commit switches it."""
    if not data_storage_version:
        raise UsageError('migrate needs a data_storage_version, such as "stable"')
    return compact(table, data_storage_version=data_storage_version, **options)
