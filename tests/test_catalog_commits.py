"""Commits, cleanups and repairs through a catalogue, also one that is slow, busy or against them."""

import json
import os
import shutil

import lance
import lancepack
import pytest
from catalogs import DENIAL, LATE, LIVE, Dynamo, refusal

from support import FAILURE, UNSUPPORTED, USAGE, command, documents, files, ids, manifest, untouched

NAMESPACES = ["finishing", "staging"]
RECORDS = [*NAMESPACES, "dynamodb"]
NO_HISTORY = ["--older-than", "0s"]


def through(*kinds):
    return pytest.mark.parametrize("table", kinds, indirect=True)


@through("directory", "tracking", "adapter", *RECORDS)
def test_every_command(table, tmp_path):
    assert table.json("inspect")["table"] == table.name
    (task,) = table.json("plan", "--out", tmp_path / "tasks")["task_files"]
    assert table.name in command("run", task, "--out", result := tmp_path / "result", *table.flags)
    table.run("commit", result)
    assert table.json("migrate", "--data-storage-version", "2.1")["table"] == table.name
    table.append()
    table.run("index")
    table.run("compact", "--sort-by", "id DESC")
    assert table.json("take", "--offsets", 0, "--columns", "id") == [{"id": LATE[-1]}]
    table.open().delete(f"id = {LATE[-1]}")
    assert table.recorded() == list(range(1, table.open().version + 1))
    assert table.json("purge")["kept_by"] == []
    assert table.json("verify", "--deep")["problems"] == table.json("repair")["actions"] == []
    assert isinstance(table, Dynamo) or table.recorded() == [table.open().version]
    table.check(LIVE + LATE[:-1])


@through("adapter", *RECORDS)
def test_a_branch_has_its_own_versions_and_a_name_that_opens_it(table):
    table.open().create_branch("team/trial").insert(documents(10, LATE[0]))
    report = table.json("optimize", "--branch", "team/trial", *NO_HISTORY)
    branch = table.open().checkout_version(("team/trial", None))
    assert (ids(branch), branch.version) == (LIVE + LATE, report["compaction"]["after"]["version"])
    assert json.loads(command("inspect", report["table"], *table.flags, "--json"))["rows"] == len(LIVE + LATE)
    assert table.recorded() == [1, 2, 3]


@through(*RECORDS)
def test_a_rival_that_claims_the_version_first_keeps_its_rows(table):
    table.gate.on(table.CLAIM, table.append)
    table.run("compact")
    assert not table.gate.hooks
    table.check(LIVE + LATE, fragments=2)


@through(*RECORDS)
@pytest.mark.parametrize("has_landed", [True, False])
def test_a_claim_without_an_answer_lands_once(table, has_landed):
    table.gate.on(table.CLAIM, table.LOST, after=has_landed, times=2)
    table.run("compact")
    assert not table.gate.hooks and table.recorded() == [1, 2, 3, 4, 5]
    table.check()


@through("finishing")
def test_a_compaction_asks_the_namespace_no_more_often_than_pylance_does(table):
    def requests(name, compact):
        other = table.beside(name).create()
        table.gate.log.clear()
        compact(other)
        return len(table.gate.log)

    theirs = requests("a", lambda other: other.open().optimize.compact_files())
    assert requests("b", lambda other: other.run("compact")) <= theirs
    assert requests("c", lambda other: lancepack.compact(other.name, namespace_client=other.client)) <= theirs


@through("finishing")
def test_a_busy_namespace_is_asked_again_but_not_for_ever(table):
    for request in ["describe", "version/list", "version/create"]:
        table.gate.on(request, refusal(429, 21), times=3)
    table.run("compact")
    table.check()
    table.gate.on("version/create", refusal(429, 21, "slow down"), times=100)
    with untouched(table.path):
        assert "slow down" in table.run("compact", "--force-rewrite", code=FAILURE)
    assert len(table.gate.hooks) == 90


@through("finishing")
def test_the_files_stay_if_nothing_tells_whether_the_claim_landed(table):
    def go_down():
        table.gate.on("version/create", table.LOST, after=True)
        table.gate.on("version/", refusal(503, 17), times=100)

    table.gate.on("version/create", lambda: None)
    table.gate.on("version/create", go_down)
    assert "cannot tell whether version 5 was committed" in table.run("compact", code=FAILURE)
    table.gate.hooks.clear()
    table.check()


