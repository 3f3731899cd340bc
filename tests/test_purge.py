"""After a purge no file has a byte of a deleted row, or the report names what keeps it."""

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from test_indices import STABLE

from support import (
    FAILURE,
    UNSUPPORTED,
    add_unknown_index,
    as_json,
    command,
    content,
    documents,
    files,
    ids,
    order,
    unchanged,
    unindexed_rows,
    untouched,
    vintage,
    write,
)

# It is short enough to become one symbol of a text's symbol table.
SECRET = "zzqxjqzz"


def traces(path, secret=SECRET):
    def holds(file):
        if secret.encode() in (stored := file.read_bytes()):
            return True
        if file.suffix not in (".lance", ".idx") or "legacy" in str(path) or not stored.endswith(b"LANC"):
            return False
        rows = LanceFileReader(str(file)).read_all().to_table()
        chunks = [chunk for column in rows.columns for chunk in column.chunks]
        return any(secret in repr(getattr(chunk, "dictionary", chunk).to_pylist()) for chunk in chunks)

    return [file.name for file in files(path) if holds(file)]


def people(rows=2000, every=40):
    """Each row whose id is a multiple of `every` has the secret as its text."""
    table = documents(rows)
    text = pa.compute.if_else(np.arange(rows) % every == 0, SECRET, table["text"])
    return table.set_column(2, "text", text)


def purged(path, *options):
    assert traces(path)
    before = files(path)
    plan = as_json("purge", path, "--dry-run", *options)
    assert files(path) == before
    # Tables are not equal if their dictionaries differ.
    rows = content(path).to_pydict()
    report = as_json("purge", path, *options)
    lance.dataset(path).validate()
    assert content(path).to_pydict() == rows
    assert traces(path) == [] and len(lance.dataset(path).versions()) == 1
    assert report["fragments_rewritten"] == plan["fragments_rewritten"]
    command("verify", path, "--deep")
    assert as_json("purge", path)["fragments_rewritten"] == 0
    return report


SHAPES = {
    "text": lambda text: text,
    "dictionary": lambda text: text.dictionary_encode(),
    "list": lambda text: pa.ListArray.from_arrays(np.arange(len(text) + 1), text),
    "struct": lambda text: pa.StructArray.from_arrays([text, text.dictionary_encode()], ["plain", "coded"]),
}


@pytest.mark.parametrize("compacted", [False, True], ids=["deleted", "compacted"])
@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_dictionary_or_symbol_table_keeps_a_value(shape, version, compacted, path):
    text = SHAPES[shape](people(30_000, 4)["text"].combine_chunks())
    write(pa.table({"id": range(30_000), "text": text}), path, 2, data_storage_version=version).delete("id % 4 = 0")
    if compacted:
        command("compact", path)
    purged(path)


def test_a_legacy_table(tmp_path):
    write(people().drop_columns("lot"), path := tmp_path / "legacy", data_storage_version="legacy").delete(
        "id % 40 = 0"
    )
    purged(path)


CHANGES = {
    "update": lambda ds: ds.update({"text": "'x'"}, where=f"text = '{SECRET}'"),
    "update_columns": lambda ds: (
        ds.merge_insert("id")
        .when_matched_update_all()
        .execute(pa.table({"id": range(0, 2000, 40), "text": ["x"] * 50}))
    ),
    "drop_columns": lambda ds: ds.drop_columns(["text"]),
    "overwrite": lambda ds: lance.write_dataset(documents(), ds.uri, mode="overwrite"),
    "delete_all": lambda ds: ds.delete("true"),
}


@STABLE
@pytest.mark.parametrize("change", CHANGES)
def test_values_that_were_replaced_go_from_files_and_indices(change, stable, path):
    ds = write(people(), path, enable_stable_row_ids=stable)
    for kind in ("BTREE", "BITMAP", "ZONEMAP", "INVERTED"):
        ds.create_scalar_index("text", kind, name=kind)
    ds.create_index("vector", "IVF_HNSW_SQ", num_partitions=2)
    CHANGES[change](ds)
    purged(path)
    ds = lance.dataset(path)
    if change.startswith("update"):
        assert ids(ds, filter="text = 'x'") == list(range(0, 2000, 40)) and ids(ds, full_text_query=SECRET) == []
    ds.insert(documents(300, 5000).select(ds.schema.names))
    ds.optimize.optimize_indices()
    assert change == "overwrite" or unindexed_rows(path) == 0


