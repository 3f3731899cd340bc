"""The upkeep of every table of a database."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from ._index_reports import IndexingReport, OptimizePlan
from ._options import PlanOptions, call, duration
from ._reports import CleanupReport, Readable, Report, build
from ._tasks import with_tasks

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class TableState:
    """A table after a pass. `unindexed_rows` is the most that any of its indices lacks."""

    version: int
    fragments: int
    unindexed_rows: int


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
    database: str | os.PathLike[str],
    *,
    include: Iterable[str] | str = (),
    exclude: Iterable[str] | str = (),
    older_than: timedelta | str | None = None,
    retain_versions: int | None = None,
    no_index: bool = False,
    assume_no_clones: bool = False,
    dry_run: bool = False,
    **options: Unpack[PlanOptions],
) -> list[TableOutcome]:
    """Runs one pass of `lancepack maintain`, and returns the worst table first.

    One table's failure is in its outcome, and stops no other. Without a limit on versions, only the tables are cleaned
    up whose `lance.auto_cleanup.*` config is turned on.
    """
    branch = options.pop("branch", None)
    outcomes, _, _ = call(
        "maintain",
        os.fspath(database),
        options,
        plans=True,
        include=[include] if isinstance(include, str) else include,
        exclude=[exclude] if isinstance(exclude, str) else exclude,
        branch=branch,
        older_than=duration(older_than),
        retain_versions=retain_versions,
        no_index=no_index,
        assume_no_clones=assume_no_clones,
        dry_run=dry_run,
    )
    for value, _ in outcomes:
        if value["plan"]:
            value["plan"]["compaction"] = with_tasks(value["plan"]["compaction"])
    return [build(TableOutcome, value, text) for value, text in outcomes]
