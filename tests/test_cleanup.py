"""What a cleanup removes, and what it never does."""

import os
import shutil
import subprocess
import time
import uuid

import lance
import pyarrow as pa
import pytest

from support import (
    BINARY,
    FAILURE,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    index_files,
    write,
)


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


@pytest.mark.parametrize(
    "spelling", ["db/source.lance", "./db/../db/source.lance", "file:{}", "file://localhost{}", "moved"]
)
def test_what_a_clone_needs_stays_however_its_base_is_spelt(spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fragmented(source := tmp_path / "db/source.lance").create_scalar_index("lot", "BTREE")
    (link := tmp_path / "moved").symlink_to(source)
    lance.dataset(spelling.format(source)).shallow_clone(str(clone := tmp_path / "db/clone.lance"), 3)
    lance.dataset(clone).tags.create("kept", 3)
    expected = content(clone, version="kept")
    link.unlink()
    subprocess.run([BINARY, "maintain", tmp_path / "db", "--older-than", "0s"], cwd="/", capture_output=True)
    link.symlink_to(source)
    assert len(lance.dataset(source).versions()) == 1
    assert content(clone, version="kept").equals(expected)
    assert lance.dataset(clone, version="kept").count_rows("lot = 3") > 0


def test_what_a_branch_needs_stays_when_its_base_is_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fragmented("t.lance").create_branch("side")
    expected = content("t.lance/tree/side")
    lance.write_dataset(documents(5), "t.lance", mode="overwrite")
    # Without its reference, only the branch's own manifests say what it needs.
    os.rename("t.lance/_refs/branches", "branches")
    assert as_json("cleanup", tmp_path / "t.lance", "--older-than", "0s", cwd="/")["versions_removed"] == 2
    os.rename("branches", "t.lance/_refs/branches")
    assert content("t.lance/tree/side").equals(expected)


VICTIMS = {
    "data": lambda path: path / "data" / lance.dataset(path).get_fragments()[0].data_files()[0].path,
    "deletions": lambda path: max(files(path / "_deletions"), key=lambda file: file.stat().st_mtime_ns),
    "index": lambda path: index_files(path, "page_data.lance")[0],
    "sidecar": lambda path: next(VICTIMS["data"](path).with_suffix("").iterdir()),
}
DAMAGE = {"missing": os.unlink, "empty": lambda file: file.write_bytes(b"")}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", VICTIMS)
def test_nothing_goes_while_an_older_version_may_be_the_only_whole_one(victim, damage, path):
    write(documents(40).append_column("blob", lance.blob_array([b"x" * 70_000] * 40)), path).create_scalar_index(
        "lot", "BTREE"
    )
    command("compact", path)
    lance.dataset(path).delete("id = 5")
    DAMAGE[damage](file := VICTIMS[victim](path))
    before = files(path)
    assert file.name in command("cleanup", path, "--older-than", "0s", code=FAILURE)
    assert files(path) == before


def test_the_litter_of_crashed_writers_goes_once_it_is_a_week_old(path):
    fragmented(path).create_scalar_index("lot", "BTREE")
    index = index_files(path, "page_data.lance")[0].parent

    def litter(mark):
        names = [f"data/.tmp{mark}", f"_deletions/0-1-{mark}.arrow#1", f"_transactions/.tmp{mark}"]
        names += [f"_versions/{mark}.manifest#2", f"_versions/{mark}.manifest-{uuid.uuid4()}"]
        return [*(path / name for name in names), index / f".tmp{mark}"]

    # A young staged manifest is a sign of a catalogue.
    old, young, strangers = (
        litter(1),
        [file for file in litter(2) if ".manifest-" not in file.name],
        [path / "data/notes#1", path / ".tmp-of-an-editor"],
    )
    for file in old + young + strangers:
        file.write_text("x")
        os.utime(file, None if file in young else (0, 0))
    report = as_json("cleanup", path)
    assert (report["files_removed"], report["bytes_in_flight"]) == (len(old), len(young))
    assert not any(map(os.path.exists, old)) and all(map(os.path.exists, young + strangers))


@pytest.mark.parametrize("retention", [["--retain-versions", "1"], ["--older-than", "1ms"]], ids=["count", "age"])
def test_cleanups_at_once_all_succeed(retention, path):
    for row in range(120):
        lance.write_dataset(pa.table({"id": [row]}), path, mode="append" if row % 10 else "overwrite")
    for turn in range(4):
        twin = shutil.copytree(path, path.with_name(str(turn)))
        cleanups = [
            subprocess.Popen([BINARY, "cleanup", twin, *retention], stdout=subprocess.DEVNULL) for _ in range(4)
        ]
        assert [cleanup.wait() for cleanup in cleanups] == [0] * 4
        assert (len(content(twin)), len(files(twin / "data"))) == (10, 10)


@pytest.mark.parametrize("old", [10, 50])
def test_a_history_that_several_threads_read_expires_up_to_the_age_limit(path, old):
    def commit(count):
        for number in range(count):
            lance.write_dataset(documents(5, start=5 * number), path, mode="append" if number % 5 else "overwrite")

    commit(old)
    limit = time.time()
    time.sleep(4)
    commit(70 - old)

    report = as_json("cleanup", path, "--older-than", f"{int(1000 * (time.time() - limit))}ms", "--num-threads", 3)

    # The last of the old versions was replaced after the limit.
    assert (report["versions_removed"], report["versions_kept"]) == (old - 1, 71 - old)
    kept = [lance.dataset(path, version=version) for version in range(old, 71)]
    named = {file.path for each in kept for fragment in each.get_fragments() for file in fragment.data_files()}
    assert set(os.listdir(path / "data")) == named
