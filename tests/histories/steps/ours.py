"""The steps in which lancepack maintains the table."""

import json
import os
import shutil
import time

from support import CONFLICT, FAILURE, UNSUPPORTED, USAGE, files, manifest

from ..compare import Disagreement, unindexed_rows
from ..order import Keys
from ..side import SECRET
from .kinds import OURS, step

# Config may ask for a file version that a legacy table cannot be compacted to.
BAD_CONFIG = (USAGE, "lance.compaction.data_storage_version")


@step(OURS)
def compact(side, options):
    is_done = side.lancepack("compact", side.path, *options, may_refuse=[BAD_CONFIG])
    if is_done and any(isinstance(option, Keys) for option in options):
        again = [option for option in options if option != "--force-rewrite"]
        tasks = json.loads(side.lancepack("compact", side.path, *again, "--dry-run"))["tasks"]
        if any("unsorted" in task["reasons"] for task in tasks):
            raise Disagreement(f"rows are left unsorted: {tasks}")


@step(OURS)
def index(side, options):
    _check_all_indexed(side, json.loads(side.lancepack("index", side.path, *options)))


@step(OURS)
def optimize(side, options):
    if report := side.lancepack("optimize", side.path, *options, may_refuse=[BAD_CONFIG]):
        _check_all_indexed(side, json.loads(report)["indexing"])


def _check_all_indexed(side, report):
    waiting = {index["name"] for index in report["skipped"] if index["cause"] == "too_few_vectors"}
    if left := {name: rows for name, rows in unindexed_rows(side.open()).items() if rows and name not in waiting}:
        raise Disagreement(f"rows are left unindexed: {left}; skipped: {report['skipped']}")


@step(OURS)
def migrate(side, version, options):
    refusal = (UNSUPPORTED, "cannot hold column")
    side.lancepack("migrate", side.path, "--data-storage-version", version, *options, may_refuse=[refusal])


@step(OURS)
def plan(side, options):
    folder = side.directory.parent / f"tasks-{len(os.listdir(side.directory.parent))}"
    planned = side.lancepack("plan", side.path, *options, "--out", folder, may_refuse=[BAD_CONFIG])
    tasks = json.loads(planned)["task_files"] if planned else []
    for task in tasks:
        side.lancepack("run", task, "--out", f"{task}.result")
    side.results = [f"{task}.result" for task in tasks]


@step(OURS)
def commit(side):
    results = side.results
    side.results = []
    if results:
        side.lancepack("commit", side.path, *results, may_refuse=[(CONFLICT, "")])


@step(OURS)
def cleanup(side):
    side.lancepack("cleanup", side.path, "--older-than", "0s")
    side.stale_version = None


@step(OURS)
def clean_sources(side):
    """Leaves the tables that were cloned with no use for the files that their clones read."""
    for source in side.paths[:-1]:
        side.lancepack("compact", source, "--force-rewrite", may_refuse=[BAD_CONFIG])
        side.lancepack("cleanup", source, "--older-than", "0s")


@step(OURS)
def maintain(side, options):
    """Compacts and cleans the tables that were cloned, too."""
    # A table that was cloned may lack a key that its clone has.
    refusals = [(1, BAD_CONFIG[1])] + [(1, "rows cannot be ordered by")] * (len(side.paths) > 1)
    side.lancepack("maintain", side.directory, "--older-than", "0s", *options, may_refuse=refusals)
    side.stale_version = None


@step(OURS)
def purge(side):
    """A tag, or the table that this one was cloned from, may keep rows. The work is done even so."""
    refusals = [(FAILURE, '"kept_by"'), (UNSUPPORTED, "purging this table"), BAD_CONFIG]
    is_complete = side.lancepack("purge", side.path, may_refuse=refusals)
    side.stale_version = None
    if is_complete:
        _check_secret_is_gone(side)


@step(OURS)
def erase(side, every, seed):
    """The table that this one was cloned from may keep the rows. They leave this table and its tags even so."""
    ids = list(range(seed % every, side.next_id, every))[:200]
    values = ",".join(map(str, [SECRET, *ids]))
    refusals = [(FAILURE, '"kept_by"'), (UNSUPPORTED, "erasing")]
    is_complete = side.lancepack("erase", side.path, "--key", "id", "--values", values, may_refuse=refusals)
    side.stale_version = None
    if ids and side.last_code != UNSUPPORTED:
        # The sum keeps pylance from using an index, with which a delete fails now and then.
        side.deleted_by_rivals.append(f"id + 0 IN ({values})")
        tags = [number for number, (path, _) in enumerate(side.tags) if path == side.path]
        for number in tags:
            side.erased_from_tags[number] += ids
    if is_complete:
        _check_secret_is_gone(side)


def _check_secret_is_gone(side):
    traces = [SECRET.to_bytes(8, "little"), str(SECRET).encode()]
    for file in files(side.path):
        if any(trace in file.read_bytes() for trace in traces):
            raise Disagreement(f"the work is complete, and {file} has a deleted value")


@step(OURS)
def repair_a_power_cut(side):
    """One writer dies before its manifest. The next loses its manifest and its transaction, so neither may count."""
    versions, transactions = side.path / "_versions", side.path / "_transactions"
    before = set(files(side.path))
    kept = shutil.copytree(versions, side.directory.parent / "versions")
    side.open().delete("true")
    shutil.rmtree(versions)
    kept.rename(versions)
    # The times of files are coarse, and they are what tells the two writers apart.
    time.sleep(0.02)
    others = set(files(transactions))
    try:
        side.open().insert(side.table([SECRET + 1], side.columns, 0))
    # pylance cannot write every schema in every file version.
    except (OSError, ValueError):
        pass
    else:
        (transaction,) = set(files(transactions)) - others
        transaction.unlink()
        os.truncate(manifest(side.path), 0)
        side.lancepack("repair", side.path, "--accept-data-loss")
    # What they left would hold later cleanups up.
    for file in set(files(side.path)) - before:
        if file.parent != versions:
            file.unlink()


@step(OURS)
def repair(side, seed):
    """Cuts off one file, and repairs the table if that loses nothing."""
    dataset = side.open()
    data = [f"data/{file.path}" for fragment in dataset.get_fragments() for file in fragment.data_files()]
    indices = [f"_indices/{segment.uuid}/*" for index in dataset.describe_indices() for segment in index.segments]
    patterns = [data, indices, [f"_versions/{2**64 - 1 - dataset.version}.manifest"]][seed % 3]
    found = [file for pattern in patterns for file in sorted(side.path.glob(pattern))]
    if not found:
        return
    file = found[seed // 3 % len(found)]
    whole, written = file.read_bytes(), file.stat().st_mtime
    os.truncate(file, len(whole) // 2 * (seed % 2))
    # It does not wait to see whether a file that is so old still grows.
    os.utime(file, (written, written - 2))
    refusals = [(FAILURE, words) for words in ("--accept-data-loss", "no version of")]
    # A tag may need the same file, and its version cannot be changed.
    is_done = side.lancepack("repair", side.path, may_refuse=[*refusals, (FAILURE, '"remaining":["the tag')])
    if is_done:
        side.lancepack("verify", side.path, "--deep")
    # A version that is restored later may need the file.
    if not is_done or file.suffix != ".manifest":
        file.write_bytes(whole)
