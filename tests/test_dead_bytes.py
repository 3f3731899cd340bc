"""Dead data is counted in bytes, and is freed unless a tag or a branch would keep it anyway."""

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest

from support import USAGE, as_json, command, documents, files, fragments, ids, unchanged, untouched, write

MIB = 1 << 20


def size(path):
    return sum(files(path).values())


def disk(path):
    return {part["kind"]: part["bytes"] for part in as_json("inspect", path)["disk"]}


def noise(lengths):
    rng = np.random.default_rng(0)
    return [rng.bytes(int(length)) for length in lengths]


def images(rows, start=0):
    return pa.table({"id": range(start, start + rows), "image": noise([4096] * rows)})


def clips(lengths, kind):
    values = noise(lengths)
    field, array = {
        "bytes": lambda: (pa.field("clip", pa.large_binary()), values),
        "list": lambda: (pa.field("clip", pa.list_(pa.uint8())), [np.frombuffer(each, np.uint8) for each in values]),
        "old blob": lambda: (pa.field("clip", pa.large_binary(), metadata={"lance-encoding:blob": "true"}), values),
    }.get(kind, lambda: (lance.blob_field("clip"), lance.blob_array(values)))()
    schema = pa.schema([("id", pa.int64()), field], {"lance.blob.managed": "true"} if kind == "managed" else None)
    return pa.table([range(len(values)), array], schema=schema)


KINDS = [(kind, version) for kind in ("bytes", "list", "old blob") for version in ("2.0", "2.1")]
KINDS += [("blob", "2.2"), ("managed", "2.2")]


@pytest.mark.parametrize("kind, version", KINDS)
def test_a_few_rows_with_most_of_the_bytes(kind, version, path):
    table = clips(np.where(np.arange(200) % 20 == 0, MIB, 5000), kind)
    lance.write_dataset(table, path, data_storage_version=version).delete("id % 20 = 0")
    assert 9 * MIB < disk(path)["deleted_rows"] < 12 * MIB and disk(path)["live_rows"] < 2 * MIB
    with unchanged(path):
        command("optimize", path, "--older-than", "0s")
    assert size(path) < 2 * MIB


def test_a_few_short_rows_are_left(path):
    lance.write_dataset(clips(np.where(np.arange(200) % 20 == 0, 50, 50_000), "bytes"), path).delete("id % 20 = 0")
    with untouched(path):
        command("optimize", path)


def test_managed_blobs_that_an_earlier_compaction_left_are_freed_without_ending_history(path):
    ds = lance.write_dataset(clips([100_000] * 100, "managed"), path)
    ds.delete("id % 10 != 0")
    ds.optimize.compact_files()
    assert disk(path)["deleted_rows"] > 8 * MIB
    assert as_json("compact", path, "--dry-run")["tasks"][0]["reasons"] == ["dead_blobs"]
    with unchanged(path), unchanged(path, version=1):
        command("optimize", path)
    command("cleanup", path, "--older-than", "0s")
    assert size(path) < 1.1 * MIB and not as_json("compact", path, "--dry-run")["tasks"]


@pytest.mark.parametrize("kind", ["tag", "branch"])
def test_optimize_leaves_pinned_files_until_reads_gain(kind, path):
    ds = write(images(2400), path, 8)
    ds.tags.create("epoch", 1) if kind == "tag" else ds.create_branch("epoch")
    ds.delete("id % 5 = 0")
    with untouched(path):
        (pinned,) = lancepack.optimize(path).compaction.pinned
        assert f'{kind} "epoch"' in command("optimize", path, "--dry-run")
        assert as_json("inspect", path)["next_command"] is None
    assert (pinned.reference, pinned.fragments) == (f'{kind} "epoch"', 8) and 1.8 * MIB < pinned.dead_bytes < 2 * MIB
    ds.delete("id < 150")
    assert lancepack.optimize(path).compaction.fragments_removed == 1
    command("compact", path)
    assert fragments(path) == 1


def test_small_pinned_fragments_merge(path):
    write(documents(), path, 20).tags.create("epoch", 1)
    command("optimize", path)
    assert fragments(path) == 1


def test_rounds_of_ingest_filter_and_tag_take_no_more_disk_than_without_upkeep(tmp_path):
    for name in ("kept up", "left alone"):
        for turn in range(8):
            ds = write(images(1200, 1200 * turn), tmp_path / name, 4, mode="append")
            ds.delete(f"id % 25 = {turn}")
            ds.tags.create(f"run-{turn}", ds.version)
            if name == "kept up":
                command("optimize", tmp_path / name, "--older-than", "0s")
    assert size(tmp_path / "kept up") <= size(tmp_path / "left alone")


def test_a_tag_or_a_number_names_the_version_to_read(path):
    ds = write(documents(), path)
    ds.tags.create("epoch", 1)
    ds.delete("id < 1000")
    command("compact", path)
    at_tag = lance.dataset(path, version="epoch")
    for version in ("epoch", 1):
        assert as_json("inspect", path, "--version", version)["rows"] == 2000
        assert as_json("take", path, "--version", version, "--offsets", 3, "--columns", "id") == [{"id": 3}]
        assert lancepack.take(path, [3], ["id"], version=version)["id"].to_pylist() == [3]
    assert (lancepack.inspect(at_tag).rows, lancepack.inspect(path).rows) == (2000, 1000)
    assert "epock" in command("inspect", path, "--version", "epock", code=USAGE)
    assert "99" in command("verify", path, "--version", 99, code=USAGE)
    assert lancepack.verify(at_tag, deep=True)
    (path / "data" / at_tag.get_fragments()[0].data_files()[0].path).write_bytes(b"")
    assert not lancepack.verify(at_tag)
    ds.tags.delete("epoch")
    assert lancepack.verify(path) and not lancepack.verify(path, version=1)
    assert ids(lance.dataset(path)) == list(range(1000, 2000))


def test_advice_folds_column_files_and_does_not_undo_the_tiers(path):
    ds = write(images(2000), path, 2)
    command("optimize", path)
    assert fragments(path) == 2 and as_json("inspect", path)["next_command"] is None
    for number in range(12):
        ds.add_columns({f"feature{number}": f"id * {number}"})
    assert "--max-data-files-per-fragment" in command("inspect", path)
