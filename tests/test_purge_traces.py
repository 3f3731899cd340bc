"""What a deleted value leaves outside its own row: beneath nulls, in symbol tables, in models and in stray files."""

import os
import shutil
import time

import lance
import numpy as np
import pyarrow as pa
import pytest
from test_purge import SECRET

from support import FAILURE, as_json, command, content, documents, files, ids, manifest, unindexed_rows, write

NUMBER = np.int64(0x7A71_786A_5F6B_7677)


def holders(path, secret):
    return [str(file.relative_to(path)) for file in files(path) if secret in file.read_bytes()]


def check_erased(path, secret):
    assert holders(path, secret)
    rows = content(path)
    command("purge", path)
    assert holders(path, secret) == [] and content(path).equals(rows)
    assert as_json("purge", path)["fragments_rewritten"] == 0


def hiding(values, row=7):
    """The same buffers, with one row null."""
    validity = pa.array(np.arange(len(values)) != row).buffers()[1]
    children = [values.values] if hasattr(values, "values") else None
    children = values.flatten() if pa.types.is_struct(values.type) else children
    own = values.buffers()[1 : values.type.num_buffers]
    return pa.Array.from_buffers(values.type, len(values), [validity, *own], children=children)


def numbers(rows):
    values = np.random.default_rng(0).integers(-(2**63), 2**63, rows)
    values[7] = NUMBER
    return pa.array(values)


SHAPES = {
    "number": numbers,
    "float": lambda rows: numbers(rows).view(pa.float64()),
    "bytes": lambda rows: numbers(rows).view(pa.binary(8)),
    "vector": lambda rows: pa.FixedSizeListArray.from_arrays(numbers(rows).take(np.repeat(np.arange(rows), 64)), 64),
    "struct": lambda rows: pa.StructArray.from_arrays([numbers(rows)], ["member"]),
}


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_value_beneath_a_null(shape, version, path):
    if (shape, version) == ("struct", "2.0"):
        pytest.skip("2.0 has no null structs")
    table = pa.table({"id": range(60), "value": hiding(SHAPES[shape](60))})
    lance.write_dataset(table[:0], path, data_storage_version=version).insert(table)
    rows = content(path).to_pydict()
    assert holders(path, NUMBER.tobytes())
    command("purge", path)
    assert holders(path, NUMBER.tobytes()) == [] and repr(content(path).to_pydict()) == repr(rows)
    assert as_json("purge", path)["fragments_rewritten"] == 0


def test_a_symbol_table_that_outlived_its_rows(path):
    rng = np.random.default_rng(0)
    text = [f"{SECRET}{n}{SECRET}" if n % 4 == 0 else rng.bytes(12).hex() for n in range(40_000)]
    write(pa.table({"id": range(40_000), "text": text}), path, 2).delete("id % 4 = 0")
    command("compact", path)
    ds = lance.write_dataset(pa.table({"id": [40_000], "text": ["late"]}), path, mode="append")
    ds.optimize.compact_files(compaction_mode="force_binary_copy")
    check_erased(path, SECRET.encode())


@pytest.mark.parametrize("deleted", ["id = 7", "id < 100", "true"])
@pytest.mark.parametrize("kind", ["IVF_PQ", "IVF_FLAT", "IVF_HNSW_SQ"])
def test_a_vector_that_became_a_code_or_a_centroid(kind, deleted, path):
    vectors = documents(256)["vector"].combine_chunks().values.to_numpy().reshape(256, 16).copy()
    vectors[7] += 1000
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 16)
    ds = lance.write_dataset(pa.table({"id": range(256), "vector": column}), path)
    centroids = vectors[[0, 7]]
    ds.create_index("vector", kind, num_partitions=2, num_sub_vectors=2, ivf_centroids=centroids)
    ds.delete(deleted)
    assert any(file.startswith("_indices") for file in holders(path, vectors[7, :8].tobytes()))
    check_erased(path, vectors[7, :8].tobytes())
    lance.dataset(path).insert(documents(400, 1000).select(["id", "vector"]))
    command("optimize", path)
    query = {"column": "vector", "q": documents(400, 1000)["vector"][0].as_py(), "k": 1, "refine_factor": 100}
    assert unindexed_rows(path) == 0 and ids(lance.dataset(path), nearest=query) == [1000]


def test_the_copy_of_a_manifest_that_old_releases_kept(path):
    table = pa.table({"id": [1, 2], "name": pa.array([SECRET, "other"]).dictionary_encode()})
    lance.write_dataset(table, path, data_storage_version="legacy", enable_v2_manifest_paths=False)
    shutil.copy(manifest(path), path / "_latest.manifest")
    command("migrate", path, "--data-storage-version", "stable")
    lance.dataset(path).delete("id = 1")
    command("purge", path)
    assert holders(path, SECRET.encode()) == []


@pytest.mark.parametrize("name", ["data/orphan.lance", "data/backup/old.lance", "export.csv"])
def test_a_file_that_no_version_names_is_reported_whatever_its_date(name, path):
    write(documents(60), path).delete("id = 1")
    (stray := path / name).parent.mkdir(exist_ok=True)
    stray.write_text(SECRET)
    os.utime(stray, (time.time() + 86_400,) * 2)
    assert name in command("purge", path, code=FAILURE) and stray.exists()
