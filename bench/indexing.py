"""New indices beside pylance's: how fast they are built, and how much they find among real embeddings."""

from __future__ import annotations

import json
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from measure import SCRATCH, Run, Settings, cleared, copy_of, lancepack, pylance_create_index
from upkeep import chunks
from workloads import Rng

_IVF = {"metric": "cosine", "target_partition_size": 2048}
_MODEL = "https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/model.safetensors"
_QUERIES, _GROWTH = 1000, 5


def plain_vectors(path: Path, rng: Rng, scale: float) -> None:
    lance.write_dataset(chunks(rng, 0, int(500_000 * scale)), path, max_rows_per_file=100_000)


def plain_text(path: Path, rng: Rng, scale: float) -> None:
    lance.write_dataset(chunks(rng, 0, int(1_000_000 * scale), 0), path, max_rows_per_file=100_000)


def _create(table: Path, column: str, kind: str, options: dict[str, Any], *flags: str) -> Run:
    params = [f"--param={key}={value}" for key, value in options.items()]
    return lancepack("create-index", table, column, kind, *params, *flags)


def _on_a_copy(source: Path, work: Callable[..., Run], *args: object) -> Run:
    return work(copy_of(source), *args)


def create(settings: Settings) -> Iterator[str]:
    vectors, few_vectors = settings.source(plain_vectors), settings.source(plain_vectors, 0.2)
    text = settings.source(plain_text)
    cases: list[tuple[Path, str, str, dict[str, Any]]] = [
        (vectors, "vector", "IVF_PQ", _IVF | {"num_sub_vectors": 48}),
        (vectors, "vector", "IVF_RQ", _IVF),
        (few_vectors, "vector", "IVF_HNSW_SQ", {"metric": "cosine"}),
        (text, "text", "INVERTED", {}),
        (text, "text", "INVERTED", {"with_position": True}),
        (text, "text", "BTREE", {}),
    ]
    for source, *index in cases:
        theirs = settings.best(partial(_on_a_copy, source, pylance_create_index, *index))
        race = settings.beside(theirs, partial(_on_a_copy, source, _create, *index, "--memory-limit=256MiB"))
        yield f"| {index[1]} {index[2]} | {race} |"


def _word_embeddings() -> np.ndarray:
    """A vector for each token of the model. They drift: letters come first, then common words, then rare ones."""
    if not (file := SCRATCH / "all-MiniLM-L6-v2.safetensors").exists():
        Path(urllib.request.urlretrieve(_MODEL, cleared("download"))[0]).rename(file)
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        tensor = header["embeddings.word_embeddings.weight"]
        values = np.fromfile(stream, np.float32, np.prod(tensor["shape"]), offset=tensor["data_offsets"][0])
    # The first thousand tokens are placeholders that the model never saw.
    return values.reshape(tensor["shape"])[1000:]


def _recall(path: Path, queries: np.ndarray, expected: np.ndarray) -> float:
    """The search reads a quarter of the partitions, since a fixed number would favour the index that has fewer."""
    ds = lance.dataset(path)
    partitions = ds.stats.index_stats("vector_idx")["indices"][0]["num_partitions"]
    search = {"column": "vector", "k": 10, "metric": "cosine", "nprobes": round(partitions / 4)}
    found = (ds.to_table(columns=["id", "_distance"], nearest=search | {"q": query})["id"] for query in queries)
    return float(np.mean([np.isin(wanted, ids).mean() for ids, wanted in zip(found, expected, strict=True)]))


def recall(settings: Settings) -> Iterator[str]:
    words = _word_embeddings()
    is_query = np.random.default_rng(settings.seed).permutation(len(words)) < _QUERIES
    queries, words = words[is_query], words[~is_query]
    expected = np.argsort(-queries @ (words / np.linalg.norm(words, axis=1, keepdims=True)).T)[:, :10]
    column = pa.FixedSizeListArray.from_arrays(words.ravel(), words.shape[1])
    table = pa.table({"id": np.arange(len(words)), "vector": column})

    def grown(kind: str, options: dict[str, Any], steps: int, is_ours: bool) -> float:
        first, *later = table.to_batches(-(-len(table) // steps))
        ds = lance.write_dataset(first, path := cleared("table"))
        if is_ours:
            _create(path, "vector", kind, options)
        else:
            ds.create_index("vector", kind, **options)
        for batch in later:
            ds = lance.write_dataset(batch, path, mode="append")
            if is_ours:
                lancepack("optimize", path)
            else:
                ds.optimize.compact_files()
                ds.optimize.optimize_indices()
        return _recall(path, queries, expected)

    for kind in ("IVF_FLAT", "IVF_SQ", "IVF_PQ", "IVF_RQ"):
        options = {"metric": "cosine", "target_partition_size": 512} | ({"num_sub_vectors": 48} if "PQ" in kind else {})
        pairs = ([grown(kind, options, steps, is_ours) for is_ours in (True, False)] for steps in (1, _GROWTH))
        yield f"| {kind} | {' | '.join(f'{ours:.3f} / {theirs:.3f}' for ours, theirs in pairs)} |"
