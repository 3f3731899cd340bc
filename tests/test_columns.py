"""Columns whose layout is easy to get wrong. Each table must also be right after pylance's next write."""

import os
import subprocess
import sys

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader, LanceFileWriter

from support import (
    FAILURE,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    documents,
    files,
    fragmented,
    fragments,
    ids,
    results_of,
    vintage,
)


def append(path, array, **options):
    first = lance.dataset(path).count_rows() if path.exists() else 0
    table = pa.table({"id": range(first, first + len(array)), "c": array})
    return lance.write_dataset(table, path, mode="append" if first else "create", **options)


def write_as_pages(path, arrays):
    """Replaces the file of a table's only fragment by one with a page for each array."""
    dataset = lance.dataset(path)
    (fragment,) = dataset.get_fragments()
    (file,) = fragment.data_files()
    with LanceFileWriter(
        str(path / "data/paged.lance"), version=dataset.data_storage_version, data_cache_bytes=1
    ) as writer:
        first = 0
        for array in arrays:
            writer.write_batch(pa.table({"id": range(first, first := first + len(array)), "c": array}))
    version = (file.file_major_version, file.file_minor_version)
    paged = lance.fragment.DataFile("paged.lance", file.fields, file.column_indices, *version)
    group = lance.LanceOperation.DataReplacementGroup(fragment.fragment_id, paged)
    lance.LanceDataset.commit(path, lance.LanceOperation.DataReplacement([group]), read_version=dataset.version)


def values(path):
    # An old pylance imports this file too, and lacks what that module needs.
    from histories.compare import rows

    return rows(lance.dataset(path), None).to_pylist()


def compact_and_delete(path, *options):
    """Compacts, lets pylance delete from the result, and checks the rows after each. Returns the report."""
    expected = values(path)
    command("verify", path, "--deep")
    report = as_json("compact", path, "--verify", *options)
    command("verify", path, "--deep")
    assert values(path) == expected
    lance.dataset(path).delete("id % 7 = 3")
    assert values(path) == [row for row in expected if row["id"] % 7 != 3]
    return report


@pytest.mark.parametrize("widths", [(10, 9000), (9000, 10), (3000, 5000, 700)], ids=str)
def test_legacy_batches_are_even_whatever_the_widths_of_rows(widths, path):
    for width in widths:
        append(path, pa.array(["x" * width] * 1100), data_storage_version="legacy")
    compact_and_delete(path, "--memory-limit", "70MiB")
    assert fragments(path) == 1


def test_uneven_legacy_batches_of_the_first_release_are_named_and_mended(path):
    assert "force_rewrite" in command("verify", vintage("uneven-lancepack-0.1.0", path), code=FAILURE)
    command("compact", path, "--force-rewrite")
    command("verify", path)
    lance.dataset(path).delete("id % 7 = 3")
    assert ids(lance.dataset(path)) == [id for id in range(600) if id % 7 != 3]


@pytest.mark.parametrize("width", [1, 400], ids=["short", "spliced"])
def test_a_struct_is_valid_where_any_of_its_files_says_so(width, path):
    def member(name, modulus):
        return [None if n % modulus == 0 else {name: {"leaf": f"{n:0{width}}"}} for n in range(3000)]

    append(path, pa.array(member("a", 2)), max_rows_per_file=1500)
    lance.dataset(path).add_columns(pa.table({"c": member("b", 3)}))
    assert [row["c"] is None for row in values(path)[:7]] == [True, False, False, False, False, False, True]
    compact_and_delete(path)


def labels(first, count=65, nested=False, repeats=1):
    keys = pa.array(np.tile(np.arange(count), repeats), pa.int8())
    array = pa.DictionaryArray.from_arrays(keys, [f"label {n}" for n in range(first, first + count)])
    return pa.ListArray.from_arrays(range(len(array) + 1), array) if nested else array


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("version", ["2.0", "2.2"])
def test_fragments_merge_only_while_their_dictionaries_fit_their_keys(version, nested, path):
    for first in (0, 0, 60, 200, 200, 400):
        append(path, labels(first, nested=nested), data_storage_version=version)
    schema = lance.dataset(path).schema
    assert as_json("compact", path, "--dry-run")["tasks"][0]["fragments"] == [0, 1, 2]
    command("compact", path)
    assert (fragments(path), lance.dataset(path).schema) == (3, schema)
    assert as_json("compact", path, "--dry-run")["tasks"] == []
    compact_and_delete(path, "--force-rewrite")


