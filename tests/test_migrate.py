"""Migrations, blobs and balanced tables."""

import contextlib
import os
import time

import lance
import numpy as np
import pyarrow as pa
import pytest

from support import (
    CONFLICT,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    content,
    documents,
    files,
    fragments,
    ids,
    results_of,
    unchanged,
    unindexed_rows,
    vintage,
    write,
)

BALANCED = "balanced-0.20.0"
PAYLOADS = [None if n is None else np.random.default_rng(n).bytes(n) for n in [9, None, 0, 70_000, 5_000_000, 300] * 2]
OLD_BLOB = pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"})


def versions(path):
    found = [file for fragment in lance.dataset(path).get_fragments() for file in fragment.data_files()]
    return {f"{file.file_major_version}.{file.file_minor_version}" for file in found}


def old_blobs(start=0):
    return pa.table([range(start, start + 12), PAYLOADS], schema=pa.schema([("id", pa.int64()), OLD_BLOB]))


def new_blobs(values):
    schema = pa.schema([("id", pa.int64()), lance.blob_field("blob")])
    return pa.table([range(len(values)), lance.blob_array(values)], schema=schema)


def payloads(path):
    return content(path)["blob"].to_pylist()


@pytest.mark.parametrize("target", ["2.0", "2.1", "stable"])
@pytest.mark.parametrize("source", ["legacy", "2.0", "2.1", "2.2"])
def test_every_direction_keeps_rows_row_ids_indices_and_tags(source, target, path):
    ds = write(documents().drop_columns("lot"), path, data_storage_version=source, enable_stable_row_ids=True)
    ds.create_scalar_index("id", "BTREE")
    ds.tags.create("before", ds.version)
    ds.delete("id % 3 = 0")
    with unchanged(path):
        command("migrate", path, "--data-storage-version", target, "--verify")
    ds = lance.dataset(path)
    assert versions(path) == {ds.data_storage_version} == {target.replace("stable", "2.2")}
    assert (unindexed_rows(path), ids(ds, filter="id < 3")) == (0, [1, 2])
    ds.checkout_version("before").restore()
    assert len(content(path)) == 2000


@pytest.mark.parametrize("name", ["legacy-0.8.21", "legacy-0.12.3", "plain-0.20.0", "plain-0.38.2"])
@pytest.mark.parametrize("options", [[], ["--data-storage-version", "2.2"]], ids=["compact", "migrate"])
def test_tables_of_older_releases(name, options, path):
    def ask(ds):
        return ids(ds, nearest={"column": "vector", "q": np.full(16, 0.5), "k": 20}), ids(ds, filter="id > 900")

    expected, rows = ask(lance.dataset(vintage(name, path))), content(path).to_pylist()
    command("compact", path, "--verify", *options)
    assert (fragments(path), unindexed_rows(path), ask(lance.dataset(path))) == (1, 0, expected)
    assert content(path).to_pylist() == rows
    command("verify", path, "--deep")


@pytest.mark.parametrize(
    "source, table", [("legacy", documents), ("2.0", documents), ("2.1", lambda _, start: old_blobs(start))]
)
def test_a_handle_from_before_the_migration_fails_cleanly_or_lands_readable(source, table, path):
    stale = write(table(100, 0), path, data_storage_version=source)
    command("migrate", path, "--data-storage-version", "2.2")
    rows = len(content(path))
    with contextlib.suppress(OSError, ValueError):
        stale.insert(table(12, 1000))
        rows += 12
    assert len(content(path)) == rows
    with unchanged(path):
        command("migrate", path, "--data-storage-version", "2.2")
    assert versions(path) == {"2.2"}


def test_refusals_change_nothing(path):
    write(pa.table({"id": range(4), "point": [{"x": 1}, None] * 2}), path, 2)
    before = files(path)
    assert "point" in command("migrate", path, "--data-storage-version", "2.0", code=UNSUPPORTED)
    assert "2.2" in command("migrate", path, "--data-storage-version", "legacy", code=UNSUPPORTED)
    for option in (["--max-source-fragments", 1], ["--excluded-fragment-ids", 1]):
        assert "behind" in command("migrate", path, "--data-storage-version", "2.1", *option, code=USAGE)
    assert files(path) == before


