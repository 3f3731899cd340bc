"""Mends a damaged table, and erases deleted rows for good."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._handles import TableLike, ask
from ._options import Options, prepare
from ._reports import CleanupReport, Readable, build

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class RepairReport(Readable):
    """What a repair found and did, or would do. It is true unless some damage could not be mended."""

    table: str
    dry_run: bool
    problems: list[str]
    actions: list[str]
    losses: list[str]
    remaining: list[str]
    set_aside: list[str]
    commits: list[int]

    def __bool__(self) -> bool:
        return not self.remaining


@dataclass(frozen=True, repr=False)
class PurgeReport(Readable):
    """What a purge did, or would do. It is true unless something in `kept_by` may still hold deleted rows."""

    table: str
    dry_run: bool
    deleted_rows: int
    fragments_rewritten: int
    indices_rebuilt: list[str]
    bytes_written: int
    disk_change_bytes: int
    was_blocked: bool
    commits: list[int]
    cleanup: CleanupReport
    kept_by: list[str]

    def __bool__(self) -> bool:
        return not self.kept_by


def repair(
    table: TableLike,
    *,
    accept_data_loss: bool = False,
    quick: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> RepairReport:
    """Finds the table's damage and mends it. `quick` decodes no page.

    If rows would be lost, or deleted rows would come back, it raises `DamagedError` and changes nothing, unless
    `accept_data_loss` is given. Open the table again afterwards.
    """
    choices = {"accept_data_loss": accept_data_loss, "quick": quick, "dry_run": dry_run}
    return build(RepairReport, prepare(table, options).repair(choices))


def purge(
    table: TableLike,
    *,
    delete_unverified: bool = False,
    assume_no_clones: bool = False,
    force_rewrite: bool = False,
    preserve_order: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> PurgeReport:
    """Erases deleted and overwritten rows from every file, and removes every older version.

    Check the report: a tag, a branch or a clone may keep such rows, and then nothing is changed. `delete_unverified`
    also removes recent files that no version names, which damages any write in flight.
    """
    choices = {"delete_unverified": delete_unverified, "force_rewrite": force_rewrite, "dry_run": dry_run}
    choices |= {"assume_no_clones": assume_no_clones, "preserve_order": preserve_order}
    report = build(PurgeReport, prepare(table, options).purge(choices))
    if not dry_run and not report.was_blocked:
        # The version that a handle had open is gone.
        ask(table, "checkout_latest")
    return report
