"""After an erasure no file has a byte of the rows, and each tag and branch reads as before without them."""

import datetime
import json
import shutil
import subprocess
import time
import uuid

import lance
import lancepack
import numpy as np
import pyarrow as pa
import pytest
from features import spill
from test_purge import SECRET, SHAPES, people, traces

from support import (
    BINARY,
    FAILURE,
    UNSUPPORTED,
    USAGE,
    add_unknown_index,
    as_json,
    busy_writer,
    command,
    documents,
    files,
    ids,
    untouched,
    write,
)

BY_SECRET = ["--key", "text", "--values", SECRET]
LINEAGE = ["_rowid", "_row_created_at_version", "_row_last_updated_at_version"]


def references(path, **options):
    ds = lance.dataset(path, **options)
    names = [*ds.tags.list(), *((branch, None) for branch in ["main", *ds.branches.list()])]
    return {name: ds.checkout_version(name) for name in names}


def scans(path, keeps=lambda row: True):
    """The rows of each tag and branch, in scan order."""

    def scan(ds):
        columns = ds.schema.names + LINEAGE * ds.has_stable_row_ids
        return list(filter(keeps, ds.scanner(columns=columns, blob_handling="all_binary").to_table().to_pylist()))

    return {name: scan(ds) for name, ds in references(path).items()}


def is_kept(row):
    return SECRET not in repr(row)


def erased(path, *options, keeps=is_kept):
    """Erases, and checks the table then and after pylance's next write and cleanup."""
    options = options or BY_SECRET
    assert traces(path)
    expected = scans(path, keeps)
    with untouched(path):
        plan = as_json("erase", path, *options, "--dry-run")
    report = as_json("erase", path, *options)
    assert scans(path) == expected and traces(path) == []
    assert SECRET not in json.dumps([plan, report])
    rows = [{(each["name"], each["rows"]) for each in result["references"]} for result in (plan, report)]
    assert rows[0] == rows[1]
    command("verify", path, "--deep")
    ds = lance.dataset(path)
    ds.update_config({"written": "afterwards"})
    ds.cleanup_old_versions(datetime.timedelta(0), error_if_tagged_old_versions=False, delete_unverified=True)
    assert scans(path) == expected
    for each in references(path).values():
        each.validate()
    with untouched(path):
        assert as_json("erase", path, *options)["values_found"] == 0
    return report


def training_set(path, **options):
    """The secret is in the second of three fragments, which three tags and two branches share."""
    ds = lance.write_dataset(documents(600, 2000), path, **options)
    ds.tags.create("before", ds.version)
    ds.insert(people(600))
    ds.tags.create("first", ds.version)
    ds.insert(documents(600, 3000))
    ds.create_scalar_index("text", "INVERTED")
    ds.create_scalar_index("lot", "BTREE")
    ds.create_index("vector", "IVF_FLAT", num_partitions=2)
    ds.tags.create("second", ds.version)
    ds.tags.create("twin", ds.version)
    trial = ds.create_branch("team/trial")
    trial.delete("id % 7 = 0")
    trial.tags.create("on-branch", ("team/trial", trial.version))
    trial.insert(documents(10, 5000))
    trial.create_branch("deeper", ("team/trial", trial.version)).delete("id % 11 = 0")
    ds.delete("id % 80 = 0")
    return ds


@pytest.mark.parametrize("stable", [False, True])
def test_tags_and_branches_keep_their_other_rows_and_their_indices(stable, path):
    training_set(path, enable_stable_row_ids=stable)
    before = {file for file in files(path) if file.parent.name == "data"}
    report = erased(path)
    assert report["files_rewritten"] == len(before - set(files(path))) == 1
    assert report["indices_rebuilt"] == ["lot_idx", "text_idx", "vector_idx"]
    assert "before" not in [each["name"] for each in report["references"]]
    now = references(path)
    assert now.pop("before").version == 1 and now.pop("first").describe_indices() == []
    for ds in now.values():
        assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False) != []
        assert "ScalarIndexQuery" in ds.scanner(filter="lot = 3").explain_plan()
        assert ids(ds, full_text_query=SECRET) == []
        row = ds.to_table(filter="id = 41").to_pylist()[0]
        assert 41 in ids(ds, full_text_query=row["text"])
        assert ids(ds, nearest={"column": "vector", "q": row["vector"], "k": 1}) == [41]


@pytest.mark.parametrize("rewrite", ["ours", "pylance", "update", "branch"])
def test_rows_are_followed_through_rewrites(rewrite, path):
    ds = training_set(path)
    ds.delete(f"text = '{SECRET}'")
    match rewrite:
        case "ours":
            command("optimize", path, "--force-rewrite")
        case "pylance":
            ds.optimize.compact_files()
        case "update":
            ds.update({"lot": "5"}, "id % 3 = 0")
        case "branch":
            command("compact", path, "--branch", "team/trial")
    lance.dataset(path).tags.create("rewritten", lance.dataset(path).version)
    lance.dataset(path).insert(documents(5, 6000))
    erased(path)


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_dictionary_or_symbol_table_keeps_a_value(shape, version, path):
    text = SHAPES[shape](people(20_000, 4)["text"].combine_chunks())
    table = pa.table({"id": range(20_000), "owner": np.arange(20_000) % 4, "text": text})
    ds = write(table, path, 2, data_storage_version=version)
    ds.tags.create("run", ds.version)
    ds.delete("owner = 0")
    command("compact", path)
    erased(path, "--key", "owner", "--values", 0)


