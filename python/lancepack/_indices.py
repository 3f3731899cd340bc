"""Creates and drops indices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Protocol

from ._errors import UsageError
from ._handles import TableLike
from ._index_reports import DropIndexReport, IndexingReport
from ._options import Options, prepare
from ._reports import build
from ._upkeep import following

if TYPE_CHECKING:
    from typing_extensions import Unpack


class IndexConfig(Protocol):
    """pylance's `lance.indices.IndexConfig`."""

    index_type: str
    parameters: Mapping[str, Any]


def _parameter(name: str, value: object) -> object:
    # None asks for the default everywhere else.
    if name == "max_token_length" and value is None:
        return "none"
    return value.value if isinstance(value, Enum) else value


def create_index(
    table: TableLike,
    column: str | Iterable[str],
    index_type: str | IndexConfig,
    name: str | None = None,
    *,
    replace: bool = False,
    max_rows_per_segment: int | None = None,
    **options: Any,
) -> IndexingReport:
    """Builds an index of a type such as `"IVF_PQ"`, `"INVERTED"` or `"BTREE"`, and commits it as one version.

    Besides what every function takes, it takes the parameters of pylance's `create_index` and `create_scalar_index`,
    such as `metric="cosine"`. With `replace`, the index takes the place of one of the same name on that column.
    """
    if len(columns := [column] if isinstance(column, str) else list(column)) != 1:
        raise UsageError(f"an index is on one column, and {len(columns)} were given")
    given = {key: options.pop(key) for key in options.keys() - Options.__annotations__.keys()}
    if not isinstance(index_type, str):
        given = {**index_type.parameters, **given}
        index_type = index_type.index_type
    params = {key: _parameter(key, value) for key, value in given.items()}
    fields = {"name": name, "replace": replace, "max_rows_per_segment": max_rows_per_segment, "params": params}
    call = prepare(table, options)
    with following(table, options):
        return build(IndexingReport, call.create_index(columns[0], index_type, fields))


def drop_index(table: TableLike, name: str, **options: Unpack[Options]) -> DropIndexReport:
    """Commits a version without the index `name`. Its files stay until a cleanup removes the versions that have it."""
    call = prepare(table, options)
    with following(table, options):
        return build(DropIndexReport, call.drop_index(name))
