"""Keyword arguments, and how they reach the native code."""

from __future__ import annotations

import base64
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict

from . import _native
from ._errors import BY_KIND, LancepackError, UnsupportedError
from ._handles import TableLike, ask, describe, is_pinned

Executor = tuple[Callable[[list[str]], list[str]], int]
"""A function that has task files run elsewhere and returns their result files, and how many it runs at once."""
Keys = str | Iterable[str | tuple[str, str]]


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
    store = {"storage_options": settings, "progress": False}
    pinned = not reads_its_version and is_pinned(table)
    # A handle keeps its URI when it checks out a branch. Only its manifest says where a pylance dataset is.
    if serialized := getattr(getattr(table, "_ds", None), "serialized_manifest", None):
        uri, pinned = call("locate", uri, store, manifest=base64.b64encode(bytes(serialized())).decode())[0]
    if (name := ask(table, "current_branch") if branch is None else branch) is not None:
        uri, _ = call("locate", uri, store, branch=name)[0]
    if pinned and not reads_its_version:
        raise UnsupportedError(
            "this handle is not supported: it is pinned to a version, and lancepack acts on the latest. "
            "Call its checkout_latest(), or pass its URI"
        )
    return uri, settings


def duration(age: timedelta | str | None) -> str | None:
    return f"{age // timedelta(microseconds=1)}us" if isinstance(age, timedelta) else age


def _keys(keys: Keys) -> str:
    return keys if isinstance(keys, str) else ", ".join(key if isinstance(key, str) else " ".join(key) for key in keys)


def _plain(value: Any) -> object:
    """NumPy's and Arrow's numbers and arrays, and any other iterable, as JSON knows them."""
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else operator.index(value)


def call(
    operation: str,
    table: TableLike,
    options: Mapping[str, Any],
    plans: bool = False,
    *,
    executor: Executor | None = None,
    **arguments: object,
) -> tuple[Any, str, _native.Rows | None]:
    """Runs an operation, and returns its JSON, its text for people, and any rows."""
    known = {*PlanOptions.__annotations__, *_PYLANCE_TUNING} if plans else Options.__annotations__.keys()
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = {key: value for key, value in options.items() if value is not None and key not in _PYLANCE_TUNING}
    place = given.pop("storage_options", None), given.pop("branch", None)
    uri, settings = locate(table, *place, reads_its_version=operation == "take")
    progress = given.pop("progress", True)
    as_text: dict[str, Callable[[Any], str]] = {
        "data_storage_version": str,
        "spill_dir": os.fspath,
        "sort_by": _keys,
        "cluster_by": _keys,
    }
    given.update({key: convert(given[key]) for key, convert in as_text.items() if key in given})
    request = {
        "operation": operation,
        "table": uri,
        "storage_options": {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in settings.items()},
        "bar": progress is True,
        **{key: given.pop(key) for key in ("memory_limit", "num_threads", "spill_dir", "fsync") if key in given},
        "plan": given,
        **arguments,
    }
    report = (lambda *state: progress(Progress(*state))) if callable(progress) else None
    try:
        value, text, rows = _native.call(json.dumps(request, default=_plain), report, executor)
    except _native.Failure as failure:
        kind, message = failure.args
        raise BY_KIND.get(kind, LancepackError)(message) from None
    return json.loads(value), text, rows
