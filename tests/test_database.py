"""Many tables at once."""

import json
import os
import re
import shutil

import lance
import lancedb
import lancepack
import pytest

from support import (
    FAILURE,
    USAGE,
    as_json,
    command,
    content,
    documents,
    files,
    fragmented,
    fragments,
    make_older,
    write,
)


def by_name(*args, code=0):
    lines = map(json.loads, command(*args, "--json", code=code).splitlines())
    return {line["table"].rsplit("/", 1)[1].removesuffix(".lance"): line for line in lines}


@pytest.fixture
def database(tmp_path):
    write(documents(), tmp_path / "a.lance", 1)
    write(documents(), tmp_path / "b.lance", 5)
    write(documents(), tmp_path / "team" / "c.lance", 9)
    return tmp_path


@pytest.mark.parametrize("operation", ["inspect", "verify", "optimize", "maintain"])
def test_one_line_for_each_table_with_the_worst_first(operation, database):
    before, order = files(database), ["a", "b", "c"] if operation == "verify" else ["c", "b", "a"]
    assert list(by_name(operation, database, "--dry-run")) == order
    assert list(
        by_name(operation, database, "--dry-run", "--include", "team", "--include", "?", "--exclude", "[ac]")
    ) == ["b"]
    assert "no table" in command(operation, database, "--include", "typo*", code=USAGE)
    assert "must be a pattern" in command(operation, database, "--exclude", "[", code=USAGE)
    assert files(database) == before

    write(documents(), database / "z.lance", 1)
    min((database / "z.lance").glob("_versions/*.manifest")).write_bytes(b"garbage")
    lines = [line for line in command(operation, database, code=FAILURE).splitlines() if ".lance" in line]
    assert all(f"{name}.lance" in line for name, line in zip(["z", *order], lines, strict=True))
    assert fragments(database / "b.lance") == (5 if operation in ("inspect", "verify") else 1)


@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--older-than", "0s"]], ids=str)
def test_tables_that_need_the_same_work_come_in_the_order_of_their_names(options, tmp_path):
    for name in "abcdefgh":
        fragmented(tmp_path / f"{name}.lance")
    assert "".join(by_name("maintain", tmp_path, *options)) == "abcdefgh"


@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--no-index"]], ids=str)
def test_among_tables_with_nothing_to_compact_the_most_unindexed_rows_come_first(options, tmp_path):
    for name, new_rows in {"a": 100, "b": 300, "c": 200}.items():
        (ds := write(documents(), tmp_path / f"{name}.lance", 1)).create_scalar_index("lot", "BTREE")
        ds.insert(documents(new_rows, 2000))
    assert "".join(by_name("maintain", tmp_path, "--target-rows-per-fragment", 100, *options)) == "bca"


def test_verify_names_the_damage_and_the_next_step(database):
    min(files(database / "b.lance" / "data")).write_bytes(b"")
    first = command("verify", database, code=FAILURE).splitlines()[0]
    assert "1 problem" in first and f"lancepack repair {database / 'b.lance'} --dry-run" in first


def test_namespaces_and_the_catalogue_are_maintained_and_go_on_working(tmp_path):
    db = lancedb.connect(tmp_path)
    db.create_namespace(["team"])
    for name in ("docs", "scratch"):
        table = db.create_table(name, documents(10), namespace_path=["team"])
        for start in range(10, 60, 10):
            table.add(documents(10, start))
    outcomes = lancepack.maintain(tmp_path, exclude="scratch", older_than="0s")
    assert all(outcomes) and [outcome.table[-9:] for outcome in outcomes] == ["team.docs", "_manifest"]
    assert outcomes[0].state.fragments == 1 and outcomes[1].cleanup is None
    db.create_table("later", documents(10), namespace_path=["team"])
    db = lancedb.connect(tmp_path)
    assert sorted(db.list_tables(["team"]).tables) == ["docs", "later", "scratch"]
    assert db.open_table("docs", namespace_path=["team"]).count_rows() == 60


def test_a_dry_run_in_python_has_the_plans(database):
    worst, *_ = lancepack.maintain(database, dry_run=True)
    assert worst.plan.compaction.tasks[0].fragments == list(range(9)) and "status=would_change" in repr(worst)


