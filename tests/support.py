"""Tables that pylance writes, the command under test, and pylance as the judge."""

import json
import os
import subprocess
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
from workloads import prose, vectors

ROOT = Path(__file__).parent.parent
BINARY = os.environ.get("LANCEPACK_BIN", str(ROOT / "target/release/lancepack"))
FAILURE, USAGE, UNSUPPORTED, CONFLICT = 1, 2, 3, 4
LANGUAGE_MODELS = ROOT / "tests/language_models"
os.environ["LANCE_LANGUAGE_MODEL_HOME"] = str(LANGUAGE_MODELS)
PLACE = pa.field(
    "at",
    pa.struct([pa.field(name, pa.float64(), nullable=False) for name in "xy"]),
    metadata={"ARROW:extension:name": "geoarrow.point", "ARROW:extension:metadata": "{}"},
)
IN_SQUARE = "ST_Intersects(at, ST_GeomFromText('POLYGON ((10 1, 40 1, 40 3, 10 3, 10 1))'))"


def command(*args, code=0, **options):
    """What the command printed. It must exit with `code`."""
    done = subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + (done.stderr if code else "")


def as_json(*args, **options):
    return json.loads(command(*args, "--json", **options))


@contextmanager
def maintaining(location, *options):
    """Keeps `maintain` running, and gives a function that waits for its next line."""
    args = [BINARY, "maintain", location, "--every", "20ms", "--json", *options]
    with subprocess.Popen(args, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield lambda: json.loads(process.stdout.readline())
        finally:
            process.kill()


def results_of(path, *options):
    folder = Path(f"{path}-tasks-{lance.dataset(path).version}")
    tasks = as_json("plan", path, *options, "--out", folder)["task_files"]
    return [as_json("run", task, "--out", f"{task}.result")["result_file"] for task in tasks]


def documents(rows=2000, start=0, dim=16):
    rng = np.random.default_rng(start)
    return pa.table(
        {
            "id": np.arange(start, start + rows),
            "lot": pa.array(rng.integers(0, 20, rows), pa.int32(), mask=rng.random(rows) < 0.05),
            "text": prose(rng, rows, 8),
            "vector": vectors(rng, rows, dim),
        }
    )


def write(table, path, parts=5, **options):
    return lance.write_dataset(table, path, max_rows_per_file=-(-len(table) // parts), **options)


def fragmented(path, **options):
    ds = write(documents(), path, **options)
    ds.delete("id % 6 = 1")
    return ds


def places(count):
    return pa.array([{"x": n % 101, "y": n % 7} for n in range(count)], PLACE.type)


def add_places(ds):
    ds.add_columns(pa.table([places(ds.count_rows())], pa.schema([PLACE])).to_reader())
    return ds


def add_unknown_index(ds):
    """Adds `at_idx`, an index that pylance can use and lancepack does not know, since it lists a file of a new kind."""
    (ds if "at" in ds.schema.names else add_places(ds)).create_scalar_index("at", "RTREE")
    path = Path(ds.uri)
    (nulls,) = index_files(path, "nulls.lance")
    nulls.with_name("later.lance").write_bytes(nulls.read_bytes())
    manifest(path).write_bytes(manifest(path).read_bytes().replace(b"nulls.lance", b"later.lance"))
    return lance.dataset(path)


def content(path, **options):
    ds = lance.dataset(path, **options)
    lineage = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"] * ds.has_stable_row_ids
    return ds.scanner(columns=ds.schema.names + lineage, blob_handling="all_binary").to_table().sort_by("id")


@contextmanager
def unchanged(path, **options):
    before = content(path, **options)
    yield
    lance.dataset(path, **options).validate()
    assert content(path, **options).equals(before)


def ids(ds, **query):
    return sorted(ds.to_table(columns=["id"], **query)["id"].to_pylist())


@contextmanager
def busy_writer(path, pause_seconds=0):
    """Keeps adding and deleting rows of a table of `documents()`, and checks in the end that none of that was lost.

    It gives a function that waits for a whole turn of the writer, so that there is work however slow the machine is.
    """
    stop, turns = threading.Event(), []

    def keep_writing():
        while not stop.wait(pause_seconds):
            lance.dataset(path).insert(documents(5, 2000 + 5 * len(turns)))
            lance.dataset(path).delete(f"id = {len(turns)}")
            turns.append(None)

    def wait_for_new_rows():
        seen = len(turns)
        while len(turns) < seen + 2 and not writing.done():
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(keep_writing)
        try:
            yield wait_for_new_rows
        finally:
            stop.set()
            writing.result()
    assert ids(lance.dataset(path)) == list(range(len(turns), 2000 + 5 * len(turns)))


def order(path):
    return lance.dataset(path).to_table(columns=["id"])["id"].to_pylist()


def fragments(path, **options):
    return len(lance.dataset(path, **options).get_fragments())


def files(path):
    return {file: file.stat().st_size for file in Path(path).rglob("*") if file.is_file()}


def index_files(path, pattern):
    segments = [segment for index in lance.dataset(path).describe_indices() for segment in index.segments]
    return sorted(file for segment in segments for file in (path / "_indices" / segment.uuid).glob(pattern))


def unindexed_rows(path):
    ds = lance.dataset(path)
    names = [index.name for index in ds.describe_indices() if not index.name.startswith("__")]
    assert names
    return sum(ds.stats.index_stats(name)["num_unindexed_rows"] for name in names)


def vintage(name, path):
    with tarfile.open(ROOT / "tests/vintage" / f"{name}.tar.gz") as archive:
        archive.extractall(path, filter="data")
    return path


def segments(path):
    """The most segments that any index has."""
    return max(len(index.segments) for index in lance.dataset(path).describe_indices())


def versions(path):
    return [version["version"] for version in lance.dataset(path).versions()]


def manifest(path, version=None):
    """The file of a version, or else of the latest, in a table that has all of its versions."""
    names = sorted((path / "_versions").glob("*.manifest"))
    return names[0] if version is None else names[-version]


def stamp(seconds):
    """A time of commit as a manifest stores it."""
    return b"\x08" + bytes((seconds >> shift) & 127 | (128 if shift < 28 else 0) for shift in range(0, 35, 7))


def make_older(path, days=30):
    """Moves the time of each commit of a table, and of each of its files, into the past."""
    times = {int(version["timestamp"].timestamp()) for version in lance.dataset(path).versions()}
    for file in files(path):
        written = file.stat().st_mtime
        if file.suffix == ".manifest":
            stored = file.read_bytes()
            for seconds in times:
                stored = stored.replace(stamp(seconds), stamp(seconds - days * 86_400))
            file.write_bytes(stored)
        os.utime(file, (written - days * 86_400,) * 2)


@contextmanager
def untouched(path):
    before = files(path)
    yield
    assert files(path) == before