def test_a_part_is_refused_and_the_whole_takes_in_later_appends(path):
    write(documents(), path, data_storage_version="2.0").create_scalar_index("lot", "BITMAP")
    results = results_of(path, "--data-storage-version", "2.2", "--target-rows-per-fragment", 400)
    assert "stay usable" in command("commit", path, *results[1:], code=USAGE)
    lance.dataset(path).insert(documents(10, 2000))
    lance.dataset(path).delete("id < 450")
    with unchanged(path):
        command("commit", path, *results)
    assert versions(path) == {"2.2"} and as_json("commit", path, *results)["commits"] == []


def test_a_result_from_before_a_migration_does_not_split_the_table_again(path):
    lance.write_dataset(documents().schema.empty_table(), path, data_storage_version="2.0")
    write(documents(), path, 2, mode="append", data_storage_version="2.2")
    in_old_version = results_of(path)
    command("migrate", path, "--data-storage-version", "2.2", "--target-rows-per-fragment", 1000)
    command("commit", path, *in_old_version, code=CONFLICT)
    assert (versions(path), fragments(path)) == ({"2.2"}, 2)


def test_an_empty_table_only_changes_its_default(path):
    lance.write_dataset(documents().schema.empty_table(), path, data_storage_version="2.0")
    command("commit", path, *results_of(path, "--data-storage-version", "2.2"))
    assert lance.dataset(path).data_storage_version == "2.2"


