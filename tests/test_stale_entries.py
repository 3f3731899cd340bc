"""Entries for values that were overwritten in place never come back into use, and no zone map hides rows."""

import shutil

import lance
import pyarrow as pa
import pytest
from lance.indices import IndexConfig
from lance.query import MinHashQuery
from test_indices import STABLE

from support import FAILURE, command, ids, segments, unindexed_rows, vintage, write

OLD, NEW = "older w{0} x{0} y{0} z{0}".format, "newer a{0} b{0} c{0} d{0}".format


def part(keys, text=OLD):
    return pa.table({"id": keys, "text": [text(key) for key in keys], "other": keys})


def upserted(path, kind, large=20_000, small=500, **options):
    """The index's one segment is too large to be merged with the rows whose text is then rewritten in place."""
    ds = write(part(range(large)), path, 1, **options)
    ds.insert(part(range(large, large + small)))
    ds.create_scalar_index("text", IndexConfig("minhashlsh", {}) if kind == "MINHASH" else kind)
    ds.create_scalar_index("id", "BTREE")
    ds.merge_insert("id").when_matched_update_all().execute(part(range(large, large + 20), NEW).drop_columns("other"))


def found(path, kind, text):
    ds = lance.dataset(path)
    match kind:
        case "INVERTED":
            return ids(ds, full_text_query=text.split()[1])
        case "MINHASH":
            rows = ds.to_table(nearest=MinHashQuery(text, "text"), limit=5).to_pylist()
            return [row["id"] for row in rows if row["_distance"] == 0]
        case "NGRAM":
            return ids(ds, filter=f"contains(text, '{text}')")
    return ids(ds, filter=f"text = '{text}'")


def check_answers(path, kind, first):
    queries = [OLD(first), NEW(first), OLD(first + 30), OLD(7)]
    assert [found(path, kind, text) for text in queries] == [[], [first], [first + 30], [7]]


@STABLE
@pytest.mark.parametrize("name", ["optimize", "index"])
@pytest.mark.parametrize("kind", ["INVERTED", "MINHASH", "BTREE", "NGRAM"])
def test_text_that_was_overwritten_is_not_found(kind, name, stable, path):
    upserted(path, kind, enable_stable_row_ids=stable)
    command(name, path)
    check_answers(path, kind, 20_000)
    assert unindexed_rows(path) == 0
    command("verify", path, "--deep")
    lance.dataset(path).insert(part(range(30_000, 30_050)))
    command(name, path)
    check_answers(path, kind, 20_000)


@pytest.mark.parametrize("kind", ["INVERTED", "MINHASH"])
def test_a_table_that_an_earlier_release_left_so_is_found_and_mended(kind, path):
    vintage(f"stale-{kind.lower()}-lancepack-0.1.0", path)
    assert segments(path) == 2 and found(path, kind, OLD(50)) == [50]
    assert "optimizing the table" in command("verify", path, code=FAILURE)
    repaired = shutil.copytree(path, path.with_name("repaired"))
    for name, table in (("optimize", path), ("repair", repaired)):
        command(name, table)
        check_answers(table, kind, 50)
        command("verify", table, "--deep")


def labelled(path):
    """A zone map on a dictionary column covers the first 60 rows, in two fragments."""
    table = pa.table({"id": range(90), "label": pa.array(["alpha", "golf", None] * 30).dictionary_encode()})
    (ds := write(table[:60], path, 2)).create_scalar_index("label", "ZONEMAP")
    ds.insert(table[60:])


def check_labels(path):
    conditions = ["LIKE 'go%'", "= 'golf'", "> 'b'", "IS NULL"]
    assert [lance.dataset(path).count_rows(f"label {condition}") for condition in conditions] == [30] * 4


@pytest.mark.parametrize("name", ["compact", "index", "purge"])
def test_a_zone_map_on_a_dictionary_finds_every_row(name, path):
    labelled(path)
    command(name, path)
    check_labels(path)
    command("verify", path)


def test_so_does_one_that_an_earlier_release_wrote_once_it_is_mended(path):
    assert lance.dataset(vintage("zones-lancepack-0.1.0", path)).count_rows("label LIKE 'go%'") < 30
    assert "optimizing the table" in command("verify", path, code=FAILURE)
    command("optimize", path)
    check_labels(path)
    assert "Nothing to do" in command("optimize", path)
