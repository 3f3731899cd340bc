"""The operations that take the place of LanceDB's `optimize` and of pylance's `optimize_indices`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _values
from ._database import TableOutcome
from ._handles import DatabaseHandle, TableLike, Target, ask
from ._index_reports import IndexingReport, IndexPlan, OptimizePlan, OptimizeReport
from ._options import Options, PlanOptions, choose, prepare, prepare_to_plan
from ._reports import build

if TYPE_CHECKING:
    from typing_extensions import Unpack

Names = Iterable[str] | str | None


@contextmanager
def following(table: TableLike | Target, options: Mapping[str, Any]) -> Iterator[None]:
    """Moves a handle that was at the latest version on to the new one afterwards, as the handle's own methods would."""
    store = Options(storage_options=options.get("storage_options"), progress=False)
    version = ask(table, "version")
    # A handle that is behind may have been put there on purpose.
    follows = version is not None and version == prepare(table, store).latest_version()
    yield
    if follows:
        ask(table, "checkout_latest")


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


@overload
def index(
    table: TableLike, names: Names = None, *, dry_run: Literal[False] = False, **options: Unpack[IndexOptions]
) -> IndexingReport: ...
@overload
def index(
    table: TableLike, names: Names = None, *, dry_run: Literal[True], **options: Unpack[IndexOptions]
) -> IndexPlan: ...
def index(table: TableLike, names: Names = None, *, dry_run: bool = False, **options: Any) -> Any:
    """Adds new rows to the indices in `names`, or to all, and merges their segments. `dry_run` returns the plan.

    It takes the arguments of pylance's `optimize_indices`. An index that cannot be extended is named in the report's
    `skipped`.
    """
    given = {
        key: options.pop(key, None) for key in IndexOptions.__annotations__.keys() - Options.__annotations__.keys()
    }
    if names is not None and given["index_names"] is not None:
        raise TypeError("names and index_names are the same argument")
    given["names"] = _values.names(given.pop("index_names") if names is None else names)
    call = prepare(table, options)
    if dry_run:
        return build(IndexPlan, call.plan_index(given))
    with following(table, options):
        return build(IndexingReport, call.index(given))


class OptimizeOptions(PlanOptions, total=False):
    """What `optimize` takes, under the names of LanceDB's `Table.optimize`."""

    cleanup_older_than: timedelta | str | None
    retain_versions: int | None
    keep_one: _values.Thinning | None
    delete_unverified: bool
    """Also removes recent files that no version names, which damages any write in flight."""
    assume_no_clones: bool
    delete_rate_limit: int | None
    delete_concurrency: int | None
    compaction_options: Mapping[str, Any] | None
    index_names: Names
    retrain: bool
    num_indices_to_merge: int | None
    max_rows_per_segment: int | None
    max_rows_to_consolidate: int | None
    include: _values.Names
    """Patterns that choose among the tables of a database, as `exclude` leaves some out."""
    exclude: _values.Names


@overload
def optimize(
    table: DatabaseHandle | None = None, *, dry_run: bool = False, **options: Unpack[OptimizeOptions]
) -> list[TableOutcome]: ...
@overload
def optimize(
    table: TableLike, *, dry_run: Literal[False] = False, **options: Unpack[OptimizeOptions]
) -> OptimizeReport: ...
@overload
def optimize(table: TableLike, *, dry_run: Literal[True], **options: Unpack[OptimizeOptions]) -> OptimizePlan: ...
def optimize(table: Any = None, *, dry_run: bool = False, **options: Any) -> Any:
    """Compacts, indexes new rows, and removes expired versions as `cleanup` does. `dry_run` returns the plan.

    It takes the arguments of LanceDB's `Table.optimize`. Given a database, it optimizes each table, and returns their
    outcomes as `maintain` does.
    """

    def taken(*keys: str) -> dict[str, Any]:
        return {key: options.pop(key, None) for key in keys}

    cleanup = taken(
        "retain_versions", "delete_unverified", "assume_no_clones", "delete_rate_limit", "delete_concurrency"
    )
    cleanup["older_than"] = _values.duration("cleanup_older_than", options.pop("cleanup_older_than", None))
    cleanup["keep_one"] = _values.thinning(options.pop("keep_one", None))
    indices = taken("retrain", "num_indices_to_merge", "max_rows_per_segment", "max_rows_to_consolidate")
    indices["names"] = _values.names(options.pop("index_names", None))
    target, selection = choose(table, options.pop("include", ()), options.pop("exclude", ()), options)
    compaction = options.pop("compaction_options", None) or {}
    call, plan = prepare_to_plan(target, {**compaction, **options})
    each = {"plan": plan, "index": indices, "cleanup": cleanup}
    work = {"selection": selection, "optimize": each, "cleans_all": True, "dry_run": dry_run}
    with nullcontext() if dry_run else following(target, options):
        reply = call.optimize(work)
    if reply is None:
        return [build(TableOutcome, outcome) for outcome in call.maintain(work, None)]
    return build(OptimizePlan, reply) if dry_run else build(OptimizeReport, reply)
