"""Upkeep on a disk that is full, or nearly so, and under other limits of the process."""

import json
import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import lance
import lancepack
import pytest

from support import BINARY, FAILURE, as_json, command, documents, files, fragments, order, unchanged, untouched, write

ROWS, PARTS = 40_000, 40
SMALL_TASKS = ["--target-rows-per-fragment", 4000]


def limited(what, most):
    """The options of a command under a limit. A write past the limit on file sizes fails, as one past a quota does."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(what, (most, most))

    return {"preexec_fn": limit}


def size(path):
    return sum(files(path).values())


def skip_unless_mounting_works():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "probe", "/tmp"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system")


@contextmanager
def on_a_disk_with(spare_bytes, path):
    """Gives a function that runs a command on a copy of the table, on a file system with little room to spare.

    Only the command's own process can see that file system, so the table is copied there and back.
    """
    skip_unless_mounting_works()
    (disk := path.with_name("disk")).mkdir()
    blocks = sum(-(-each // 4096) for each in files(path).values())
    script = f"""
        mount -t tmpfs -o size={blocks * 4096 + int(spare_bytes)} disk "$DISK" || exit 99
        cp -a "$TABLE" "$DISK/t.lance" || exit 99
        "$@"; code=$?
        rm -r "$TABLE" && cp -a "$DISK/t.lance" "$TABLE" && exit $code"""

    def run(name, *options, code=0):
        args = ["unshare", "-rm", "sh", "-c", script, "sh", BINARY, name, disk / "t.lance", *options, "--json"]
        variables = os.environ | {"DISK": str(disk), "TABLE": str(path)}
        done = subprocess.run(list(map(str, args)), env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    yield run


@pytest.fixture
def table(path):
    write(documents(ROWS, dim=64), path, PARTS)
    return path


def test_a_dry_run_says_what_is_written_and_what_a_later_cleanup_frees(table):
    lance.dataset(table).create_scalar_index("text", "BTREE")
    lance.dataset(table).delete("id % 4 = 0")
    command("cleanup", table, "--older-than", "0s")
    plan, before = lancepack.plan(table), size(table)
    assert "This writes about" in command("optimize", table, "--dry-run", "--materialize-deletions-threshold", 0.1)
    command("compact", table)
    assert plan.bytes_to_write == pytest.approx(size(table) - before, rel=0.1)
    assert plan.bytes_to_free == pytest.approx(as_json("cleanup", table, "--older-than", "0s")["bytes_freed"], rel=0.1)

    lance.dataset(table).insert(documents(ROWS, ROWS, dim=64))
    plan, before = as_json("index", table, "--dry-run"), size(table)
    command("index", table)
    assert plan["bytes_to_write"] == pytest.approx(size(table) - before, rel=0.2)
    assert plan["bytes_to_free"] == pytest.approx(
        as_json("cleanup", table, "--older-than", "0s")["bytes_freed"], rel=0.1
    )


@pytest.mark.parametrize(
    "args",
    [["compact"], ["optimize"], ["purge", "--force-rewrite"], ["maintain"], ["optimize", "--retain-versions", 3]],
    ids=str,
)
def test_work_that_cannot_fit_is_refused_before_it_starts(args, table):
    data = files(table / "data")
    with unchanged(table), on_a_disk_with(size(table) / 2, table) as run:
        assert "was not started" in str(run(*args, *SMALL_TASKS * (args[0] != "purge"), code=FAILURE))
    assert files(table / "data") == data


@pytest.mark.parametrize("name", ["optimize", "maintain"])
def test_work_goes_in_parts_where_each_part_frees_the_room_for_the_next(name, table):
    before = size(table / "data")
    with unchanged(table), on_a_disk_with(before / 4, table) as run:
        report = run(name, "--older-than", "0s", *SMALL_TASKS)
    assert len(report["compaction"]["commits"]) > 4 and report["compaction"]["before"]["fragments"] == PARTS
    assert report["cleanup"]["bytes_freed"] >= before
    assert fragments(table) == 10 and order(table) == list(range(ROWS))


@pytest.mark.parametrize("files_at_once", [2, 3, 4, 5, 8])
def test_work_that_just_fits_leaves_each_of_its_files_its_room(files_at_once, table):
    options = ["--target-rows-per-fragment", -(-PARTS // files_at_once) * ROWS // PARTS, "--num-threads", 8]
    with unchanged(table), on_a_disk_with(size(table) * 1.1, table) as run:
        run("compact", *options)
    assert fragments(table) == files_at_once


def test_parts_stop_where_a_tag_keeps_the_old_files(table):
    lance.dataset(table).tags.create("release", 1)
    before = size(table)
    with unchanged(table), on_a_disk_with(before / 2, table) as run:
        assert "was not started" in str(run("optimize", "--older-than", "0s", *SMALL_TASKS, code=FAILURE))
    assert before < size(table) < 1.3 * before


def test_a_disk_without_a_free_byte_is_cleaned_up_and_then_compacted(table):
    write(documents(ROWS // 2, dim=64), table, PARTS, mode="overwrite")
    with unchanged(table), on_a_disk_with(0, table) as run:
        assert len(run("optimize", "--older-than", "0s")["compaction"]["commits"]) == 1
    assert len(files(table / "data")) == 1


def test_under_a_quota_the_old_versions_go_and_the_next_write_of_pylance_counts(table):
    write(documents(), table, mode="overwrite")
    hint = table / "_versions" / "latest_version_hint.json"
    hint.write_text('{"version":1}')
    with unchanged(table):
        command("optimize", table, "--older-than", "0s", code=FAILURE, **limited(resource.RLIMIT_FSIZE, 0))
    assert len(files(table / "data")) == 5
    lance.dataset(table).insert(documents(1, 2000))
    assert order(table) == list(range(2001))


def test_a_sort_of_more_fragments_than_files_may_be_open(path):
    write(documents(3000, dim=300), path, 150)
    command("compact", path, "--sort-by", "id DESC", **limited(resource.RLIMIT_NOFILE, 64))
    assert order(path) == list(range(3000))[::-1]


def test_the_default_memory_limit_is_half_of_that_of_the_process_s_own_cgroup(tmp_path):
    """The command sees a stand-in for the kernel's files, in which only its own cgroup has a limit."""
    skip_unless_mounting_works()
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    version_1 = (f"memory/{groups.get('memory')}", "memory.limit_in_bytes", "memory.usage_in_bytes")
    directory, limit, usage = version_1 if "memory" in groups else (groups[""], "memory.max", "memory.current")
    script = f"""
        mount -t tmpfs cgroups /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/{directory} && cd /sys/fs/cgroup/{directory}
        echo {400 << 20} > {limit}; printf 'anon 0\\ntotal_rss 0\\n' > memory.stat
        while [ "$PWD" != /sys/fs ]; do echo 0 > {usage}; cd ..; done
        "$@"
    """
    with open(large := tmp_path / "large.json", "wb") as file:
        file.truncate(1 << 30)
    args = ["unshare", "-rm", "sh", "-c", script, "sh", BINARY, "run", large, "--out", tmp_path / "out"]
    assert "the memory limit of 200.0 MiB" in subprocess.run(args, capture_output=True, text=True).stderr


def test_a_task_file_past_the_limit_on_sizes_is_refused_unread(path, tmp_path):
    write(documents(), path)
    with open(huge := Path(tmp_path, "huge.json"), "wb") as file:
        file.truncate(3 << 30)
    with untouched(path):
        assert "at most 2 GiB" in command("commit", path, huge, code=2)
