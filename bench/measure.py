"""Source tables, and timed runs on copies of them."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Builder

ROOT = Path(__file__).parent.parent
BINARY = os.environ.get("LANCEPACK_BIN", str(ROOT / "target/release/lancepack"))
SCRATCH = Path(os.environ.get("LANCEPACK_SCRATCH", tempfile.gettempdir())) / "lancepack-bench"
_PYLANCE = """
import json, sys, time, lance
started = time.perf_counter()
dataset = lance.dataset(sys.argv[1], storage_options=json.loads(sys.argv[2]))
dataset.optimize.compact_files(**json.loads(sys.argv[3]))
if json.loads(sys.argv[4]):
    dataset.optimize.optimize_indices()
print(time.perf_counter() - started)
"""
_PYLANCE_INDEX = """
import sys, time, lance
started = time.perf_counter()
lance.dataset(sys.argv[1]).optimize.optimize_indices()
print(time.perf_counter() - started)
"""
_PYLANCE_CREATE_INDEX = """
import json, sys, time, lance
started = time.perf_counter()
dataset, column, kind = lance.dataset(sys.argv[1]), *sys.argv[2:4]
(dataset.create_index if "IVF" in kind else dataset.create_scalar_index)(column, kind, **json.loads(sys.argv[4]))
print(time.perf_counter() - started)
"""
_PYLANCE_CLEANUP = """
import datetime, sys, time, lance
started = time.perf_counter()
lance.dataset(sys.argv[1]).cleanup_old_versions(datetime.timedelta(0))
print(time.perf_counter() - started)
"""
_PYLANCE_SORT = """
import sys, time, lance
started = time.perf_counter()
dataset = lance.dataset(sys.argv[1])
lance.write_dataset(dataset.to_table().sort_by(sys.argv[2]), dataset, mode="overwrite")
print(time.perf_counter() - started)
"""


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mib:.0f} MiB"


@dataclass(frozen=True)
class Race:
    default: Run
    unsynced: Run
    theirs: Run

    def __str__(self) -> str:
        """The cells of a table: our two runs, pylance's, and the two speed-ups."""
        speed_ups = (f"{self.theirs.seconds / ours.seconds:.1f}×" for ours in (self.default, self.unsynced))
        return f"{self.default} | {self.unsynced.seconds:.2f} s | {self.theirs} | {' / '.join(speed_ups)}"


@dataclass(frozen=True)
class Settings:
    runs: int
    scale: float
    seed: int

    def source(self, build: Builder, scale: float = 1) -> Path:
        """The table that `build` makes. It is kept for later runs."""
        path = SCRATCH / f"{build.__name__}-{self.scale * scale:g}-{self.seed}"
        if not path.exists():
            build(cleared("building"), np.random.default_rng(self.seed), self.scale * scale)
            (SCRATCH / "building").rename(path)
        return path

    def best(self, run: Callable[[], Run]) -> Run:
        """The shortest time and the highest memory."""
        runs = [run() for _ in range(self.runs)]
        return Run(min(runs).seconds, max(each.peak_mib for each in runs))

    def beside(self, theirs: Run, ours: Callable[..., Run]) -> Race:
        """Times `ours`, which takes further flags, with the default and then without syncing, as pylance works."""
        return Race(self.best(ours), self.best(lambda: ours("--no-fsync")), theirs)


def cleared(name: str) -> Path:
    shutil.rmtree(SCRATCH / name, ignore_errors=True)
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return SCRATCH / name


def copy_of(source: Path) -> Path:
    """Links the files, which no contender changes, so that each starts on the same warm page cache."""
    return Path(
        shutil.copytree(source, cleared("table"), copy_function=os.link, ignore=lambda *_: ["latest_version_hint.json"])
    )


def _timed(*command: object) -> tuple[Run, str]:
    os.sync()
    np.ones(3 << 30, np.uint8)  # A virtual machine pays for its first touch of each page. No contender should.
    environment = os.environ | {"LANCE_LOG": "error"}
    started = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *map(str, command)], capture_output=True, text=True, env=environment
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Run(time.perf_counter() - started, int(done.stderr.split()[-1]) / 1024), done.stdout


def lancepack(*args: object) -> Run:
    return _timed(BINARY, *args)[0]


def pylance(table: object, storage_options: dict[str, str] | None = None, indexes: bool = False, **options: Any) -> Run:
    """`compact_files`, and `optimize_indices` if it `indexes`, on every core, without the time to start Python."""
    return _python(_PYLANCE, table, *map(json.dumps, (storage_options, options, indexes)))


def pylance_index(table: object) -> Run:
    """`optimize_indices` alone."""
    return _python(_PYLANCE_INDEX, table)


def pylance_create_index(table: object, column: str, kind: str, options: dict[str, Any]) -> Run:
    return _python(_PYLANCE_CREATE_INDEX, table, column, kind, json.dumps(options))


def pylance_cleanup(table: object) -> Run:
    """Removes every version but the latest."""
    return _python(_PYLANCE_CLEANUP, table)


def pylance_sort(table: object, key: str) -> Run:
    """Sorts the table in memory, and overwrites it."""
    return _python(_PYLANCE_SORT, table, key)


def _python(script: str, *args: object) -> Run:
    run, printed = _timed("env", f"LANCE_CPU_THREADS={os.cpu_count()}", sys.executable, "-c", script, *args)
    return Run(float(printed), run.peak_mib)


def cp(source: Path, sync: bool = False) -> Run:
    script = 'cp -r --reflink=never "$0" "$1"' + " && sync" * sync
    return _timed("sh", "-c", script, source, cleared("table"))[0]
