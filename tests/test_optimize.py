"""`optimize` and `index` as a whole: their tiers, their plans, other writers and kills."""

import os
import signal
import subprocess
import time

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.query import MatchQuery

from support import (
    BINARY,
    USAGE,
    as_json,
    busy_writer,
    command,
    documents,
    files,
    fragments,
    ids,
    segments,
    unchanged,
    unindexed_rows,
    vintage,
    write,
)

STABLE = pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_ids"])
WORD = max(documents()["text"][0].as_py().split(), key=len)


def service(path, rows=2000, **options):
    ds = write(documents(rows), path, 1, **options)
    ds.create_scalar_index("lot", "BTREE")
    ds.create_scalar_index("text", "INVERTED", stem=False)
    ds.create_index("vector", "IVF_FLAT", num_partitions=4, max_iters=2)
    return ds


def assert_indices_agree(path):
    ds = lance.dataset(path)
    table = ds.to_table(columns=["id", "text"]).to_pylist()
    assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)
    assert ids(ds, full_text_query=MatchQuery(WORD, "text")) == sorted(
        r["id"] for r in table if WORD in r["text"].split()
    )
    nearest = {"column": "vector", "q": np.ones(16), "k": 50, "nprobes": 999}
    assert ids(ds, nearest=nearest) == ids(ds, nearest=nearest | {"use_index": False})
    command("verify", path)


def test_a_dry_run_and_an_idle_run_write_nothing(path):
    lance.write_dataset(documents(1000, 2000), service(path), mode="append", max_rows_per_file=100)
    before = files(path)
    plan = as_json("optimize", path, "--dry-run")
    assert [task["new_rows"] for task in plan["indexing"]["tasks"]] == [1000] * 3 and plan["compaction"]["tasks"]
    assert as_json("index", path, "--dry-run")["tasks"] == plan["indexing"]["tasks"]
    assert "vector_idx" in command("optimize", path, "--dry-run") and files(path) == before
    assert as_json("inspect", path)["next_command"] == "optimize"
    with unchanged(path):
        report = as_json("optimize", path)
    assert [index["rows_added"] for index in report["indexing"]["indices"]] == [1000] * 3
    after = files(path)
    assert all("Nothing to do" in command(operation, path) for operation in ("optimize", "index"))
    assert files(path) == after and as_json("inspect", path)["next_command"] != "optimize"


def test_a_backlog_writes_each_file_once(path):
    lance.write_dataset(documents(1000, 2000), service(path), mode="append", max_rows_per_file=100).delete("id % 5 = 0")
    indices, data = set(os.listdir(path / "_indices")), set(os.listdir(path / "data"))
    command("optimize", path)
    assert (len({*os.listdir(path / "_indices")} - indices), len({*os.listdir(path / "data")} - data)) == (3, 1)
    assert (fragments(path), unindexed_rows(path)) == (1, 0)
    assert_indices_agree(path)


@STABLE
def test_a_trickle_rewrites_neither_the_table_nor_its_indices(stable, path):
    service(path, 50_000, enable_stable_row_ids=stable)
    start = sum(files(path).values())
    for turn in range(25):
        ds = lance.write_dataset(documents(40, 50_000 + 40 * turn), path, mode="append")
        ds.update({"lot": "3", "text": f"'{WORD}'"}, where=f"id = {turn * 7}")
        command("optimize", path, "--no-fsync")
        assert unindexed_rows(path) == 0 and fragments(path) <= 8 and segments(path) <= 2
    assert sum(files(path).values()) <= 1.8 * start
    assert_indices_agree(path)


@STABLE
def test_piled_and_interleaved_segments_are_merged(stable, path):
    service(path, enable_stable_row_ids=stable)
    for turn in range(12):
        ds = lance.write_dataset(documents(50, 2000 + 50 * turn), path, mode="append")
        ds.optimize.optimize_indices(
            num_indices_to_merge=0, index_names=[["lot_idx", "text_idx", "vector_idx"][turn % 3]]
        )
    assert segments(path) == 5
    with unchanged(path):
        command("optimize", path)
    assert (segments(path), unindexed_rows(path)) == (1, 0) and fragments(path) <= 2
    assert_indices_agree(path)


