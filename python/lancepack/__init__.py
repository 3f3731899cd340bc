"""Compacts, migrates, verifies and cleans Lance tables in place, while pylance and LanceDB go on using them."""

from ._errors import (
    ConflictError,
    DamagedError,
    InternalError,
    LancepackError,
    MemoryLimitError,
    StorageError,
    UnsupportedError,
    UsageError,
)
from ._native import __version__
from ._operations import cleanup, commit, compact, inspect, migrate, plan, run, take, verify
from ._options import Options, PlanOptions, Progress
from ._reports import (
    CleanupReport,
    Health,
    HeldBack,
    IndexHealth,
    IndexReport,
    PathBytes,
    Report,
    SizeBucket,
    Stats,
    VerifyReport,
)
from ._tasks import Plan, Task, TaskResult

__all__ = [
    "CleanupReport",
    "ConflictError",
    "DamagedError",
    "Health",
    "HeldBack",
    "IndexHealth",
    "IndexReport",
    "InternalError",
    "LancepackError",
    "MemoryLimitError",
    "Options",
    "PathBytes",
    "Plan",
    "PlanOptions",
    "Progress",
    "Report",
    "SizeBucket",
    "Stats",
    "StorageError",
    "Task",
    "TaskResult",
    "UnsupportedError",
    "UsageError",
    "VerifyReport",
    "__version__",
    "cleanup",
    "commit",
    "compact",
    "inspect",
    "migrate",
    "plan",
    "run",
    "take",
    "verify",
]
