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


class MemoryLimitError(LancepackError):
    """The job needs a higher `memory_limit`. The message gives the figure."""


class InternalError(LancepackError):
    """lancepack has a bug. Trying again will not help; please report it."""


BY_KIND: dict[str, type[LancepackError]] = {
    "Storage": StorageError,
    "Damaged": DamagedError,
    "Usage": UsageError,
    "Unsupported": UnsupportedError,
    "Conflict": ConflictError,
    "Memory": MemoryLimitError,
    "Internal": InternalError,
}