@pytest.mark.parametrize("name", ["legacy-0.8.21", "legacy-0.12.3", "plain-0.20.0", "plain-0.38.2"])
@pytest.mark.parametrize("operation", ["index", "optimize"])
def test_indices_of_older_releases_take_new_rows(name, operation, path):
    ds = lance.dataset(vintage(name, path))
    more = ds.head(30)
    vectors = pa.array([[0.5 + n / 100] * 16 for n in range(30)], more["vector"].type)
    more = more.set_column(0, "id", pa.array(range(5000, 5030), more["id"].type))
    ds.insert(more.set_column(more.column_names.index("vector"), "vector", vectors))
    with unchanged(path):
        command(operation, path)
    for _ in range(2):
        ds = lance.dataset(path)
        assert (unindexed_rows(path), ids(ds, filter="id > 5027")) == (0, [5028, 5029])
        assert ids(ds, nearest={"column": "vector", "q": np.full(16, 0.5), "k": 1, "refine_factor": 200}) == [5000]
        ds.insert(ds.head(5))
        ds.optimize.optimize_indices(num_indices_to_merge=2)


def test_it_cleans_up_by_the_retention(path):
    service(path).insert(documents(10, 2000))
    assert as_json("optimize", path)["cleanup"] is None
    assert as_json("optimize", path, "--older-than", "0s")["cleanup"]["versions_kept"] == 1
    assert len(os.listdir(path / "_indices")) == 3
    assert_indices_agree(path)


def test_maintain_indexes_unless_told_not_to(path):
    service(path).insert(documents(10, 2000))
    command("maintain", path, "--no-index")
    assert unindexed_rows(path) == 30
    assert len(as_json("maintain", path)["indexing"]["indices"]) == 3 and unindexed_rows(path) == 0


def test_an_unknown_name_is_refused_with_those_that_exist(path):
    service(path).insert(documents(10, 2000))
    before = files(path)
    for operation in ("index", "optimize"):
        assert "vector_idx" in command(operation, path, "--name", "lot_idx", "--name", "vector", code=USAGE)
    assert files(path) == before


def test_of_two_indices_on_a_column_the_same_one_goes_on_answering(path):
    ds = service(path)
    ds.create_index("vector", "IVF_SQ", name="second", num_partitions=4, max_iters=2)
    ds.insert(documents(10, 2000))
    search = {"column": "vector", "q": ds.head(1)["vector"][0].as_py(), "k": 1}
    assert "name=vector_idx" in ds.scanner(nearest=search).explain_plan()
    command("index", path, "--name", "vector_idx")
    assert "name=vector_idx" in lance.dataset(path).scanner(nearest=search).explain_plan()


def index_files_appear(path, process):
    known = len(os.listdir(path / "_indices"))
    while len(os.listdir(path / "_indices")) == known and process.poll() is None:
        time.sleep(0.001)


def backlog(path, **options):
    lance.write_dataset(documents(150_000, 2000), service(path, **options), mode="append", max_rows_per_file=15_000)


def replace_texts(ds):
    ds.merge_insert("id").when_matched_update_all().execute(pa.table({"id": [5, 9000], "text": [WORD] * 2}))


RIVALS = {
    "append": lambda ds: ds.insert(documents(10, 900_000)),
    "delete": lambda ds: ds.delete("id % 5 = 2 OR id < 20000"),
    "update": lambda ds: ds.update({"lot": "3"}, where="id % 130 = 0"),
    "update in place": replace_texts,
    "optimize_indices": lambda ds: ds.optimize.optimize_indices(),
    "new index": lambda ds: ds.create_scalar_index("lot", "BITMAP", name="lot_idx", replace=True),
    "compaction": lambda ds: ds.optimize.compact_files(),
}


@STABLE
@pytest.mark.parametrize("operation", ["index", "optimize"])
@pytest.mark.parametrize("rival", RIVALS)
def test_it_lands_over_a_writer_that_commits_first(rival, operation, stable, path):
    backlog(path, enable_stable_row_ids=stable)
    with subprocess.Popen([BINARY, operation, path, "--num-threads", "1"], stdout=subprocess.PIPE) as process:
        index_files_appear(path, process)
        process.send_signal(signal.SIGSTOP)
        assert process.poll() is None
        try:
            RIVALS[rival](lance.dataset(path))
            expected = ids(lance.dataset(path))
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    assert ids(lance.dataset(path)) == expected and unindexed_rows(path) <= 20_000
    assert_indices_agree(path)
    command("optimize", path)
    assert unindexed_rows(path) == 0
    assert_indices_agree(path)


def test_it_keeps_up_with_a_busy_writer(path):
    service(path)
    with busy_writer(path) as wait_for_new_rows:
        for _ in range(8):
            wait_for_new_rows()
            assert as_json("optimize", path)["indexing"]["commits"]
    assert_indices_agree(path)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_loses_nothing(stop, path):
    backlog(path)
    before = files(path)
    with unchanged(path), subprocess.Popen([BINARY, "index", path, "--num-threads", "1"]) as process:
        index_files_appear(path, process)
        process.send_signal(stop)
        assert process.wait() != 0
    assert stop == signal.SIGKILL or files(path) == before
    command("optimize", path)
    assert unindexed_rows(path) == 0
    assert_indices_agree(path)
