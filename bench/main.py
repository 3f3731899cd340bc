"""Compacts each workload with lancepack and with pylance, beside `cp` of the same bytes.

With no name given, it runs every workload and draws docs/performance.svg again.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import chart
import lance
from extras import EXTRAS
from measure import ROOT, Run, Settings, cleared, copy_of, cp, lancepack, pylance
from workloads import WORKLOADS


def ours(source: Path, *flags: str) -> Run:
    run = lancepack("compact", table := copy_of(source), *flags)
    before, after = lance.dataset(source), lance.dataset(table)
    offsets = range(0, before.count_rows(), 997)
    if (
        after.version == before.version
        or after.count_rows() != before.count_rows()
        or after.take(offsets) != before.take(offsets)
    ):
        raise RuntimeError(f"the compaction of {source} is wrong")
    return run


def theirs(source: Path, mode: str) -> Run:
    return pylance(copy_of(source), compaction_mode=mode)


def race(name: str, settings: Settings) -> dict[str, float]:
    source = settings.source(WORKLOADS[name])
    peer = min(settings.best(partial(theirs, source, mode)) for mode in ("reencode", "try_binary_copy"))
    own = settings.beside(peer, partial(ours, source))
    copy, synced_copy = (settings.best(partial(cp, source, sync)).seconds for sync in (False, True))
    print(f"| {name}: {WORKLOADS[name].__doc__} | {own} | {synced_copy:.2f} s / {copy:.2f} s |", flush=True)
    return {"pylance": peer.seconds, "lancepack": own.default.seconds, "--no-fsync": own.unsynced.seconds, "cp": copy}


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*WORKLOADS, *EXTRAS]))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.names) - {*WORKLOADS, *EXTRAS}:
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    settings = Settings(args.runs, args.scale, args.seed)
    if names := [name for name in args.names or WORKLOADS if name in WORKLOADS]:
        print("| Workload | lancepack | `--no-fsync` | pylance | Speed-up | `cp` |\n|---|---|---|---|---|---|")
        seconds = {name: race(name, settings) for name in names}
        if not args.names and args.scale == 1:
            (ROOT / "docs/performance.svg").write_text(chart.svg(seconds))
    for name in filter(EXTRAS.__contains__, args.names):
        for line in EXTRAS[name](settings):
            print(f"{name}: {line}", flush=True)
    cleared("table"), cleared("tasks")


if __name__ == "__main__":
    main()
