"""The exceptions, one for each thing that a caller can do about a failure."""


class LancepackError(Exception):
    """The base of every exception of this package."""


class StorageError(LancepackError, OSError):
    """Storage failed. Trying again may help."""


class DamagedError(LancepackError):
    """A file is missing, or does not hold what it should. The message names it."""


class UsageError(LancepackError, ValueError):
    """The request is wrong."""


class UnsupportedError(LancepackError):
    """The table needs something that lancepack does not do. Nothing was changed."""


class ConflictError(LancepackError):
    """Another writer changed the same thing. Plan again."""


class CommitUnknownError(LancepackError):
    """A commit may or may not have landed, and its files were kept. Look at the table before doing the work again."""


class MemoryLimitError(LancepackError):
    """The job needs a higher `memory_limit`. The message gives the figure."""


class InternalError(LancepackError):
    """lancepack has a bug. Trying again will not help; please report it."""


_BY_KIND: dict[str, type[LancepackError]] = {
    "storage": StorageError,
    "damaged": DamagedError,
    "usage": UsageError,
    "unsupported": UnsupportedError,
    "conflict": ConflictError,
    "commit_unknown": CommitUnknownError,
    "memory": MemoryLimitError,
    "internal": InternalError,
}


def of_kind(kind: str, message: str) -> LancepackError:
    """The native code calls this to make the exception for a kind of error."""
    return _BY_KIND.get(kind, LancepackError)(message)
