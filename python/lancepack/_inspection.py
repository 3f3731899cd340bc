"""The operations that describe and check a table, or each table of a database."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from ._handles import DatabaseHandle, TableLike, Target, ask, is_pinned
from ._native import Call
from ._operations import at_version
from ._options import Options, choose, prepare
from ._reports import DatabaseReport, Health, VerifyReport, build_one_or_all
from ._values import Names

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ReadOptions(Options, total=False):
    """What `inspect` and `verify` take."""

    version: int | str | None
    """A number or a tag. The default is the latest, unless the table's object is at a tag or pinned."""
    include: Names
    """Patterns that choose among the tables of a database, as `exclude` leaves some out."""
    exclude: Names


def _meant(table: TableLike | Target, version: int | str | None, options: Options) -> object:
    """The version that is asked for, or else the one that the table's object stands for."""
    if version is not None or options.get("branch") is not None or (own := ask(table, "version")) is None:
        return at_version(version)
    return {"if_tagged": own} if hasattr(table, "_ds") else at_version(own if is_pinned(table) else None)


def _prepare(tables: object, options: Any) -> tuple[Call, object, dict[str, object]]:
    version = options.pop("version", None)
    target, selection = choose(tables, options.pop("include", ()), options.pop("exclude", ()), options, version)
    return prepare(target, options, reads_its_version=True), _meant(target, version, options), selection


@overload
def verify(
    table: DatabaseHandle | None = None, *, deep: bool = False, **options: Unpack[ReadOptions]
) -> DatabaseReport[VerifyReport]: ...
@overload
def verify(table: TableLike, *, deep: bool = False, **options: Unpack[ReadOptions]) -> VerifyReport: ...
def verify(table: object = None, *, deep: bool = False, **options: Unpack[ReadOptions]) -> object:
    """Checks a version's files against each other, and with `deep` decodes them. Damage is in the report.

    Given a database, it returns a `DatabaseReport`.
    """
    call, at, selection = _prepare(table, options)
    return build_one_or_all(VerifyReport, call.verify(deep, at, selection))


@overload
def inspect(
    table: DatabaseHandle | None = None, *, recall: bool = False, **options: Unpack[ReadOptions]
) -> DatabaseReport[Health]: ...
@overload
def inspect(table: TableLike, *, recall: bool = False, **options: Unpack[ReadOptions]) -> Health: ...
def inspect(table: object = None, *, recall: bool = False, **options: Unpack[ReadOptions]) -> object:
    """Describes the table's health. `recall` also measures each vector index.

    Given a database, it returns a `DatabaseReport`.
    """
    call, at, selection = _prepare(table, options)
    return build_one_or_all(Health, call.inspect(recall, at, selection))
