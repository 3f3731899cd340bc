"""Erases the rows with some keys from every version, and keeps the tags and branches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._errors import UsageError
from ._handles import TableLike, ask
from ._options import Options, prepare
from ._reports import Readable, build

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class ErasedReference:
    """A `tag` or a `branch` that had the rows, or traces of them. `rows` counts those that were not deleted already."""

    kind: str
    name: str
    rows: int
    old_version: int
    new_version: int | None


@dataclass(frozen=True, repr=False)
class EraseReport(Readable):
    """What an erasure did, or would do. It is true unless something in `kept_by` may still hold the rows."""

    table: str
    dry_run: bool
    time: str
    key: str
    values_found: int
    values_not_found: list[str]
    references: list[ErasedReference]
    files_rewritten: int
    indices_rebuilt: list[str]
    bytes_written: int
    versions_removed: int
    bytes_freed: int
    kept_by: list[str]

    def __bool__(self) -> bool:
        return not self.kept_by


def _as_text(value: Any) -> str:
    value = value.as_py() if hasattr(value, "as_py") else value
    if value is None:
        raise UsageError("None is no key to erase by")
    return f"0x{value.hex()}" if isinstance(value, bytes) else str(value)


def erase(
    table: TableLike,
    key: str,
    values: Iterable[object] | object,
    *,
    delete_unverified: bool = False,
    assume_no_clones: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> EraseReport:
    """Erases the rows whose column `key` has one of `values`, deleted ones too, from every version of every branch.

    Each tag and branch then reads as before, less those rows. The other versions that had them are removed. Check the
    report: a clone or a stray file may keep the rows.
    """
    each = values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    choices = {"delete_unverified": delete_unverified, "assume_no_clones": assume_no_clones, "dry_run": dry_run}
    call = prepare(table, options, reads_its_version=True)
    report = build(EraseReport, call.erase(key, [_as_text(value) for value in each], choices))
    if report.versions_removed and not dry_run:
        # The version that a handle had open may be gone.
        ask(table, "checkout_latest")
    return report
