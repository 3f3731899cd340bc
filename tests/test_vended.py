"""Credentials that a namespace hands out for one table, and for a while."""

import time
from contextlib import closing

import lance
import lance_namespace as api
import lancepack
import pytest
from catalogs import LIVE, Aws, Recorder, over_rest, through_rest
from test_catalog_commits import NO_HISTORY

from support import command, documents, ids

SECONDS = 3


@pytest.fixture
def vended():
    """A table in a bucket, and the bucket. Each key reaches one table."""
    with closing(Aws()) as aws:
        recorder = Recorder(f"s3://{aws.bucket}/db", vend=lambda location: aws.issue(600, location))
        with closing(over_rest(recorder)) as gate:
            yield through_rest(recorder, gate).create(), aws


def let_keys_expire_at(request, table, aws):
    table.recorder.vend = lambda location: aws.issue(SECONDS, location)
    aws.on(request, lambda: time.sleep(SECONDS + 0.1), after=True)


def test_an_upload_outlives_the_keys_that_began_it(vended, tmp_path):
    table, aws = vended
    large = table.beside("large")
    lance.write_dataset(documents(24_000, dim=256), max_rows_per_file=6000, **large.where)
    let_keys_expire_at(r"^POST .*/data/.*uploads", table, aws)
    assert "vended-" not in large.run("compact", "-vv")
    assert not aws.hooks and not aws.expired and len(large.open().get_fragments()) == 1


@pytest.mark.parametrize("way", ["dataset", "tasks"])
def test_python_renews_the_keys_and_stores_none(vended, way):
    table, aws = vended
    tasks = list(lancepack.plan(table.open()))
    let_keys_expire_at("^GET .*/data/", table, aws)
    if way == "dataset":
        lancepack.compact(table.open())
    else:
        results = [lancepack.run(task, namespace_client=table.recorder) for task in tasks]
        assert "vended" not in tasks[0].json + results[0].json
        lancepack.commit(table.open(), results)
    assert not aws.hooks and not aws.expired
    table.check()


def test_with_keys_for_one_table_a_cleanup_finds_clones_through_the_namespace(vended):
    table, aws = vended
    location = table.recorder.declare_table(api.DeclareTableRequest(id=["clone"])).location
    lance.dataset(table.location, storage_options=aws.options).shallow_clone(location, 3, storage_options=aws.options)
    # A clone's keys must reach its source too.
    table.recorder.vend = lambda place: aws.issue(600, *[place] * (place != location))
    assert table.json("optimize", *NO_HISTORY)["cleanup"]["kept_for_clones"] == [location]
    assert ids(table.beside("clone").open()) == LIVE


def test_each_table_of_a_pass_has_its_own_keys(vended):
    table, aws = vended
    other = table.beside("other").create()
    assert command("maintain", *table.flags, *NO_HISTORY).count("versions_removed=4") == 2
    table.check(), other.check()
