"""The operations that take the place of LanceDB's `optimize` and of pylance's `optimize_indices`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, overload

from ._handles import TableLike, ask
from ._index_reports import IndexingReport, IndexPlan, OptimizePlan, OptimizeReport
from ._options import Executor, Options, PlanOptions, call, duration
from ._reports import build
from ._tasks import with_tasks

if TYPE_CHECKING:
    from typing_extensions import Unpack

Names = Iterable[str] | str | None


def _call_and_follow(operation: str, table: TableLike, options: Mapping[str, Any], **arguments: Any) -> tuple[Any, str]:
    """Runs an operation, and moves a handle that was at the latest version along, as its own methods would."""
    version = None if arguments["dry_run"] else ask(table, "version")
    store = {"storage_options": options.get("storage_options"), "progress": False}
    # One that is behind may have been put there on purpose.
    follows = version is not None and version == call("latest_version", table, store)[0]
    value, text, _ = call(operation, table, options, plans=operation == "optimize", **arguments)
    if follows:
        ask(table, "checkout_latest")
    return value, text


class IndexOptions(Options, total=False):
    """What `index` takes, under the names of pylance's `optimize_indices`."""

    index_names: Names
    retrain: bool | None
    """Trains vector indices afresh."""
    num_indices_to_merge: int | None
    """Merges the new rows with this many of the newest segments, and not in tiers."""
    max_rows_per_segment: int | None
    max_rows_to_consolidate: int | None
    """Only merges the newest segments of each vector index, up to this many rows."""
    max_rows_per_task: int | None
    """Has no effect, since `memory_limit` bounds a build whatever its rows."""


def index_with(executor: Executor | None, table: TableLike, names: Names = None, **options: Any) -> Any:
    work = {key: options.pop(key, None) for key in IndexOptions.__annotations__.keys() - Options.__annotations__.keys()}
    dry_run = options.pop("dry_run", False)
    if names is not None and work["index_names"] is not None:
        raise TypeError("names and index_names are the same argument")
    names = work["index_names"] if names is None else names
    work |= {"index_names": None, "names": [names] if isinstance(names, str) else names, "dry_run": dry_run}
    reply = _call_and_follow("index", table, options, executor=executor, **work)
    return build(IndexPlan, *reply) if dry_run else build(IndexingReport, *reply)


def optimize_with(
    executor: Executor | None,
    table: TableLike,
    *,
    cleanup_older_than: timedelta | str | None = None,
    retain_versions: int | None = None,
    retrain: bool = False,
    max_rows_per_segment: int | None = None,
    compaction_options: Mapping[str, Any] | None = None,
    delete_unverified: bool = False,
    assume_no_clones: bool = False,
    dry_run: bool = False,
    **options: Any,
) -> Any:
    work = {"retrain": retrain, "max_rows_per_segment": max_rows_per_segment, "dry_run": dry_run}
    limits = {"older_than": duration(cleanup_older_than), "retain_versions": retain_versions}
    work |= {"delete_unverified": delete_unverified, "assume_no_clones": assume_no_clones}
    options = {**(compaction_options or {}), **options}
    value, text = _call_and_follow("optimize", table, options, executor=executor, **work, **limits)
    if dry_run:
        return build(OptimizePlan, {**value, "compaction": with_tasks(value["compaction"])}, text)
    return build(OptimizeReport, value, text)


@overload
def index(
    table: TableLike, names: Names = None, *, dry_run: Literal[False] = False, **options: Unpack[IndexOptions]
) -> IndexingReport: ...
@overload
def index(
    table: TableLike, names: Names = None, *, dry_run: Literal[True], **options: Unpack[IndexOptions]
) -> IndexPlan: ...
def index(table: TableLike, names: Names = None, **options: Any) -> Any:
    """Adds new rows to the indices in `names`, or to all, and merges their segments. `dry_run` returns the plan.

    It takes the arguments of pylance's `optimize_indices`. An index that cannot be extended is named in the report's
    `skipped`.
    """
    return index_with(None, table, names, **options)


@overload
def optimize(
    table: TableLike,
    *,
    cleanup_older_than: timedelta | str | None = None,
    retain_versions: int | None = None,
    retrain: bool = False,
    max_rows_per_segment: int | None = None,
    compaction_options: Mapping[str, Any] | None = None,
    delete_unverified: bool = False,
    assume_no_clones: bool = False,
    dry_run: Literal[False] = False,
    **options: Unpack[PlanOptions],
) -> OptimizeReport: ...
@overload
def optimize(
    table: TableLike,
    *,
    cleanup_older_than: timedelta | str | None = None,
    retain_versions: int | None = None,
    retrain: bool = False,
    max_rows_per_segment: int | None = None,
    compaction_options: Mapping[str, Any] | None = None,
    delete_unverified: bool = False,
    assume_no_clones: bool = False,
    dry_run: Literal[True],
    **options: Unpack[PlanOptions],
) -> OptimizePlan: ...
def optimize(table: TableLike, **options: Any) -> Any:
    """Compacts, indexes new rows, and removes expired versions as `cleanup` does. `dry_run` returns the plan.

    It takes the arguments of LanceDB's `Table.optimize`. `delete_unverified` also removes recent files that no version
    names, which damages any write in flight.
    """
    return optimize_with(None, table, **options)