def test_a_task_that_was_planned_without_looking_at_dictionaries_splits_its_output(path):
    for first in (0, 100, 200):
        append(path, labels(first))
    expected = values(path)
    task = as_json("plan", path, "--force-rewrite", "--out", path.with_name("tasks"))["task_files"][0]
    with open(task) as file:
        merged = file.read().replace('"fragments":[0]', '"fragments":[0,1,2]').replace("[65]", "[195]")
    path.with_name("merged.json").write_text(merged)
    result = as_json("run", path.with_name("merged.json"), "--out", path.with_name("result"))
    assert [output["rows"] for output in result["outputs"]] == [65, 65, 65]
    command("commit", path, result["result_file"])
    assert values(path) == expected


def test_pages_that_each_use_most_of_the_keys_never_share_a_file(path):
    """Readers before pylance 15 cannot join such pages, although their values are the same."""
    for _ in range(3):
        append(path, labels(0, 126, repeats=3000))
    command("compact", path, "--memory-limit", "66MiB")
    pages = [LanceFileReader(str(file)).metadata().columns[1].pages for file in files(path / "data")]
    assert {len(column) for column in pages} == {1} and lance.dataset(path).count_rows() == 9000 * 126
    before = files(path)
    assert as_json("compact", path, "--memory-limit", "66MiB")["commits"] == [] and files(path) == before


@pytest.mark.parametrize("version", ["2.0", "2.2"])
def test_take_joins_the_dictionaries_of_pages_and_fragments_if_their_values_fit(version, path):
    for _ in range(3):
        append(path, labels(0, 126), data_storage_version=version)
    expected = [f"label {n % 126}" for n in range(378)]
    take = ["take", path, "--offsets", ",".join(map(str, range(378)))]
    assert [row["c"] for row in as_json(*take)] == expected
    lance.write_dataset(pa.table({"id": range(378), "c": labels(0, 126, repeats=3)}), path, mode="overwrite")
    write_as_pages(path, [labels(0, 126)] * 3)
    assert [row["c"] for row in as_json(*take)] == expected
    append(path, labels(500))
    assert "dictionary values" in command(*take[:3], ",".join(map(str, range(200, 440))), code=UNSUPPORTED)


def pages_with_mixed_keys(nested):
    """In the middle page a null has no 8-bit key left, so pylance 10 gives that page 32-bit keys."""
    keys = pa.array([n % 20 if n % 7 else None for n in range(60)], pa.int8())
    arrays = [pa.DictionaryArray.from_arrays(keys, [f"label {n}" for n in range(count)]) for count in (20, 128, 25)]
    return [pa.ListArray.from_arrays(range(0, 61, 3), array) for array in arrays] if nested else arrays


