"""One short run of everything that touches the system or the processor. `cargo xtask cross` runs these with the command
of another system under an emulator, so they use only the command and small tables, and pylance judges from outside."""

import os
import signal
import subprocess
from pathlib import PureWindowsPath

import lance
import numpy as np
import pytest
import s3

from support import (
    BINARY,
    FAILURE,
    as_json,
    busy_writer,
    command,
    content,
    documents,
    files,
    fragmented,
    fragments,
    ids,
    order,
    results_of,
    unchanged,
    unindexed_rows,
    versions,
)

SYSTEM = os.environ.get("LANCEPACK_SYSTEM")


@pytest.mark.skipif(SYSTEM is None, reason="judges the table of an emulated demo")
def test_the_demos_table_is_whole():
    ds = lance.dataset(os.environ["LANCEPACK_DEMO"])
    ds.validate()
    before = ds.checkout_version(ds.version - 2)
    assert (len(before.get_fragments()), len(ds.get_fragments())) == (400, 1)
    assert ds.to_table().equals(before.to_table())


@pytest.mark.parametrize("file_version", ["legacy", "2.0", "2.2"])
def test_optimize_keeps_rows_and_answers_and_frees_the_old_files(file_version, path):
    (ds := fragmented(path, data_storage_version=file_version)).create_scalar_index("lot", "BTREE")
    ds.insert(documents(100, 2000))
    expected = ids(ds, filter="lot = 3")
    with unchanged(path):
        command("optimize", path, "--older-than", "0s")
        command("migrate", path, "--data-storage-version", "stable")
    command("cleanup", path, "--older-than", "0s")
    command("verify", path, "--deep")
    assert ids(lance.dataset(path), filter="lot = 3") == expected and unindexed_rows(path) == 0
    assert len(versions(path)) == len(files(path / "data")) == len(list((path / "_indices").iterdir())) == 1


@pytest.mark.parametrize("kind", ["IVF_PQ", "IVF_RQ", "IVF_HNSW_SQ"])
def test_a_vector_index_finds_the_nearest(kind, path):
    ds = lance.write_dataset(rows := documents(600), path)
    command("create-index", path, "vector", kind, "--param", "num_partitions=2")
    ds = lance.dataset(path)
    search = {"column": "vector", "k": 1, "nprobes": 2, "refine_factor": 10}
    found = [ids(ds, nearest=search | {"q": np.array(rows["vector"][n].as_py())}) == [n] for n in range(0, 600, 12)]
    assert sum(found) >= 48 and unindexed_rows(path) == 0


def test_a_text_index_finds_what_a_scan_does(path):
    rows = fragmented(path).to_table()
    command("create-index", path, "text", "INVERTED", "--param", "stem=false")
    word = max(rows["text"][0].as_py().split(), key=len)
    expected = [row["id"] for row in rows.select(["id", "text"]).to_pylist() if word in row["text"].split()]
    assert ids(lance.dataset(path), full_text_query=word) == expected


def test_a_sort_leaves_nothing_in_its_spill_directory(path, tmp_path):
    fragmented(path)
    with unchanged(path):
        command("compact", path, "--sort-by", "id DESC", "--spill-dir", tmp_path / "spill")
    assert order(path) == sorted(order(path), reverse=True) and not files(tmp_path / "spill")


def test_no_commit_replaces_that_of_a_busy_writer(path):
    lance.write_dataset(documents(), path, max_rows_per_file=500)
    # Under qemu one attempt to commit outlasts many turns of a native writer, so none could win unless that pauses.
    with busy_writer(path, pause_seconds=1 if SYSTEM == "linux-arm" else 0) as wait_for_new_rows:
        for _ in range(3):
            wait_for_new_rows()
            assert as_json("compact", path)["commits"]


def test_a_cleanup_keeps_what_a_tag_and_a_clone_need(path, tmp_path):
    (ds := fragmented(path)).shallow_clone(str(clone := tmp_path / "clone.lance"), ds.version)
    ds.insert(documents(10, 2000))
    ds.tags.create("run", ds.version)
    ds.insert(documents(10, 3000))
    before = content(clone), content(path, version="run")
    command("optimize", path, "--force-rewrite", "--older-than", "0s")
    assert before == (content(clone), content(path, version="run")) and len(versions(path)) == 2


def test_task_files_a_takedown_a_repair_and_a_backup(path, tmp_path):
    (ds := fragmented(path)).create_scalar_index("lot", "BITMAP")
    left, in_lot = ids(ds, filter="id > 2"), ids(ds, filter="lot = 3 AND id > 2")
    with unchanged(path):
        command("commit", path, *results_of(path))
    command("erase", path, "--key", "id", "--values", "0,2")
    assert ids(lance.dataset(path)) == left
    for file in files(path / "_indices"):
        file.write_bytes(b"garbage")
    command("verify", path, code=FAILURE)
    command("repair", path)
    command("cleanup", path, "--older-than", "0s")
    command("copy", path, backup := tmp_path / "backup" / "docs.lance")
    assert content(backup) == content(path) and ids(lance.dataset(backup), filter="lot = 3") == in_lot


def test_a_bucket(moto, path):
    fragmented(path)
    uri, flags = f"s3://{s3.BUCKET}/systems.lance", s3.flags(moto.options)
    command("copy", path, uri, *flags)
    command("compact", uri, *flags)
    assert content(uri, storage_options=moto.options) == content(path)
    assert fragments(uri, storage_options=moto.options) == 1


def test_a_service_writes_its_metrics_and_stops_at_an_interrupt(path, tmp_path):
    fragmented(path)
    args = [BINARY, "maintain", tmp_path, "--every", "20ms", "--metrics-file", metrics := tmp_path / "lancepack.prom"]
    with subprocess.Popen(args, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert "status=changed" in service.stdout.readline() and "status=idle" in service.stdout.readline()
            service.send_signal(signal.SIGINT)
            assert service.wait(60) == 0
        finally:
            service.kill()
    assert fragments(path) == 1 and "lancepack_disk_bytes{" in metrics.read_text()


@pytest.mark.skipif(SYSTEM != "windows", reason="needs drive letters")
def test_paths_and_patterns_as_they_are_typed_on_windows(tmp_path):
    for name in ("docs", "team/tmp_1"):
        fragmented(tmp_path / f"{name}.lance")
    # wine shows the machine's root directory as the drive Z.
    typed, table = PureWindowsPath("z:", tmp_path), f"Z:{tmp_path}/docs.lance"
    for spelling in (typed / "docs.lance", f"file:///{table}", r".\team\..\docs.lance"):
        assert as_json("inspect", spelling, cwd=tmp_path)["table"] == table
    command("maintain", f"{typed}\\", "--exclude", r"team\tmp_*")
    assert (fragments(tmp_path / "docs.lance"), fragments(tmp_path / "team/tmp_1.lance")) == (1, 5)
