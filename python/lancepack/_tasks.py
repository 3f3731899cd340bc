"""Plans, tasks and results. They pickle, and hold no credentials."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._reports import HeldBack, Pinned, Readable


@dataclass(frozen=True, repr=False)
class Task:
    """One group of fragments to rewrite. `json` is the content of a task file, as `lancepack run` reads it."""

    json: str

    @cached_property
    def _fields(self) -> Any:
        return json.loads(self.json)

    @property
    def table(self) -> str:
        """The table's absolute path or URI."""
        return str(self._fields["table"])

    @property
    def fragments(self) -> list[int]:
        """The ids of the fragments to read."""
        return list(self._fields["fragments"])

    @property
    def reasons(self) -> list[str]:
        """Why they were chosen."""
        return list(self._fields["reasons"])

    @property
    def source_bytes(self) -> int:
        """Their size."""
        return int(self._fields["source_bytes"])

    def __repr__(self) -> str:
        return f"<Task of {len(self.fragments)} fragments of {self.table}: {', '.join(self.reasons)}>"


@dataclass(frozen=True, repr=False)
class TaskResult(Readable):
    """What a task wrote. `json` is the content of a result file, as `lancepack commit` reads it."""

    json: str

    @classmethod
    def from_json(cls, text: str) -> TaskResult:
        """Wraps the content of a result file."""
        return cls("", text)


@dataclass(frozen=True)
class Fold:
    """Data files of one fragment whose columns move into one file."""

    fragment: int
    files: list[str]
    source_bytes: int


@dataclass(frozen=True, repr=False)
class Plan(Readable):
    """The work that one version of a table needs. Iterating it gives the tasks."""

    table: str
    version: int
    migration: str | None
    """The file version that the table moves to. Then all results must be committed together."""
    tasks: list[Task]
    held_back: list[HeldBack]
    pinned: list[Pinned]
    changes_order: bool
    batch_bytes: int
    """How many source bytes are worth a commit of their own."""
    folds: list[Fold]
    """Iterating the plan leaves these out. Only `compact` and `optimize` fold files."""
    postponed_fragments: int
    bytes_to_write: int
    """About how many bytes the tasks, the folds and the remapped indices take on disk."""
    bytes_to_free: int
    """About how many bytes they replace. A cleanup frees those once no version needs them."""
    manifest_bytes: int | None
    """About how large the manifest becomes, if row ids that may not spill make it much larger."""

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    def __len__(self) -> int:
        return len(self.tasks)
