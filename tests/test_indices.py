"""Indices at a size where they have many pages and partitions."""

import dataclasses
import json
import uuid

import lance
import lancedb
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader, LanceFileWriter
from lance.indices import IndexConfig
from lance.query import PhraseQuery

from support import (
    UNSUPPORTED,
    add_unknown_index,
    as_json,
    command,
    documents,
    fragments,
    ids,
    index_files,
    results_of,
    unindexed_rows,
    write,
)

ROWS = 100_000
STABLE = pytest.mark.parametrize("stable", [False, True], ids=["addresses", "stable_ids"])


def large():
    table = documents(ROWS)
    words = pa.compute.split_pattern(table["text"], " ")
    rng = np.random.default_rng(5)
    reals = pa.array(rng.choice([np.nan, -np.nan, -0.0, 0.0, 1.5, -np.inf], ROWS), mask=rng.random(ROWS) < 0.1)
    document = pa.array([json.dumps({"n": i % 1000}) for i in range(ROWS)], pa.json_())
    table = table.append_column("tags", pa.compute.list_slice(words, 0, 2))
    return table.append_column("real", reals).append_column("doc", document)


def filters(*conditions):
    def ask(ds):
        assert all("_idx" in ds.scanner(filter=condition).explain_plan() for condition in conditions)
        return [ids(ds, filter=condition) for condition in conditions]

    return ask


def nearest(ds, k=10, **options):
    queries = np.random.default_rng(3).standard_normal((20, 16))
    found = [
        ds.to_table(columns=["id", "_distance"], nearest={"column": "vector", "q": q, "k": k, **options})
        for q in queries
    ]
    return [dict(zip(t["id"].to_pylist(), np.round(t["_distance"].to_numpy(), 3), strict=True)) for t in found]


def scalar(column, kind, **options):
    return lambda ds: ds.create_scalar_index(column, kind, **options)


def vector(kind, **options):
    return lambda ds: ds.create_index("vector", kind, num_partitions=8, max_iters=3, **options)


def probed(ds):
    return nearest(ds, nprobes=8)


def refined(ds):
    return nearest(ds, nprobes=8, refine_factor=400)


WORDS = documents(ROWS)["text"][4].as_py().split()
INDICES = {
    "BTREE": (scalar("lot", "BTREE"), filters("lot = 3", "lot > 17", "lot IS NULL")),
    "BTREE_TEXT": (scalar("text", "BTREE"), filters("text < 'b'", "text >= 'w'")),
    "BITMAP": (scalar("lot", "BITMAP"), filters("lot IN (1, 2)", "lot IS NULL")),
    "LABEL_LIST": (scalar("tags", "LABEL_LIST"), filters(f"array_has_any(tags, ['{WORDS[0]}', '{WORDS[1]}'])")),
    "NGRAM": (scalar("text", "NGRAM"), filters(f"contains(text, '{WORDS[2]}')")),
    "FM": (scalar("text", "FM"), filters(f"contains(text, '{WORDS[2]}')")),
    "ZONEMAP": (scalar("id", "ZONEMAP"), filters("id > 99000", "id = 40002")),
    "BLOOMFILTER": (scalar("text", "BLOOMFILTER"), filters(f"text = '{' '.join(WORDS)}'")),
    "JSON": (
        scalar("doc", IndexConfig("json", {"target_index_type": "btree", "path": "n"})),
        filters("json_get_int(doc, 'n') = 7"),
    ),
    "IVF_FLAT": (vector("IVF_FLAT"), probed),
    "IVF_SQ": (vector("IVF_SQ"), probed),
    "IVF_PQ": (vector("IVF_PQ", num_sub_vectors=8), probed),
    "IVF_PQ_4BIT": (vector("IVF_PQ", num_sub_vectors=16, num_bits=4), refined),
    "IVF_RQ": (vector("IVF_RQ"), refined),
}


@STABLE
@pytest.mark.parametrize("kind", INDICES)
def test_same_answers_from_smaller_files(kind, stable, path):
    create, ask = INDICES[kind]
    create(write(large(), path, 12, enable_stable_row_ids=stable))
    lance.dataset(path).delete("id % 5 = 0 OR (id > 50000 AND id < 70000)")
    expected, size = ask(lance.dataset(path)), sum(file.stat().st_size for file in index_files(path, "*"))
    assert all(expected)
    report = as_json("compact", path, "--target-rows-per-fragment", 30_000)
    assert [index["action"] for index in report["indices"]] == ["remapped"]
    assert (fragments(path), unindexed_rows(path), ask(lance.dataset(path))) == (3, 0, expected)
    assert sum(file.stat().st_size for file in index_files(path, "*")) <= size
    command("verify", path, "--deep")


