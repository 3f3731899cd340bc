"""Full-text and MinHash indices take new rows, and score as pylance's do."""

import shutil

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from lance.indices import IndexConfig
from lance.query import DocumentGranularity, MatchQuery, MinHashQuery, PhraseQuery
from memory_shapes import words
from new_rows import GROWTH, ROWS, STABLE, WORDS, check_scores_against_a_fresh_index, check_through_upkeep, rows, scores

from support import (
    command,
    ids,
    index_files,
    segments,
    unindexed_rows,
    write,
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


def test_split_identifiers_score_as_with_pylance(path, tmp_path):
    table = pa.table({"id": range(60), "text": ["readFileName", "file", "to_file_v2 name", "XMLName(file)"] * 15})
    (ds := write(table[:20], path, 1)).create_scalar_index("text", "INVERTED", analyzer="code", split_identifiers=True)
    ds.insert(table[20:])
    lance.dataset(twin := shutil.copytree(path, tmp_path / "twin")).optimize.optimize_indices()
    command("index", path)
    ours, theirs = (lance.dataset(each).to_table(full_text_query="file name").sort_by("id") for each in (path, twin))
    assert ours["_score"].to_pylist() == pytest.approx(theirs["_score"].to_pylist(), rel=1e-4)
