"""Other writers, interruptions, memory, verification and cleanup."""

import os
import re
import resource
import signal
import subprocess
import threading
import time

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import (
    BINARY,
    CONFLICT,
    FAILURE,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    fragments,
    ids,
    index_files,
    results_of,
    unchanged,
    write,
)

LANDS_AFTER = {
    "append": lambda ds: ds.insert(documents(10, 2000)),
    "delete": lambda ds: ds.delete("id % 5 = 2 OR id < 400"),
    "delete_all": lambda ds: ds.delete("true"),
    "update": lambda ds: ds.update({"lot": "3"}, where="id % 13 = 0"),
    "upsert": lambda ds: ds.merge_insert("id").when_matched_update_all().execute(documents(50, 1000)),
    "config": lambda ds: ds.update_config({"team": "search"}),
    "drop_column": lambda ds: ds.drop_columns(["text"]),
    "rename": lambda ds: ds.alter_columns({"path": "text", "name": "body"}),
    "new_index": lambda ds: ds.create_scalar_index("lot", "BITMAP", replace=True),
}
CONFLICTS_WITH = {
    "add_column": lambda ds: ds.add_columns({"twice": "id * 2"}),
    "cast": lambda ds: ds.alter_columns({"path": "id", "data_type": pa.int32()}),
    "overwrite": lambda ds: ds.insert(documents(700, 9000), mode="overwrite"),
    "restore": lambda ds: ds.checkout_version(1).restore(),
    "compact": lambda ds: ds.optimize.compact_files(),
    "fixed_index": lambda ds: ds.create_scalar_index("text", "FM"),
}


def assert_index_agrees(path):
    ds = lance.dataset(path)
    assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("change", [*LANDS_AFTER, *CONFLICTS_WITH])
def test_commit_beside(change, stable, path):
    fragmented(path, enable_stable_row_ids=stable).create_scalar_index("lot", "BTREE")
    results = results_of(path)
    (LANDS_AFTER | CONFLICTS_WITH)[change](lance.dataset(path))
    with unchanged(path):
        command("commit", path, *results, code=0 if change in LANDS_AFTER else CONFLICT)
    assert change in CONFLICTS_WITH or fragments(path) <= 2
    assert_index_agrees(path)
    command("verify", path)


def test_results_that_are_foreign_gone_or_rivals_are_refused(path):
    fragmented(path), fragmented(other := path.with_name("other"))
    assert "another table" in command("commit", path, *results_of(other), code=USAGE)
    (result,) = results_of(path)
    rival = as_json("run", result.removesuffix(".result"), "--out", f"{result}2")
    assert "only one" in command("commit", path, result, rival["result_file"], code=USAGE)
    (gone := path / "data" / rival["outputs"][0]["files"][0]["path"]).unlink()
    assert gone.name in command("commit", path, rival["result_file"], code=FAILURE)
    assert as_json("commit", path, result, result)["tasks"] == 1
    assert as_json("commit", path, result)["already_committed"] == 1


@pytest.mark.parametrize(
    "options", [["--force-rewrite"], ["--force-rewrite", "--preserve-order", "--defer-index-remap"]]
)
def test_compactions_finish_beside_a_busy_writer(options, path):
    write(documents(), path, 20).create_scalar_index("lot", "BTREE")
    stop, turns = threading.Event(), []

    def writer():
        while not stop.is_set():
            lance.dataset(path).insert(documents(5, 2000 + 5 * len(turns)))
            lance.dataset(path).delete(f"id = {len(turns)}")
            turns.append(None)

    (thread := threading.Thread(target=writer)).start()
    try:
        for _ in range(6):
            assert as_json("compact", path, *options)["commits"] and thread.is_alive()
            time.sleep(0.1)
    finally:
        stop.set()
        thread.join()
    assert ids(lance.dataset(path)) == list(range(len(turns), 2000 + 5 * len(turns)))
    assert_index_agrees(path)


def slow_to_compact(path):
    lists = pa.ListArray.from_arrays(np.arange(0, 40_000_001, 20, dtype="int32"), np.arange(40_000_000) % 1000)
    write(pa.table({"id": np.arange(2_000_000), "list": lists}), path, 10)