@through(*NAMESPACES)
@pytest.mark.parametrize("request_", ["version/create", "version/delete"])
def test_a_namespace_that_denies_a_change_keeps_its_files(table, request_):
    table.gate.on(request_, refusal(403, 15, "read only"), times=100)
    operation = ["compact"] if "create" in request_ else ["cleanup", *NO_HISTORY]
    # Any reader finishes the commits that are still staged.
    table.run("verify")
    with untouched(table.path):
        assert "read only" in table.run(*operation, code=FAILURE)
    assert len(table.gate.hooks) == 99


@through("finishing")
def test_a_bare_404_is_not_taken_for_a_table_without_versions(table):
    table.gate.on("version/list", refusal(404, None), times=100)
    with untouched(table.path):
        table.run("optimize", *NO_HISTORY, code=UNSUPPORTED)


@through(*NAMESPACES)
def test_a_cleanup_keeps_tagged_versions_in_the_record_and_takes_out_what_an_earlier_one_left(table):
    table.open().tags.create("kept", 2)
    table.gate.on("version/delete", refusal(406, 0), times=2)
    table.run("optimize", *NO_HISTORY, "--delete-unverified")
    assert table.recorded() == [1, 2, 3, 4, 5]
    table.append()
    table.run("cleanup", *NO_HISTORY, "--delete-unverified")
    assert table.recorded() == [1, 2, 6] and table.open(version="kept").count_rows() == 2000
    table.check(LIVE + LATE, fragments=2)


@through("finishing")
def test_a_version_behind_the_namespaces_back_stops_the_cleanup_that_would_break_the_table(table):
    lance.dataset(table.path).insert(documents(10, LATE[0]))
    with untouched(table.path):
        assert "behind the catalogue's back" in table.run("cleanup", *NO_HISTORY, code=UNSUPPORTED)
    assert ids(table.open()) == LIVE


@through("finishing")
def test_a_name_that_passes_to_another_table_gets_no_commit(table):
    other, before = table.beside("next").create(), table.path
    table.gate.on("version/create", lambda: table.recorder.locations.update({tuple(table.id): other.location}))
    with untouched(other.path), untouched(before):
        table.run("compact", code=FAILURE)


@through("dynamodb")
@pytest.mark.parametrize("operation", [["compact"], ["cleanup", *NO_HISTORY]])
def test_a_plain_put_beside_dynamodb_is_built_on_as_lance_would(table, operation):
    lance.dataset(table.plain_uri, storage_options=table.gate.options).insert(documents(10, LATE[0]))
    table.run("inspect")
    assert table.recorded() == [1, 2, 3]
    table.run(*operation)
    table.check(LIVE + LATE, fragments=6)


@through("dynamodb")
def test_a_version_that_a_dead_writer_has_claimed_is_finished(table):
    table.gate.on(r"^PUT .*\.manifest\?", DENIAL, times=100)
    with pytest.raises(OSError):
        table.append()
    table.gate.hooks.clear()
    assert ".manifest-" in table.rows()[4]
    message = command("compact", table.plain_uri, *table.flags[:-1], code=UNSUPPORTED)
    assert "has staged" in message and "s3+ddb://" in message
    table.run("cleanup", *NO_HISTORY, "--delete-unverified")
    assert table.rows()[4].endswith(".manifest")
    table.check(LIVE + LATE, fragments=6)


@through("dynamodb")
def test_a_wrong_dynamodb_table_is_named(table):
    table.gate.create_commit_table("flat", [("base_uri", "HASH", "S")])
    for name, problem in [("flat", "range key version"), ("absent", "ResourceNotFound"), ("", "ddbTableName=NAME")]:
        assert problem in command("compact", f"{table.name.split('=')[0]}={name}", *table.flags, code=USAGE)
    table.gate.create_commit_table("other")
    table.run("compact")
    assert table.name in command("compact", f"{table.name.split('=')[0]}=other", *table.flags, code=UNSUPPORTED)


@through("dynamodb")
def test_a_database_behind_dynamodb(table):
    logs = Dynamo(table.gate, "db/logs.lance").create()
    lines = command(
        "maintain", table.name.replace("/docs.lance", ""), "--exclude", logs.name, *table.flags, *NO_HISTORY
    )
    assert table.name in lines and logs.recorded() == [1, 2, 3]
    table.check()


