"""What operations return. The fields are those of the command's JSON."""

from __future__ import annotations

import html
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def _convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if get_origin(kind) is UnionType:
        return _convert(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_convert(get_args(kind)[0], item) for item in value]
    return _from_fields(cast(Any, kind), value) if is_dataclass(kind) else value


def build(kind: type[T], reply: tuple[str, str, str | None]) -> T:
    """A report from what the native code returned."""
    report, text, traffic = reply
    return _from_fields(kind, json.loads(report), text, traffic)


def build_one_or_all(kind: type[T], reply: tuple[str, str, str | None]) -> T | DatabaseReport[T]:
    """The report of a table, or those of a database's tables, from what the native code returned."""
    value, text, traffic = json.loads(reply[0]), *reply[1:]
    if "reports" not in value:
        return _from_fields(kind, value, text, traffic)
    reports = (_from_fields(kind, *report_and_text) for report_and_text in value["reports"])
    return DatabaseReport(reports, value["errors"], Traffic(**json.loads(traffic)) if traffic else None, text)


_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def _from_fields(kind: type[T], value: dict[str, Any], text: str = "", traffic: str | None = None) -> T:
    hints, value = _hints(kind), {**value, "_text": text, "traffic": traffic and json.loads(traffic)}
    return kind(**{each.name: _convert(hints[each.name], value[each.name]) for each in fields(cast(Any, kind))})


@dataclass(frozen=True)
class Traffic:
    """The requests that an operation sent to object stores, by their kind, and the bytes that moved."""

    requests: int
    list: int
    get: int
    head: int
    put: int
    post: int
    delete: int
    bytes_sent: int
    bytes_received: int
    bytes_copied: int
    """What the store copied from file to file, without sending it."""


@dataclass(frozen=True, repr=False)
class Readable:
    """Shows itself as the command would print it."""

    _text: str = field(compare=False)
    traffic: Traffic | None = field(default=None, compare=False, kw_only=True)
    """None on a local disk, and in a report that is a part of another."""

    def __repr__(self) -> str:
        if self._text:
            return self._text
        # A report within another has no text of its own.
        values = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.compare)
        return f"{type(self).__name__}({', '.join(values)})"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class DatabaseReport(list[T]):
    """The reports of a database's tables, the worst first. It is true if all of them are, and no table has failed."""

    def __init__(self, reports: Iterable[T], errors: dict[str, str], traffic: Traffic | None, text: str) -> None:
        super().__init__(reports)
        self.errors = errors
        """The message for each table that has no report."""
        self.traffic, self._text = traffic, text

    def __bool__(self) -> bool:
        return not self.errors and all(self)

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Stats:
    """One version of a table, in figures."""

    version: int
    file_version: str
    fragments: int
    data_files: int
    rows: int
    deleted_rows: int
    data_bytes: int


@dataclass(frozen=True)
class PathBytes:
    """How many bytes were copied as they were, repacked, and decoded and encoded again."""

    splice: int
    repack: int
    reencode: int


@dataclass(frozen=True)
class IndexReport:
    """The action is `remapped`, `remapped_not_deferred`, `deferred`, `kept`, `extended` or `coverage_dropped`."""

    name: str
    kind: str
    action: str


@dataclass(frozen=True)
class HeldBack:
    """An index that cannot be remapped, and so keeps fragments from being compacted."""

    index: str
    fragments: int


@dataclass(frozen=True)
class Pinned:
    """A tag or a branch that keeps the files of fragments, which `optimize` therefore leaves as they are."""

    reference: str
    fragments: int
    dead_bytes: int


@dataclass(frozen=True, repr=False)
class Report(Readable):
    """The outcome of a compaction, a migration or a commit. No `commits` means that there was nothing to do."""

    table: str
    before: Stats
    after: Stats
    commits: list[int]
    tasks: int
    already_committed: int
    replanned: int
    fragments_removed: int
    fragments_added: int
    files_removed: int
    files_added: int
    paths: PathBytes
    indices: list[IndexReport]
    held_back: list[HeldBack]
    pinned: list[Pinned]
    order_changed: bool
    order_keys: str | None
    sorted_rows: int
    fragments_folded: int
    files_folded: int
    postponed_fragments: int
    bytes_written: int
    sibling: Report | None


@dataclass(frozen=True, repr=False)
class CleanupReport(Readable):
    """What a cleanup removed, or would remove."""

    table: str
    dry_run: bool
    versions_removed: int
    versions_kept: int
    kept_for_references: list[int]
    kept_for_sibling: list[int]
    kept_for_writes: list[int]
    kept_for_clones: list[str]
    files_removed: int
    bytes_freed: int
    bytes_in_flight: int

    @property
    def bytes_removed(self) -> int:
        """pylance's name for `bytes_freed`."""
        return self.bytes_freed

    @property
    def old_versions(self) -> int:
        """pylance's name for `versions_removed`."""
        return self.versions_removed


@dataclass(frozen=True, repr=False)
class VerifyReport(Readable):
    """What a verification found. It is true if the table is whole."""

    table: str
    version: int
    deep: bool
    fragments: int
    index_segments: int
    problems: list[str]

    def __bool__(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class ColumnSize:
    """The bytes of one top-level column, and those that were written under other `lance-encoding:*` settings."""

    name: str
    bytes: int
    outdated_bytes: int


@dataclass(frozen=True)
class SizeBucket:
    """The fragments that are smaller than `below_bytes`, and not in the bucket before."""

    below_bytes: int
    fragments: int


@dataclass(frozen=True)
class Recall:
    """The share of the ten nearest rows that a search of 20 partitions finds without refining."""

    now: float
    retrained: float
    retraining_helps: bool


@dataclass(frozen=True)
class IndexHealth:
    """One index, over all of its segments."""

    name: str
    kind: str
    segments: int
    unindexed_rows: int
    remappable: bool
    recall: Recall | None


@dataclass(frozen=True)
class Clustering:
    """How well a table's rows are in the order that `method`, `"sort_by"` or `"cluster_by"`, gives with `keys`."""

    method: str
    keys: str
    configured: bool
    sorted_rows: int
    unsorted_rows: int
    runs: int
    depth: int


@dataclass(frozen=True)
class DiskPart:
    """The bytes under a table that have one use, such as `live_rows`, `index`, `tag` or `orphans`."""

    kind: str
    name: str | None
    bytes: int
    shared_bytes: int
    """What a tag or a branch keeps together with others. That is in the part `shared_by_references`."""


@dataclass(frozen=True)
class WouldFree:
    """What `optimize` would free at once, and about how much more once today's versions have expired."""

    now_bytes: int
    later_bytes: int


@dataclass(frozen=True, repr=False)
class Health(Readable, Stats):
    """The state of a table's latest version."""

    table: str
    latest_version: int
    most_data_files: int
    versions: int
    stable_row_ids: bool
    balanced: bool
    fragment_sizes: list[SizeBucket]
    deleted_bytes: int
    dropped_column_bytes: int
    reclaimable_bytes: int
    disk: list[DiskPart]
    optimize_would_free: WouldFree
    columns: list[ColumnSize]
    file_versions: dict[str, int]
    indices: list[IndexHealth]
    unindexed_vector_columns: list[str]
    clustering: Clustering | None
    compaction_tasks: int
    refusal: str | None
    next_command: str | None
