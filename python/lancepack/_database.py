"""The upkeep of every table of a database."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from ._errors import UsageError
from ._handles import describe_database
from ._index_reports import IndexingReport, OptimizePlan
from ._options import PlanOptions, choose, prepare_to_plan
from ._reports import CleanupReport, Readable, Report, build
from ._values import Thinning, duration, thinning

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class TableState:
    """A table after a pass. `unindexed_rows` is the most that any of its indices lacks."""

    version: int
    fragments: int
    unindexed_rows: int
    deleted_rows: int
    index_segments: int


@dataclass(frozen=True, repr=False)
class TableOutcome(Readable):
    """What one pass did to one table, or in a dry run its `plan`. It is true unless something failed."""

    table: str
    state: TableState | None
    plan: OptimizePlan | None
    compaction: Report | None
    indexing: IndexingReport | None
    cleanup: CleanupReport | None
    errors: list[str]

    def __bool__(self) -> bool:
        return not self.errors


def maintain(
    database: str | os.PathLike[str] | object | None = None,
    *,
    include: Iterable[str] | str = (),
    exclude: Iterable[str] | str = (),
    older_than: timedelta | str | None = None,
    retain_versions: int | None = None,
    keep_one: Thinning | None = None,
    no_index: bool = False,
    assume_no_clones: bool = False,
    metrics_file: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    **options: Unpack[PlanOptions],
) -> list[TableOutcome]:
    """Runs one pass of `lancepack maintain`, and returns the worst table first.

    `database` is a path, a URI, a LanceDB connection or a `LanceNamespace`. If the options give a namespace, it is a
    name there, and can be left out to mean all of the namespace.

    One table's failure is in its outcome, and stops no other. Without a limit on versions, only the tables are cleaned
    up whose `lance.auto_cleanup.*` config is turned on. `metrics_file` keeps Prometheus metrics of each table.
    """
    if database is None and options.get("namespace") is None and options.get("namespace_client") is None:
        raise UsageError("maintain needs a database, or a namespace")
    if metrics_file is not None and dry_run:
        raise UsageError("metrics_file cannot be combined with dry_run")
    if not isinstance(database, str | os.PathLike | None):
        database = describe_database(database, options.get("storage_options") is not None)
    target, selection = choose(database, include, exclude, options)
    call, plan = prepare_to_plan(target, options)
    limits = {"older_than": duration("older_than", older_than), "retain_versions": retain_versions}
    each = {
        "plan": plan,
        "index": {"names": [] if no_index else None},
        "cleanup": limits | {"keep_one": thinning(keep_one), "assume_no_clones": assume_no_clones},
    }
    work = {"selection": selection, "optimize": each, "dry_run": dry_run, "measures_disk": metrics_file is not None}
    replies = call.maintain(work, None if metrics_file is None else os.fspath(metrics_file))
    return [build(TableOutcome, reply) for reply in replies]
