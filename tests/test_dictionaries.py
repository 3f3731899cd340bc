"""Full text in languages without spaces, which is cut by a dictionary in Lance's folder of language models."""

import json
import shutil

import lance
import lancepack
import lindera
import numpy as np
import pyarrow as pa
import pytest
from lance.query import MatchQuery, PhraseQuery
from new_rows import check_scores_against_a_fresh_index

from support import LANGUAGE_MODELS, USAGE, as_json, command, unindexed_rows, untouched, write

WORDS = ["東京", "大学", "東京大学", "图书馆", "京都", "Lance 2.1", "、"]


def titles(count, start=0):
    picks = np.random.default_rng(start).choice(WORDS, (count, 4))
    return pa.table({"id": range(start, start + count), "title": ["".join(words) for words in picks]})


@pytest.fixture
def models(tmp_path, monkeypatch):
    home = shutil.copytree(LANGUAGE_MODELS, tmp_path / "models")
    monkeypatch.setenv("LANCE_LANGUAGE_MODEL_HOME", str(home))
    shutil.copytree(home / "jieba/default", own := home / "jieba/own")
    (own / "places.txt").write_text("京都 90 n\n", encoding="utf-8")
    (own / "config.json").write_text(json.dumps({"main": "dict.txt", "users": ["places.txt"]}))

    (source := tmp_path / "source").mkdir()
    details = "名詞,一般,*,*,*,*,*,*,*"
    texts = {
        "words.csv": "".join(f"{word},0,0,100,{details}\n" for word in WORDS[:2]),
        "matrix.def": "1 1\n0 0 0\n",
        "char.def": "DEFAULT 0 1 0\nSPACE 0 1 0\n0x0020 SPACE\n",
        "unk.def": f"DEFAULT,0,0,9000,{details}\nSPACE,0,0,9000,{details}\n",
    }
    for name, text in texts.items():
        (source / name).write_text(text, encoding="utf-8")
    lindera.build_dictionary(str(source), str(built := home / "lindera/tiny/main"), lindera.Metadata())
    (built.parent / "config.yml").write_text(json.dumps({"segmenter": {"mode": "normal", "dictionary": str(built)}}))
    return home


@pytest.mark.parametrize("tokenizer", ["jieba/default", "jieba/own", "lindera/tiny"])
@pytest.mark.parametrize("creator", ["pylance", "lancepack"])
def test_scores_are_those_of_pylances_index(creator, tokenizer, path, models):
    ds, options = write(titles(500), path), {"base_tokenizer": tokenizer, "with_position": True}
    if creator == "pylance":
        ds.create_scalar_index("title", "INVERTED", **options)
    else:
        lancepack.create_index(path, "title", "INVERTED", **options)
    lance.dataset(path).insert(titles(300, 500))
    command("optimize", path)
    assert unindexed_rows(path) == 0
    queries = [*(MatchQuery(word, "title") for word in WORDS[:2] + WORDS[4:6]), PhraseQuery("大学東京", "title")]
    check_scores_against_a_fresh_index(path, "title", options, queries)


@pytest.mark.parametrize("tokenizer", ["icu", "icu/split", "jieba/default"])
def test_text_of_many_scripts_is_cut_as_pylance_cuts_it(tokenizer, path):
    """A later release of a tokenizer's library may cut differently, and a search would then miss words."""
    scripts = "ภาษาไทย ພາສາລາວ ខ្មែរ မြန်မာ 한국어 カタカナ ひらがな עברית don't a:b a.b 3,5% x_y C++ 👍🏽 é"
    pieces = [*WORDS, *scripts.split(), " "]
    texts = ["".join(picks) for picks in np.random.default_rng(0).choice(pieces, (2000, 3))]
    ds = write(pa.table({"id": range(2000), "title": texts}), path)
    lancepack.create_index(path, "title", "INVERTED", base_tokenizer=tokenizer)
    queries = [MatchQuery(" ".join(texts[start::10]), "title") for start in range(10)]
    check_scores_against_a_fresh_index(ds.uri, "title", {"base_tokenizer": tokenizer}, queries)


def test_a_missing_dictionary_is_named_and_holds_back_no_compaction(path, models):
    (ds := write(titles(500), path)).create_scalar_index("title", "INVERTED", base_tokenizer="jieba/default")
    ds.insert(titles(10, 500))
    (models / "jieba/default/dict.txt").unlink()
    report = as_json("optimize", path)
    assert "dict.txt" in report["indexing"]["skipped"][0]["reason"] and len(lance.dataset(path).get_fragments()) == 2
    with untouched(path):
        create = ["title", "INVERTED", "--replace", "--param", "base_tokenizer=jieba/default"]
        assert "dict.txt" in command("create-index", path, *create, code=USAGE)
