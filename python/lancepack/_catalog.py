"""Calls a namespace or a commit lock that is written in Python, on behalf of the native code."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from ._errors import ConflictError

CommitLock = Callable[[int], AbstractContextManager[object]]

_UNSUPPORTED = 0


class RequestFailed(Exception):
    """A namespace has failed a request. `code` is one of the error codes of Lance's specification, if it gave any."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


class Requests:
    """Sends requests to a `LanceNamespace`."""

    def __init__(self, client: object) -> None:
        self.client = client

    def __call__(self, operation: str, request: str) -> str:
        """Takes the name of an operation, such as `DescribeTable`, and its request as JSON. Returns the answer so."""
        import lance_namespace

        name = re.sub("(?<=.)(?=[A-Z])", "_", operation).lower()
        if not hasattr(self.client, name):
            raise RequestFailed(f"it has no method {name}", _UNSUPPORTED)
        try:
            answer = getattr(self.client, name)(getattr(lance_namespace, f"{operation}Request")(**json.loads(request)))
        except NotImplementedError as error:
            raise RequestFailed(f"it does not implement {name}", _UNSUPPORTED) from error
        return json.dumps(answer if answer is None or isinstance(answer, Mapping) else answer.to_dict(), default=str)


def hold(lock: CommitLock, version: int, commit: Callable[[], bool]) -> None:
    """Calls `commit` inside the lock, unless the lock reports a conflict.

    As in pylance, the lock is left with a `CommitConflictError` if `commit` returns that the version is not ours.
    """
    conflict: type[Exception] = getattr(sys.modules.get("lance.commit"), "CommitConflictError", ConflictError)
    has_committed = False
    try:
        with lock(version):
            if not (has_committed := commit()):
                raise conflict(f"version {version} was not committed")
    except (conflict, ConflictError) as error:
        if has_committed or not getattr(error, "retryable", True):
            raise
