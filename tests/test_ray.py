"""A real Ray cluster on loopback."""

import json
import os
import shutil
import signal
import threading
import time

import lance
import lancepack.ray
import pytest
import ray
from test_catalog_commits import through
from test_folding import grown, layout
from test_optimize import assert_indices_agree, service
from test_purge import SECRET, people, traces
from test_safety import slow_to_compact
from test_vended import let_keys_expire_at, vended  # noqa: F401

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


@through("finishing", "dynamodb")
def test_the_driver_commits_through_the_catalogue(table):
    lancepack.ray.optimize(table.open())
    assert table.recorded() == [1, 2, 3, 4, 5]
    table.check()


@pytest.mark.parametrize("way", ["a client that only the driver has", "properties"])
def test_workers_renew_vended_credentials(vended, way):  # noqa: F811
    table, aws = vended
    let_keys_expire_at("^GET .*/data/", table, aws)
    by_properties = {"namespace": table.kind, "namespace_properties": table.properties}
    lancepack.ray.compact(table.name, **by_properties) if way == "properties" else lancepack.ray.compact(table.open())
    assert not aws.hooks and not aws.expired
    table.check()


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

    def run_noting_the_pid(task, name, options):
        note_pid()
        return run(task, name, options)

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
def workers(tmp_path, monkeypatch):
    """Gives the process of each unit of work of one kind: "rewrite", "fold" or "segment"."""
    run = lancepack.ray._run

    def pids(kind):
        with open(tmp_path / kind, "a+") as file:
            file.seek(0)
            return [int(pid) for pid in file.read().split()]

    def run_noting_the_pid(work, name, options):
        (kind,) = json.loads(work)["content"]
        with open(tmp_path / kind, "a") as file:
            print(os.getpid(), file=file)
        # One worker could otherwise take every build before the other has started.
        deadline = time.monotonic() + 30 * (tmp_path / "wait").exists()
        while len(set(pids(kind))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return run(work, name, options)

    monkeypatch.setattr(lancepack.ray, "_run", run_noting_the_pid)
    yield pids
    assert os.getpid() not in pids("rewrite") + pids("fold") + pids("segment")


def test_two_workers_index_a_table(path, workers, tmp_path):
    lance.write_dataset(documents(4000, 2000), service(path), mode="append", max_rows_per_file=500)
    (tmp_path / "wait").touch()
    with unchanged(path):
        report = lancepack.ray.index(path, max_rows_per_segment=2000)
    assert [index.segments_written for index in report.indices] == [2] * 3 and len(report.commits) == 1
    assert len(workers("segment")) == 6 and len(set(workers("segment"))) >= 2 and unindexed_rows(path) == 0
    assert_indices_agree(path)


def test_an_index_is_trained_once_and_built_side_by_side(path, workers):
    write(documents(4000), path, 4)
    lancepack.ray.create_index(path, "vector", "IVF_PQ", num_partitions=4, max_rows_per_segment=2000)
    first, second = lance.dataset(path).stats.index_stats("vector_idx")["indices"]
    assert first["centroids"] == second["centroids"] and len(workers("segment")) == 3 and unindexed_rows(path) == 0


@pytest.mark.parametrize("operation, unindexed", [("optimize", 0), ("compact", 2400)])
def test_workers_remap(operation, unindexed, path, workers):
    lance.write_dataset(documents(1000, 2000), service(path), mode="append", max_rows_per_file=100).delete("id % 5 = 0")
    with unchanged(path):
        getattr(lancepack.ray, operation)(path)
    assert workers("rewrite") and len(workers("segment")) == 3
    assert unindexed_rows(path) == unindexed and fragments(path) <= 2
    assert_indices_agree(path)


def test_workers_fold(path, workers):
    grown(path)
    with unchanged(path):
        report = lancepack.ray.compact(path, scope="repack_columns", max_data_files_per_fragment=2)
    assert (report.files_folded, len(workers("fold")), workers("rewrite")) == (12, 2, [])
    assert [len(paths) for paths in layout(path).values()] == [2, 2]


def test_workers_purge(path, workers):
    write(people(), path).create_scalar_index("text", "BTREE")
    lance.dataset(path).delete(f"text = '{SECRET}'")
    assert traces(path)
    with unchanged(path):
        assert lancepack.ray.purge(path)
    assert workers("rewrite") and workers("segment") and traces(path) == []


@pytest.mark.parametrize(
    "operation, options",
    [
        ("compact", {"force_rewrite": True, "target_rows_per_fragment": 400}),
        ("compact", {"data_storage_version": "2.1"}),
        ("migrate", {"data_storage_version": "2.2", "target_rows_per_fragment": 800}),
        ("optimize", {"max_data_files_per_fragment": 1, "target_rows_per_fragment": 400}),
    ],
)
def test_the_same_options_give_the_same_table_as_they_do_locally(operation, options, path):
    def shape(table):
        ds = lance.dataset(table)
        versions = [
            [(f.file_major_version, f.file_minor_version) for f in each.data_files()] for each in ds.get_fragments()
        ]
        return ds.version, ds.data_storage_version, versions, ds.to_table(with_row_address=True)

    write(documents(), path, data_storage_version="2.0").add_columns({"twice": "id * 2"})
    before, local = shape(path), shutil.copytree(path, path.with_name("local"))
    getattr(lancepack, operation)(local, **options)
    getattr(lancepack.ray, operation)(path, **options)
    assert shape(path) == shape(local) != before


def test_tasks_declare_what_the_cluster_options_say(path, tmp_path, monkeypatch):
    run = lancepack.ray._run

    def run_noting_the_resources(work, name, options):
        resources = ray.get_runtime_context().get_assigned_resources()
        seen = [resources["CPU"], options["num_threads"], options["memory_limit"], os.environ["FLAVOUR"]]
        with open(tmp_path / "attempts", "a") as file:
            print(json.dumps(seen), file=file)
        if len((tmp_path / "attempts").read_text().splitlines()) < 3:
            raise lancepack.StorageError("the store is away")
        return run(work, name, options)

    monkeypatch.setattr(lancepack.ray, "_run", run_noting_the_resources)
    write(documents(), path)
    environment = {"runtime_env": {"env_vars": {"FLAVOUR": "mint"}}}
    options = {"task_cpus": 2, "task_memory": "200MiB", "ray_remote_args": environment}
    with pytest.raises(lancepack.StorageError, match="away"):
        lancepack.ray.compact(path, max_retries=0, **options)
    assert lancepack.ray.compact(path, max_retries=1, **options).commits
    attempts = [json.loads(line) for line in (tmp_path / "attempts").read_text().splitlines()]
    assert attempts == [[2, 2, 200 << 20, "mint"]] * 3


def test_batches_grow_with_a_cluster_that_scales_from_zero(path, monkeypatch):
    def cluster_resources():
        return {"CPU": 64} if lance.dataset(path).version > 1 else {}

    write(documents(8000), path, 40)
    monkeypatch.setattr(ray, "cluster_resources", cluster_resources)
    task_bytes = sum(file.stat().st_size for file in path.glob("data/*")) // 20
    report = lancepack.ray.compact(path, target_rows_per_fragment=400, batch_bytes=task_bytes * 9 // 10, num_threads=1)
    # A batch has a task for each machine, up to four times its usual size. One machine would make twenty commits.
    assert report.tasks == 20 and len(report.commits) == 6


def test_a_workers_failure_is_raised_as_what_it_is(path):
    service(path).insert(documents(10, 2000))
    os.truncate(path / "data" / lance.dataset(path).get_fragments()[-1].data_files()[0].path, 9)
    with pytest.raises(lancepack.DamagedError):
        lancepack.ray.index(path)
    assert unindexed_rows(path) == 30
