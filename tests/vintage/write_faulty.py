"""`python write_faulty.py STEP DIRECTORY` writes a `faulty-*` table, with the release that README.md names."""

import shutil
import sys

import lance
import numpy as np
import pyarrow as pa


def rows(start, count):
    ids = np.arange(start, start + count)
    values = np.random.default_rng(start).integers(0, 9, 4 * count).astype("float32")
    return pa.table({"id": ids, "vector": pa.FixedSizeListArray.from_arrays(values, 4)})


def append(path, start, count, **options):
    return lance.write_dataset(rows(start, count), path, mode="append", **options)


def indexed(path):
    ds = lance.write_dataset(rows(0, 300), path)
    ds.create_index("vector", "IVF_PQ", num_partitions=1, num_sub_vectors=1)


def counts(path):
    lance.write_dataset(rows(0, 100), path).delete("id >= 10 AND id < 20")


def more(path):
    append(path, 1000, 10)


def unknown_coverage(path):
    indexed(path)
    append(path, 300, 20)


def stale_coverage(path):
    indexed(path)
    append(path, 300, 20).optimize.optimize_indices()
    append(path, 320, 20).optimize.compact_files()
    append(path, 340, 20)


def overlapping_coverage(path):
    indexed(path)
    append(path, 300, 20).optimize.optimize_indices(num_indices_to_merge=0)


def field_ids(path):
    lance.write_dataset(rows(0, 100), path)
    lance.dataset(path).add_columns({"dropped": "id * 2"})
    lance.dataset(path).drop_columns(["dropped"])
    lance.dataset(path).add_columns({"triple": "id * 3"})


def mixed_formats(path):
    lance.write_dataset(rows(0, 100), path, data_storage_version="stable")
    (fragment,) = lance.fragment.write_fragments(rows(100, 10), f"{path}-other", data_storage_version="legacy")
    shutil.copytree(f"{path}-other/data", f"{path}/data", dirs_exist_ok=True)
    shutil.rmtree(f"{path}-other")
    lance.LanceDataset.commit(path, lance.LanceOperation.Append([fragment]), read_version=1)


def fragment_ids(path):
    lance.write_dataset(rows(0, 100), path)
    fragments = [lance.fragment.LanceFragment.create(path, 0, rows(start, 50)) for start in (0, 50)]
    lance.LanceDataset._commit(path, rows(0, 1).schema, fragments, mode="overwrite")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
