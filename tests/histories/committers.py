"""The maintained table when a catalogue or a lock decides its commits. Its answers get lost, and rivals come first."""

import dataclasses
import json
import threading
from contextlib import contextmanager, suppress
from random import Random

import lancepack
from catalogs import Named, home

from .order import Keys
from .side import Side

COMMITTERS = ["plain", "lock", "dynamodb", "finishing", "staging"]
# These steps reach past the committer, to the table's files or to a second table.
STEPS_BY_PATH = ["clone", "clean sources", "old compactor", "repair", "repair a power cut"]
STEPS_BY_PATH += ["append with metadata", "delete by named files"]
_COMMITTING = ["compact", "migrate", "index", "optimize"]


class _Contested(Side):
    def __init__(self, directory, history):
        super().__init__(directory, history)
        self.random = Random(len(history.columns))

    def exists(self):
        return self.next_id > 0

    def rival(self):
        """Deletes a row, just as we are about to commit."""
        condition = f"id = {self.random.randrange(self.next_id)}"
        # pylance cannot delete from every table that it can write.
        with suppress(OSError):
            self.open().delete(condition)
            self.deleted_by_rivals.append(condition)


class _Catalogued(_Contested):
    def __init__(self, directory, history, place):
        super().__init__(directory, history)
        self.place = place

    @property
    def path(self):
        return self.place.path if isinstance(self.place, Named) else super().path

    def where(self, path=None):
        return self.place.where

    def lancepack(self, operation, subject, *args, may_refuse=()):
        gate, claim = self.place.gate, self.place.CLAIM
        for _ in range(3 * (operation in [*_COMMITTING, "commit", "maintain", "purge", "erase"])):
            action = self.random.choice([self.rival, self.place.LOST, self.place.LOST, lambda: None])
            gate.on(claim, action, after=action is self.place.LOST and self.random.random() < 0.7)
        subject = subject if operation == "run" else self.place.name
        flags = [flag for flag in self.place.flags if flag not in args]
        try:
            return super().lancepack(operation, subject, *args, *flags, may_refuse=may_refuse)
        finally:
            gate.hooks.clear()


class _Locked(_Contested):
    """Only Python takes a lock, so the commands that commit are called there."""

    def __init__(self, directory, history):
        super().__init__(directory, history)
        self.mutex = threading.Lock()

    def where(self, path=None):
        return super().where(path) | {"commit_lock": lambda version: self.mutex}

    def contested(self, version):
        if self.random.random() < 0.25:
            self.rival()
        return self.mutex

    def lancepack(self, operation, subject, *args, may_refuse=()):
        if operation in _COMMITTING and "--dry-run" not in args:
            options = {}
            for arg in args:
                if str(arg).startswith("--"):
                    options[key := arg[2:].replace("-", "_")] = True
                else:
                    options[key] = arg.of(self.open().schema) if isinstance(arg, Keys) else arg
            # The command judges a refusal, which comes before any commit.
            with suppress(lancepack.UsageError, lancepack.UnsupportedError, lancepack.MemoryLimitError):
                report = getattr(lancepack, operation)(subject, commit_lock=self.contested, fsync=False, **options)
                return json.dumps(dataclasses.asdict(report), default=str)
        return super().lancepack(operation, subject, *args, may_refuse=may_refuse)


@contextmanager
def maintained_side(directory, history):
    if history.committer in ("plain", "lock"):
        yield (_Locked if history.committer == "lock" else Side)(directory, history)
    else:
        with home(history.committer, directory) as place:
            yield _Catalogued(directory, history, place)
