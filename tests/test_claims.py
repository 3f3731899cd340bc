"""A cleanup or a purge leaves alone what a reader, a slow writer or a new tag relies on."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import lance
import lancedb
import pytest

from support import FAILURE, UNSUPPORTED, as_json, command, documents, files, ids, make_older, versions, write


def holding_up(meanwhile):
    """A `commit_lock` that runs `meanwhile` between the writer's transaction file and its manifest."""
    turns = iter([meanwhile])

    @contextmanager
    def lock(version):
        # pylance cannot be entered again on its own thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(next(turns, lambda: None)).result()
        yield

    return lock


def test_a_version_ages_from_when_it_was_replaced(path):
    write(documents(60), path).insert(documents(5, 60))
    make_older(path)
    lance.dataset(path).delete("id > 0")
    command("optimize", path)
    assert versions(path)[0] == 2 and lance.dataset(path, 2).to_table().num_rows == 65


def test_a_slow_append_does_not_commit_into_a_number_that_a_purge_has_freed(path):
    write(documents(60), path, 2).delete("id % 10 = 0")

    def purge():
        assert "nothing was changed" in command("purge", path, code=FAILURE)

    lance.write_dataset(documents(5, 60), path, mode="append", commit_lock=holding_up(purge))
    assert ids(lance.dataset(path), filter="id >= 59") == list(range(59, 65))


def test_a_slow_restore_finds_its_files(path):
    write(documents(60), path, 2).insert(documents(5, 60), mode="overwrite")
    make_older(path)

    def cleanup():
        assert as_json("cleanup", path)["kept_for_writes"] == [1]

    lance.dataset(path, version=1, commit_lock=holding_up(cleanup)).restore()
    assert ids(lance.dataset(path)) == list(range(60))


def test_a_writer_that_died_holds_versions_for_an_hour(path):
    write(documents(60), path).insert(documents(5, 60))
    (theirs,) = path.glob("_transactions/1-*")
    shutil.copy(theirs, dead := theirs.with_name("1-6ed98eb3-d04d-482a-9467-2d7e6435bc3e.txn"))
    assert as_json("cleanup", path, "--older-than", "0s")["kept_for_writes"] == [1]
    os.utime(dead, (time.time() - 3700,) * 2)
    assert as_json("cleanup", path, "--older-than", "0s")["versions_removed"] == 1


def test_the_catalogue_of_a_database_keeps_its_versions(tmp_path):
    database = lancedb.connect_namespace("dir", {"root": str(tmp_path)})
    for name in "abc":
        database.create_namespace([name])
        database.create_table("docs", documents(5), namespace_path=[name])
    before = set(files(catalogue := tmp_path / "__manifest"))
    command("maintain", tmp_path, "--older-than", "0s")
    for arguments in (["cleanup", "--older-than", "0s"], ["purge"]):
        assert "catalogue" in command(*arguments, catalogue, code=UNSUPPORTED)
    command("optimize", catalogue, "--older-than", "0s")
    assert before <= set(files(catalogue))
    database.create_namespace(["d"])
    assert "d" in lancedb.connect_namespace("dir", {"root": str(tmp_path)}).list_namespaces().namespaces


@pytest.mark.parametrize("place", ["data/inner.lance", "_indices/inner", "archive/inner.lance"])
def test_a_table_inside_another_keeps_its_files(place, path):
    write(documents(60), path)
    write(documents(60), inner := path / place).delete("id = 1")
    make_older(path)
    before = files(inner)
    command("cleanup", path, "--delete-unverified")
    assert files(inner) == before
