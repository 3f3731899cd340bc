"""Draws a table, a command and a memory limit for each seed. The command may refuse the limit, and may not pass it.

After a refusal the command runs again with the limit that it asked for, which is the tightest that it will accept.
"""

import argparse
import math
import multiprocessing
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

os.environ.setdefault("LANCE_LOG", "error")

from histories.__main__ import seed_range
from memory_shapes import MIB, SHAPES, Between

from support import BINARY

SEEDS_PER_TABLE = 5
MOST_REFUSALS = 6
# A command that rewrites is drawn three times as often as another.
COMMANDS = 3 * [
    "optimize --older-than 0s",
    "compact --force-rewrite --verify",
    "compact --sort-by id",
    "compact --sort-by value --verify",
    "purge",
    "run",
    "commit",
] + [
    "index",
    "index --retrain",
    *(f"create-index value {kind} --replace" for kind in ("BTREE", "INVERTED", "FM", "IVF_PQ", "IVF_HNSW_SQ")),
    "migrate --data-storage-version 2.1",
    "cleanup --older-than 0s",
    "verify",
    "verify --deep",
    "repair",
    "inspect",
    "take --row-ids 1 --columns id",
]


@dataclass
class Measured:
    limit_mib: int
    peak_mib: float
    seconds: float
    status: int
    message: str

    @property
    def needed_mib(self):
        """The limit that a refusal asks for."""
        needed = re.search(r"needs a limit of (\d+) MiB", self.message)
        return needed and int(needed[1])


def measure(limit_mib, *args):
    """A child's peak counts its parent's memory at the fork, so a small process starts the command."""
    script = "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
    script += "print(status, usage.ru_maxrss)"
    args = [BINARY, *map(str, args), "--no-fsync", "--memory-limit", f"{limit_mib}MiB"]
    started = time.monotonic()
    done = subprocess.run([sys.executable, "-S", "-c", script, *args], capture_output=True, text=True, check=True)
    status, peak = map(int, done.stdout.split()[-2:])
    peak_mib = peak / (MIB if sys.platform == "darwin" else 1 << 10)
    return Measured(limit_mib, peak_mib, time.monotonic() - started, status, done.stderr.strip())


def until_accepted(limit_mib, *args):
    """Each run of a command that is given the limit that it asks for, until it accepts one."""
    runs = [measure(limit_mib, *args)]
    while runs[-1].needed_mib and len(runs) <= MOST_REFUSALS:
        runs.append(measure(runs[-1].needed_mib, *args))
    return runs


def draw(rng, choices):
    if isinstance(choices, Between):
        return round(math.exp(rng.uniform(math.log(choices.least), math.log(choices.most))))
    return rng.choice(choices)


def arguments_of(command, table):
    """`run` and `commit` need their files first. If the table has no work, there is only `plan` to measure."""
    name, *options = command.split()
    if name not in ("run", "commit"):
        return [name, table, *options]
    plan = ["plan", table, "--force-rewrite", "--out", table.with_name("tasks")]
    subprocess.run([BINARY, *plan], check=True, capture_output=True)
    runs = [["run", task, "--out", task.with_suffix(".result")] for task in sorted(plan[-1].iterdir())]
    if name == "run" or not runs:
        return runs[0] if runs else plan
    for run in runs:
        subprocess.run([BINARY, *run, "--no-fsync"], check=True, capture_output=True)
    return ["commit", table, *(run[-1] for run in runs)]


def run_seeds(seeds):
    """For each of some seeds that share a table: the seed, what it drew, and its runs."""
    number = seeds[0] // SEEDS_PER_TABLE
    shape, rng = list(SHAPES)[number % len(SHAPES)], random.Random(f"table {number}")
    sizes = [draw(rng, choices) for choices in SHAPES[shape]]
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        shape(source := Path(folder, "source", "t.lance"), *sizes)
        for seed in seeds:
            rng = random.Random(seed)
            command, threads = rng.choice(COMMANDS), rng.choice([1, 2, 8])
            # A table's first seed does the work that the table was made for.
            command = command if seed % SEEDS_PER_TABLE else "optimize"
            table = shutil.copytree(source, Path(folder, str(seed), "t.lance"), copy_function=os.link)
            runs = until_accepted(draw(rng, Between(64, 256)), *arguments_of(command, table), "--num-threads", threads)
            outcomes.append((seed, f"{command} on {threads} threads, {shape.__name__}{tuple(sizes)}", runs))
            shutil.rmtree(table.parent)
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="cargo xtask memory", description=__doc__)
    parser.add_argument("seeds", nargs="?", default="500", type=seed_range, help="how many seeds, or a range")
    parser.add_argument("--verbose", action="store_true", help="show every seed")
    args = parser.parse_args()
    tables = [list(seeds) for _, seeds in groupby(args.seeds, lambda seed: seed // SEEDS_PER_TABLE)]
    failed = refused = 0
    # pylance's threads do not survive a fork.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for seed, drawn, runs in (outcome for outcomes in pool.map(run_seeds, tables) for outcome in outcomes):
            # A command may not apply to a table, as a sort by a list does not. That is exit code 2 or 3.
            has_ended = os.waitstatus_to_exitcode(runs[-1].status) in (0, 2, 3) and not runs[-1].needed_mib
            has_failed = not has_ended or any(run.peak_mib > run.limit_mib for run in runs)
            failed += has_failed
            refused += len(runs) > 1
            if has_failed or args.verbose:
                peaks = ", ".join(f"{run.peak_mib:.0f} of {run.limit_mib}" for run in runs)
                verdict = "FAILS" if has_failed else "holds"
                print(f"seed {seed} {verdict}: {drawn}: {peaks} MiB, {runs[-1].seconds:.1f} s", end=" ")
                print(runs[-1].message[:200], flush=True)
    print(f"{failed} of {len(args.seeds)} draws failed. In {refused}, the first limit was refused.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
