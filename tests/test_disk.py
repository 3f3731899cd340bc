"""Where `inspect` says that a table's bytes are."""

import lance
import lancepack
import pytest

from support import as_json, command, documents, files, fragmented, vintage, write


def parts(path, *options, directory=None):
    disk = as_json("inspect", path, *options)["disk"]
    assert sum(part["bytes"] for part in disk) == sum(files(directory or path).values())
    return {(part["kind"], part["name"]): part["bytes"] for part in disk}


def size(path):
    return sum(files(path).values())


def freed_by_cleanup(path):
    return as_json("cleanup", path, "--older-than", "0s")["bytes_freed"]


def test_rows_columns_indices_and_strays(path):
    ds = write(documents(dim=256), path)
    ds.create_scalar_index("lot", "BTREE")
    ds.drop_columns(["vector"])
    ds.delete("id % 4 = 0")
    data_bytes = size(path / "data")
    (path / "data" / "failed.lance").write_bytes(bytes(700))
    (path / "notes").mkdir(), (path / "notes" / "todo").write_bytes(bytes(11))
    found = parts(path)
    live, deleted, dropped = (found[kind, None] for kind in ("live_rows", "deleted_rows", "dropped_columns"))
    assert live + deleted + dropped == data_bytes + size(path / "_deletions")
    assert dropped == pytest.approx(2000 * 256 * 4, 0.02) and live == pytest.approx(0.75 * (data_bytes - dropped), 0.01)
    assert found["index", "lot_idx"] == size(path / "_indices")
    assert (found["orphans", None], found["other", "notes"]) == (700, 11)
    assert found["old_versions", None] == freed_by_cleanup(path)


def test_deleting_a_tag_frees_what_it_alone_keeps(path):
    ds = write(documents(), path)
    ds.insert(documents(300, 2000))
    ds.tags.create("first", 1), ds.tags.create("second", 2)
    ds.insert(documents(10), mode="overwrite")
    second = next(part for part in lancepack.inspect(path).disk if part.name == "second")
    assert second.shared_bytes == parts(path)["shared_by_references", None] > second.bytes > 0
    ds.tags.delete("second")
    assert freed_by_cleanup(path) == second.bytes
    first = parts(path)["tag", "first"]
    ds.tags.delete("first")
    assert freed_by_cleanup(path) == first > second.shared_bytes


def test_a_branch_has_its_own_files_and_those_that_it_keeps(path):
    ds = fragmented(path)
    ds.create_branch("a").insert(documents(100, 2000))
    ds.create_branch("a/b").insert(documents(200, 2000))
    found = parts(path)
    assert found["branch", "a/b"] == size(path / "tree/a/b")
    assert found["branch", "a"] == size(path / "tree/a") - size(path / "tree/a/b")
    old_bytes = size(path / "data") + size(path / "_deletions")
    command("compact", path)
    assert parts(path)["shared_by_references", None] > old_bytes and "branch a/b" in command("inspect", path)
    assert parts(path, "--branch", "a", directory=path / "tree/a")["live_rows", None] == size(path / "tree/a/data")


@pytest.mark.parametrize("is_tagged", [False, True])
def test_it_says_what_optimize_would_free(is_tagged, path):
    ds = write(documents(dim=256), path)
    ds.delete("id % 2 = 0")
    if is_tagged:
        ds.tags.create("kept", 2)
    ds.optimize.enable_auto_cleanup({"interval": 1000, "older_than_seconds": 0})
    foreseen, before = lancepack.inspect(path).optimize_would_free, size(path)
    assert foreseen.now_bytes == as_json("cleanup", path, "--dry-run")["bytes_freed"] > 0
    command("optimize", path)
    assert foreseen.later_bytes == (0 if is_tagged else pytest.approx(before - size(path) - foreseen.now_bytes, 0.05))


def test_a_damaged_old_version_is_no_obstacle(path):
    fragmented(path).tags.create("first", 1)
    lance.dataset(path).insert(documents(10), mode="overwrite")
    max((path / "_versions").glob("*.manifest")).write_bytes(b"garbage")
    assert parts(path)["tag", "first"] == len(b"garbage")


def test_a_balanced_table(path):
    assert parts(vintage("balanced-0.20.0", path))["sibling", None] == size(path / "_blobs")