@pytest.mark.parametrize("target", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("source", ["2.0", "2.1"])
def test_blobs_keep_null_and_empty_apart(source, target, path):
    write(old_blobs(), path, 3, data_storage_version=source).delete("id = 3")
    expected = payloads(path)
    command("compact", path, "--data-storage-version", target, "--verify")
    command("cleanup", path, "--older-than", "0s")
    assert payloads(path) == expected and fragments(path) == 1


@pytest.mark.parametrize("age_days, links", [(0, 2), (30, 1)])
def test_new_sidecars_look_recent_and_old_ones_keep_their_age(age_days, links, path):
    write(new_blobs(PAYLOADS), path, 3)
    written = int(time.time()) - age_days * 86_400
    for file in (before := files(path)):
        os.utime(file, (written, written))
    command("compact", path, "--verify")
    large = [file.stat() for file, size in files(path).items() if size == 5_000_000 and file not in before]
    assert len(large) == 2 and all(stat.st_nlink == links and stat.st_mtime > time.time() - 3600 for stat in large)
    assert all(file.stat().st_mtime == written for file in before if file.suffix == ".blob")
    command("cleanup", path, "--older-than", "0s")
    assert payloads(path) == PAYLOADS and sum(files(path).values()) < 10_300_000
    assert "blob" in command("migrate", path, "--data-storage-version", "2.1", code=UNSUPPORTED)


def test_external_blobs_stay_references(path, tmp_path):
    (outside := tmp_path / "outside.bin").write_bytes(b"far away")
    write(new_blobs([outside.as_uri(), b"near"] * 2), path, 2, allow_external_blob_outside_bases=True)
    command("compact", path, "--verify")
    outside.write_bytes(b"FAR AWAY")
    assert payloads(path) == [b"FAR AWAY", b"near"] * 2


def test_managed_blobs_survive_compaction_and_cleanup(path):
    table = new_blobs(PAYLOADS).replace_schema_metadata({"lance.blob.managed": "true"})
    write(table, path, 3).delete("id = 4")
    expected = payloads(path)
    command("compact", path, "--verify")
    command("cleanup", path, "--older-than", "0s")
    assert payloads(path) == expected and fragments(path) == 1
    command("verify", path)


@pytest.mark.parametrize("container", ["struct", "list"])
def test_nested_blobs(container, path):
    blobs, field = lance.blob_array(PAYLOADS), lance.blob_field("blob")
    nested = {
        "struct": lambda: pa.StructArray.from_arrays(
            [blobs, pa.array(range(12))], fields=[field, pa.field("n", pa.int64())]
        ),
        "list": lambda: pa.ListArray.from_arrays([0, 0, *range(2, 13)], blobs, type=pa.list_(field)),
    }[container]()
    write(pa.table({"id": range(12), "nested": nested}), path, 3).delete("id = 3")
    with unchanged(path):
        command("compact", path, "--verify")
        command("cleanup", path, "--older-than", "0s")
    assert fragments(path) == 1


def test_a_blob_larger_than_the_memory_limit(path):
    huge = np.random.default_rng(0).bytes(1 << 20) * 200
    write(pa.table([[0, 1], [huge, b"small"]], schema=old_blobs().schema), path, 2, data_storage_version="2.1")
    command("migrate", path, "--data-storage-version", "2.2", "--memory-limit", "96MiB", "--verify", "--no-fsync")
    assert payloads(path) == [huge, b"small"]


@pytest.mark.parametrize("link_dropped", [False, True])
@pytest.mark.parametrize(
    "args, code, says",
    [
        (["inspect"], 0, "migrate"),
        (["verify", "--deep"], 0, "no damage"),
        (["take", "--offsets", "1", "--columns", "blob"], 0, b"2,2,2,".hex()),
        (["compact"], 0, "Rewrote"),
        (["compact", "--storage", "sibling"], 0, "sibling"),
        (["compact", "--storage", "all", "--verify"], 0, "sibling"),
        (["compact", "--dry-run"], 0, "1 task"),
        (["compact", "--storage", "all", "--dry-run"], UNSUPPORTED, "use `lancepack compact`"),
        (["plan", "--out", "tasks"], 0, "1 task"),
        (["plan", "--storage", "sibling", "--out", "tasks"], UNSUPPORTED, "use `lancepack compact`"),
        (["migrate", "--data-storage-version", "2.0"], 0, "Rewrote"),
        (["migrate", "--data-storage-version", "2.2", "--storage", "sibling"], UNSUPPORTED, "folds it in"),
        (["cleanup", "--older-than", "0s"], 0, "Removed"),
        (["maintain", "--retain-versions", "1"], 0, "status=changed"),
    ],
)
def test_every_operation_on_a_balanced_table(args, code, says, link_dropped, path, tmp_path):
    vintage(BALANCED, path)
    if link_dropped:
        lance.dataset(path).delete("id = 999")
    assert says in command(args[0], path, *args[1:], code=code, cwd=tmp_path)
    command("commit", path, *results_of(path, "--data-storage-version", "2.2"))
    live = [i for i in range(1000 - link_dropped) if i % 4 != 1]
    assert payloads(path) == [b"%d," % i * (1 + i % 50) for i in live]


def test_rows_that_current_lance_wrote_keep_their_own_blobs(path):
    ds = lance.dataset(vintage(BALANCED, path))
    ds.insert(pa.table({"id": [1000], "text": ["new"], "blob": [b"own"]}, schema=ds.schema))
    ds.update({"text": "'edited'"}, where="id = 2")
    command("compact", path)
    command("migrate", path, "--data-storage-version", "2.2")
    found = payloads(path)
    assert (found[1], found[-1]) == (b"2,2,2,", b"own")


def test_a_lost_link_is_refused_with_the_reason(path):
    ds = lance.dataset(vintage(BALANCED, path))
    ds.delete("id = 0")
    for version in range(1, ds.version):
        (path / "_versions" / f"{version}.manifest").unlink()
    assert "cleaned up" in command("migrate", path, "--data-storage-version", "2.2", code=UNSUPPORTED)


@pytest.mark.parametrize("version", ["2.0", "2.1"])
def test_a_packed_struct_with_text_is_not_copied_into_a_version_that_cannot_read_it(version, path):
    source = documents(20_000)
    members = pa.StructArray.from_arrays([source[name].combine_chunks() for name in ("id", "text")], ["n", "text"])
    schema = pa.schema([("id", pa.int64()), pa.field("pair", members.type, metadata={"packed": "true"})])
    lance.write_dataset(pa.table([source["id"], members], schema=schema), path, data_storage_version="2.2")
    with unchanged(path):
        assert "cannot hold" in command("migrate", path, "--data-storage-version", version, code=UNSUPPORTED)
