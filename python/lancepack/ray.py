"""The operations that rewrite data or indices, with their work on a Ray cluster. Needs the extra `lancepack[ray]`.

Each function takes the arguments of its namesake in `lancepack`, and those of `ClusterOptions`. The driver plans and
commits, within `memory_limit` and `num_threads`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import ray

import lancepack

from ._errors import StorageError
from ._handles import TableLike
from ._options import Options, locate, prepare
from ._ray_relay import Relay
from ._values import size

__all__ = ["ClusterOptions", "compact", "create_index", "index", "migrate", "optimize", "purge"]

_MOST_TASKS_IN_FLIGHT = 1024
_WORKER_BYTES = 128 << 20  # What a Ray worker takes before it runs anything.

Report = TypeVar("Report")


@dataclass(frozen=True)
class ClusterOptions:
    """How work runs on the cluster. Give these as keyword arguments."""

    task_cpus: int = 1
    task_memory: int | str = "512MiB"
    """Each task declares its CPUs and its memory to Ray, and stays within them."""
    max_retries: int = 3
    """How often a task runs again when its worker is lost or its store fails."""
    batch_bytes: int | str | None = None
    """The source bytes that are worth a commit."""
    ray_remote_args: Mapping[str, Any] | None = None


def _run(work: str, name: str, options: Options) -> str:
    """Every attempt writes files of new names, and only the attempt that returns can have them committed."""
    return prepare(name, options).run_work(work)


class _Executor:
    """Runs each unit of work as a Ray task."""

    capacity = _MOST_TASKS_IN_FLIGHT

    def __init__(self, table: TableLike, cluster: ClusterOptions, options: Mapping[str, Any]) -> None:
        memory = size("task_memory", cluster.task_memory) or 0
        self.batch_bytes = size("batch_bytes", cluster.batch_bytes)
        target = locate(table, options)
        self._name = target.name
        self._options = Options(
            storage_options=target.storage_options,
            memory_limit=memory,
            num_threads=cluster.task_cpus,
            spill_dir=options.get("spill_dir"),
            fsync=options.get("fsync", True),
            progress=False,
        )
        declared = {"num_cpus": cluster.task_cpus, "memory": memory + _WORKER_BYTES}
        retries = {"max_retries": cluster.max_retries, "retry_exceptions": [StorageError]}
        self._remote = ray.remote(_run).options(**declared | retries | dict(cluster.ray_remote_args or {}))
        if not ray.is_initialized():
            ray.init()
        self._task_cpus = max(cluster.task_cpus, 1)
        # A worker asks the namespace for the table's credentials, and again before they expire.
        self._relay = target.requests and Relay(target.requests)
        self._options["namespace_client"] = self._relay and self._relay.requests
        self._options["namespace"], self._options["namespace_properties"] = target.namespace or (None, None)

    def parallelism(self) -> int:
        return max(1, int(ray.cluster_resources().get("CPU", 1) / self._task_cpus))

    def close(self) -> None:
        if self._relay:
            self._relay.close()

    def submit(self, work: str) -> Future[str]:
        task: Any = self._remote.remote(work, self._name, self._options)
        future: Future[str] = task.future()
        future.add_done_callback(lambda ended: ended.cancelled() and ray.cancel(task))
        return future


def _on_the_cluster(operation: Callable[..., Report]) -> Callable[..., Report]:
    def run(table: TableLike, *arguments: Any, **options: Any) -> Report:
        given = {each.name: options.pop(each.name) for each in fields(ClusterOptions) if each.name in options}
        with closing(_Executor(table, ClusterOptions(**given), options)) as executor:
            return operation(table, *arguments, executor=executor, **options)

    run.__name__ = run.__qualname__ = operation.__name__
    run.__doc__ = f"`lancepack.{operation.__name__}` on a Ray cluster. It also takes the fields of `ClusterOptions`."
    return run


compact = _on_the_cluster(lancepack.compact)
migrate = _on_the_cluster(lancepack.migrate)
create_index = _on_the_cluster(lancepack.create_index)
index = _on_the_cluster(lancepack.index)
optimize = _on_the_cluster(lancepack.optimize)
purge = _on_the_cluster(lancepack.purge)
