"""Times compaction beside pylance's faster mode, on a column of the differential test for each seed.

Both run in this process, since starting one would take as long as many of these compactions.
"""

import argparse
import os
import statistics
import sys
import time
from functools import partial
from random import Random

os.environ.setdefault("LANCE_LOG", "error")
os.environ.setdefault("LANCE_CPU_THREADS", str(os.cpu_count()))

import lance
import lancepack
import numpy as np
import pyarrow as pa
from measure import SCRATCH, cleared, copy_of

from .__main__ import seed_range
from .columns import CONTAINERS, LEAVES, VERSIONS, describe, draw_field, kinds_in
from .values import BUDGET_BYTES, Values, least_bytes

# How many fragments a table has, and the most rows in each.
SHAPES = [(16, 60_000), (50, 8000), (150, 500)]
RUNS = 3


def write_table(seed, path):
    """Returns a description of the table. Neighbouring seeds go through every kind of column in every version."""
    random = Random(seed)
    version = VERSIONS[seed % len(VERSIONS)]
    kinds = kinds_in(version, LEAVES + CONTAINERS)
    kind = kinds[seed // len(VERSIONS) % len(kinds)]
    inner = [each for each in kinds if each != "blob"]
    field = draw_field(random, "column", inner, version, hints=random.random() < 0.15, kind=kind)
    fragments, most_rows = random.choice(SHAPES)
    rows = min(most_rows, 2000 if kind == "blob" else max(100, BUDGET_BYTES // least_bytes(field.type)))
    values = Values(seed, version, nulls=random.random() < 0.6, long_values=random.random() < 0.3)
    schema = pa.schema([pa.field("id", pa.int64()), field])
    for first in range(0, fragments * rows, rows):
        batch = pa.table([np.arange(first, first + rows), values.column(field, rows)], schema=schema)
        ds = lance.write_dataset(batch, path, mode="append" if first else "create", data_storage_version=version)
    deletes = random.random() < 0.5
    if deletes:
        ds.delete("(id * 2654435761) % 1009 < 150")
    return f"{version}, {fragments} × {rows} rows{', deletions' * deletes}{', nulls' * values.nulls}, {describe(field)}"


def best_seconds(source, compact, expected):
    seconds = []
    for _ in range(RUNS):
        table = copy_of(source)
        started = time.perf_counter()
        compact(table)
        seconds.append(time.perf_counter() - started)
    if sample_of(table) != expected:
        raise RuntimeError(f"the compaction of {source} changed its rows")
    return min(seconds)


def sample_of(table):
    """Reads every row, and returns their count and some of them."""
    batches = list(lance.dataset(table).to_batches(blob_handling="all_binary"))
    rows = [row for batch in batches for row in batch.filter(batch["id"].to_numpy() % 499 == 0).to_pylist()]
    return sum(map(len, batches)), sorted(rows, key=lambda row: row["id"])


def unless_pylance_fails(action):
    try:
        return action()
    except KeyboardInterrupt:
        raise
    # pylance's panics are not exceptions of the usual kind.
    except BaseException:
        return None


def by_pylance(table, mode):
    lance.dataset(table).optimize.compact_files(compaction_mode=mode)


def race(seed):
    """Our seconds with and without syncing, pylance's, and what they were for.

    A mode of pylance counts only if it gives the rows back.
    """
    source = SCRATCH / f"sweep-{seed}"
    described = source / "description.txt"

    def read_source():
        if not described.exists():
            described.write_text(write_table(seed, cleared(source.name)))
        return sample_of(source)

    if (expected := unless_pylance_fails(read_source)) is None:
        return None
    modes = [partial(by_pylance, mode=mode) for mode in ("reencode", "try_binary_copy")]
    theirs = [unless_pylance_fails(partial(best_seconds, source, mode, expected)) for mode in modes]
    if not any(theirs):
        return None
    compact = partial(lancepack.compact, progress=False)
    ours = {fsync: best_seconds(source, partial(compact, fsync=fsync), expected) for fsync in (True, False)}
    return ours, min(filter(None, theirs)), described.read_text()


def main():
    parser = argparse.ArgumentParser(prog="cargo xtask sweep", description=__doc__)
    parser.add_argument("seeds", nargs="?", default="208", type=seed_range, help="how many seeds, or a range")
    speed_ups = {True: [], False: []}
    for seed in parser.parse_args().seeds:
        if outcome := race(seed):
            ours, theirs, description = outcome
            for fsync, seconds in ours.items():
                speed_ups[fsync].append(theirs / seconds)
            figures = " / ".join(f"{theirs / seconds:.2f}×, {seconds * 1e3:.0f} ms" for seconds in ours.values())
            print(f"seed {seed}: {figures}, {description}", flush=True)
    for fsync, each in speed_ups.items():
        figures = f"the median is {statistics.median(each):.1f}×, and the least {min(each):.2f}×"
        print(f"With fsync={fsync}, {figures}. lancepack is the slower on {sum(x < 1 for x in each)} of {len(each)}.")
    # pylance does not sync, so only the runs without syncing have to win.
    return int(min(speed_ups[False]) < 1)


if __name__ == "__main__":
    sys.exit(main())