def test_an_excluded_clone_keeps_its_files(tmp_path):
    fragmented(tmp_path / "a.lance").shallow_clone(str(clone := tmp_path / "clone.lance"), 2)
    expected = content(clone)
    assert (
        by_name("optimize", tmp_path, "--exclude", "clone", "--older-than", "0s")["a"]["cleanup"]["versions_kept"] == 1
    )
    assert content(clone) == expected


@pytest.mark.parametrize("manifests", [1, 2], ids=["the_latest", "all"])
def test_a_broken_table_that_is_no_clone_stops_no_cleanup(manifests, tmp_path):
    fragmented(tmp_path / "a.lance"), fragmented(tmp_path / "b.lance")
    for manifest in sorted((tmp_path / "b.lance").glob("_versions/*.manifest"))[:manifests]:
        manifest.write_bytes(b"garbage")
    before = files(tmp_path / "b.lance")
    found = by_name("maintain", tmp_path, "--older-than", "0s", code=FAILURE)
    assert found["a"]["cleanup"]["versions_kept"] == 1 and not found["a"]["errors"] and found["b"]["errors"]
    assert files(tmp_path / "b.lance") == before


@pytest.mark.parametrize("manifests, cleaned", [(1, {"b"}), (2, set())], ids=["the_latest", "all"])
def test_a_broken_clone_stops_the_cleanup_of_what_may_be_its_source(manifests, cleaned, tmp_path):
    fragmented(tmp_path / "b.lance")
    fragmented(tmp_path / "a.lance").shallow_clone(str(clone := tmp_path / "clone.lance"), 2).insert(documents(5))
    shutil.copytree(clone / "_versions", backup := tmp_path / ".backup")
    expected = content(clone)
    for manifest in sorted(clone.glob("_versions/*.manifest"))[:manifests]:
        manifest.write_bytes(b"garbage")
    found = by_name("maintain", tmp_path, "--older-than", "0s", code=FAILURE)
    assert {name for name, line in found.items() if line["cleanup"]} == cleaned
    assert found["a"]["compaction"] and "shallow clone" in found["a"]["errors"][0]
    shutil.copytree(backup, clone / "_versions", dirs_exist_ok=True)
    assert content(clone) == expected


def test_a_directory_that_cannot_be_listed_is_a_failure_of_its_own(database):
    os.symlink("loop", database / "loop")
    found = by_name("maintain", database, code=FAILURE)
    assert list(found) == ["loop", "c", "b", "a"] and fragments(database / "b.lance") == 1


@pytest.mark.parametrize("typed", ["team/C.lance", "team/c", "taem/c.lance", "team/c.lance/data", "team"])
def test_a_mistyped_path_suggests_the_tables_nearby(typed, database):
    said = command("compact", database / typed, code=USAGE)
    assert said.endswith(f"Did you mean one of these?\n  {database / 'team/c.lance'}\n")
    with pytest.raises(lancepack.UsageError, match=r"team/c\.lance$"):
        lancepack.compact(database / typed)


def test_the_likeliest_table_comes_first(database):
    assert command("inspect", database / "bb", code=USAGE).split()[-2:] == [
        f"{database}/b.lance",
        f"{database}/a.lance",
    ]


@pytest.mark.parametrize("name", ["maintain", "verify"])
def test_tables_are_found_at_any_depth(name, tmp_path):
    for place in ("a", "north/team/user/2027/b", "a.lance/archive/c"):
        fragmented(tmp_path / f"{place}.lance")
    assert sorted(by_name(name, tmp_path)) == ["a", "b", "c"]


def test_inspect_advises_only_a_command_that_would_do_something(tmp_path):
    def advice():
        return re.findall(r"^Next.*: lancepack (\w+)", command("inspect", tmp_path), re.M)

    fragmented(path := tmp_path / "a.lance")
    assert advice() == ["optimize"]
    command("optimize", tmp_path)
    assert advice() == [] and as_json("inspect", path)["next_command"] is None
    make_older(path)
    assert advice() == ["optimize"]
    # Once the old versions have gone, only files are left that a clone needs.
    lance.dataset(path).shallow_clone(str(tmp_path / "clone.lance"), 2)
    command("optimize", path)
    assert as_json("inspect", path)["next_command"] is None
    shutil.rmtree(tmp_path / "clone.lance")
    command("optimize", path)
    lance.write_dataset(documents(), tmp_path / "old.lance", data_storage_version="legacy")
    assert advice() == ["migrate"]
