"""A table with a column for each family of index, the writes that give it new rows, and how searches are judged."""

import json

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.indices import IndexConfig

from support import (
    IN_SQUARE,
    PLACE,
    command,
    content,
    documents,
    places,
    segments,
    unindexed_rows,
    write,
)

ROWS = 40_000
STABLE = pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_ids"])
# Beside many old rows, a few new ones get a segment of their own. Many are merged with the old ones.
GROWTH = pytest.mark.parametrize("new_rows, expected_segments", [(500, 2), (12_000, 1)], ids=["few", "many"])
WORDS = documents(ROWS)["text"][4].as_py().split()
LABELS = pa.list_(pa.string())


def rows(count, start=0):
    table = documents(count, start)
    rng = np.random.default_rng(start)
    tags = pa.compute.list_slice(pa.compute.split_pattern(table["text"], " "), 0, 2).to_pylist()
    columns = {
        "tags": pa.array([[None, [], [None]][n % 50] if n % 50 < 3 else each for n, each in enumerate(tags)], LABELS),
        "real": pa.array(rng.choice([np.nan, -0.0, 0.0, 1.5, -np.inf], count), mask=rng.random(count) < 0.1),
        "doc": pa.array(
            [json.dumps({"n": int(n), "s": f"word{n}"} if n else {}) for n in rng.integers(0, 99, count)], pa.json_()
        ),
        "meta": pa.StructArray.from_arrays([rng.integers(0, 50, count)], ["n"], mask=pa.array(rng.random(count) < 0.1)),
        "parts": parts(table["text"], rng),
    }
    table = pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})
    points = pa.StructArray.from_arrays(
        places(count).flatten(), fields=PLACE.type, mask=pa.array(rng.random(count) < 0.05)
    )
    return table.append_column(PLACE, points)


def parts(texts, rng):
    """Lists of structs, with nulls at each level."""
    lengths = rng.integers(0, 3, len(texts))
    total = lengths.sum()
    no_body, no_number, no_element = rng.random((3, total)) < 0.05
    bodies = texts.take(pa.array(rng.integers(0, len(texts), total), mask=no_body)).combine_chunks()
    members = [bodies, pa.array(rng.integers(0, 9, total), mask=no_number)]
    elements = pa.StructArray.from_arrays(members, ["body", "n"], mask=pa.array(no_element))
    no_list = pa.array((lengths == 0) & (rng.random(len(texts)) < 0.2))
    return pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], elements, mask=no_list)


