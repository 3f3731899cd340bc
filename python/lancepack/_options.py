"""Keyword arguments, and how they reach the native code."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict

from ._errors import UnsupportedError
from ._handles import TableLike, ask, describe, is_pinned
from ._native import Call
from ._values import Keys, keys, size

logging.getLogger("lancepack").addHandler(logging.NullHandler())


class Executor(Protocol):
    """Runs an operation's work in other processes. The attributes are those of the Rust trait of this name."""

    parallelism: int
    capacity: int
    batch_bytes: int | None

    def submit(self, work: str) -> Future[str]:
        """Has a worker pass `work` to `Call.run_work`. The future is cancelled if its result is no longer wanted."""


@dataclass(frozen=True)
class Progress:
    """How far an operation is."""

    stage: str
    done_bytes: int
    total_bytes: int


class Options(TypedDict, total=False):
    """What every function takes."""

    storage_options: Mapping[str, str] | None
    """Settings of the object store, over those of a dataset or table object."""
    branch: str | None
    """Acts on this branch alone. The default is the one that a dataset or table object is on, or else main."""
    memory_limit: int | str | None
    """Bounds what lancepack adds to the process, in bytes or as `"1GiB"`."""
    num_threads: int | None
    spill_dir: str | os.PathLike[str] | None
    """The directory for what a sort cannot hold in memory."""
    fsync: bool
    progress: bool | Callable[[Progress], object]
    """True, the default, draws a bar if standard error is a terminal. A function is called ten times a second."""
    executor: Executor | None
    """Where the work runs. The functions of `lancepack.ray` supply this."""


class PlanOptions(Options, total=False):
    """What every function that plans a compaction takes, under the names of pylance's `compact_files`."""

    target_rows_per_fragment: int | None
    max_bytes_per_file: int | str | None
    min_bytes_per_file: int | str | None
    max_data_files_per_fragment: int | None
    scope: str | None
    """`"all"`, `"rewrite_fragments"` or `"repack_columns"`."""
    materialize_deletions: bool | None
    materialize_deletions_threshold: float | None
    max_source_fragments: int | None
    max_source_rows: int | None
    max_source_bytes: int | str | None
    source_budget_mode: str | None
    """`"hard"`, or `"soft"` to let the first task pass the three limits."""
    excluded_fragment_ids: Iterable[int] | None
    defer_index_remap: bool | None
    data_storage_version: str | None
    sort_by: Keys | None
    """`"a, b DESC"`, or a list of names and of pairs such as pyarrow's `("b", "descending")`."""
    cluster_by: Keys | None
    max_sort_bytes: int | str | None
    force_rewrite: bool
    preserve_order: bool
    drop_index_coverage: bool
    verify: bool
    storage: str


_SIZES = {"max_bytes_per_file", "min_bytes_per_file", "max_source_bytes", "max_sort_bytes"}
_CHOICES = {"scope", "source_budget_mode", "storage"}
# These tune how pylance reads and writes, and mean nothing here. Callers that move over need not remove them.
_PYLANCE_TUNING = {
    "max_rows_per_group",
    "batch_size",
    "compaction_mode",
    "binary_copy_read_batch_bytes",
    "data_cache_bytes",
    "io_buffer_size",
    "index_remap_mode",
    # A table with overlays is refused as a whole.
    "max_overlays_per_fragment",
}


def locate(
    table: TableLike,
    storage_options: Mapping[str, str] | None = None,
    branch: str | None = None,
    *,
    reads_its_version: bool = False,
) -> tuple[str, dict[str, str]]:
    """The URI of the table or of its branch, and the settings of its store.

    Operations act on the latest version at that URI, so a handle that means anything else is refused. One that
    `reads_its_version` also takes a handle that is pinned to a version.
    """
    uri, own = (os.fspath(table), {}) if isinstance(table, str | os.PathLike) else describe(table)
    settings = {**own, **(storage_options or {})}
    store = Options(storage_options=settings, progress=False)
    pinned = not reads_its_version and is_pinned(table)
    # A handle keeps its URI when it checks out a branch. Only its manifest says where a pylance dataset is.
    if serialized := getattr(getattr(table, "_ds", None), "serialized_manifest", None):
        uri, pinned = prepare(uri, store).locate_manifest(bytes(serialized()))
    if (name := ask(table, "current_branch") if branch is None else branch) is not None:
        uri = prepare(uri, store).locate_branch(name)
    if pinned and not reads_its_version:
        raise UnsupportedError(
            "this handle is not supported: it is pinned to a version, and lancepack acts on the latest. "
            "Call its checkout_latest(), or pass its URI"
        )
    return uri, settings


def prepare(table: TableLike, options: Mapping[str, Any], *, reads_its_version: bool = False) -> Call:
    """The call on which to run an operation, given the options that every function takes."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = {key: value for key, value in options.items() if value is not None}
    place = given.get("storage_options"), given.get("branch")
    uri, settings = locate(table, *place, reads_its_version=reads_its_version)
    resources = {
        "storage_options": {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in settings.items()},
        "memory_limit": size("memory_limit", given.get("memory_limit")),
        "num_threads": given.get("num_threads"),
        "spill_dir": os.fspath(given["spill_dir"]) if "spill_dir" in given else None,
        "fsync": given.get("fsync", True),
    }
    progress = given.get("progress", True)
    report = (lambda *state: progress(Progress(*state))) if callable(progress) else None
    return Call(uri, resources, progress is True, report, given.get("executor"))


def prepare_to_plan(table: TableLike, options: Mapping[str, Any]) -> tuple[Call, dict[str, object]]:
    """The call on which to run an operation that takes `PlanOptions`, and the fields of its plan's options."""
    own = PlanOptions.__annotations__.keys() - Options.__annotations__.keys()
    plan = {key: _plan_value(key, value) for key, value in options.items() if key in own and value is not None}
    return prepare(table, {key: options[key] for key in options.keys() - own - _PYLANCE_TUNING}), plan


def _plan_value(name: str, value: Any) -> object:
    if name in _SIZES:
        return size(name, value)
    if name in _CHOICES:
        return str(value).strip().lower().replace("-", "_")
    if name in ("sort_by", "cluster_by"):
        return keys(value)
    return str(value) if name == "data_storage_version" else value