def test_a_legacy_table_with_an_added_column(tmp_path):
    ds = write(people().drop_columns("lot"), path := tmp_path / "legacy", data_storage_version="legacy")
    ds.tags.create("run", ds.version)
    ds.add_columns({"copy": "text"})
    erased(path)


def test_lineage_in_files_of_its_own(path):
    ds = write(people(), path, enable_stable_row_ids=True)
    ds.update_config(spill(0))
    ds.delete("id % 7 = 3")
    command("compact", path)
    ds = lance.dataset(path)
    ds.tags.create("run", ds.version)
    ds.delete("id % 5 = 1")
    erased(path)


@pytest.mark.parametrize("managed", [False, True])
@pytest.mark.parametrize("length", [100, 100_000, 5_000_000])
def test_blobs(length, managed, path):
    schema = pa.schema([("id", pa.int64()), lance.blob_field("clip")], {"lance.blob.managed": str(managed).lower()})
    blobs = [(SECRET if n == 1 else f"clip {n}").encode().ljust(length, b".") for n in range(4)]
    ds = lance.write_dataset(pa.table([pa.array(range(4)), lance.blob_array(blobs)], schema=schema), path)
    ds.tags.create("run", ds.version)
    ds.delete("id < 2")
    command("compact", path)
    erased(path, "--key", "id", "--values", 1)


@pytest.mark.parametrize("change", ["renamed", "added", "dropped"])
def test_a_key_that_a_tag_has_under_another_name_or_not_at_all(change, path):
    ds = write(people().append_column("owner", pa.array(np.arange(2000) % 40)), path)
    ds.tags.create("run", ds.version)
    match change:
        case "renamed":
            ds.alter_columns({"path": "owner", "name": "person"})
        case "added":
            ds.add_columns({"person": "owner + 0"})
        case "dropped":
            ds.drop_columns(["owner"])
    erased(path, "--key", "owner" if change == "dropped" else "person", "--values", 0)


def test_a_tag_whose_rows_cannot_be_told_apart_is_named(path):
    ds = write(people().drop_columns("lot"), path)
    ds.tags.create("keyless", ds.version)
    lance.write_dataset(people(), path, mode="overwrite")
    assert "keyless" in command("erase", path, "--key", "lot", "--values", 3, code=FAILURE)
    assert lance.dataset(path).count_rows("lot = 3") == 0 and len(scans(path)["keyless"]) == 2000


def test_a_value_that_only_the_condition_of_a_delete_still_has(path):
    ds = write(documents(), path)
    ds.delete("id % 7 = 0")
    ds.tags.create("before", ds.version)
    ds.insert(people(1, 1).set_column(0, "id", pa.array([-1])))
    ds.delete(f"text = '{SECRET}'")
    ds.tags.create("after", ds.version)
    ds.cleanup_old_versions(datetime.timedelta(0), error_if_tagged_old_versions=False)
    report = erased(path)
    assert report["files_rewritten"] == 0 and lance.dataset(path, version="before").version == 2


def test_all_rows_of_a_fragment_and_of_the_table(path):
    ds = write(people(100, 1), path, 2)
    ds.create_scalar_index("text", "BTREE")
    ds.tags.create("run", ds.version)
    assert erased(path)["files_rewritten"] == 0
    lance.dataset(path).insert(documents(3))
    assert ids(lance.dataset(path), filter="text > ''") == [0, 1, 2]


KEYS = {
    "negative": (pa.array([5, -7, 9], pa.int8()), "-7", -7),
    "uuid": (
        pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.binary(16)),
        str(uuid.UUID(int=1)),
        uuid.UUID(int=1),
    ),
    "bytes": (pa.array([b"a", b"\xff\x00", b"c"]), "0xff00", b"\xff\x00"),
    "date": (pa.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]), "2020-01-02", datetime.date(2020, 1, 2)),
    "dictionary": (pa.array(["a", "Zoë", None]).dictionary_encode(), "Zoë", "Zoë"),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_each_type_from_the_command_and_from_python(kind, tmp_path):
    keys, typed, value = KEYS[kind]
    table = pa.table({"id": range(3), "person": pa.StructArray.from_arrays([keys], ["key"])})
    first, second = (lance.write_dataset(table, tmp_path / name) for name in "ab")
    command("erase", first.uri, "--key", "person.key", "--values", typed)
    report = lancepack.erase(second, "person.key", [value])
    assert ids(lance.dataset(first.uri)) == ids(second) == [0, 2]
    assert report and report.references[0].rows == 1 and "Erased" in str(report)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_as_a_spreadsheet_saves_them(encoding, path, tmp_path):
    write(documents(), path)
    (listed := tmp_path / "ids.csv").write_bytes('ID\r\n7\r\n"8"\r\n\r\n 9.0 ,\r\n4242\r\n7'.encode(encoding))
    report = as_json("erase", path, "--key", "id", "--values-file", listed)
    assert (report["values_found"], report["values_not_found"]) == (3, ["4242"])
    assert set(range(2000)) - set(ids(lance.dataset(path))) == {7, 8, 9}