@pytest.mark.parametrize("kind", ["ZONEMAP", "BLOOMFILTER"])
@pytest.mark.parametrize("column", ["lot", "text", "real"])
def test_rebuilt_zones_are_those_that_lance_builds(kind, column, path):
    write(large().slice(0, 30_000), path, 4).create_scalar_index(column, kind)
    lance.dataset(path).delete("id % 4 = 0")
    command("compact", path)
    zones = lambda: repr(LanceFileReader(str(index_files(path, "*")[0])).read_all().to_table().to_pylist())  # noqa: E731
    ours = zones()
    lance.dataset(path).create_scalar_index(column, kind, replace=True)
    assert ours == zones()


@pytest.mark.parametrize(
    "kind, deleted",
    [
        ("IVF_HNSW_FLAT", "id % 5 < 2"),
        ("IVF_HNSW_FLAT", "id % 20 > 0"),
        ("IVF_HNSW_SQ", "id % 5 < 2"),
        ("IVF_HNSW_PQ", "id % 5 < 2"),
        ("IVF_HNSW_RQ", "id % 5 < 2"),
    ],
)
def test_graph_recall_holds(kind, deleted, path):
    vector(kind, **({"num_sub_vectors": 8} if "PQ" in kind else {}), ef_construction=40)(write(documents(ROWS), path))
    lance.dataset(path).delete(deleted)
    command("compact", path)
    ds = lance.dataset(path)
    pairs = zip(nearest(ds, nprobes=8, ef=60, refine_factor=4), nearest(ds, use_index=False), strict=True)
    assert sum(len(found.keys() & exact.keys()) for found, exact in pairs) >= 196
    assert unindexed_rows(path) == 0


@pytest.mark.parametrize("kind", ["IVF_PQ", "IVF_RQ", "IVF_HNSW_SQ"])
def test_a_partition_may_lose_every_row(kind, path):
    vector(kind, **({"num_sub_vectors": 8} if "PQ" in kind else {}))(write(documents(), path))
    lance.dataset(path).delete("id NOT IN (5, 700, 1999)")
    command("compact", path)
    assert all(found.keys() == {5, 700, 1999} for found in probed(lance.dataset(path)))


@pytest.mark.parametrize("kind", ["IVF_HNSW_FLAT", "IVF_HNSW_SQ"])
def test_pylance_can_remap_a_graph_that_we_repaired(kind, path):
    vector(kind)(write(documents(), path))
    lance.dataset(path).delete("id % 9 = 1")
    command("compact", path, "--target-rows-per-fragment", 700)
    assert lance.dataset(path).optimize.compact_files().fragments_removed > 1
    assert unindexed_rows(path) == 0


def scores(ds, positions):
    queries = [*WORDS[:4], " ".join(WORDS[3:7]), *[PhraseQuery(" ".join(WORDS[:2]), "text")] * positions]
    found = [ds.to_table(columns=["id", "_score"], full_text_query=query) for query in queries]
    best = [ds.to_table(columns=["_score"], full_text_query=query, limit=20) for query in queries]
    everything = [dict(zip(table["id"].to_pylist(), table["_score"].to_pylist(), strict=True)) for table in found]
    return everything + [table["_score"].to_pylist() for table in best]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"with_position": True},
        {"with_position": True, "block_size": 256},
        {"with_position": True, "format_version": 1},
    ],
    ids=str,
)
def test_full_text_scores_are_those_of_a_fresh_index(options, path):
    ds = write(documents(ROWS), path, 8)
    ds.create_scalar_index("text", "INVERTED", memory_limit=2, num_workers=1, **options)
    ds.delete("id % 3 = 0 OR id >= 60000")
    partitions = len(index_files(path, "*docs.lance"))
    command("compact", path)
    assert partitions > len(index_files(path, "*docs.lance")) > 1
    assert (
        sum(LanceFileReader(str(file)).metadata().num_rows for file in index_files(path, "*docs.lance"))
        == ds.count_rows()
    )
    ours = scores(lance.dataset(path), bool(options))
    lance.dataset(path).create_scalar_index("text", "INVERTED", replace=True, **options)
    for found, fresh in zip(ours, scores(lance.dataset(path), bool(options)), strict=True):
        assert found and found == pytest.approx(fresh, rel=1e-4)


@STABLE
def test_minhash(stable, path):
    table = documents(ROWS)
    write(table, path, enable_stable_row_ids=stable).create_scalar_index("text", IndexConfig("minhashlsh", {}))
    lance.dataset(path).delete("id % 3 = 0")

    def ask():
        queries = [{"column": "text", "text": table["text"][i].as_py(), "k": 1} for i in (4, 50_002, 99_998)]
        return [
            ids(lance.dataset(path), nearest=lance.query.MinHashQuery(q["text"], q["column"]), limit=1) for q in queries
        ]

    expected = ask()
    command("compact", path)
    assert ask() == expected == [[4], [50_002], [99_998]]
    assert LanceFileReader(str(index_files(path, "bands.lance")[0])).metadata().num_rows == 16 * 66_666


