"""Other writers, interruptions and verification."""

import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from workloads import prose

from support import (
    BINARY,
    CONFLICT,
    FAILURE,
    USAGE,
    add_places,
    add_unknown_index,
    as_json,
    busy_writer,
    command,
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
    "fixed_index": add_unknown_index,
}


def assert_index_agrees(path):
    ds = lance.dataset(path)
    assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("change", [*LANDS_AFTER, *CONFLICTS_WITH])
def test_commit_beside(change, stable, path):
    (ds := fragmented(path, enable_stable_row_ids=stable)).create_scalar_index("lot", "BTREE")
    if change == "fixed_index":
        add_places(ds)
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
    with busy_writer(path) as wait_for_new_rows:
        for _ in range(6):
            wait_for_new_rows()
            assert as_json("compact", path, *options)["commits"]
    assert_index_agrees(path)


def slow_to_compact(path):
    """No fast path can spare the work of zstd's highest level, as long as the pages are too small to copy whole."""
    hints = {"lance-encoding:compression": "zstd", "lance-encoding:compression-level": "19"}
    rng, names = np.random.default_rng(0), ["a", "b", "c", "d"]
    schema = pa.schema([("id", pa.int64()), *(pa.field(name, pa.string(), metadata=hints) for name in names)])
    write(pa.table([np.arange(60_000), *(prose(rng, 60_000, 12) for _ in names)], schema), path, 30)


@pytest.mark.parametrize("operation, stop", [("compact", signal.SIGINT), ("maintain", signal.SIGTERM)])
def test_a_signal_stops_the_work_and_leaves_nothing(operation, stop, path):
    slow_to_compact(path)
    before = files(path)
    with subprocess.Popen(
        [BINARY, operation, path, "--num-threads", "1"], stderr=subprocess.PIPE, text=True
    ) as process:
        while len(os.listdir(path / "data")) == 30:
            time.sleep(0.002)
        process.send_signal(stop)
        assert process.wait() == 130
        assert re.fullmatch(r"time=\S+ " * (operation == "maintain") + "error: interrupted\n", process.stderr.read())
    assert files(path) == before


def test_a_full_disk_leaves_nothing(path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    fragmented(path)
    before = files(path)
    assert "too large" in command("compact", path, code=FAILURE, preexec_fn=small_disk, restore_signals=False)
    assert files(path) == before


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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_parent_directory_that_can_be_entered_but_not_listed():
    with tempfile.TemporaryDirectory() as parent:
        fragmented(path := Path(parent, "table.lance"))
        for entry in [path, *path.rglob("*")]:
            os.chown(entry, 65534, 65534)
        binary = shutil.copy(BINARY, parent)
        os.chmod(parent, 0o711)
        subprocess.run([binary, "compact", path], user=65534, check=True, capture_output=True)
        assert fragments(path) == 1


def test_results_do_not_land_in_a_table_that_was_created_again(path):
    fragmented(path)
    results = results_of(path)
    shutil.rmtree(path)
    fragmented(path)
    before = files(path)
    command("commit", path, *results, code=CONFLICT)
    assert files(path) == before
