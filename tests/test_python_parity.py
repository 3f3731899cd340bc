"""Python has all that the command has, and gives the results of pylance's own functions under their names."""

import re
import shutil
from datetime import timedelta

import lance
import lancedb
import lancepack
import pytest

from support import command, documents, fragmented, fragments, make_older, manifest, untouched, versions

# The arguments that follow the table.
ARGUMENTS = {"create-index": ["id", "BTREE"], "drop-index": ["a"], "erase": ["id", [1]], "commit": [[]], "copy": ["to"]}
# The flags that Python spells differently.
KEYWORDS = {
    "no-fsync": "fsync",
    "storage-option": "storage_options",
    "destination-storage-option": "destination_storage_options",
    "namespace-property": "namespace_properties",
    ("index", "name"): "index_names",
    ("optimize", "name"): "index_names",
    ("optimize", "older-than"): "cleanup_older_than",
}
# A function takes and returns values, not files or text, and logs through `logging`. Its caller has the timer.
OF_A_PROCESS = {"help", "json", "verbose", "out", "values-file", "every"}
# These are positional in Python, or have no effect in the command.
WITHOUT_KEYWORD = {("erase", "key"), ("erase", "values"), ("create-index", "param")}
WITHOUT_KEYWORD |= {("inspect", "dry-run"), ("verify", "dry-run")}
COMMANDS = sorted(set(re.findall(r"^  ([a-z][a-z-]+)  ", command("--help"), re.M)) - {"help", "completions"})


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_a_function_and_each_flag_an_argument(name, path, tmp_path):
    fragmented(path)
    first = next(iter(lancepack.plan(path))) if name == "run" else path
    shutil.rmtree(path)
    required = {"migrate": {"data_storage_version": "stable"}, "take": {"offsets": [0]}}.get(name, {})

    def call(keywords):
        getattr(lancepack, name.replace("-", "_"))(first, *ARGUMENTS.get(name, []), **keywords | required)

    keywords = {
        KEYWORDS.get((name, flag), KEYWORDS.get(flag, flag.replace("-", "_"))): None if value else False
        for flag, value in re.findall(r"^ +(?:-\w, )?--([a-z-]+)( <)?", command(name, "--help"), re.M)
        if flag not in OF_A_PROCESS and (name, flag) not in WITHOUT_KEYWORD
    }
    assert len(keywords) > 5
    # The table's absence is noticed only once every argument has been accepted.
    with pytest.raises(lancepack.UsageError, match=re.escape(path.name)):
        call(keywords)
    with pytest.raises((TypeError, lancepack.UsageError), match="no_such" if name != "create-index" else None):
        call({"no_such_flag": 1})


@pytest.fixture
def database(tmp_path):
    for name in ("a", "b", "tmp_1"):
        fragmented(tmp_path / "db" / f"{name}.lance")
    lancepack.compact(tmp_path / "db/a.lance")
    return tmp_path / "db"


def names(reports):
    return [report.table.rpartition("/")[2] for report in reports]


def test_inspect_and_verify_a_database(database):
    healths = lancepack.inspect(database, exclude="tmp_*")
    assert (
        healths and names(healths) == ["b.lance", "a.lance"] and healths[0] == lancepack.inspect(database / "b.lance")
    )
    assert f"{healths!r}\n" == command("inspect", database, "--exclude", "tmp_*")
    assert lancepack.verify(lancedb.connect(database), deep=True)

    min((database / "b.lance/data").iterdir()).unlink()
    reports = lancepack.verify(database)
    assert not reports and not reports.errors and [bool(report) for report in reports] == [False, True, True]
    manifest(database / "tmp_1.lance").write_bytes(b"garbage")
    healths = lancepack.inspect(database, include=["a", "tmp_1"])
    assert not healths and names(healths) == ["a.lance"] and list(healths.errors) == [str(database / "tmp_1.lance")]
    for wrong in (
        {"table": database, "include": "a", "version": 1},
        {"table": lance.dataset(database / "a.lance"), "include": "a"},
        {},
        {"table": "", "namespace": "dir", "namespace_properties": {"root": str(database)}},
    ):
        with pytest.raises(lancepack.UsageError):
            lancepack.inspect(**wrong)


def test_optimize_a_database(database):
    with untouched(database):
        assert lancepack.optimize(database, dry_run=True)[0].plan.compaction.tasks
    outcomes = lancepack.optimize(lancedb.connect(database), exclude="tmp_*", cleanup_older_than="0s")
    assert all(outcomes) and names(outcomes) == ["b.lance", "a.lance"]
    assert [fragments(database / f"{name}.lance") for name in ("a", "b", "tmp_1")] == [1, 1, 5]
    assert len(versions(database / "a.lance")) == 1


def test_dry_runs_return_the_plan(path):
    fragmented(path, data_storage_version="2.0")
    with untouched(path):
        assert f"{lancepack.compact(path, dry_run=True)!r}\n" == command("compact", path, "--dry-run")
        assert lancepack.migrate(path, "stable", dry_run=True).tasks


@pytest.mark.parametrize("function", [lancepack.cleanup, lancepack.optimize, lancepack.maintain])
def test_keep_one_is_typed_as_for_the_command(function, path):
    for number in range(4):
        lance.write_dataset(documents(5, 5 * number), path, mode="append")
    make_older(path)
    lance.dataset(path).update_config({"a": "b"})
    with pytest.raises(lancepack.UsageError, match="keep_one"):
        function(path, keep_one="often")
    function(path, keep_one=["100years:3d"])
    assert [version for version in versions(path) if version <= 4] == [4]


def test_maintain_keeps_a_metrics_file(database, tmp_path):
    lancepack.maintain(database, metrics_file=(file := tmp_path / "lancepack.prom"))
    assert f'lancepack_versions{{table="{database}/b.lance"}} 4\n' in file.read_text()
    with pytest.raises(lancepack.UsageError):
        lancepack.maintain(database, include="none*", metrics_file=file)
    assert f'lancepack_failures_total{{table="{database}/b.lance"}} 1\n' in file.read_text()


def test_results_have_pylances_names(path, tmp_path):
    fragmented(path).add_columns({"twice": "id * 2"})
    theirs = lance.dataset(shutil.copytree(path, tmp_path / "theirs.lance")).optimize.compact_files()
    ours = lancepack.compact(path)
    for name in ("fragments_removed", "fragments_added", "files_removed", "files_added"):
        assert getattr(ours, name) == getattr(theirs, name) > 0
    theirs = lance.dataset(shutil.copytree(path, tmp_path / "again.lance")).cleanup_old_versions(timedelta(0))
    ours = lancepack.cleanup(path, timedelta(0))
    assert (ours.old_versions, ours.bytes_removed) == (theirs.old_versions, theirs.bytes_removed)
