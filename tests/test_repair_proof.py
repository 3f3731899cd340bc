"""A repair acts on what the table proves, and calls everything else a loss."""

import os
import shutil
import time

import lance
import pyarrow as pa
import pytest
from test_repair import cut, data_file, refused, repaired

from support import (
    command,
    content,
    documents,
    files,
    ids,
    index_files,
    make_older,
    manifest,
    unchanged,
    vintage,
    write,
)


def die_before_the_manifest(path, change):
    kept = shutil.copytree(path / "_versions", path.with_name("versions"))
    change(lance.dataset(path))
    shutil.rmtree(path / "_versions")
    kept.rename(path / "_versions")


def append_in_a_power_cut(path):
    # The times of files are coarse, and they are what tells this writer from the one before.
    time.sleep(0.02)
    before = set(files(path / "_transactions"))
    lance.dataset(path).insert(documents(5, 100))
    cut(manifest(path), 0)
    for file in set(files(path / "_transactions")) - before:
        file.unlink()


@pytest.mark.parametrize("meanwhile", ["nothing", "a day", "a restore", "an append"])
def test_the_transaction_of_a_writer_that_died_is_not_committed(meanwhile, path):
    write(documents(60), path, 1).insert(documents(5, 60))
    die_before_the_manifest(path, lambda ds: ds.delete("id < 30"))
    match meanwhile:
        case "a day":
            make_older(path, days=1)
        case "a restore":
            lance.dataset(path, version=1).restore()
        case "an append":
            lance.dataset(path).insert(documents(5, 70))
    expected = content(path)
    append_in_a_power_cut(path)
    os.utime(manifest(path))
    refused(path)
    command("repair", path, "--accept-data-loss")
    assert content(path).equals(expected)


def test_a_file_of_a_rewrite_that_may_have_moved_rows_is_not_rebuilt(path):
    ds = write(documents(60), path, 2)
    backwards = lance.fragment.write_fragments(ds.to_table().sort_by([("id", "descending")]), path)
    group = lance.LanceOperation.RewriteGroup([each.metadata for each in ds.get_fragments()], backwards)
    lance.LanceDataset.commit(path, lance.LanceOperation.Rewrite([group], []), read_version=1).delete("id < 10")
    data_file(path).unlink()
    refused(path)


def test_an_added_column_leaves_the_metadata_of_the_schema(path):
    write(documents(60).replace_schema_metadata({"model": "e5"}), path).add_columns({"twice": "id * 2"})
    with unchanged(path):
        cut(manifest(path), 0)
        repaired(path)
    assert lance.dataset(path).schema.metadata == {b"model": b"e5"}


def test_an_overwrite_loses_its_metadata_and_keeps_its_managed_blobs(path):
    schema = pa.schema([("id", pa.int64()), lance.blob_field("blob")], metadata={"lance.blob.managed": "true"})
    blobs = lance.blob_array([os.urandom(100_000) for _ in range(4)])
    write(documents(60), path).insert(pa.table([pa.array(range(4)), blobs], schema=schema), mode="overwrite")
    with unchanged(path):
        cut(manifest(path), 0)
        assert "metadata" in refused(path)
        repaired(path, "--accept-data-loss")
        command("cleanup", path, "--older-than", "0s", "--delete-unverified")
        lance.dataset(path).cleanup_old_versions(retain_versions=1, delete_unverified=True)


def test_the_file_version_of_an_empty_overwrite_is_not_guessed(path):
    write(documents(60), path, data_storage_version="2.0")
    lance.write_dataset(documents(60)[:0], path, mode="overwrite", data_storage_version="2.2")
    cut(manifest(path), 0)
    assert "file version" in refused(path)


@pytest.mark.parametrize("share", [0.99, 0])
def test_a_text_index_keeps_its_stop_words_or_the_loss_is_named(share, path):
    table = pa.table({"id": range(600), "text": ["golf hotel"] * 600})
    write(table, path).create_scalar_index("text", "INVERTED", custom_stop_words=["golf"])
    (settings,) = index_files(path, "metadata.lance")
    cut(settings, share)
    if share:
        repaired(path)
        lance.dataset(path).insert(table[:50])
        command("index", path)
        assert [len(ids(lance.dataset(path), full_text_query=word)) for word in ("golf", "hotel")] == [0, 650]
    else:
        assert "stop words" in refused(path)


def test_rows_that_can_be_read_are_not_given_up(path):
    vintage("uneven-lancepack-0.1.0", path)
    command("repair", path)
    assert ids(lance.dataset(path)) == list(range(600))
    command("verify", path, "--deep")
