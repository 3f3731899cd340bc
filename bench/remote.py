"""Upkeep in a model of S3, with lancepack and with pylance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import lance
import upkeep
import workloads
from bucket import LINK_RATE, serving
from measure import Run, Settings, lancepack, pylance
from s3 import flags

ROUNDS = 10
_PRICES = {"list": 5, "put": 5, "post": 5, "get": 0.4, "head": 0.4}
"""S3's list prices, in dollars for a million requests."""

Contender = Callable[[str, dict[str, str]], Run]


def _ours(command: str, uri: str, options: dict[str, str]) -> Run:
    return lancepack(command, uri, *flags(options))


def _measure(source: Path, rounds: int, work: Contender, counts: Counter[str]) -> Run:
    """Leaves the bucket's counts for the work in `counts`."""
    runs = []
    counts.clear()
    with serving() as bucket:
        uri = bucket.add(source, "table.lance")
        for turn in range(rounds):
            if rounds > 1:
                upkeep.traffic(uri, turn, bucket.options)
            before = lance.dataset(uri, storage_options=bucket.options)
            bucket.counts, bucket.is_slow = Counter(), True
            runs.append(work(uri, bucket.options))
            bucket.is_slow = False
            counts.update(bucket.counts)
            after, offsets = lance.dataset(uri, storage_options=bucket.options), range(0, before.count_rows(), 9973)
            if after.count_rows() != before.count_rows() or (
                rounds == 1 and after.take(offsets) != before.take(offsets)
            ):
                raise RuntimeError(f"the upkeep of {source} is wrong")
    return Run(sum(run.seconds for run in runs), max(run.peak_mib for run in runs))


def s3(settings: Settings) -> Iterator[str]:
    compacted = ("embeddings", "tokens", "deletes", "media", "indexed", "trickle")
    for build, rounds in [*((workloads.WORKLOADS[name], 1) for name in compacted), (upkeep.steady, ROUNDS)]:
        measure = partial(_measure, settings.source(build), rounds)
        counts: list[Counter[str]] = [Counter(), Counter()]
        ours = settings.best(partial(measure, partial(_ours, "optimize" if rounds > 1 else "compact"), counts[0]))
        # When it copies pages, pylance waits for each request in turn, which is slower here.
        theirs = settings.best(partial(measure, partial(pylance, indexes=rounds > 1), counts[1]))
        link = max(counts[0]["sent"], counts[0]["received"]) / LINK_RATE
        moved = [each["sent"] + each["received"] for each in counts]
        prices = [sum(price * each[kind] for kind, price in _PRICES.items()) for each in counts]
        cells = [ours, f"{link:.1f} s", theirs, f"{theirs.seconds / ours.seconds:.1f}×"]
        cells += [f"{moved[0] / moved[1]:.2f}", f"{prices[0] / prices[1]:.2f}"]
        yield f"| {build.__name__} | {' | '.join(map(str, cells))} |"
