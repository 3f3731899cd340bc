"""Compacts, indexes, migrates and cleans Lance tables in place, while pylance and LanceDB go on using them."""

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
from ._index_reports import (
    IndexingReport,
    IndexPlan,
    IndexUpdate,
    OptimizePlan,
    OptimizeReport,
    SegmentTask,
    SkippedIndex,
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
from ._upkeep import index, optimize

__all__ = [
    "CleanupReport",
    "ConflictError",
    "DamagedError",
    "Health",
    "HeldBack",
    "IndexHealth",
    "IndexPlan",
    "IndexReport",
    "IndexUpdate",
    "IndexingReport",
    "InternalError",
    "LancepackError",
    "MemoryLimitError",
    "OptimizePlan",
    "OptimizeReport",
    "Options",
    "PathBytes",
    "Plan",
    "PlanOptions",
    "Progress",
    "Report",
    "SegmentTask",
    "SizeBucket",
    "SkippedIndex",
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
    "index",
    "inspect",
    "migrate",
    "optimize",
    "plan",
    "run",
    "take",
    "verify",
]
