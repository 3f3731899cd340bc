"""Runs histories on every core: `python -m histories 2000`, or a range such as `17..18`."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

os.environ.setdefault("LANCE_LOG", "error")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

from .committers import COMMITTERS
from .draw import draw_history
from .replay import failure_report, run_seed


def seed_range(text):
    first, _, end = text.rpartition("..")
    return range(int(first or 0), int(end))


def main():
    parser = argparse.ArgumentParser(prog="cargo xtask histories", description=__doc__)
    parser.add_argument("seeds", nargs="?", default="2000", type=seed_range, help="how many seeds, or a range")
    parser.add_argument("--committer", default="plain", choices=COMMITTERS, help="what decides the commits")
    parser.add_argument("--keep-going", action="store_true", help="list every failure, and shorten none")
    parser.add_argument("--verbose", action="store_true", help="say why pylance ended a history early")
    args = parser.parse_args()
    passed = 0
    failed = 0
    cut_short = 0
    rewrites = 0
    # pylance's threads do not survive a fork.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for seed, outcome in zip(args.seeds, pool.map(run_seed, args.seeds, repeat(args.committer)), strict=True):
            rewrites += outcome.rewrites
            failed += outcome.is_ours
            passed += outcome.problem is None
            cut_short += bool(outcome.problem) and not outcome.is_ours
            if outcome.is_ours and not args.keep_going:
                pool.shutdown(cancel_futures=True)
                print(failure_report(seed, outcome, args.committer))
                break
            if outcome.is_ours or (outcome.problem and args.verbose):
                step = draw_history(seed, args.committer).steps[outcome.step].name
                verdict = "fails" if outcome.is_ours else "is cut short"
                print(f"seed {seed} {verdict} at {step}: {outcome.problem[:400]!r}", flush=True)
    print(f"{passed} histories passed and {failed} failed, with {rewrites} rewrites. pylance cut {cut_short} short.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
