"""A real Ray cluster on loopback."""

import os
import signal
import threading
import time

import lance
import lancepack.ray
import pytest
import ray
from test_optimize import assert_indices_agree, service
from test_safety import slow_to_compact

from support import command, documents, fragments, ids, order, unchanged, unindexed_rows, write


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=100 << 20)
    yield
    ray.shutdown()


def test_commits_in_batches(path):
    write(documents(8000), path, 40).create_scalar_index("lot", "BTREE")
    lance.dataset(path).delete("id % 5 = 0")
    expected = ids(lance.dataset(path), filter="lot = 3")
    with unchanged(path):
        report = lancepack.ray.compact(path, target_rows_per_fragment=800, batch_bytes="300kB")
    assert len(report.commits) > 1 and (report.before.fragments, report.after.fragments, report.tasks) == (40, 8, 8)
    assert (unindexed_rows(path), ids(lance.dataset(path), filter="lot = 3")) == (0, expected)
    assert lancepack.ray.compact(path, target_rows_per_fragment=800).commits == []


@pytest.mark.parametrize("operation", ["compact", "optimize"])
def test_workers_sort_and_remap_through_the_permutation(operation, path, tmp_path):
    write(documents(), path).create_scalar_index("lot", "BTREE")
    expected = ids(lance.dataset(path), filter="lot = 3")
    getattr(lancepack.ray, operation)(path, sort_by="id DESC", spill_dir=tmp_path / "spill")
    assert order(path) == list(range(1999, -1, -1))
    assert (unindexed_rows(path), ids(lance.dataset(path), filter="lot = 3")) == (0, expected)


def test_a_migration_is_one_commit(path):
    write(documents(), path, data_storage_version="2.0")
    with unchanged(path):
        report = lancepack.ray.migrate(path, "2.2", target_rows_per_fragment=400, batch_bytes=1)
    assert (len(report.commits), report.tasks, report.after.file_version) == (1, 5, "2.2")


def test_a_killed_workers_task_is_retried_and_its_files_are_not_committed(path, tmp_path):
    slow_to_compact(path)
    before, abandoned, pids = set(os.listdir(path / "data")), set(), tmp_path / "pids"

    def note_pid():
        with open(pids, "a") as file:
            print(os.getpid(), file=file)

    def kill_the_worker():
        while not abandoned:
            abandoned.update(set(os.listdir(path / "data")) - before)
            time.sleep(0.002)
        os.kill(int(pids.read_text()), signal.SIGKILL)

    run = lancepack.ray._run

    def run_noting_the_pid(task, options):
        note_pid()
        return run(task, options)

    (killer := threading.Thread(target=kill_the_worker, daemon=True)).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lancepack.ray, "_run", run_noting_the_pid)
        lancepack.ray.compact(path, target_rows_per_fragment=60_000)
    killer.join()
    ds = lance.dataset(path)
    assert len(set(pids.read_text().split())) == 2 and (fragments(path), ds.count_rows()) == (1, 60_000)
    assert ds.get_fragments()[0].data_files()[0].path not in abandoned
    command("verify", path, "--deep")


@pytest.fixture
def worker_pids(tmp_path, monkeypatch):
    """Gives the process of each task other than a rewrite of `ray.compact`."""
    pids, run = tmp_path / "pids", lancepack.ray._run_file
    pids.touch()

    def run_noting_the_pid(task, options):
        with open(pids, "a") as file:
            print(os.getpid(), file=file)
        # One worker could otherwise take every build before the other has started.
        deadline = time.monotonic() + 30 * ("segment_task" in task)
        while len(set(pids.read_text().split())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return run(task, options)

    monkeypatch.setattr(lancepack.ray, "_run_file", run_noting_the_pid)
    return lambda: [int(pid) for pid in pids.read_text().split()]


def test_two_workers_index_a_table(path, worker_pids):
    lance.write_dataset(documents(4000, 2000), service(path), mode="append", max_rows_per_file=500)
    with unchanged(path):
        report = lancepack.ray.index(path, max_rows_per_segment=2000)
    assert [index.segments_written for index in report.indices] == [2] * 3 and len(report.commits) == 1
    assert len(worker_pids()) == 6 and len({*worker_pids()} - {os.getpid()}) >= 2 and unindexed_rows(path) == 0
    assert_indices_agree(path)


@pytest.mark.parametrize("operation, tasks, unindexed", [("optimize", 4, 0), ("compact", 3, 2400)])
def test_workers_remap(operation, tasks, unindexed, path, worker_pids):
    lance.write_dataset(documents(1000, 2000), service(path), mode="append", max_rows_per_file=100).delete("id % 5 = 0")
    with unchanged(path):
        getattr(lancepack.ray, operation)(path)
    assert len(worker_pids()) == tasks and os.getpid() not in worker_pids()
    assert unindexed_rows(path) == unindexed and fragments(path) <= 2
    assert_indices_agree(path)


def test_a_workers_failure_is_raised_as_what_it_is(path):
    service(path).insert(documents(10, 2000))
    os.truncate(path / "data" / lance.dataset(path).get_fragments()[-1].data_files()[0].path, 9)
    with pytest.raises(lancepack.DamagedError):
        lancepack.ray.index(path)
    assert unindexed_rows(path) == 30
