"""pylance reads, and goes on writing, what we compact."""

import decimal

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from workloads import prose, vectors

from support import (
    FAILURE,
    USAGE,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    fragments,
    order,
    results_of,
    unchanged,
    write,
)


def every_kernel(rows, nulls):
    """Enough rows of each shape of column for its pages to take a fast path."""
    rng = np.random.default_rng(1)

    def some_null(values, kind=None):
        values = pa.array(values, kind)
        return pa.compute.if_else(rng.random(rows) < nulls, pa.scalar(None, values.type), values)

    lengths = rng.integers(0, 4, rows)
    items = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()].astype("int32"), prose(rng, int(lengths.sum()), 2))
    columns = {
        "flat": some_null(rng.random(rows)),
        "half": some_null(rng.random(rows).astype("float32")),
        "packed": some_null(rng.integers(0, 1000, rows)),
        "narrow": some_null(rng.integers(0, 100, rows).astype("uint8")),
        "negative": some_null(rng.integers(-500, 500, rows).astype("int16")),
        "runs": some_null(np.arange(rows, dtype="int32") // 300),
        "few": some_null(rng.integers(0, 7, rows) * 10**15),
        "constant": some_null(np.full(rows, 7)),
        "instant": some_null(rng.integers(0, 10**15, rows), pa.timestamp("us", "UTC")),
        "flag": some_null(rng.random(rows) < 0.5),
        "money": some_null([decimal.Decimal(int(n)) / 100 for n in rng.integers(0, 10**9, rows)]),
        "category": some_null(rng.choice(["red", "green", "", "blå"], rows)),
        "short": some_null(prose(rng, rows, 6)),
        "long": some_null(prose(rng, rows, 70), pa.large_string()),
        "noise": some_null([rng.bytes(int(n)) for n in rng.integers(0, 30, rows)]),
        "picture": some_null([rng.bytes(int(n)) for n in rng.integers(0, 900, rows)]),
        "small_vector": some_null(vectors(rng, rows, 32)),
        "vector": some_null(vectors(rng, rows, 128)),
        "list": some_null(items),
        "struct": pa.StructArray.from_arrays([some_null(vectors(rng, rows, 64)), prose(rng, rows, 3)], ["v", "name"]),
    }
    return pa.table({"id": np.arange(rows), **columns})


@pytest.mark.parametrize("nulls", [0, 0.1])
@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_pylance_reads_every_kernel(version, nulls, path):
    write(every_kernel(30_000, nulls), path, 3, data_storage_version=version).delete("id % 7 = 0 AND id < 20000")
    with unchanged(path):
        paths = as_json("compact", path, "--verify")["paths"]
    assert paths["splice"] > 0 if version == "2.0" else paths["splice"] > 4 * paths["reencode"] and paths["repack"] > 0
    ds, picks = lance.dataset(path), np.random.default_rng(2).integers(0, 27_000, 100)
    assert fragments(path) == 1 and ds.take(picks).equals(ds.to_table().take(picks))
    command("verify", path, "--deep")
    assert as_json("compact", path)["commits"] == []
    ds.insert(ds.head(3))
    ds.optimize.compact_files()
    assert fragments(path) == 1


@pytest.mark.parametrize(("dimensions", "text_columns", "pages"), [(2048, 1, 1), (8, 1, 3), (2048, 4, 3)])
def test_compressed_strings_are_merged_where_they_are_little_of_the_work(dimensions, text_columns, pages, path):
    rng, rows = np.random.default_rng(1), 12_000
    texts = {f"text{number}": prose(rng, rows, 20) for number in range(text_columns)}
    write(pa.table({**texts, "id": np.arange(rows), "vector": vectors(rng, rows, dimensions)}), path, 3).delete(
        "id % 9 = 0"
    )
    with unchanged(path):
        command("compact", path, "--verify")
    (file,) = lance.dataset(path).get_fragments()[0].data_files()
    assert len(LanceFileReader(str(path / "data" / file.path)).metadata().columns[0].pages) == pages


def evolved(path):
    ds = write(documents(), path)
    ds.add_columns({"twice": "id * 2"})
    ds.drop_columns(["vector"])
    ds.alter_columns({"path": "text", "name": "body"}, {"path": "lot", "data_type": pa.int64()})
    ds.add_columns(pa.field("later", pa.list_(pa.string())))
    ds.insert(pa.table({"body": ["two columns"], "id": [10**6]}))


def updated_with_stable_ids(path):
    ds = fragmented(path, enable_stable_row_ids=True)
    ds.update({"text": "'edited'"}, where="id % 11 = 0")
    ds.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(documents(400, 1800))


def inline_deletions(path):
    ds = write(documents(), path)
    ds.update_config({"lance.deletions.inline_max_bytes": "65536"})
    ds.delete("id % 3 = 0")


def null_structs_in_a_newer_file(path):
    write(pa.table({"id": [0, 1], "point": [{"x": 0}, {"x": 1}]}), path, 2, data_storage_version="2.0")
    newer = pa.table({"id": [2, 3], "point": [None, {"x": 3}]})
    lance.write_dataset(newer, path, mode="append", data_storage_version="2.2")


def struct_with_a_later_child(path):
    ds = write(pa.table({"id": range(6), "point": [{"x": 1}, None] * 3}), path, 2)
    ds.add_columns(pa.field("point", pa.struct([("y", pa.string())])))
    ds.insert(pa.table({"id": [6], "point": [{"x": 2, "y": "new"}]}))


SHAPES = {
    "legacy": lambda path: write(documents().drop_columns("lot"), path, data_storage_version="legacy"),
    "old_names": lambda path: fragmented(path, enable_v2_manifest_paths=False),
    "clone": lambda path: fragmented(f"{path}-source").shallow_clone(str(path), 2),
    **{
        shape.__name__: shape
        for shape in (
            evolved,
            updated_with_stable_ids,
            inline_deletions,
            null_structs_in_a_newer_file,
            struct_with_a_later_child,
        )
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_fragments_as_they_come(shape, path):
    SHAPES[shape](path)
    before = order(path)
    with unchanged(path):
        command("compact", path, "--verify")
    assert (fragments(path), order(path)) == (1, before)


@pytest.mark.parametrize("name", ["with space", "hash#tag", "per%20cent", "100%", "ünï/"])
def test_paths_as_people_type_them(name, tmp_path):
    fragmented(tmp_path / "plain")
    (tmp_path / "plain").rename(tmp_path / name)
    assert as_json("compact", f"./{name}", "--memory-limit", "1 gb", cwd=tmp_path)["after"]["fragments"] == 1
    (tmp_path / name).rename(tmp_path / "plain")
    assert len(content(tmp_path / "plain")) == 1666


def test_limits_and_exclusions(path):
    write(documents(), path, 10)
    planned = lambda *options: [task["fragments"] for task in as_json("compact", path, "--dry-run", *options)["tasks"]]  # noqa: E731
    assert planned("--max-source-fragments", 3) == planned("--max-source-rows", 700) == [[0, 1, 2]]
    assert planned("--excluded-fragment-ids", "2, 8") == [[0, 1], [3, 4, 5, 6, 7]]
    assert len(planned("--max-bytes-per-file", "80kB")) > 1
    lance.dataset(path).update_config({"lance.compaction.target_rows_per_fragment": "many"})
    assert "lance.compaction.target_rows_per_fragment" in command("compact", path, code=USAGE)


def test_order_holds_in_every_version_with_batches_out_of_order(path):
    write(documents(4000), path, 20).create_scalar_index("lot", "BTREE")
    lance.dataset(path).delete("id % 9 = 0")
    results = results_of(path, "--preserve-order", "--target-rows-per-fragment", 800)
    assert len(results) >= 4
    for turn, result in enumerate([results[2], results[0], *results[:2:-1], results[1]]):
        lance.dataset(path).insert(documents(10, 5000 + 10 * turn))
        lance.dataset(path).delete(f"id % 50 = {turn}")
        assert not as_json("commit", path, result)["order_changed"]
        ds = lance.dataset(path)
        assert order(path) == sorted(order(path))
        assert ds.count_rows("lot = 3") == ds.scanner(filter="lot = 3", use_scalar_index=False).to_table().num_rows


def test_the_report_says_when_order_changed(path):
    write(documents(200), path, 4).insert(documents(1000, 200))
    assert "--preserve-order" in command("compact", path, "--target-rows-per-fragment", 1000)
    assert order(path)[0] == 200


def test_inspect_names_the_next_command(path):
    fragmented(path).create_scalar_index("id", "BTREE")
    health = as_json("inspect", path)
    assert (health["fragments"], health["deleted_rows"], health["next_command"]) == (5, 334, "compact")
    assert [(index["kind"], index["unindexed_rows"]) for index in health["indices"]] == [("BTREE", 0)]
    command("compact", path)
    assert f"expired or with --older-than: lancepack cleanup '{path}'" in command("inspect", path)


def test_take_prints_a_table_that_text_cannot_steer(path):
    lance.write_dataset(pa.table({"id": [0, 1], "text": ["plain", "\x1b[2Jwiped"]}), path)
    shown = command("take", path, "--offsets", "1, 0", "--columns", "text, id")
    assert "\x1b" not in shown and shown.index("wiped") < shown.index("plain")
    assert as_json("take", path, "--offsets", "0,0", "--columns", "id") == [{"id": 0}, {"id": 0}]
    assert "id, text" in command("take", path, "--offsets", 0, "--columns", "nope", code=USAGE)


def test_bad_task_and_result_files_are_named(path, tmp_path):
    fragmented(path)
    (result,) = results_of(path)
    before, bad = files(path), tmp_path / "bad.json"
    with open(result) as whole:
        text = whole.read()
    for damaged in [
        "",
        text[:-20],
        text.replace('"fragments":[0,1', '"fragments":[1,0'),
        text.replace('"path":"', '"path":"../'),
    ]:
        bad.write_text(damaged)
        assert "bad.json" in command("commit", path, bad, code=FAILURE)
    assert "it is a result" in command("run", result, "--out", tmp_path / "out", code=FAILURE)
    assert files(path) == before
