"""Upkeep while tables are created and dropped, and beside another process of ours."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import lance
import pytest

from support import BINARY, as_json, command, documents, fragmented, fragments, maintaining, unchanged, write


@contextmanager
def paused(*args, after):
    """Stops a command `after` some seconds, and lets it finish once the block has ended."""
    with subprocess.Popen([BINARY, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        time.sleep(after)
        os.kill(process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            yield
        finally:
            os.kill(process.pid, signal.SIGCONT)


def test_the_service_waits_for_its_first_table_and_outlives_its_last(tmp_path):
    def wait_for_a_compaction():
        deadline = time.monotonic() + 60
        while fragments(tmp_path / "a.lance") > 1:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with maintaining(tmp_path) as next_line:
        for _ in range(2):
            while "error" not in next_line():
                pass
            fragmented(tmp_path / "a.lance")
            wait_for_a_compaction()
            shutil.rmtree(tmp_path / "a.lance")


@pytest.mark.parametrize("operation", ["optimize", "purge"])
def test_a_table_that_is_dropped_during_its_upkeep_does_not_come_back(operation, path):
    """LanceDB lists even an empty directory as a table, and then cannot open it."""
    fragmented(source := path.with_name("source")).create_scalar_index("text", "INVERTED")
    for turn in range(25):
        shutil.copytree(source, path)
        with paused(operation, path, after=turn * 0.003):
            shutil.rmtree(path)
        assert not path.exists()


@pytest.mark.parametrize("moment", [r"GET .*/a\.lance/data/", r"GET .*/b\.lance/data/", r"POST .*\?delete"])
def test_a_table_that_is_dropped_during_a_pass_is_no_failure(moment, aws):
    def drop():
        listing = aws.s3.list_objects_v2(Bucket=aws.bucket, Prefix="db/b.lance/")["Contents"]
        aws.s3.delete_objects(Bucket=aws.bucket, Delete={"Objects": [{"Key": each["Key"]} for each in listing]})

    for name in "abc":
        fragmented(f"{aws.database}/{name}.lance", storage_options=aws.options)
    aws.on(moment, drop)
    command("maintain", aws.database, "--older-than", "0s", "--num-threads", 1, *aws.flags)
    left = [each["Key"] for each in aws.s3.list_objects_v2(Bucket=aws.bucket)["Contents"]]
    assert not aws.hooks and sorted(key.split("/")[1] for key in left if "/data/" in key) == ["a.lance", "c.lance"]
    assert not [key for key in left if key.startswith("db/b.lance/")]


def test_the_service_sees_commits_after_a_tagged_version_whose_successor_is_gone(aws):
    def append_and_clean_up():
        for start in range(8):
            dataset.insert(documents(1, 100 + start))
        dataset.cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)

    dataset = write(documents(100), f"{aws.database}/a.lance", 1, storage_options=aws.options)
    dataset.tags.create("release", 1)
    with maintaining(aws.database, *aws.flags) as next_line:
        next_line()
        aws.on("", append_and_clean_up)
        assert any(next_line()["compaction"] for _ in range(100))


def test_work_is_planned_again_after_another_run_has_replaced_every_file_and_version(aws):
    """Nothing then shows that the table is still the one that was read."""
    dataset = fragmented(uri := f"{aws.database}/a.lance", storage_options=aws.options)
    dataset.create_scalar_index("lot", "BTREE")
    dataset.insert(documents(500, 2000))
    rival = ["optimize", uri, "--force-rewrite", "--older-than", "0s", "--delete-unverified"]
    with unchanged(uri, storage_options=aws.options):
        aws.on(r"PUT .*_transactions/", lambda: command(*rival, *aws.flags))
        assert as_json("index", uri, *aws.flags)["replanned"] == 1


def test_two_runs_on_one_table_both_succeed(path):
    dataset = fragmented(source := path.with_name("source"))
    dataset.create_scalar_index("lot", "BTREE")
    dataset.insert(documents(500, 2000))

    def run(delay):
        time.sleep(delay)
        command("optimize", path, "--older-than", "0s", "--no-fsync")

    for turn in range(25):
        shutil.copytree(source, path)
        with ThreadPoolExecutor() as pool:
            list(pool.map(run, [0, turn * 0.001]))
        assert lance.dataset(path).count_rows() == dataset.count_rows()
        shutil.rmtree(path)
