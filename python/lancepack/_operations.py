"""The operations. Each releases the GIL, and on Ctrl-C removes what it has not committed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ._errors import UsageError
from ._handles import TableLike, ask
from ._options import Options, PlanOptions, call
from ._reports import Health, Report, VerifyReport, build
from ._tasks import Plan, Task, TaskResult, with_tasks

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack


def compact(table: TableLike, **options: Unpack[PlanOptions]) -> Report:
    """Merges small fragments, drops deleted rows and remaps every index, beside any other writers.

    A dataset or table object goes on reading the version that it has, until its `checkout_latest()`.
    """
    return build(Report, *call("compact", table, options, plans=True)[:2])


def migrate(table: TableLike, version: str | None = None, /, **options: Unpack[PlanOptions]) -> Report:
    """Moves the whole table to a file version, given here or as `data_storage_version`, in one commit."""
    options["data_storage_version"] = version or options.get("data_storage_version")
    if options["data_storage_version"] is None:
        raise UsageError('migrate needs a data_storage_version, such as "stable"')
    return build(Report, *call("migrate", table, options, plans=True)[:2])


def plan(table: TableLike, **options: Unpack[PlanOptions]) -> Plan:
    """Chooses what to rewrite. It writes nothing."""
    value, text, _ = call("plan", table, options, plans=True)
    return build(Plan, with_tasks(value), text)


def run(task: Task, **options: Unpack[Options]) -> TaskResult:
    """Runs one task, in any process that can reach its table. It writes data files, and commits nothing."""
    value, text, _ = call("run", task.table, options, task=task.json)
    return TaskResult(text, value)


def commit(table: TableLike, results: Iterable[TaskResult] | TaskResult, **options: Unpack[Options]) -> Report:
    """Commits results, in any order, as one version, and remaps the indices."""
    files = [result.json for result in ([results] if isinstance(results, TaskResult) else results)]
    return build(Report, *call("commit", table, options, results=files)[:2])


def verify(table: TableLike, *, deep: bool = False, **options: Unpack[Options]) -> VerifyReport:
    """Checks the latest version's files against each other, and with `deep` decodes them. Damage is in the report."""
    return build(VerifyReport, *call("verify", table, options, deep=deep)[:2])


def inspect(table: TableLike, **options: Unpack[Options]) -> Health:
    """Describes the table's health."""
    return build(Health, *call("inspect", table, options)[:2])


def take(
    table: TableLike,
    offsets: Iterable[int] | None = None,
    columns: Iterable[str] | str | None = None,
    *,
    row_ids: Iterable[int] | None = None,
    addresses: Iterable[int] | None = None,
    **options: Unpack[Options],
) -> pa.Table:
    """Reads rows in the order asked for, from the latest version or from the one that a table object has open."""
    import pyarrow as pa

    keys = {"offsets": offsets, "row_ids": row_ids, "addresses": addresses}
    if sum(value is not None for value in keys.values()) != 1:
        raise UsageError("take needs exactly one of offsets, row_ids and addresses")
    names = [columns] if isinstance(columns, str) else columns
    version = ask(table, "version") if options.get("branch") is None else None
    return pa.table(call("take", table, options, False, executor=None, columns=names, version=version, **keys)[2])
