"""No command removes a file that a shallow clone near its table reads."""

import os

import lance
import lancedb
import lancepack
import pytest

from support import (
    FAILURE,
    as_json,
    command,
    documents,
    files,
    make_older,
    manifest,
    unchanged,
    untouched,
    versions,
    write,
)


def cloned(source, clone):
    """The clone alone needs the source's first data files and its index."""
    ds = write(documents(60), source, 2)
    ds.create_scalar_index("lot", "BTREE")
    ds.delete("id = 3")
    ds.shallow_clone(str(clone), ds.version)
    ds.insert(documents(5, 60), mode="overwrite")
    make_older(source)


@pytest.mark.parametrize("place", ["b.lance", "team/user/b", ".hidden/b", "a.lance/copies/b", "a.lance/data/b.lance"])
@pytest.mark.parametrize("name", ["optimize", "cleanup", "maintain"])
def test_a_clone_keeps_its_files(name, place, tmp_path):
    cloned(source := tmp_path / "a.lance", clone := tmp_path / place)
    with unchanged(clone):
        command(name, source, "--older-than", "7d")
    assert len(versions(source)) == 1
    assert lance.dataset(clone).count_rows("lot = 3") == lance.dataset(clone).to_table()["lot"].to_pylist().count(3)


def test_the_files_go_once_the_clone_has_its_own(tmp_path):
    cloned(source := tmp_path / "a.lance", clone := tmp_path / "b.lance")
    assert lancepack.cleanup(source).kept_for_clones == [str(clone)]
    lance.dataset(clone).insert(documents(5), mode="overwrite")
    command("cleanup", clone, "--older-than", "0s")
    assert lancepack.cleanup(source).kept_for_clones == [] and len(files(source / "data")) == 1


def test_a_clone_of_a_clone_and_one_that_lancedb_made(tmp_path):
    database = lancedb.connect(tmp_path)
    table = database.create_table("a", documents(60))
    database.clone_table("b", str(tmp_path / "a.lance"))
    lance.dataset(tmp_path / "b.lance").shallow_clone(str(last := tmp_path / "c.lance"), 1)
    table.add(documents(5, 60), mode="overwrite")
    with unchanged(tmp_path / "b.lance"):
        command("optimize", tmp_path / "a.lance", "--older-than", "0s")
    database.drop_table("b")
    make_older(tmp_path / "a.lance")
    with unchanged(last):
        command("cleanup", tmp_path / "a.lance")


@pytest.mark.parametrize("name", ["cleanup", "purge"])
def test_a_clone_that_cannot_be_read_stops_the_removal(name, tmp_path):
    cloned(source := tmp_path / "a.lance", clone := tmp_path / "b.lance")
    os.truncate(manifest(clone), 0)
    with untouched(source):
        assert str(clone) in command(name, source, code=FAILURE)
    command(name, source, "--assume-no-clones")
    assert len(files(source / "data")) == 1


def test_neighbours_are_not_read_while_there_is_nothing_to_remove(tmp_path):
    write(documents(60), source := tmp_path / "a.lance").insert(documents(5, 60))
    write(documents(60), other := tmp_path / "b.lance")
    os.truncate(manifest(other), 0)
    assert as_json("cleanup", source, "--older-than", "0s")["versions_removed"] == 1
