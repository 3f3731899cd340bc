"""Every command acts on one branch, and leaves whole what the others need."""

import shutil
from contextlib import contextmanager

import lance
import lancedb
import lancepack
import pytest

from support import FAILURE, UNSUPPORTED, USAGE, as_json, command, documents, files, fragmented, ids


def on(path, branch, version=None):
    return lance.dataset(path).checkout_version((branch, version))


def with_branch(path, name="team/dév"):
    ds = fragmented(path, data_storage_version="2.1")
    ds.create_scalar_index("lot", "BTREE")
    branch = ds.create_branch(name)
    for start in (2000, 2100, 2200):
        branch.insert(documents(100, start))
    branch.delete("id % 5 = 0")
    return name


@contextmanager
def alone(path, name):
    """Nothing outside the branch changes, and its rows stay."""

    def outside():
        return {file: size for file, size in files(path).items() if path / "tree" / name not in file.parents}

    before, rows = outside(), on(path, name).to_table().sort_by("id")
    yield
    branch = on(path, name)
    assert outside() == before and branch.to_table().sort_by("id") == rows
    assert ids(branch, filter="lot = 3") == ids(branch, filter="lot = 3", use_scalar_index=False)


def test_every_command(path, tmp_path):
    flag = ["--branch", name := with_branch(path)]
    with alone(path, name):
        assert as_json("inspect", path, *flag)["rows"] == on(path, name).count_rows()
        assert (
            as_json("take", path, "--offsets", 1400, "--columns", "id", *flag)
            == on(path, name).take([1400], ["id"]).to_pylist()
        )
        assert as_json("index", path, *flag)["indices"][0]["rows_added"] == 240
        tasks = as_json("plan", path, "--out", tmp_path / "tasks", *flag)["task_files"]
        results = [as_json("run", task, "--out", f"{task}.result")["result_file"] for task in tasks]
        assert "another table" in command("commit", path, *results, code=USAGE)
        assert as_json("commit", path, *results, *flag)["commits"]
        assert as_json("compact", path, "--sort-by", "lot", *flag)["sorted_rows"]
        assert as_json("migrate", path, "--data-storage-version", "2.2", *flag)["after"]["file_version"] == "2.2"
        min(files(path / "tree" / name / "data"), key=lambda file: -file.stat().st_mtime_ns).write_bytes(b"")
        command("verify", path, *flag, code=FAILURE)
        assert as_json("repair", path, *flag)["commits"]
        assert as_json("cleanup", path, "--older-than", "0s", *flag)["versions_kept"] == 1
        command("verify", path, "--deep", *flag)
    on(path, name).insert(documents(5, 9000))
    assert ids(on(path, name), filter="id >= 9000") == list(range(9000, 9005))


def test_a_cleanup_of_a_branch_keeps_its_tags_and_what_its_own_branches_need(path):
    name = with_branch(path)
    on(path, name).tags.create("trial", (name, 4))
    # This one's directory is inside that of its parent.
    on(path, name).create_branch(f"{name}/child", (name, 5)).insert(documents(7, 5000))
    expected = [on(path, name, 4).to_table(), on(path, f"{name}/child").to_table()]
    command("optimize", path, "--older-than", "0s", "--delete-unverified")
    report = as_json("optimize", path, "--branch", name, "--force-rewrite", "--older-than", "0s", "--delete-unverified")
    assert report["cleanup"]["kept_for_references"] == [4, 5] and report["cleanup"]["versions_kept"] == 3
    assert [lance.dataset(path, version="trial").to_table(), on(path, f"{name}/child").to_table()] == expected


def test_a_purge_of_a_branch_says_that_main_still_has_the_rows(path):
    name = with_branch(path)
    with alone(path, name):
        assert "outside this table" in command("purge", path, "--branch", name, code=FAILURE)
    assert on(path, name).stats.dataset_stats()["num_deleted_rows"] == 0 and len(on(path, name).versions()) == 1


def test_a_branch_that_was_moved_away_from_its_table_is_not_cleaned(path, tmp_path):
    shutil.copytree(path / "tree" / with_branch(path, "side"), moved := tmp_path / "moved")
    assert "a branch" in command("cleanup", moved, "--older-than", "0s", code=UNSUPPORTED)


def test_a_wrong_name_lists_the_branches_and_main_is_one(path):
    name = with_branch(path)
    assert f'["main", "{name}"]' in command("compact", path, "--branch", "dev", code=USAGE)
    assert as_json("inspect", path / "tree" / name, "--branch", "main") == as_json("inspect", path)


def test_a_database_is_maintained_where_it_has_the_branch(tmp_path):
    name = with_branch(path := tmp_path / "a.lance")
    fragmented(tmp_path / "b.lance")
    with alone(path, name):
        outcome = as_json("maintain", tmp_path, "--branch", name, "--older-than", "0s")
    assert outcome["table"].endswith(name) and outcome["cleanup"]["versions_kept"] == 1
    assert "no table" in command("maintain", tmp_path, "--branch", "other", code=USAGE)


@pytest.mark.parametrize("way", ["pylance", "lancedb", "argument"])
def test_a_python_handle_means_its_branch(way, tmp_path):
    name = with_branch(path := tmp_path / "docs.lance", "side")
    table = lancedb.connect(tmp_path).open_table("docs")
    handle = {"pylance": on(path, name), "lancedb": table.branches.checkout(name), "argument": table}[way]
    options = {"branch": name} if way == "argument" else {}
    with alone(path, name):
        assert lancepack.take(handle, [1400], "id", **options) == on(path, name).take([1400], ["id"])
        report = lancepack.optimize(handle, cleanup_older_than="0s", **options)
    assert report.cleanup.versions_kept == 1
    assert handle.version == (3 if way == "argument" else report.compaction.after.version)


def test_a_handle_that_went_back_to_main_means_main(path):
    name = with_branch(path)
    back = on(path, name).create_branch("other").checkout_version(("main", None))
    assert lancepack.inspect(back).table == str(path)
