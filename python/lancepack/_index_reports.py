"""What the operations on indices, and `optimize`, return. The fields are those of the command's JSON."""

from __future__ import annotations

from dataclasses import dataclass

from ._reports import CleanupReport, Readable, Report
from ._tasks import Plan


@dataclass(frozen=True)
class IndexUpdate:
    """What was done to one index."""

    name: str
    kind: str
    rows_added: int
    segments_written: int
    segments_replaced: int
    bytes_written: int
    trained: bool


@dataclass(frozen=True)
class SkippedIndex:
    """An index that is left as it is. It still answers rightly, since Lance scans the rows that it lacks."""

    name: str
    kind: str
    unindexed_rows: int
    cause: str
    """`unsupported` or `too_few_vectors`."""
    reason: str
    instead: str | None
    """The call of pylance that takes its rows in, if waiting will not do."""


@dataclass(frozen=True, repr=False)
class IndexingReport(Readable):
    """The outcome of creating an index or updating indices. No `commits` means that there was nothing to do."""

    table: str
    commits: list[int]
    indices: list[IndexUpdate]
    skipped: list[SkippedIndex]
    replanned: int


@dataclass(frozen=True, repr=False)
class DropIndexReport(Readable):
    """The outcome of dropping an index. `version` is the first without it."""

    table: str
    name: str
    version: int
    segments: int
    bytes_to_free: int


@dataclass(frozen=True)
class SegmentTask:
    """One segment to write."""

    index: str
    replaces: list[str]
    """The UUIDs of the segments that it takes the place of."""
    fragments: list[int]
    """The ids of the fragments to read."""
    model: str
    """What may become of a vector index's centroids: `keep`, `rebalance` or `retrain`."""
    rows: int
    new_rows: int


@dataclass(frozen=True, repr=False)
class IndexPlan(Readable):
    """The work that the indices of one version need."""

    table: str
    version: int
    tasks: list[SegmentTask]
    skipped: list[SkippedIndex]
    bytes_to_write: int
    bytes_to_free: int


@dataclass(frozen=True, repr=False)
class OptimizeReport(Readable):
    """The outcome of compacting, indexing and cleaning up. `cleanup` is None if no version was old enough."""

    table: str
    compaction: Report
    indexing: IndexingReport
    cleanup: CleanupReport | None


@dataclass(frozen=True, repr=False)
class OptimizePlan(Readable):
    """The work that `optimize` would start with."""

    compaction: Plan
    indexing: IndexPlan
    cleanup: CleanupReport | None
