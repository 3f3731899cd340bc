"""A copy has every version, tag and branch, opens without its source, and costs what is new."""

import datetime
import shutil

import lance
import lancedb
import lancepack
import pyarrow as pa
import pytest
import s3
from test_dead_bytes import clips
from test_erase import BY_SECRET, scans, training_set
from test_purge import traces

from support import (
    FAILURE,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    ids,
    untouched,
    versions,
    vintage,
    write,
)


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "back ups" / "copy.lance"


def history(path):
    return {version: content(path, version=version) for version in versions(path)}


def outlives(sources, path, backup):
    """Copies, removes the sources, and checks the copy then and after a write and a cleanup by pylance and by us."""
    expected = scans(path)
    with untouched(backup.parent):
        plan = as_json("copy", path, backup, "--dry-run")
    report = as_json("copy", path, backup)
    assert plan | {"dry_run": False} == report
    with untouched(backup):
        assert "up to date" in command("copy", path, backup)
    for source in sources:
        shutil.rmtree(source)
    assert scans(backup) == expected
    (ds := lance.dataset(backup)).update_config({"written": "afterwards"})
    ds.cleanup_old_versions(datetime.timedelta(0), error_if_tagged_old_versions=False, delete_unverified=True)
    command("cleanup", backup, "--older-than", "0s", "--delete-unverified")
    command("verify", backup, "--deep")
    assert scans(backup) == expected


def test_tags_and_branches_of_branches_and_then_an_erasure(path, backup):
    training_set(path)
    command("compact", path, "--defer-index-remap")
    outlives([path], path, backup)
    command("erase", backup, *BY_SECRET)
    assert traces(backup) == []


@pytest.mark.parametrize("kind", ["old blob", "blob", "managed"])
def test_a_clone_with_blobs_and_a_branch(kind, path, backup, tmp_path):
    table = clips([10, 100_000, 5_000_000] * 2, kind)
    source = write(table, tmp_path / "source", 2, data_storage_version="2.1" if kind == "old blob" else "2.2")
    source.create_scalar_index("id", "BTREE")
    source.delete("id = 0")
    clone = source.shallow_clone(str(path), source.version)
    clone.create_branch("trial").delete("id = 1")
    lance.dataset(path).delete("id = 4")
    command("compact", path)
    outlives([tmp_path / "source", path], path, backup)


def test_files_under_a_base_path_come_home(path, backup, tmp_path):
    base = lance.DatasetBasePath(str(tmp_path / "cold"), name="cold")
    write(documents(), path, initial_bases=[base], target_bases=["cold"]).delete("id = 3")
    outlives([tmp_path / "cold", path], path, backup)


def test_a_balanced_table_brings_its_sibling(path, backup):
    vintage("balanced-0.20.0", path)
    assert "balanced" in command("copy", path, backup, "--version", lance.dataset(path).version, code=UNSUPPORTED)
    command("copy", path, backup)
    for table in (path, backup):
        command("migrate", table, "--data-storage-version", "stable")
    assert content(backup) == content(path)


def test_a_later_run_copies_what_is_new_and_not_what_was_cleaned_up_there(path, backup):
    ds = fragmented(path)
    command("copy", path, backup)
    command("cleanup", backup, "--older-than", "0s")
    ds.insert(documents(5, 2000))
    report = lancepack.copy(ds, backup)
    assert (report.versions_copied, report.files_copied, versions(backup)) == (1, 2, [2, 3])
    ds.tags.create("first", 1)
    assert "1 version, 1 reference" in str(lancepack.copy(path, backup)) and history(backup) == history(path)


def test_an_own_history_is_noticed_after_the_source_has_been_cleaned_up(path, backup, tmp_path):
    fragmented(path)
    command("copy", path, backup)
    command("copy", path, written := tmp_path / "written.lance")
    lance.dataset(written).delete("id = 0")
    command("optimize", path, "--older-than", "0s")
    command("copy", path, backup)
    assert content(backup) == content(path) and versions(backup) == [1, 2, 4]
    with untouched(written):
        assert "history of its own" in command("copy", path, written, code=USAGE)
        assert "history of its own" in command("copy", written, backup, code=USAGE)
        assert "in the source" in command("copy", written, written / "backup", code=USAGE)


