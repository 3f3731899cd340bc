"""Every family of index takes new rows, answers as a scan does, and can be extended and remapped by pylance."""

import json
import shutil

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from lance.indices import IndexConfig
from lance.query import DocumentGranularity, MatchQuery, MinHashQuery, PhraseQuery
from memory_shapes import words

from support import (
    IN_SQUARE,
    PLACE,
    UNSUPPORTED,
    add_unknown_index,
    as_json,
    command,
    content,
    documents,
    ids,
    index_files,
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


@STABLE
@GROWTH
@pytest.mark.parametrize("kind", SCALARS)
def test_scalars(kind, new_rows, expected_segments, stable, path):
    column, config, conditions = SCALARS[kind]

    def check(ds):
        for condition in conditions:
            assert "_idx" in ds.scanner(filter=condition).explain_plan()
            assert ids(ds, filter=condition) == ids(ds, filter=condition, use_scalar_index=False) != []

    def create(ds):
        ds.create_scalar_index(column, config)

    operation = "index" if stable else "optimize"
    check_through_upkeep(
        path,
        stable,
        column.split(".")[0],
        create,
        check,
        new_rows,
        expected_segments,
        operation,
        kind not in ONLY_WE_EXTEND,
    )


@STABLE
@GROWTH
def test_minhash(new_rows, expected_segments, stable, path):
    def check(ds):
        table = ds.to_table(columns=["id", "text"]).sort_by("id")
        for row in table.take([1, 96, 20_000, len(table) - 1]).to_pylist():
            assert ids(ds, nearest=MinHashQuery(row["text"], "text"), limit=1) == [row["id"]]

    def create(ds):
        ds.create_scalar_index("text", IndexConfig("minhashlsh", {}))

    check_through_upkeep(path, stable, "text", create, check, new_rows, expected_segments, "optimize")


def scores(ds, queries):
    found = [ds.to_table(columns=["id", "_score"], full_text_query=query).to_pydict() for query in queries]
    best = [ds.to_table(columns=["_score"], full_text_query=query, limit=20) for query in queries]
    everything = [sorted(zip(table["id"], table["_score"], strict=True)) for table in found]
    return [np.array(pairs) for pairs in everything] + [table["_score"].to_numpy() for table in best]


@pytest.mark.parametrize("options", [{}, {"base_tokenizer": "code", "split_identifiers": True}], ids=str)
def test_long_documents_are_indexed_in_pieces_and_score_as_in_pylances_index(options, path):
    """The limit is so low that the terms are forgotten several times in each long document."""
    long = [text.replace(" z", "_z") for text in words(3, 30_000, 6, distinct=40_000).to_pylist()]
    table = pa.table({"id": range(23), "text": words(20, 5).to_pylist() + [f"rare {text} rare" for text in long]})
    options = {"with_position": True, "stem": False, "remove_stop_words": False} | options
    write(table[:10], path, 1).create_scalar_index("text", "INVERTED", **options)
    write(table[10:], path, 1, mode="append")
    command("index", path, "--memory-limit", "80MiB", "--num-threads", 2)
    (theirs := write(table, path.with_name("theirs"), 1)).create_scalar_index("text", "INVERTED", **options)
    plain = [word for word in long[1].split() if "_" not in word]
    phrases = [" ".join(long[1].split()[start : start + 3]) for start in range(3900, 4100, 2)]
    queries = [MatchQuery(word, "text") for word in ["rare", *plain[::900]]]
    queries += [PhraseQuery(phrase, "text") for phrase in [*phrases, f"{plain[-1]} rare"] if "_" not in phrase]
    for ours, expected in zip(scores(lance.dataset(path), queries), scores(theirs, queries), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4)


def test_a_long_document_has_the_signature_that_pylance_gives_it(path):
    table = pa.table({"id": range(12), "text": [*words(10, 5).to_pylist(), "two words", *words(1, 9000).to_pylist()]})
    index = IndexConfig("minhashlsh", {"num_hashes": 2048, "num_bands": 16})
    write(table[:10], path, 1).create_scalar_index("text", index)
    write(table[10:], path, 1, mode="append")
    command("index", path, "--memory-limit", "80MiB")
    for row in table[10:].to_pylist():
        found = lance.dataset(path).to_table(["id", "_distance"], nearest=MinHashQuery(row["text"], "text"), limit=1)
        assert found.to_pylist() == [{"id": row["id"], "_distance": 0}]


@STABLE
@GROWTH
def test_full_text(new_rows, expected_segments, stable, path):
    def check(ds):
        table = ds.to_table(columns=["id", "text"]).to_pydict()
        for word in WORDS[:3]:
            expected = [id for id, text in zip(table["id"], table["text"], strict=True) if word in text.split()]
            assert ids(ds, full_text_query=word) == sorted(expected)

    def create(ds):
        ds.create_scalar_index("text", "INVERTED", stem=False, remove_stop_words=False)

    check_through_upkeep(path, stable, "text", create, check, new_rows, expected_segments, "optimize")


PROSE = [*WORDS[:3], " ".join(WORDS[3:7])]
PHRASES = [*PROSE, PhraseQuery(" ".join(WORDS[:2]), "text")]
TEXTS = {
    "default": ("text", {}, PROSE),
    "positions": ("text", {"with_position": True}, PHRASES),
    "format 1": ("text", {"with_position": True, "format_version": 1}, PHRASES),
    "long blocks": ("text", {"with_position": True, "block_size": 256}, PHRASES),
    "n-grams": ("text", {"base_tokenizer": "ngram", "stem": False}, [max(WORDS, key=len)]),
    "code": ("text", {"base_tokenizer": "code"}, PROSE),
    "lists": ("tags", {"with_position": True}, [WORDS[0], PhraseQuery(" ".join(WORDS[:2]), "tags")]),
    "elements": (
        "tags",
        {"document_granularity": DocumentGranularity.LIST_ELEMENT},
        [MatchQuery(WORDS[0], "tags", document_granularity=DocumentGranularity.LIST_ELEMENT)],
    ),
    "members": ("parts.body", {"with_position": True}, [MatchQuery(WORDS[0], "parts.body")]),
    "members of elements": (
        "parts.body",
        {"document_granularity": DocumentGranularity.LIST_ELEMENT},
        [MatchQuery(WORDS[0], "parts.body", document_granularity=DocumentGranularity.LIST_ELEMENT)],
    ),
    "json": ("doc", {}, [MatchQuery("n,number,7", "doc")]),
}


def check_scores_against_a_fresh_index(path, column, options, queries):
    ours = scores(lance.dataset(path), queries)
    lance.dataset(path).create_scalar_index(column, "INVERTED", replace=True, **options)
    for found, fresh in zip(ours, scores(lance.dataset(path), queries), strict=True):
        assert len(found) and found == pytest.approx(fresh, rel=1e-4)


@GROWTH
@pytest.mark.parametrize("kind", TEXTS)
def test_full_text_scores_are_those_of_a_fresh_index(kind, new_rows, expected_segments, path):
    column, options, queries = TEXTS[kind]
    write(rows(ROWS), path, 1).create_scalar_index(column, "INVERTED", **options)
    lance.dataset(path).insert(rows(new_rows, ROWS))
    command("index", path)
    assert (unindexed_rows(path), segments(path)) == (0, expected_segments)
    check_scores_against_a_fresh_index(path, column, options, queries)


@pytest.mark.parametrize("kind", TEXTS)
def test_a_small_full_text_segment_takes_new_rows_without_reading_its_old_ones(kind, path):
    column, options, queries = TEXTS[kind]
    write(rows(1500), path, 1).create_scalar_index(column, "INVERTED", **options)
    (old_file,) = (path / "data").iterdir()
    for start in (1500, 2000):
        lance.dataset(path).insert(rows(500, start))
        lance.dataset(path).delete(f"id % 7 = {start % 7}")
        # The positions of the first format are not read back, so there the old rows are needed.
        hidden = old_file if kind == "format 1" else old_file.rename(path.parent / "hidden")
        command("index", path)
        hidden.rename(old_file)
    assert (unindexed_rows(path), segments(path)) == (0, 1)
    check_scores_against_a_fresh_index(path, column, options, queries)


@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("cause", ["untrained", "no elements", "deleted", "purged"])
def test_an_index_of_elements_without_documents_can_be_searched_and_extended(cause, positions, path):
    column, options, (query,) = TEXTS["elements"]
    ds = write(pa.table({"id": range(4), "tags": [[], None, [WORDS[0]], []]}), path, 1)
    if cause == "no elements":
        ds.delete("id = 2")
    lancepack.create_index(ds, column, "INVERTED", train=cause != "untrained", with_position=positions, **options)
    ds.delete("id = 2")
    command("purge" if cause == "purged" else "compact", path)
    assert ids(ds := lance.dataset(path), full_text_query=query) == []
    for id, extend in [(4, lancepack.index), (5, lambda ds: ds.optimize.optimize_indices())]:
        ds.insert(pa.table({"id": [id], "tags": [[WORDS[0]]]}))
        extend(ds)
    assert ids(lance.dataset(path), full_text_query=query, fast_search=True) == [4, 5]


@pytest.mark.parametrize("kind", ["default", "positions", "format 1", "members of elements"])
def test_the_partitions_of_a_full_text_index_fold(kind, path):
    column, options, queries = TEXTS[kind]
    write(rows(ROWS), path, 1).create_scalar_index(column, "INVERTED", **options)
    for turn in range(1, 5):
        lance.dataset(path).insert(rows(ROWS // 2, turn * ROWS))
        lance.dataset(path).delete(f"id % 9 = {turn}")
        command("index", path)
    assert segments(path) == len(index_files(path, "*_tokens.lance")) <= 2
    command("optimize", path)
    check_scores_against_a_fresh_index(path, column, options, queries)


def neighbours(ds, queries, **options):
    search = {"column": "vector", "k": 10, **options}
    return [ds.to_table(columns=["id", "_distance"], nearest={**search, "q": q}).to_pydict() for q in queries]


def recall(ds, queries, metric="l2", **options):
    found = neighbours(ds, queries, metric=metric, nprobes=1000, **options)
    exact = neighbours(ds, queries, metric=metric, use_index=False)
    return np.mean([len({*a["id"]} & {*b["id"]}) for a, b in zip(found, exact, strict=True)]) / 10


QUERIES = np.random.default_rng(3).standard_normal((20, 16))
VECTORS = {
    "IVF_FLAT": {},
    "IVF_PQ": {"num_sub_vectors": 8},
    "IVF_SQ": {},
    "IVF_RQ": {},
    "IVF_HNSW_FLAT": {"ef_construction": 40},
    "IVF_HNSW_SQ": {"ef_construction": 40},
    "IVF_HNSW_PQ": {"ef_construction": 40, "num_sub_vectors": 8},
    "IVF_HNSW_RQ": {"ef_construction": 40},
}


@STABLE
@pytest.mark.parametrize(
    "kind, new_rows, expected_segments",
    [("IVF_FLAT", 500, 2), ("IVF_PQ", 12_000, 1), ("IVF_HNSW_SQ", 500, 2), ("IVF_HNSW_FLAT", 30_000, 1)],
)
def test_vectors(kind, new_rows, expected_segments, stable, path):
    def check(ds):
        assert recall(ds, QUERIES, refine_factor=10, ef=150) >= 0.98
        # The vectors that these rows had at first must be forgotten.
        stale = rows(ROWS)["vector"].take([97, 97 * 2]).to_pylist() + rows(200, ROWS)["vector"][1:3].to_pylist()
        assert all(found["_distance"][0] > 0.5 for found in neighbours(ds, stale, nprobes=4))

    def create(ds):
        ds.create_index("vector", kind, num_partitions=4, max_iters=2, **VECTORS[kind])

    check_through_upkeep(path, stable, "vector", create, check, new_rows, expected_segments, "optimize")


def beside_pylance(path):
    """Indexes the new rows, and returns the table with a copy that pylance has indexed."""
    twin = lance.dataset(shutil.copytree(path, path.with_name("twin")))
    twin.optimize.optimize_indices(num_indices_to_merge=1)
    command("index", path)
    assert unindexed_rows(path) == 0
    return lance.dataset(path), twin


ENCODINGS = {
    **{kind: (kind, options) for kind, options in VECTORS.items()},
    "4-bit PQ": ("IVF_PQ", {"num_sub_vectors": 16, "num_bits": 4}),
    **{f"{bits}-bit RQ": ("IVF_RQ", {"num_bits": bits}) for bits in (1, 2, 3, 4, 6, 7, 8, 9)},
}


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_codes_are_as_good_as_pylances(name, metric, path):
    kind, options = ENCODINGS[name]
    write(documents(600, dim=80), path).create_index("vector", kind, metric=metric, num_partitions=2, **options)
    lance.dataset(path).insert(documents(550, 600, dim=80))
    queries = np.random.default_rng(3).standard_normal((20, 80))
    ours, theirs = beside_pylance(path)
    assert recall(ours, queries, metric, ef=100) >= recall(theirs, queries, metric, ef=100) - 0.04
    exact = [
        dict(zip(*each.values(), strict=True))
        for each in neighbours(ours, queries, k=1150, use_index=False, metric=metric)
    ]

    def error(ds):
        found = [zip(*each.values(), strict=True) for each in neighbours(ds, queries, k=50, nprobes=2)]
        return np.mean(
            [abs(distance - true[id]) for true, each in zip(exact, found, strict=True) for id, distance in each]
        )

    assert error(ours) <= 1.15 * error(theirs) + 1e-3


def typed_vectors(count, start, element, per_row):
    rng = np.random.default_rng(start)
    values = rng.standard_normal(count * (per_row or 1) * 16) * (40 if element == "uint8" else 1)
    vectors = pa.FixedSizeListArray.from_arrays(
        values.astype(np.int64 if element == "uint8" else element).astype(element), 16
    )
    if per_row:
        vectors = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * per_row, vectors)
    return pa.table({"id": range(start, start + count), "vector": vectors})


@pytest.mark.parametrize("train", [True, False], ids=["extended", "trained"])
@pytest.mark.parametrize(
    "kind, element, metric, per_row",
    [
        *[(kind, element, "l2", 0) for kind in VECTORS for element in ("float16", "float32", "float64")],
        ("IVF_FLAT", "uint8", "hamming", 0),
        ("IVF_HNSW_FLAT", "uint8", "hamming", 0),
        ("IVF_FLAT", "float32", "cosine", 3),
        ("IVF_PQ", "float32", "cosine", 3),
        ("IVF_HNSW_SQ", "float32", "cosine", 3),
        ("IVF_PQ", "float32", "dot", 0),
    ],
)
def test_every_type_of_vector_finds_itself(kind, element, metric, per_row, train, path):
    ds = write(typed_vectors(400, 0, element, per_row), path)
    ds.create_index("vector", kind, metric=metric, train=train, target_partition_size=400, **VECTORS[kind])
    ds.insert(new := typed_vectors(900, 400, element, per_row))
    (index,) = as_json("index", path)["indices"]
    assert (index["kind"], index["trained"], unindexed_rows(path)) == (kind, not train, 0)
    queries = [np.array(vector, element) for vector in new["vector"][:10].to_pylist()]
    for _ in range(2):
        ds = lance.dataset(path)
        found = neighbours(ds, queries, nprobes=100, refine_factor=10, metric=metric)
        assert all(400 + number in each["id"] for number, each in enumerate(found))
        assert "KNN" not in ds.scanner(nearest={"column": "vector", "q": queries[0], "metric": metric}).explain_plan()
        ds.insert(typed_vectors(50, 10_000, element, per_row))
        ds.optimize.optimize_indices(num_indices_to_merge=2)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("kind", VECTORS)
def test_unusable_vectors_stop_nothing(kind, metric, path):
    write(documents(600), path).create_index("vector", kind, metric=metric, num_partitions=2, **VECTORS[kind])
    odd = pa.array(
        [None, [0.0] * 16, [np.nan] * 16, [np.inf] * 16, [3e30] * 16, [2.0] * 16], pa.list_(pa.float32(), 16)
    )
    lance.dataset(path).insert(documents(6, 600).set_column(3, "vector", odd))
    for retrain in ([], ["--retrain"]):
        command("index", path, *retrain)
        (found,) = neighbours(lance.dataset(path), [np.full(16, 2.0)], nprobes=9, refine_factor=20)
        assert (found["id"][0], unindexed_rows(path)) == (605, 0)


def test_a_declared_index_waits_for_enough_vectors(path):
    ds = lance.write_dataset(documents().schema.empty_table(), path)
    ds.create_index("vector", "IVF_PQ", num_sub_vectors=8, train=False)
    ds.insert(documents(100))
    report = as_json("index", path)
    assert (report["commits"], [index["cause"] for index in report["skipped"]]) == ([], ["too_few_vectors"])
    ds.insert(documents(400, 100))
    assert as_json("index", path)["indices"][0]["trained"]
    assert unindexed_rows(path) == 0 and recall(lance.dataset(path), QUERIES, refine_factor=5) >= 0.95


def partition_sizes(path):
    statistics = lance.dataset(path).stats.index_stats("vector_idx")["indices"]
    return np.sum([[partition["size"] for partition in segment["partitions"]] for segment in statistics], axis=0)


@pytest.mark.parametrize("kind", ["IVF_PQ", "IVF_RQ", "IVF_HNSW_SQ"])
def test_partitions_split_as_the_table_grows_and_join_as_it_shrinks(kind, path):
    write(documents(600), path).create_index("vector", kind, target_partition_size=200, **VECTORS[kind])
    lance.dataset(path).insert(documents(9000, 600))
    command("optimize", path)
    assert max(partition_sizes(path)) <= 800 and sum(partition_sizes(path)) == 9600
    lance.dataset(path).delete("id % 20 > 0")
    lance.dataset(path).insert(documents(120, 20_000))
    command("optimize", path)
    assert len(partition_sizes(path)) <= 8 and sum(partition_sizes(path)) == 600
    assert recall(lance.dataset(path), QUERIES, refine_factor=10) >= 0.98


def test_retraining_is_for_the_named_vector_indices(path):
    ds = write(documents(), path)
    ds.create_index("vector", "IVF_SQ", target_partition_size=500), ds.create_scalar_index("lot", "BTREE")
    ds.insert(documents(50, 2000))
    old = {file.read_bytes() for file in index_files(path, "index.idx")}
    (index,) = as_json("index", path, "--retrain", "--name", "vector_idx")["indices"]
    assert (index["name"], index["trained"], unindexed_rows(path)) == ("vector_idx", True, 50)
    assert old.isdisjoint(file.read_bytes() for file in index_files(path, "index.idx"))
    assert recall(lance.dataset(path), QUERIES, refine_factor=3) >= 0.99


def test_what_cannot_be_extended_is_named_with_its_remedy(path):
    ds = add_unknown_index(write(rows(500), path))
    ds.create_scalar_index("doc", json_index("btree"))
    ds.create_scalar_index("lot", "BITMAP")
    ds.insert(rows(2, 500).set_column(6, "doc", pa.array(['{"n": "seven"}'] * 2, pa.json_())))
    before = set(index_files(path, "*"))
    report = as_json("index", path)
    assert [index["name"] for index in report["indices"]] == ["lot_idx"]
    assert {index["name"]: index["unindexed_rows"] for index in report["skipped"]} == {"doc_idx": 2, "at_idx": 2}
    assert set((path / "_indices").glob("*/*")) == before | set(index_files(path, "*"))
    assert 'optimize_indices(index_names=["at_idx"])' in command("optimize", path)


def test_split_identifiers_score_as_with_pylance(path, tmp_path):
    table = pa.table({"id": range(60), "text": ["readFileName", "file", "to_file_v2 name", "XMLName(file)"] * 15})
    (ds := write(table[:20], path, 1)).create_scalar_index("text", "INVERTED", analyzer="code", split_identifiers=True)
    ds.insert(table[20:])
    lance.dataset(twin := shutil.copytree(path, tmp_path / "twin")).optimize.optimize_indices()
    command("index", path)
    ours, theirs = (lance.dataset(each).to_table(full_text_query="file name").sort_by("id") for each in (path, twin))
    assert ours["_score"].to_pylist() == pytest.approx(theirs["_score"].to_pylist(), rel=1e-4)


def test_an_index_of_list_elements_that_has_lost_a_key_holds_back_only_a_purge(path):
    (ds := write(rows(500), path)).create_scalar_index(*SCALARS["LIST_ELEMENT"][:2])
    ds.drop_columns(["parts.item.body"])
    ds.insert(ds.head(5))
    (skipped,) = as_json("optimize", path)["indexing"]["skipped"]
    assert "keys was dropped" in skipped["reason"] and len(lance.dataset(path).get_fragments()) == 2
    assert "parts_idx" in command("purge", path, code=UNSUPPORTED)
