"""Keyword arguments, and how they reach the native code."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypedDict

from ._catalog import CommitLock, Requests
from ._errors import UnsupportedError, UsageError
from ._handles import TableLike, Target, ask, describe, describe_database, is_pinned
from ._native import Call
from ._values import Keys, Names, keys, names, size

logging.getLogger("lancepack").addHandler(logging.NullHandler())


class Executor(Protocol):
    """Runs an operation's work in other processes. The attributes are those of the Rust trait of this name."""

    capacity: int
    batch_bytes: int | None

    def parallelism(self) -> int:
        """About how many units can run at once, now."""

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
    namespace: str | None
    """`"dir"` or `"rest"`. A table is then given by its name in that namespace, such as `"team.docs"`."""
    namespace_properties: Mapping[str, str] | None
    namespace_client: object | None
    """Any `LanceNamespace`, in the place of `namespace`."""
    commit_lock: CommitLock | None
    """The lock that the table's other writers hold for each commit, as pylance takes it."""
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
    compaction_mode: str | None
    """`"reencode"` to copy no page. pylance's two other modes copy what can be copied, as the default does."""
    preserve_order: bool
    drop_index_coverage: bool
    verify: bool
    storage: str


_SIZES = {"max_bytes_per_file", "min_bytes_per_file", "max_source_bytes", "max_sort_bytes"}
_CHOICES = {"scope", "source_budget_mode", "storage", "compaction_mode"}
# These tune how pylance reads and writes, and mean nothing here. Callers that move over need not remove them.
_PYLANCE_TUNING = {
    "max_rows_per_group",
    "batch_size",
    "binary_copy_read_batch_bytes",
    "data_cache_bytes",
    "io_buffer_size",
    "index_remap_mode",
    # A table with overlays is refused as a whole.
    "max_overlays_per_fragment",
}


def locate(table: TableLike | Target, options: Mapping[str, Any], *, reads_its_version: bool = False) -> Target:
    """What an operation acts on, given its first argument and its options.

    Operations act on the latest version, so a handle that means anything else is refused. One that `reads_its_version`
    also takes a handle that is pinned to a version.
    """
    kind, properties, client = (options.get(key) for key in ("namespace", "namespace_properties", "namespace_client"))
    if isinstance(table, str | os.PathLike):
        target = Target(os.fspath(table))
        if kind is not None and client is None:
            target = replace(target, namespace=(kind, settings_as_text(properties or {})))
        elif kind is not None or properties is not None:
            raise UsageError("give either namespace with its namespace_properties, or namespace_client")
        elif client is not None:
            target = replace(target, requests=client if isinstance(client, Requests) else Requests(client))
    elif any(given is not None for given in (kind, properties, client)):
        raise UsageError("with a namespace, give the table's name: an object brings its own namespace")
    else:
        target = table if isinstance(table, Target) else describe(table)
    # The native code tells from a dataset's manifest whether the dataset is pinned.
    if not reads_its_version and target.manifest is None and is_pinned(table):
        raise UnsupportedError(
            "this handle is not supported: it is pinned to a version, and lancepack acts on the latest. "
            "Call its checkout_latest(), or pass its URI"
        )
    return replace(
        target,
        storage_options=settings_as_text({**target.storage_options, **(options.get("storage_options") or {})}),
        branch=ask(table, "current_branch") if options.get("branch") is None else options["branch"],
        may_be_pinned=reads_its_version,
        commit_lock=options.get("commit_lock"),
    )


def choose(
    tables: Any, include: Names, exclude: Names, options: Mapping[str, Any], version: object = None
) -> tuple[TableLike | Target, dict[str, object]]:
    """What a first argument that may be a table or a database stands for, and which of a database's tables to take."""
    patterns = {"include": list(names(include) or ()), "exclude": list(names(exclude) or ())}
    is_handle = hasattr(tables, "list_tables") or hasattr(tables, "open_table")
    if version is not None and (is_handle or tables is None or any(patterns.values())):
        raise UsageError("version needs one table, and this is a database")
    if isinstance(tables, str) and not tables.strip():
        raise UsageError("the name is empty, which is likely a mistake and must not stand for every table")
    if is_handle:
        tables = describe_database(tables, options.get("storage_options") is not None)
    elif tables is None and options.get("namespace") is None and options.get("namespace_client") is None:
        raise UsageError("give a table, a database or a namespace")
    elif any(patterns.values()) and not isinstance(tables, str | os.PathLike | Target | None):
        raise UsageError("include and exclude choose among the tables of a database, and this is one table")
    return "" if tables is None else tables, {**patterns, "branch": options.get("branch")}


def settings_as_text(settings: Mapping[str, object]) -> dict[str, str]:
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in settings.items()}


def prepare(table: TableLike | Target, options: Mapping[str, Any], *, reads_its_version: bool = False) -> Call:
    """The call on which to run an operation, given the options that every function takes."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = {key: value for key, value in options.items() if value is not None}
    target = locate(table, given, reads_its_version=reads_its_version)
    resources = {
        "storage_options": target.storage_options,
        "memory_limit": size("memory_limit", given.get("memory_limit")),
        "num_threads": given.get("num_threads"),
        "spill_dir": os.fspath(given["spill_dir"]) if "spill_dir" in given else None,
        "fsync": given.get("fsync", True),
    }
    progress = given.get("progress", True)
    report = (lambda *state: progress(Progress(*state))) if callable(progress) else None
    return Call(target, resources, progress is True, report, given.get("executor"))


def prepare_to_plan(table: TableLike | Target, options: Mapping[str, Any]) -> tuple[Call, dict[str, object]]:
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
