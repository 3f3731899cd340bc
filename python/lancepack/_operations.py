"""The operations. Each releases the GIL, and on Ctrl-C removes what it has not committed."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, overload

from ._errors import UsageError
from ._handles import TableLike, ask
from ._native import Call
from ._options import Options, PlanOptions, prepare, prepare_to_plan
from ._reports import Report, build
from ._tasks import Plan, Task, TaskResult
from ._values import names

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack

# The call that last took rows from a table object, by the object's id, with all that the call was made from.
_taking: dict[int, tuple[object, Call] | None] = {}


@overload
def compact(table: TableLike, *, dry_run: Literal[False] = False, **options: Unpack[PlanOptions]) -> Report: ...
@overload
def compact(table: TableLike, *, dry_run: Literal[True], **options: Unpack[PlanOptions]) -> Plan: ...
def compact(table: TableLike, *, dry_run: bool = False, **options: Unpack[PlanOptions]) -> Report | Plan:
    """Merges small fragments, drops deleted rows and remaps every index, beside any other writers.

    A dataset or table object goes on reading the version that it has, until its `checkout_latest()`. `dry_run` returns
    the plan.
    """
    call, plan_options = prepare_to_plan(table, options)
    return build(Plan, call.dry_run(None, plan_options)) if dry_run else build(Report, call.compact(plan_options))


@overload
def migrate(
    table: TableLike, version: str | None = None, /, *, dry_run: Literal[False] = False, **options: Unpack[PlanOptions]
) -> Report: ...
@overload
def migrate(
    table: TableLike, version: str | None = None, /, *, dry_run: Literal[True], **options: Unpack[PlanOptions]
) -> Plan: ...
def migrate(
    table: TableLike, version: str | None = None, /, *, dry_run: bool = False, **options: Unpack[PlanOptions]
) -> Report | Plan:
    """Moves the whole table to a file version, given here or as `data_storage_version`, in one commit."""
    named = options.pop("data_storage_version", None)
    if not (version := version or named):
        raise UsageError('migrate needs a data_storage_version, such as "stable"')
    call, plan_options = prepare_to_plan(table, options)
    if dry_run:
        return build(Plan, call.dry_run(str(version), plan_options))
    return build(Report, call.migrate(str(version), plan_options))


def plan(table: TableLike, **options: Unpack[PlanOptions]) -> Plan:
    """Chooses what to rewrite. It writes nothing."""
    call, plan_options = prepare_to_plan(table, options)
    return build(Plan, call.plan(plan_options))


def run(task: Task, **options: Unpack[Options]) -> TaskResult:
    """Runs one task, in any process that can reach its table. It writes data files, and commits nothing."""
    result_file, text, traffic = prepare(task.table, options).run_task(task.json)
    return build(TaskResult, (json.dumps({"json": result_file}), text, traffic))


def commit(table: TableLike, results: Iterable[TaskResult] | TaskResult, **options: Unpack[Options]) -> Report:
    """Commits results, in any order, as one version, and remaps the indices."""
    files = [result.json for result in ([results] if isinstance(results, TaskResult) else results)]
    return build(Report, prepare(table, options).commit(files))


def at_version(version: int | str | None) -> object:
    return "latest" if version is None else {"tag" if isinstance(version, str) else "number": version}


def take(
    table: TableLike,
    offsets: Iterable[int] | None = None,
    columns: Iterable[str] | str | None = None,
    *,
    row_ids: Iterable[int] | None = None,
    addresses: Iterable[int] | None = None,
    version: int | str | None = None,
    **options: Unpack[Options],
) -> pa.Table:
    """Reads rows in the order asked for, from `version`, or the one that a table's object has open, or the latest."""
    import pyarrow as pa

    ways = {"offsets": offsets, "row_ids": row_ids, "addresses": addresses}
    if len(keys := {way: values for way, values in ways.items() if values is not None}) != 1:
        raise UsageError("take needs exactly one of offsets, row_ids and addresses")
    if version is None and options.get("branch") is None:
        version = ask(table, "version")
    # A tag may move. And only an object that can be referred to weakly tells us when to forget it.
    if not isinstance(version, int) or not type(table).__weakrefoffset__:
        return pa.table(prepare(table, options, reads_its_version=True).take(keys, names(columns), at_version(version)))
    # A call remembers the version's metadata, so a training loop reads that once. A forked process starts anew.
    state = [getattr(table, "_ds", None), *(ask(table, name) for name in ("current_branch", "latest_storage_options"))]
    key, remembered = (os.getpid(), version, state, repr(options)), _taking.get(id(table))
    call = remembered[1] if remembered and remembered[0] == key else prepare(table, options, reads_its_version=True)
    if id(table) not in _taking:
        weakref.finalize(table, _taking.pop, id(table), None)
    # After a failure, the table may be another than the call remembers.
    _taking[id(table)] = None
    rows = pa.table(call.take(keys, names(columns), at_version(version)))
    _taking[id(table)] = key, call
    return rows
