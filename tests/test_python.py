"""The Python package."""

import _thread
import asyncio
import datetime
import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import weakref

import lance
import lancedb
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from test_safety import slow_to_compact

from support import documents, files, fragmented, fragments, unchanged, unindexed_rows


@pytest.mark.parametrize("kind", ["path", "text", "uri", "dataset", "lancedb"])
def test_every_way_to_name_a_table(kind, tmp_path):
    ds = fragmented(path := tmp_path / "docs.lance")
    table = {
        "path": path,
        "text": str(path),
        "uri": path.as_uri(),
        "dataset": ds,
        "lancedb": lancedb.connect(tmp_path).open_table("docs"),
    }
    with unchanged(path):
        report = lancepack.compact(
            table[kind], target_rows_per_fragment=np.int64(1000), memory_limit="1 GiB", batch_size=8
        )
    assert (report.before.fragments, report.after.fragments, report.after.deleted_rows) == (5, 2, 0)
    assert "fragments" in repr(report) and report._repr_html_().startswith("<pre>")


def with_new_rows(path):
    fragmented(path).create_scalar_index("lot", "BTREE")
    lance.dataset(path).insert(documents(100, 2000))


@pytest.mark.parametrize("handle", [lance.dataset, lambda path: lancedb.connect(path.parent).open_table("docs")])
def test_optimize_stands_in_for_lancedbs(handle, tmp_path):
    with_new_rows(path := tmp_path / "docs.lance")
    table = handle(path)
    plan = lancepack.optimize(table, dry_run=True)
    assert [task.new_rows for task in plan.indexing.tasks] == [100] and len(plan.compaction) == 1
    arguments = {"delete_unverified": True, "compaction_options": {"target_rows_per_fragment": 1000, "batch_size": 8}}
    with unchanged(path):
        report = lancepack.optimize(table, cleanup_older_than=datetime.timedelta(0), **arguments)
    assert (fragments(path), unindexed_rows(path), report.cleanup.versions_kept) == (2, 0, 1)
    assert (table.version, table.count_rows("lot >= 0") > 0) == (report.compaction.after.version, True)
    assert "100 rows added" in repr(report) and "rows_added=100" in repr(report.indexing)


def test_an_async_table_within_its_event_loop(tmp_path):
    async def main():
        database = await lancedb.connect_async(tmp_path)
        table, old = await database.open_table("docs"), await database.open_table("docs")
        await old.checkout(1)
        assert [task.index for task in lancepack.index(table, dry_run=True).tasks] == ["lot_idx"]
        assert lancepack.index(table, "lot_idx").commits == [await table.version()]
        with pytest.raises(lancepack.UnsupportedError, match="pinned"):
            lancepack.optimize(old)
        assert (await asyncio.to_thread(lancepack.optimize, table)).compaction.after.deleted_rows == 0
        assert await old.version() == 1 and lancepack.take(old, [1])["id"].to_pylist() == [1]

    with_new_rows(tmp_path / "docs.lance")
    asyncio.run(main())
    assert unindexed_rows(tmp_path / "docs.lance") == 0


def test_neither_lance_package_is_needed(path):
    fragmented(path)
    script = "import sys; sys.modules.update(lance=None, lancedb=None, ray=None); import lancepack\n"
    script += f"lancepack.compact({str(path)!r})"
    subprocess.run([sys.executable, "-c", script], check=True)
    shown = subprocess.run(
        [sys.executable, "-m", "lancepack", "inspect", path], capture_output=True, text=True, check=True
    )
    assert "in 1 fragment" in shown.stdout


def test_tasks_and_results_pickle(path):
    fragmented(path, data_storage_version="2.0")
    plan = pickle.loads(pickle.dumps(lancepack.plan(path, target_rows_per_fragment=400, data_storage_version="stable")))
    results = [pickle.loads(pickle.dumps(lancepack.run(task))) for task in plan]
    assert len(plan) > 1 and plan.migration == "2.2" and "migration" in plan.tasks[0].reasons
    with unchanged(path):
        assert lancepack.commit(path, reversed(results)).after.file_version == "2.2"
    assert lancepack.migrate(path, "2.2").commits == []
    assert lancepack.migrate(path, data_storage_version="2.1").after.file_version == "2.1"


def test_inspect_verify_and_cleanup(path):
    fragmented(path)
    assert lancepack.inspect(path).next_command == "compact" and "Fragment sizes" in repr(lancepack.inspect(path))
    lancepack.compact(path)
    assert lancepack.cleanup(path, datetime.timedelta(days=1)).versions_removed == 0
    assert lancepack.cleanup(path, older_than="0s").versions_removed == 3
    assert lancepack.verify(path, deep=True)
    min(files(path / "data")).write_bytes(b"")
    assert not lancepack.verify(path)