def change(path, column, new_rows, start):
    """Appends rows, replaces some, updates `column` of a whole fragment in place, and deletes."""
    table = rows(new_rows, start)
    ds = lance.write_dataset(table, path, mode="append", max_rows_per_file=new_rows // 5)
    replaced = rows(150, start + 1).set_column(0, "id", pa.array(np.arange(150) * 97))
    ds.merge_insert("id").when_matched_update_all().execute(replaced)
    in_place = rows(100, start + 2).select([column]).append_column("id", pa.array(np.arange(ROWS, ROWS + 100)))
    ds.merge_insert("id").when_matched_update_all().execute(in_place)
    ds.delete(f"id % 41 = {start % 41}")


def check_through_upkeep(
    path, stable, column, create, check, new_rows, expected_segments, operation, pylance_extends=True
):
    write(rows(ROWS), path, 2, enable_stable_row_ids=stable).insert(rows(200, ROWS))
    create(lance.dataset(path))
    change(path, column, new_rows, 2 * ROWS)
    # NaN equals nothing, so its column cannot be compared.
    before = content(path).drop_columns("real")
    command(operation, path)
    assert content(path).drop_columns("real") == before
    assert (unindexed_rows(path), segments(path)) == (0, expected_segments)
    check(lance.dataset(path))
    version = lance.dataset(path).version
    command(operation, path)
    assert lance.dataset(path).version == version

    change(path, column, 500, 3 * ROWS)
    command("optimize", path, "--force-rewrite")
    assert unindexed_rows(path) == 0
    check(lance.dataset(path))
    command("verify", path, "--deep")
    if not pylance_extends:
        return

    ds = lance.write_dataset(rows(100, 4 * ROWS), path, mode="append")
    ds.delete("id % 7 = 0")
    ds.optimize.compact_files()
    ds.optimize.optimize_indices(num_indices_to_merge=9)
    assert unindexed_rows(path) == 0
    check(lance.dataset(path))


def json_index(target, key="n"):
    return IndexConfig("json", {"target_index_type": target, "path": key})


SCALARS = {
    "BTREE": ("lot", "BTREE", ["lot = 3", "lot > 17", "lot IS NULL"]),
    "BTREE of floats": ("real", "BTREE", ["real > 1", "real < -1", "real IS NULL"]),
    "BTREE in a struct": ("meta.n", "BTREE", ["meta.n = 7"]),
    "BITMAP": ("lot", "BITMAP", ["lot IN (1, 2)", "lot IS NULL"]),
    "LABEL_LIST": ("tags", "LABEL_LIST", [f"{no} array_has_any(tags, {WORDS[:2]})" for no in ("", "NOT")]),
    "NGRAM": ("text", "NGRAM", [f"contains(text, '{max(WORDS, key=len)}')"]),
    "FM": ("text", "FM", [f"contains(text, '{max(WORDS, key=len)}')"]),
    "ZONEMAP": ("lot", "ZONEMAP", ["lot > 18", "lot IS NULL"]),
    "BLOOMFILTER": ("lot", "BLOOMFILTER", ["lot = 3", "lot IS NULL"]),
    "JSON": ("doc", json_index("btree"), ["json_get_int(doc, 'n') = 7"]),
    "JSON over ZONEMAP": ("doc", json_index("zonemap"), ["json_get_int(doc, 'n') > 97"]),
    "JSON over BLOOMFILTER": ("doc", json_index("bloomfilter", "s"), ["json_get_string(doc, 's') = 'word7'"]),
    "JSON over FM": ("doc", json_index("fm", "s"), ["contains(json_get_string(doc, 's'), 'rd77')"]),
    "RTREE": ("at", "RTREE", [IN_SQUARE, "at IS NULL"]),
    "LIST_ELEMENT": (
        "parts",
        IndexConfig("listelement", {"keys": ["n", "body"]}),
        ["any_element(parts, 'body > ''m'' AND n = 3')", "NOT any_element(parts, 'n = 3')"],
    ),
}
ONLY_WE_EXTEND = ["JSON over ZONEMAP", "JSON over BLOOMFILTER"]


def scores(ds, queries):
    found = [ds.to_table(columns=["id", "_score"], full_text_query=query).to_pydict() for query in queries]
    best = [ds.to_table(columns=["_score"], full_text_query=query, limit=20) for query in queries]
    everything = [sorted(zip(table["id"], table["_score"], strict=True)) for table in found]
    return [np.array(pairs) for pairs in everything] + [table["_score"].to_numpy() for table in best]


def check_scores_against_a_fresh_index(path, column, options, queries):
    ours = scores(lance.dataset(path), queries)
    lance.dataset(path).create_scalar_index(column, "INVERTED", replace=True, **options)
    for found, fresh in zip(ours, scores(lance.dataset(path), queries), strict=True):
        assert len(found) and found == pytest.approx(fresh, rel=1e-4)


def neighbours(ds, queries, **options):
    search = {"column": "vector", "k": 10, **options}
    return [ds.to_table(columns=["id", "_distance"], nearest={**search, "q": q}).to_pydict() for q in queries]


def recall(ds, queries, metric="l2", **options):
    found = neighbours(ds, queries, metric=metric, nprobes=1000, **options)
    exact = neighbours(ds, queries, metric=metric, use_index=False)
    return np.mean([len({*a["id"]} & {*b["id"]}) for a, b in zip(found, exact, strict=True)]) / 10


QUERIES = np.random.default_rng(3).standard_normal((20, 16))