@pytest.mark.parametrize("nested", [False, True])
def test_pages_with_wider_keys_than_the_schema_declares_are_read(nested, path):
    pages = pages_with_mixed_keys(nested)
    expected = [value for page in pages for value in page.to_pylist()]
    append(path, pages[0].take(np.zeros(len(expected), int)), data_storage_version="2.0")
    script = "from pathlib import Path; import sys; from test_columns import *\n"
    script += f"write_as_pages(Path(sys.argv[1]), pages_with_mixed_keys({nested}))"
    search_path = os.pathsep.join([os.environ["LANCEPACK_OLD_PYLANCE"], *sys.path])
    subprocess.run([sys.executable, "-c", script, path], env=os.environ | {"PYTHONPATH": search_path}, check=True)
    written = LanceFileReader(str(path / "data/paged.lance")).metadata().columns[-1].pages
    assert ["bits_per_value: 32" in page.encoding for page in written] == [False, True, False]
    taken = as_json("take", path, "--offsets", ",".join(map(str, range(len(expected)))))
    assert [row["c"] for row in taken] == expected
    compact_and_delete(path, "--force-rewrite")


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_a_page_that_an_old_compaction_gave_wider_keys_is_read(version, path):
    """pylance 10 joins the dictionaries of two fragments end to end, and numbers the 252 values with 32-bit keys."""
    for _ in range(2):
        append(path, labels(0, 126, repeats=8), data_storage_version=version)
    script = "import lance, sys; lance.dataset(sys.argv[1]).optimize.compact_files()"
    environment = os.environ | {"PYTHONPATH": os.environ["LANCEPACK_OLD_PYLANCE"]}
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True)
    (file,) = lance.dataset(path).get_fragments()[0].data_files()
    (page,) = LanceFileReader(str(path / "data" / file.path)).metadata().columns[-1].pages
    assert "num_dictionary_items: 252" in page.encoding
    command("verify", path, "--deep")
    compact_and_delete(path, "--force-rewrite")