def test_take_follows_its_handle_and_its_options_and_lets_go_of_the_handle(path):
    ds = fragmented(path)
    assert lancepack.take(ds, [0, 1], "id")["id"].to_pylist() == [0, 2]
    ds.delete("id = 0")
    assert lancepack.take(ds, [0, 1], "id")["id"].to_pylist() == [2, 3]
    with pytest.raises(lancepack.LancepackError, match="memory"):
        lancepack.take(ds, [0], memory_limit="1MiB")
    handle, ds = weakref.ref(ds), None
    gc.collect()
    assert handle() is None and not lancepack._operations._taking


def test_take_is_arrow_without_a_copy(path):
    ds = fragmented(path)
    offsets = np.random.default_rng(0).integers(0, 1600, 500)
    expected, allocated = ds.take(offsets), pa.total_allocated_bytes()
    taken = lancepack.take(path, offsets)
    assert pa.total_allocated_bytes() - allocated < 10_000 < taken.nbytes and taken.equals(expected)
    assert lancepack.take(path, [], columns="text").schema.names == ["text"]
    assert lancepack.take(ds.checkout_version(1), row_ids=range(3), columns=["id"])["id"].to_pylist() == [0, 1, 2]


def test_exceptions_are_specific(path):
    with pytest.raises(lancepack.UsageError, match="not a Lance table"):
        lancepack.compact(path)
    ds = fragmented(path)
    with pytest.raises(TypeError, match="target_rows"):
        lancepack.compact(path, target_rows=5)
    with pytest.raises(ValueError, match="max_source_rows"):
        lancepack.compact(path, max_source_rows=-1)
    with pytest.raises(lancepack.MemoryLimitError, match="needs a limit of"):
        lancepack.compact(path, memory_limit="1MB")
    with pytest.raises(lancepack.UnsupportedError):
        lancepack.migrate(path, "legacy")
    results = [lancepack.run(task) for task in lancepack.plan(path)]
    ds.insert(documents(10), mode="overwrite")
    with pytest.raises(lancepack.ConflictError):
        lancepack.commit(path, results)
    for file in files(path / "data"):
        os.truncate(file, 5)
    with pytest.raises(lancepack.DamagedError):
        lancepack.take(path, [0])


@pytest.fixture
def ctrl_c_raises():
    """A background job inherits a SIGINT that is ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_progress_is_reported_without_the_gil_and_ctrl_c_stops(path, ctrl_c_raises):
    slow_to_compact(path)
    before, seen = files(path), []

    def interrupt(progress):
        seen.append(progress)
        _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        lancepack.compact(path, num_threads=1, progress=interrupt)
    assert files(path) == before and fragments(path) == 30 and lance.dataset(path).version == 1
    assert all(progress.stage == "rewriting" and progress.total_bytes > 0 for progress in seen)


def test_a_handle_that_is_not_on_the_table_at_its_uri_is_refused(tmp_path):
    ds = fragmented(path := tmp_path / "docs.lance")
    pinned = lancedb.connect(tmp_path).open_table("docs")
    pinned.checkout(1)
    handles = {
        "pinned": pinned,
        "base_store_params": lance.dataset(path, base_store_params={"s3://other": {"region": "eu-west-1"}}),
    }
    before = files(path)
    for reason, handle in handles.items():
        for operation in (lancepack.compact, lancepack.cleanup):
            with pytest.raises(lancepack.UnsupportedError, match=reason):
                operation(handle)
    assert files(path) == before and lancepack.take(pinned, [1])["id"].to_pylist() == [1]
    assert lancepack.inspect(pinned).version == 1

    shutil.rmtree(path)
    fragmented(path)
    with pytest.raises(lancepack.UnsupportedError, match="no longer"):
        lancepack.compact(ds)


def test_a_call_after_a_fork(path):
    """The encoders of file version 2.0 run on threads that outlive a call."""
    lance.write_dataset(pa.table({"tags": [["a"], []] * 50}), path, max_rows_per_file=20, data_storage_version="2.0")
    script = f"""
import os, signal, lancepack
lancepack.compact({str(path)!r})
if (child := os.fork()) == 0:
    signal.alarm(30)
    os._exit(not lancepack.compact({str(path)!r}, force_rewrite=True).commits)
raise SystemExit(os.waitpid(child, 0)[1] != 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_panic_is_not_taken_for_a_failure_of_storage():
    with pytest.raises(lancepack.InternalError, match="bug") as caught:
        lancepack._options.prepare("", {})._panic()
    assert not isinstance(caught.value, OSError)
