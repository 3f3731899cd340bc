"""Upkeep never makes damage final: what a repair needs stays, and `verify` names what is wrong."""

import os

import lance
import pytest

from support import (
    FAILURE,
    as_json,
    command,
    documents,
    files,
    ids,
    index_files,
    manifest,
    unchanged,
    untouched,
    versions,
    write,
)


def zero(file, start, end):
    stored = file.read_bytes()
    first, last = int(len(stored) * start), int(len(stored) * end)
    file.write_bytes(stored[:first] + bytes(last - first) + stored[last:])


@pytest.mark.parametrize("arguments", ["optimize", "compact", "index", "maintain", "cleanup --older-than 0s", "purge"])
def test_nothing_is_committed_or_removed_over_a_lost_newest_manifest(arguments, path):
    (ds := write(documents(60), path)).create_scalar_index("lot", "BTREE")
    ds.insert(documents(5, 60))
    ds.insert(documents(5, 65))
    manifest(path).unlink()
    with untouched(path):
        assert "repair" in command(*arguments.split(), path, code=FAILURE)
    command("repair", path)
    assert ids(lance.dataset(path)) == list(range(70))


def test_a_manifest_that_starts_with_zeros_is_damaged_and_its_indices_come_back(path):
    (ds := write(documents(60), path)).create_scalar_index("lot", "BTREE")
    ds.insert(documents(5, 60))
    zero(manifest(path), 0, 0.1)
    command("verify", path, code=FAILURE)
    with untouched(path):
        command("cleanup", path, "--older-than", "0s", "--delete-unverified", code=FAILURE)
    command("repair", path)
    assert [index.name for index in lance.dataset(path).describe_indices()] == ["lot_idx"]


@pytest.mark.parametrize("copies", [1, 2])
def test_the_last_whole_copy_of_rows_stays_until_a_repair_has_used_it(copies, path):
    write(documents(6000).select(["id", "text"]), path)
    with unchanged(path):
        command("compact", path)
        zero(path / "data" / lance.dataset(path).get_fragments()[0].data_files()[0].path, 0.5, 0.75)
        if copies == 2:
            command("compact", path, "--force-rewrite")
        with untouched(path):
            assert "repair" in command("cleanup", path, "--older-than", "0s", code=FAILURE)
        command("repair", path)
        command("cleanup", path, "--older-than", "0s")
    assert len(versions(path)) == 1


def test_a_copy_is_decoded_by_one_cleanup_alone(path):
    write(documents(6000).select(["id", "text"]), path)
    command("optimize", path, "--older-than", "0s")
    (file,) = files(path / "data")
    zero(file, 0.5, 0.75)
    lance.dataset(path).insert(documents(5, 6000).select(["id", "text"]))
    assert as_json("cleanup", path, "--older-than", "0s")["versions_removed"] == 1


@pytest.mark.parametrize("pattern", ["_refs/tags/*", "_refs/branches/*", "first manifest", "first data"])
def test_verify_names_what_is_wrong_with_a_tag_or_a_branch(pattern, path):
    ds = write(documents(60), path, 1)
    ds.tags.create("release", 1)
    (first,) = files(path / "data")
    ds.insert(documents(5), mode="overwrite")
    ds.create_branch("release")
    command("verify", path)
    if pattern.startswith("first"):
        (first if pattern == "first data" else manifest(path, 1)).unlink()
    else:
        os.truncate(next(path.glob(pattern)), 7)
    assert "release" in command("verify", path, code=FAILURE)


@pytest.mark.parametrize("name", ["index", "optimize", "maintain"])
@pytest.mark.parametrize("damaged", ["*tokens.lance", "bitmap*", "auxiliary.idx"])
def test_a_damaged_index_keeps_new_rows_from_no_other(damaged, name, path):
    ds = write(documents(600), path, 1)
    ds.create_scalar_index("lot", "BITMAP")
    ds.create_scalar_index("text", "INVERTED")
    ds.create_index("vector", "IVF_FLAT", num_partitions=2)
    (file,) = index_files(path, damaged)
    ds.insert(documents(400, 600))
    file.unlink()
    assert "repair" in command(name, path, code=FAILURE)
    indices = lance.dataset(path).describe_indices()
    whole = [index for index in indices if file.parent.name not in [segment.uuid for segment in index.segments]]
    assert [index.num_rows_indexed for index in whole] == [1000, 1000]


def test_a_flipped_bit_in_the_schema_of_an_index_file_is_that_files_damage(path):
    write(documents(), path).create_scalar_index("id", "BTREE")
    (file,) = index_files(path, "page_lookup.lance")
    file.write_bytes(file.read_bytes().replace(b"int64", b"int6<", 1))
    os.utime(file, (0, 0))
    assert file.name in command("verify", path, code=FAILURE)
    command("repair", path)
    command("verify", path, "--deep")