def test_a_page_with_more_values_than_its_keys_can_number_is_whole_and_is_split(path):
    for first in (0, 200):
        append(path, labels(first, 100, repeats=8 + first // 50), data_storage_version="2.2")
    script = "import lance, sys; lance.dataset(sys.argv[1]).optimize.compact_files()"
    environment = os.environ | {"PYTHONPATH": os.environ["LANCEPACK_OLD_PYLANCE"]}
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True)
    assert fragments(path) == 1
    append(path, labels(0, 10))
    compact_and_delete(path, "--force-rewrite")
    assert fragments(path) <= 4


def test_a_shared_dictionary_keeps_its_keys_and_unused_values(path):
    for keys in ([2, None], [0, 2]):
        append(path, pa.DictionaryArray.from_arrays(pa.array(keys, pa.int8()), ["low", "mid", "high"]))
    command("compact", path)
    (column,) = lance.dataset(path).to_table()["c"].chunks
    assert (column.indices.to_pylist(), column.dictionary.to_pylist()[:3]) == ([2, None, 0, 2], ["low", "mid", "high"])


POINT = pa.struct([("x", pa.int32())])
PACKED = pa.field("item", pa.struct([("n", pa.int32()), ("s", pa.string())]), metadata={"packed": "true"})
SHAPES = {
    "pairs": (pa.list_(POINT, 2), lambda n: [{"x": n}, None]),
    "pairs of lists": (pa.list_(pa.struct([("v", pa.list_(pa.int8()))]), 2), lambda n: [{"v": [1] * (n % 3)}, None]),
    "lists of pairs": (pa.list_(pa.list_(POINT, 2)), lambda n: [[{"x": n}, {"x": -n}], None][: n % 3]),
    "maps of pairs": (pa.map_(pa.string(), pa.list_(POINT, 2)), lambda n: [("k", [{"x": n}, None])][: n % 2]),
    "late packed lists": (pa.list_(PACKED), lambda n: [{"n": n, "s": "text"}] * (n > 280)),
    "null packed structs": (pa.struct([PACKED]), lambda n: {"item": {"n": n, "s": "text"} if n % 3 else None}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_no_healthy_shape_is_refused(shape, path):
    kind, value = SHAPES[shape]
    for _ in range(2):
        append(path, pa.array([None if n % 5 == 0 else value(n) for n in range(300)], kind))
    assert as_json("take", path, "--offsets", "0,1") and len(results_of(path)) == 1
    lance.dataset(path).delete("id > 250 AND id < 300")
    compact_and_delete(path)
    assert fragments(path) == 1


def test_lists_of_blobs_that_are_all_empty_after_a_delete(path):
    blobs = lance.blob_array([b"payload"] * 5)
    for _ in range(2):
        append(path, pa.ListArray.from_arrays([0] * 90 + [*range(6)], blobs, pa.list_(lance.blob_field("item"))))
    lance.dataset(path).delete("id >= 90 AND id < 95")
    compact_and_delete(path)


@pytest.mark.parametrize("item", ["blob", "packed struct"])
def test_a_version_2_0_fragment_whose_lists_are_all_empty_stays_in_2_0(item, path):
    if item == "blob":
        field, value = pa.field("item", pa.large_binary(), metadata={"lance-encoding:blob": "true"}), b"payload"
    else:
        field, value = pa.field("item", pa.struct([("n", pa.int32())]), metadata={"packed": "true"}), {"n": 7}
    append(path, pa.array([[]] * 150 + [[value]] * 50, pa.list_(field)), data_storage_version="2.0")
    compact_and_delete(path, "--force-rewrite", "--target-rows-per-fragment", 100)
    assert as_json("inspect", path)["file_versions"] == {"2.0": 2}


def test_nested_fixed_size_lists_of_structs_are_read_across_pages(path):
    kind = pa.list_(pa.struct([("inner", pa.list_(POINT, 3))]), 2)
    pages = [pa.array([[{"inner": [{"x": first + n}] * 3}] * 2 for n in range(20)], kind) for first in (0, 20, 40)]
    append(path, pa.concat_arrays(pages))
    write_as_pages(path, pages)
    lance.dataset(path).delete("id % 9 = 4")
    compact_and_delete(path)


def test_fixed_size_lists_of_structs_are_read_across_pages_of_which_only_some_have_nulls(path):
    """The first rewrite makes pages of 25 rows. Each says that it may have nulls, and every other one has none."""
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(120 * 20 * 700, dtype=np.float32), 700)
    structs = pa.StructArray.from_arrays([vectors], ["x"])
    append(path, pa.FixedSizeListArray.from_arrays(structs, 20, mask=pa.array(np.arange(120) % 60 == 59)))
    lance.dataset(path).delete("id = 0")
    command("compact", path, "--force-rewrite", "--memory-limit", "66MiB")
    lance.dataset(path).delete("id % 7 = 1")
    compact_and_delete(path)


def test_pages_that_differ_in_having_null_structs_above_lists(path):
    kind = pa.struct([("v", pa.list_(pa.int32()))])
    pages = [[None if nulls and n % 3 == 0 else {"v": [n, n, -n]} for n in range(200)] for nulls in (0, 1, 0)]
    append(path, pa.array(sum(pages, []), kind))
    write_as_pages(path, [pa.array(page, kind) for page in pages])
    assert [row["c"] for row in as_json("take", path, "--offsets", "199,200,201")] == [*pages[0][-1:], *pages[1][:2]]
    compact_and_delete(path, "--force-rewrite")


@pytest.mark.parametrize("configured", ["2.1", "2.2"])
def test_a_group_keeps_its_version_where_the_configured_one_cannot_hold_it(configured, path):
    blobs = pa.list_(pa.field("item", pa.large_binary(), metadata={"lance-encoding:blob": "true"}))
    for _ in range(2):
        append(path, pa.array([[b"one", b"two"]] * 10, blobs), data_storage_version="2.0")
    lance.dataset(path).update_config({"lance.compaction.data_storage_version": configured})
    compact_and_delete(path)
    assert as_json("inspect", path)["file_versions"] == {"2.0": 1}


def test_config_sets_the_version_of_what_is_rewritten_and_starts_no_migration(path):
    fragmented(path, data_storage_version="2.0").insert(documents(3000, 5000))
    lance.dataset(path).update_config({"lance.compaction.data_storage_version": "stable"})
    command("compact", path, "--target-rows-per-fragment", 2000)
    assert as_json("inspect", path)["file_versions"] == {"2.0": 1, "2.2": 1}
    assert lance.dataset(path).data_storage_version == "2.0"
    for wrong in ("legacy", "2.9"):
        lance.dataset(path).update_config({"lance.compaction.data_storage_version": wrong})
        assert "lance.compaction.data_storage_version" in command("compact", path, code=USAGE)