def test_ctrl_c_stops_and_leaves_nothing(path):
    slow_to_compact(path)
    before = files(path)
    with subprocess.Popen(
        [BINARY, "compact", path, "--num-threads", "1"], stderr=subprocess.PIPE, text=True
    ) as process:
        while len(os.listdir(path / "data")) == 10:
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "error: interrupted\n")
    assert files(path) == before


def test_a_full_disk_leaves_nothing(path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    fragmented(path)
    before = files(path)
    assert "too large" in command("compact", path, code=FAILURE, preexec_fn=small_disk, restore_signals=False)
    assert files(path) == before


def test_a_limit_that_is_too_small_gives_one_that_works(path):
    rows = [[np.random.default_rng(i).bytes(1 << 20)] * 30 for i in range(4)]
    write(pa.table({"id": range(4), "frames": rows}), path, 2).delete("id = 0")
    limit = 1
    for _ in range(3):
        done = subprocess.run(
            [BINARY, "compact", path, "--memory-limit", f"{limit}MiB"], capture_output=True, text=True
        )
        if done.returncode == 0:
            break
        limit = int(re.search(r"needs a limit of (\d+) MiB", done.stderr)[1])
    assert limit > 64 and fragments(path) == 1


def test_verify_names_every_damaged_file(path):
    fragmented(path).create_scalar_index("lot", "BTREE")
    data, deletions = sorted(files(path / "data")), sorted(files(path / "_deletions"))
    victims = [
        data[0],
        data[3],
        deletions[1],
        index_files(path, "page_data.lance")[0],
        max(path.glob("_versions/*.manifest")),
    ]
    for victim in victims:
        victim.write_bytes(victim.read_bytes()[:-5])
    data[2].unlink()
    said = command("verify", path, code=FAILURE)
    assert all(victim.name in said for victim in [*victims, data[2]]) and "6 problems" in said


def test_only_a_deep_verification_decodes(path):
    lance.write_dataset(pa.table({"id": range(5000), "text": [f"row {i}" for i in range(5000)]}), path)
    (file,) = files(path / "data")
    whole = file.read_bytes()
    file.write_bytes(whole[:12_000] + b"\xff" * 3000 + whole[15_000:])
    command("verify", path)
    assert file.name in command("verify", path, "--deep", code=FAILURE)


def test_cleanup_keeps_what_it_must(path):
    ds = write(documents(), path)
    ds.tags.create("first", 1)
    ds.insert(documents(10), mode="overwrite")
    ds.create_branch("team/side", 2).insert(documents(5, 10))
    for rows in (20, 30, 40):
        lance.dataset(path).insert(documents(rows), mode="overwrite")
    strangers = [
        path / "notes.txt",
        path / "data" / "notes.txt",
        path / "data" / "in-flight.lance",
        path / "data" / "old.lance",
    ]
    for stranger in strangers:
        stranger.write_text("mine")
        os.utime(stranger, None if "flight" in stranger.name else (0, 0))
    assert as_json("cleanup", path)["versions_removed"] == 0
    assert [stranger.exists() for stranger in strangers] == [True, True, True, False]

    before, planned = files(path), as_json("cleanup", path, "--retain-versions", 2, "--dry-run")
    report = as_json("cleanup", path, "--retain-versions", 2)
    assert report == planned | {"dry_run": False} and report["kept_for_references"] == [1, 2]
    assert report["bytes_freed"] == sum(before.values()) - sum(files(path).values())
    ds = lance.dataset(path)
    assert [len(ds.checkout_version(v).to_table()) for v in ("first", ("team/side", None), 4, 5)] == [2000, 15, 30, 40]
    command("cleanup", path / "tree/team/side", code=UNSUPPORTED)


def test_cleanup_stops_at_a_manifest_that_it_cannot_read(path):
    fragmented(path)
    command("compact", path)
    (oldest := max(path.glob("_versions/*.manifest"))).write_bytes(b"garbage")
    before = files(path)
    assert oldest.name in command("cleanup", path, "--older-than", "0s", code=FAILURE)
    assert files(path) == before


def test_a_clone_never_touches_its_source(path):
    fragmented(source := path.with_name("source")).shallow_clone(str(path), 2)
    before, expected = files(source), content(path)
    command("compact", path), command("cleanup", path, "--older-than", "0s")
    assert files(source) == before and content(path).equals(expected)