def test_restoring_goes_the_other_way(path, backup):
    ds = fragmented(path)
    command("copy", path, backup)
    ds.insert(documents(5, 2000))
    expected = history(path)
    command("copy", path, backup)
    shutil.rmtree(path)
    command("copy", backup, path)
    assert history(path) == expected
    lance.dataset(path).delete("id = 0")
    command("copy", path, backup)
    assert history(backup) == history(path)


def test_a_damaged_version_costs_no_other_and_spoils_no_earlier_copy(path, backup, tmp_path):
    write(documents(), path, 1)
    (first,) = (path / "data").iterdir()
    command("copy", path, earlier := tmp_path / "earlier.lance")
    lance.dataset(path).delete("id = 0")
    lance.write_dataset(documents(5), path, mode="overwrite")
    first.write_bytes(first.read_bytes()[:100])
    report = lancepack.copy(path, backup)
    assert not report and len(report.problems) == 2 and first.name in report.problems[0] and versions(backup) == [3]
    command("copy", path, earlier)
    assert [len(rows) for rows in history(earlier).values()] == [2000, 1999, 5]


@pytest.mark.parametrize("which", [["--version", "on-branch"], ["--branch", "team/trial"]])
def test_a_branch_or_its_tag_becomes_a_table(which, path, backup):
    training_set(path)
    expected = scans(path)
    command("copy", path, backup, *which)
    shutil.rmtree(path)
    latest = expected["on-branch" if "--version" in which else ("team/trial", None)]
    assert scans(backup) == {"on-branch": expected["on-branch"], ("main", None): latest}
    (ds := lance.dataset(backup)).insert(documents(5, 9000))
    assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)


def test_a_database_with_its_catalogue(tmp_path):
    namespace = lancedb.connect_namespace("dir", {"root": str(tmp_path / "db")})
    namespace.create_namespace(["team"])
    namespace.create_table("docs", pa.table({"id": [1, 2]}), namespace_path=["team"])
    fragmented(tmp_path / "db" / "broken.lance")
    next(iter(files(tmp_path / "db" / "broken.lance" / "data"))).unlink()
    assert "broken" in command("copy", tmp_path / "db", tmp_path / "backup", code=FAILURE)
    assert lancepack.copy(lancedb.connect(tmp_path / "db"), tmp_path / "backup", exclude="broken")
    shutil.rmtree(tmp_path / "db")
    restored = lancedb.connect_namespace("dir", {"root": str(tmp_path / "backup")})
    assert restored.open_table("docs", namespace_path=["team"]).count_rows() == 2


@pytest.mark.parametrize("table", ["staging"], indirect=True)
def test_a_copy_is_free_of_its_sources_catalogue(table, tmp_path):
    table.run("compact")
    table.run("copy", copy := tmp_path / "backup" / table.path.name)
    command("compact", copy, "--force-rewrite")
    assert ids(lance.dataset(copy)) == ids(table.open())


def test_between_two_buckets_and_with_options_for_each_side(moto, path, backup):
    training_set(path)
    first, second, flags = f"s3://{s3.BUCKET}/copied.lance", "s3://second/docs.lance", s3.flags(moto.options)
    s3.client(moto.options).create_bucket(Bucket="second")
    command("copy", path, first, *flags)
    traffic = as_json("copy", first, f"{first}.beside", *flags)["traffic"]
    assert traffic["bytes_copied"] > 5 * traffic["bytes_sent"]
    assert as_json("copy", first, second, *flags)["traffic"]["bytes_copied"] == traffic["bytes_copied"]
    with s3.moto() as other:
        third = f"{first}.elsewhere"
        report = lancepack.copy(first, third, storage_options=moto.options, destination_storage_options=other.options)
        assert report and report.traffic.bytes_copied == 0
        assert lancepack.copy(second, backup, storage_options=moto.options).files_copied == report.files_copied
        assert "up to date" in command("copy", third, backup, *s3.flags(other.options))
    assert scans(backup) == scans(path)
