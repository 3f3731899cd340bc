"""Backs up, restores and moves a table or a database."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._handles import DatabaseHandle, TableLike
from ._operations import at_version
from ._options import Options, choose, prepare, settings_as_text
from ._reports import Readable, build

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class CopyReport(Readable):
    """What a copy did, or would do. It is true unless something in `problems` was left out."""

    source: str
    destination: str
    dry_run: bool
    tables: int
    versions_copied: int
    references_copied: int
    files_copied: int
    bytes_copied: int
    problems: list[str]

    def __bool__(self) -> bool:
        return not self.problems


def copy(
    source: TableLike | DatabaseHandle,
    destination: str | os.PathLike[str],
    *,
    version: int | str | None = None,
    include: Iterable[str] | str = (),
    exclude: Iterable[str] | str = (),
    destination_storage_options: Mapping[str, object] | None = None,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> CopyReport:
    """Copies the versions, tags and branches of a table or a database that `destination` does not have yet.

    `version` is a number or a tag, to copy that alone. The source's storage options apply to the destination too,
    unless it has its own.
    """
    target, selection = choose(source, include, exclude, options, version)
    own_options = destination_storage_options
    request = {
        "destination": os.fspath(destination),
        "storage_options": None if own_options is None else settings_as_text(own_options),
        "at": at_version(version),
        "selection": selection,
        "dry_run": dry_run,
    }
    return build(CopyReport, prepare(target, options, reads_its_version=True).copy(request))