def test_the_condition_of_a_delete_that_found_nothing(path):
    write(documents().drop_columns("lot"), path).delete(f"text = '{SECRET}'")
    assert purged(path)["fragments_rewritten"] == 0


@pytest.mark.parametrize("compactor", ["none", "pylance", "lancepack"])
@pytest.mark.parametrize("size", [10, 20_000, 600_000], ids=["inline", "packed", "dedicated"])
def test_blobs(size, compactor, path):
    blobs = lance.blob_array([(SECRET if row == 3 else f"{row:8}").encode() * size for row in range(6)])
    schema = pa.schema([pa.field("id", pa.int64()), lance.blob_field("blob")])
    (ds := write(pa.table([range(6), blobs], schema=schema), path, 2, data_storage_version="2.2")).delete("id = 3")
    {"none": list, "pylance": ds.optimize.compact_files, "lancepack": lambda: command("compact", path)}[compactor]()
    purged(path)


def test_a_sorted_table_stays_sorted(path):
    write(people(), path)
    command("compact", path, "--sort-by", "lot", "--target-rows-per-fragment", 500)
    lance.dataset(path).delete("id % 40 = 0")
    purged(path)
    assert as_json("inspect", path)["clustering"]["depth"] == 1


def test_what_a_repair_set_aside_goes_too(path):
    write(people(), path, 1).delete("id % 40 = 0")
    (path / "_damaged").mkdir()
    (path / "_damaged/old.damaged").write_text(SECRET)
    purged(path)


def test_a_former_sibling_goes_too(path):
    vintage("balanced-0.20.0", path)
    assert "migrate" in command("purge", path, code=UNSUPPORTED)
    command("migrate", path, "--data-storage-version", "2.2")
    with unchanged(path):
        command("purge", path, "--delete-unverified")
    assert [file for file in files(path) if b"997,997," in file.read_bytes()] == []


def test_a_tag_counts_only_if_its_version_has_more_than_today(path):
    (ds := write(people(), path)).tags.create("launch", 1)
    ds.insert(documents(10, 5000))
    assert lancepack.purge(ds)
    ds.delete("id % 40 = 0")
    assert not lancepack.purge(ds, dry_run=True)
    assert 'tag "launch"' in command("purge", path, code=FAILURE)
    assert len(content(path, version="launch")) == 2000
    ds.tags.delete("launch")
    purged(path)


def test_a_branch_and_a_clone_are_named_and_stay_whole(path, tmp_path):
    ds = write(people(), path)
    ds.shallow_clone(clone := tmp_path / "clone.lance", 1)
    ds.delete("id % 40 = 0")
    with unchanged(clone):
        assert "clone.lance" in command("purge", path, code=FAILURE)
    lance.dataset(clone).delete("id % 40 = 0")
    assert str(path) in command("purge", clone, code=FAILURE)
    purged(path, "--delete-unverified")
    lance.dataset(path).create_branch("trial")
    assert "trial" in command("purge", path, code=FAILURE)


def test_the_files_of_a_failed_write_are_named(path):
    write(documents().drop_columns("lot"), path)
    lance.fragment.write_fragments(people().drop_columns("lot"), path)
    with untouched(path):
        assert "--delete-unverified" in command("purge", path, code=FAILURE)
    purged(path, "--delete-unverified")


def test_one_row_costs_one_fragment_after_a_compaction_and_keeps_the_order(path):
    write(people(20_000, 20_000).drop_columns("lot"), path, 20)
    command("compact", path, "--target-rows-per-fragment", 4000)
    lance.dataset(path).delete("id = 0")
    size, plan = sum(files(path).values()), as_json("purge", path, "--dry-run")
    report = as_json("purge", path, "--preserve-order")
    assert report["fragments_rewritten"] == 1 and order(path) == list(range(1, 20_000)) and traces(path) == []
    assert report["disk_change_bytes"] == pytest.approx(sum(files(path).values()) - size, rel=0.01)
    assert plan["bytes_written"] == pytest.approx(report["bytes_written"], rel=0.2)


def test_an_index_that_we_cannot_build_is_refused(path):
    add_unknown_index(write(people(), path)).delete("id % 40 = 0")
    before = files(path)
    assert '"at_idx"' in command("purge", path, code=UNSUPPORTED) and files(path) == before