def test_refusals_change_nothing(path, tmp_path):
    add_unknown_index(write(documents(), path))
    (empty := tmp_path / "empty.txt").write_text("\n")
    with untouched(path):
        assert '"idd"' in command("erase", path, "--key", "idd", "--values", 1, code=USAGE)
        assert '"seven"' in command("erase", path, "--key", "id", "--values", "1,seven", code=USAGE)
        assert "whole number" in command("erase", path, "--key", "vector", "--values", 1, code=USAGE)
        assert "no value" in command("erase", path, "--key", "id", "--values-file", empty, code=USAGE)
        assert "at_idx" in command("erase", path, "--key", "id", "--values", 1, code=UNSUPPORTED)


def test_a_clone_keeps_its_rows_and_is_named_until_it_has_been_erased_too(path):
    ds = write(people(), path)
    clone = ds.shallow_clone(str(path.parent / "clone.lance"), ds.version)
    assert "clone.lance" in command("erase", path, *BY_SECRET, code=FAILURE)
    assert len(lance.dataset(clone.uri).to_table()) == 2000
    assert path.name in command("erase", clone.uri, *BY_SECRET, code=FAILURE)
    command("erase", path, *BY_SECRET)
    assert traces(path.parent) == [] and ids(lance.dataset(clone.uri)) == ids(lance.dataset(path))


def test_after_a_kill_every_reference_is_whole_and_the_next_run_finishes(path, tmp_path):
    training_set(path)
    before, after = scans(path), scans(path, is_kept)
    original = shutil.copytree(path, tmp_path / "elsewhere" / "original")
    erase = [BINARY, "erase", path, *BY_SECRET, "--assume-no-clones"]
    start = time.monotonic()
    subprocess.run(erase, check=True, capture_output=True)
    seconds = time.monotonic() - start
    for share in np.linspace(0.1, 1, 8):
        shutil.rmtree(path)
        shutil.copytree(original, path)
        with subprocess.Popen(erase, stdout=subprocess.DEVNULL) as process:
            time.sleep(share * seconds)
            process.kill()
        assert all(rows in (before[name], after[name]) for name, rows in scans(path).items())
        command(*erase[1:])
        assert scans(path) == after and traces(path) == []


def test_the_files_of_a_failed_write_are_named_until_they_are_gone(path):
    write(people(), path)
    lance.fragment.write_fragments(people(), path)
    for _ in range(2):
        assert "--delete-unverified" in command("erase", path, *BY_SECRET, code=FAILURE)
    command("erase", path, *BY_SECRET, "--delete-unverified")
    assert traces(path) == []


def test_an_old_version_that_cannot_be_read_goes_and_a_tagged_one_stops_the_erasure(path):
    write(people(), path).tags.create("run", 1)
    lost = min(files(path / "data"))
    lance.write_dataset(people(), path, mode="overwrite")
    lost.unlink()
    with untouched(path):
        assert lost.name in command("erase", path, *BY_SECRET, code=FAILURE)
    lance.dataset(path).tags.delete("run")
    command("erase", path, *BY_SECRET)
    assert traces(path) == [] and lance.dataset(path).count_rows() == 1950


def test_beside_a_busy_writer(path):
    ds = write(documents(), path)
    ds.insert(people(100, 1).set_column(0, "id", pa.array(range(-100, 0))))
    ds.tags.create("run", ds.version)
    with busy_writer(path) as wait_for_new_rows:
        wait_for_new_rows()
        lancepack.erase(path, "text", SECRET)
        wait_for_new_rows()
    assert lancepack.erase(path, "text", SECRET, delete_unverified=True) and traces(path) == []
    assert ids(lance.dataset(path, version="run")) == list(range(2000))


@pytest.mark.parametrize("table", ["dynamodb", "finishing", "staging"], indirect=True)
def test_in_a_catalogue(table):
    ds = table.open()
    ds.tags.create("older", 2)
    ds.tags.create("latest", 3)
    assert "older" in table.run("erase", "--key", "id", "--values", "7,8", code=UNSUPPORTED)
    assert table.open().version == 3
    ds.tags.delete("older")
    # pylance leaves temporary files behind where it finishes a staged manifest twice.
    table.run("erase", "--key", "id", "--values", "7,8", "--delete-unverified")
    table.append([2000])
    expected = [n for n in range(2000) if n % 6 != 1 and n != 8]
    assert ids(table.open().checkout_version("latest")) == expected and ids(table.open()) == [*expected, 2000]
