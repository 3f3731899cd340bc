"""Which versions a cleanup removes: by its arguments, as pylance would, or by the table's config."""

import json
import shutil
import time
from datetime import timedelta

import lance
import lancepack
import pyarrow as pa
import pytest
from lance import CleanupPolicy, KeepOne, RemoveAll

from support import USAGE, as_json, command, documents, files, fragmented, stamp, versions

DAY = timedelta(days=1)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Sixty versions, one every five hours until now."""
    path = tmp_path_factory.mktemp("history") / "table"
    for number in range(60):
        ds = lance.write_dataset(pa.table({"id": [number]}), path, mode="overwrite")
    now = int(time.time())
    for age, manifest in enumerate(sorted((path / "_versions").glob("*.manifest"))):
        committed = stamp(int(ds.versions()[59 - age]["timestamp"].timestamp()))
        assert (stored := manifest.read_bytes()).count(committed) == 1
        manifest.write_bytes(stored.replace(committed, stamp(now - 1 - age * 5 * 3600)))
    return path


THINNING = [KeepOne(DAY / 2, 2 * DAY), KeepOne(2 * DAY, 6 * DAY)]


def by_time_of_commit(arguments):
    """We count a version's age from its replacement, and pylance from its commit, which is five hours earlier."""
    lifetime = timedelta(hours=5)
    if "policy" in arguments:
        return {"policy": CleanupPolicy([*THINNING, RemoveAll(11 * DAY + lifetime)])}
    return {name: value + lifetime if name == "older_than" else value for name, value in arguments.items()}


@pytest.mark.parametrize(
    "arguments",
    [
        {"older_than": 3 * DAY, "retain_versions": 30},
        {"versions": [2, 9, 60, 99]},
        {"versions": [2, 50], "older_than": 7 * DAY},
        {"keep_one": KeepOne(DAY)},
        {"keep_one": KeepOne(DAY, 3 * DAY), "older_than": 9 * DAY},
        {"policy": CleanupPolicy([*THINNING, RemoveAll(11 * DAY)])},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_the_same_versions_stay_as_with_pylance(arguments, history, tmp_path):
    ours, theirs = (shutil.copytree(history, tmp_path / name) for name in ("ours", "theirs"))
    assert lancepack.cleanup(ours, **arguments).versions_removed > 0
    lance.dataset(theirs).cleanup_old_versions(**by_time_of_commit(arguments))
    assert versions(ours) == versions(theirs)
    assert all(
        lance.dataset(ours, version=number).to_table()["id"][0].as_py() == number - 1 for number in versions(ours)
    )
    assert len(files(ours / "data")) == len(versions(ours))


def test_the_flags_and_a_configured_policy_mean_the_same(history, tmp_path):
    rules = [
        {"type": "keep_one", "per_interval": "1day", "older_than": "3days"},
        {"type": "remove_all", "older_than": "9d"},
    ]
    config = {"lance.auto_cleanup.policy_interval": "1000", "lance.auto_cleanup.policy": json.dumps({"rules": rules})}
    flagged, configured = (shutil.copytree(history, tmp_path / name) for name in ("flagged", "configured"))
    lance.dataset(configured).update_config(config)
    command("cleanup", flagged, "--keep-one", "1d:3d", "--older-than", "9d")
    command("cleanup", configured)
    assert versions(configured)[:-1] == versions(flagged) and 19 < len(versions(flagged)) < 24
    assert "two days" in command("cleanup", flagged, "--keep-one", "1h:1h", code=USAGE)


@pytest.mark.parametrize("operation", ["cleanup", "optimize", "maintain"])
def test_the_config_applies_unless_a_limit_is_given_or_it_is_turned_off(operation, path):
    ds = fragmented(path)
    ds.update_config({"lance.auto_cleanup.retain_versions": "2"})
    command(operation, path)
    assert versions(path)[0] == 1
    lance.dataset(path).optimize.enable_auto_cleanup({"interval": 1000, "older_than_seconds": 0})
    command(operation, path, "--older-than", "1h")
    assert versions(path)[0] == 1
    command(operation, path)
    assert len(versions(path)) == 2


def test_a_longer_configured_age_keeps_what_seven_days_would_not(history, path):
    lance.dataset(shutil.copytree(history, path)).optimize.enable_auto_cleanup(
        {"interval": 1000, "older_than_seconds": 30 * 86400}
    )
    command("optimize", path)
    assert versions(path)[0] == 1


def test_a_wrong_config_is_named_and_a_given_limit_works_all_the_same(path):
    fragmented(path).update_config({"lance.auto_cleanup.interval": "1000", "lance.auto_cleanup.older_than": "soon"})
    assert "lance.auto_cleanup.older_than" in command("cleanup", path, code=USAGE)
    assert as_json("cleanup", path, "--older-than", "0s")["versions_kept"] == 1


def test_the_config_can_take_branches_along(path):
    ds = fragmented(path)
    ds.optimize.enable_auto_cleanup({"interval": 1000, "older_than_seconds": 0})
    (branch := ds.create_branch("side")).insert(documents(5))
    command("cleanup", path)
    assert len(branch.versions()) == 2
    ds.update_config({"lance.auto_cleanup.referenced_branch": "true"})
    command("cleanup", path)
    assert len(branch.versions()) == 1 and branch.to_table().num_rows == ds.count_rows() + 5


def test_a_tagged_version_can_be_made_an_error(path):
    fragmented(path).tags.create("first", 1)
    lance.dataset(path).insert(documents(5))
    with pytest.raises(lancepack.UsageError, match=r"\[1\] are tagged"):
        lancepack.cleanup(path, "0s", error_if_tagged_old_versions=True)
    assert versions(path) == [1, 2, 3]


def test_limits_on_the_pace_change_nothing_else(history, path):
    shutil.copytree(history, path)
    report = lancepack.cleanup(path, "0s", delete_rate_limit=500, delete_concurrency=3)
    assert report.files_removed == 3 * 59 and versions(path) == [60] and len(files(path / "data")) == 1


def test_optimize_removes_unverified_files_only_when_told_to(path):
    fragmented(path)
    (orphan := path / "data" / "failed.lance").write_bytes(b"x")
    lancepack.optimize(path, cleanup_older_than="0s")
    assert orphan.exists()
    lancepack.optimize(path, delete_unverified=True)
    assert not orphan.exists()