@through("dynamodb")
def test_a_clone_whose_base_path_names_dynamodb_keeps_its_files(table):
    clone = Dynamo(table.gate, "db/clone.lance")
    table.open().shallow_clone(clone.name, 3, storage_options=table.options)
    assert table.json("optimize", *NO_HISTORY)["cleanup"]["kept_for_clones"] == [clone.plain_uri]
    assert ids(clone.open()) == LIVE


@through(*RECORDS)
def test_a_repair_rebuilds_the_latest_manifest_for_the_catalogues_readers(table):
    table.append()
    table.open()
    if isinstance(table, Dynamo):
        table.gate.s3.delete_object(Bucket=table.gate.bucket, Key=table.rows()[4])
    else:
        for file in table.path.glob(f"_versions/{manifest(table.path).name}*"):
            file.unlink()
    for operation in (["compact"], ["cleanup", *NO_HISTORY]):
        assert "is missing" in table.run(*operation, code=FAILURE)
    table.run("repair")
    table.check(LIVE + LATE, fragments=6)


@through("finishing")
def test_a_repair_does_not_take_a_version_from_under_the_catalogue(table):
    before = set(files(table.path / "_transactions"))
    table.append()
    (set(files(table.path / "_transactions")) - before).pop().unlink()
    os.truncate(manifest(table.path), 0)
    with untouched(table.path):
        assert "catalogue has version 4" in table.run("repair", "--accept-data-loss", code=FAILURE)


CHANGES = [["compact"], ["optimize"], ["index"], ["purge"], ["repair"], ["cleanup", *NO_HISTORY]]


@through("tracking", "adapter", "finishing")
def test_a_table_that_we_committed_to_through_its_namespace_is_refused_by_its_path(table, tmp_path):
    table.open().create_branch("older")
    table.run("compact")
    table.append()
    with untouched(table.path):
        for operation, *options in [*CHANGES, ["compact", "--branch", "older"]]:
            assert "--namespace" in command(operation, table.path, *options, code=UNSUPPORTED)
        with pytest.raises(lancepack.UnsupportedError, match="namespace_client"):
            lancepack.compact(table.path)
        assert "catalogue" in lancepack.inspect(table.path).refusal and lancepack.verify(table.path)

    shutil.copytree(table.path, tmp_path / "copy")
    lance.dataset(table.path).shallow_clone(str(tmp_path / "clone"), table.open().version)
    for other in ("copy", "clone"):
        command("compact", tmp_path / other)
    lance.dataset(table.path).update_config({"lancepack.catalog": None})
    command("compact", table.path)


@through("dynamodb")
def test_a_table_that_we_committed_to_through_dynamodb_is_refused_by_its_path(table):
    assert "dynamodb_endpoint" in command("compact", table.plain_uri, *table.flags, code=UNSUPPORTED)
    table.run("compact")
    for operation, *options in CHANGES:
        assert table.name in command(operation, table.plain_uri, *options, *table.flags[:-1], code=UNSUPPORTED)


@through("staging")
@pytest.mark.parametrize("was_read", [True, False])
def test_a_staged_manifest_is_a_sign_of_a_catalogue_however_old_it_is(table, was_read):
    if was_read:
        table.open()
    for file in files(table.path):
        os.utime(file, (0, 0))
    with untouched(table.path):
        for operation, *options in CHANGES:
            assert "has staged" in command(operation, table.path, *options, code=UNSUPPORTED)


@through("directory")
def test_a_manifest_table_that_records_the_latest_version_manages_the_table(table):
    registry = lance.dataset(f"{table.properties['root']}/__manifest")
    row = {"object_id": f"team$docs${3:020}", "object_type": "table_version"}
    registry.insert(documents().from_pylist([row], schema=registry.schema))
    with untouched(table.path):
        assert "__manifest records" in command("compact", table.path, code=UNSUPPORTED)
        assert "__manifest records" in command("maintain", table.properties["root"], *NO_HISTORY, code=FAILURE)
        assert "pylance 6" in table.run("compact", "--namespace-property=table_version_storage_enabled=1", code=USAGE)
    # Without that property the rows are left over, and once the table has outgrown them they are no sign either.
    table.run("compact")
    command("cleanup", table.path, *NO_HISTORY)
    table.check()