@pytest.mark.parametrize("kind", ["IVF_FLAT", "INVERTED"])
def test_few_dead_row_ids_stay_in_the_files_and_out_of_the_answers(kind, path):
    ds = write(documents(), path, enable_stable_row_ids=True)
    (vector(kind) if "IVF" in kind else scalar("text", kind))(ds)
    common = documents()["text"][0].as_py()
    ask = probed if "IVF" in kind else lambda ds: [ids(ds, full_text_query=word) for word in common.split()]
    ds.update({"text": "'edited'", "vector": str([9.0] * 16)}, where="id % 40 = 0")
    ds.delete("id % 40 = 1")
    expected = ask(ds)
    assert as_json("compact", path)["indices"][0]["action"] == "kept"
    assert ask(lance.dataset(path)) == expected


def test_an_index_that_cannot_be_remapped_holds_its_fragments(path):
    ds = add_unknown_index(write(documents(), path))
    lance.write_dataset(ds.head(100), path, mode="append", max_rows_per_file=20)
    expected, said = ids(lance.dataset(path)), command("compact", path)
    assert "at_idx" in said and "--drop-index-coverage" in said and fragments(path) == 6
    assert "at_idx" in command("migrate", path, "--data-storage-version", "2.1", code=UNSUPPORTED)
    assert as_json("compact", path, "--drop-index-coverage")["indices"][0]["action"] == "coverage_dropped"
    assert (fragments(path), unindexed_rows(path), ids(lance.dataset(path))) == (1, 2100, expected)


def test_nothing_is_deferred_if_that_would_break_one_index(path):
    ds = write(documents(), path)
    ds.create_scalar_index("lot", "BTREE"), ds.create_scalar_index("id", "ZONEMAP"), vector("IVF_HNSW_SQ")(ds)
    ask = lambda: (filters("lot = 3", "id > 1900")(lance.dataset(path)), refined(lance.dataset(path)))  # noqa: E731
    for turn in range(2):
        lance.dataset(path).delete(f"id % 5 = {turn}")
        results = results_of(path, "--defer-index-remap")
        lance.dataset(path).delete(f"id >= {400 * turn} AND id < {400 * turn + 400}")
        expected = ask()
        actions = {index["kind"]: index["action"] for index in as_json("commit", path, *results)["indices"]}
        assert actions == dict.fromkeys(["BTREE", "ZONEMAP", "IVF_HNSW_SQ"], "remapped_not_deferred")
        assert (ask(), unindexed_rows(path)) == (expected, 0)
    command("compact", path, "--force-rewrite")
    assert ask() == expected and len(lance.dataset(path).describe_indices()) == 3


def test_lancedb_gets_the_same_results(tmp_path):
    table = lancedb.connect(tmp_path).create_table("docs", documents(1000))
    for start in range(1000, 6000, 1000):
        table.add(documents(1000, start))
    table.create_index("vector", config=lancedb.index.IvfPq(num_partitions=4, num_sub_vectors=4))
    table.create_index("text", config=lancedb.index.FTS())
    table.create_index("lot", config=lancedb.index.BTree())
    table.delete("id % 4 = 0")

    def ask():
        table.checkout_latest()
        searches = [table.search(np.ones(16)).limit(10), table.search(np.ones(16)).where("lot = 3").limit(10)]
        searches += [table.search(WORDS[0], query_type="fts").limit(6000), table.search().where("lot > 17").limit(6000)]
        return [sorted(search.to_arrow()["id"].to_pylist()) for search in searches]

    expected = ask()
    command("compact", tmp_path / "docs.lance")
    assert ask() == expected and all(expected)
    assert table.stats()["fragment_stats"]["num_fragments"] == 1
    table.add(documents(10, 9000))
    table.optimize()
    assert table.count_rows() == 4510


def test_a_btree_that_was_built_in_ranges(path):
    ds = write(documents(20_000), path)
    ds.create_scalar_index("lot", "BTREE")
    (built,) = ds.get_transactions(1)[0].operation.new_indices
    split = dataclasses.replace(built, uuid=str(uuid.uuid4()), files=None)
    pages, lookup = (LanceFileReader(str(*index_files(path, f"page_{name}.lance"))) for name in ("data", "lookup"))
    entries = pages.read_all().to_table()
    # Lance lists each range with its number of pages, in the order of their values.
    ranges = {b"range_partitioned": b"true", b"page_num_per_range_partition": b"[[1,2],[0,3]]"}
    parts = {
        "part_1_page_data": entries[:8192],
        "part_0_page_data": entries[8192:],
        "page_lookup": lookup.read_all().to_table().replace_schema_metadata(lookup.metadata().schema.metadata | ranges),
    }
    for name, table in parts.items():
        with LanceFileWriter(str(path / "_indices" / split.uuid / f"{name}.lance"), table.schema) as writer:
            writer.write_batch(table)
    ds = lance.LanceDataset.commit(path, lance.LanceOperation.CreateIndex([split], [built]), read_version=ds.version)
    ds.delete("id % 3 = 0")
    ask = filters("lot = 3", "lot > 12", "lot IS NULL")
    expected = ask(ds)
    command("verify", path, "--deep"), command("compact", path)
    assert (ask(lance.dataset(path)), fragments(path)) == (expected, 1)
