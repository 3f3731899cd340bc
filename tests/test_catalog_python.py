"""Objects of pylance and LanceDB that bring their catalogue, and commit locks."""

import asyncio
import pickle
import threading
from contextlib import contextmanager

import lance
import lance.commit
import lance_namespace as api
import lancedb
import lancepack
import pytest
import s3
from catalogs import LATE, LIVE, Recorder
from test_catalog_commits import through

from support import documents, fragmented, fragments, ids, manifest, untouched, versions


@through("directory", "tracking", "adapter", "finishing", "staging")
@pytest.mark.parametrize("way", ["dataset", "table", "client", "properties", "connection", "async connection"])
def test_every_way_to_name_a_table_in_a_namespace(table, way):
    connection = lancedb.connect_namespace(table.kind, table.properties)
    if way in ("dataset", "table"):
        handle = table.open() if way == "dataset" else connection.open_table("docs", namespace_path=["team"])
        assert lancepack.optimize(handle).table == "team.docs" and handle.version == 5
    elif way == "client":
        lancepack.compact("team.docs", namespace_client=table.client)
    elif way == "properties":
        lancepack.maintain(namespace=table.kind, namespace_properties=table.properties)
    else:
        connection = lancedb.connect_namespace_async(table.kind, table.properties) if "async" in way else connection
        assert [outcome.table for outcome in lancepack.maintain(connection, older_than="0s")] == ["team.docs"]
    table.check()


@through("dynamodb")
@pytest.mark.parametrize("way", ["dataset", "table", "connection", "tasks"])
def test_every_way_to_name_a_table_behind_dynamodb(table, way):
    connection = lancedb.connect(table.name.replace("/docs.lance", ""), storage_options=table.options)
    if way == "tasks":
        results = [lancepack.run(task, storage_options=table.options) for task in lancepack.plan(table.open())]
        lancepack.commit(table.open(), results)
    elif way == "connection":
        assert all(lancepack.maintain(connection))
    else:
        lancepack.optimize(table.open() if way == "dataset" else connection.open_table("docs"))
    assert table.recorded() == [1, 2, 3, 4, 5]
    table.check()


@through("finishing")
def test_a_namespace_in_python_is_called_and_its_exceptions_are_understood(table):
    class Flaky(Recorder):
        failures = [api.ThrottlingError("slow down"), ConnectionResetError("the answer was lost")]

        def create_table_version(self, request):
            if self.failures and isinstance(self.failures[0], api.ThrottlingError):
                raise self.failures.pop(0)
            answer = super().create_table_version(request)
            if self.failures:
                raise self.failures.pop()
            return answer

    table.recorder.__class__ = Flaky
    (outcome,) = lancepack.maintain(table.recorder, older_than="0s")
    assert outcome and not Flaky.failures and table.recorded() == [5]
    table.check()


@through("finishing")
def test_a_handle_that_has_lost_its_catalogue_or_its_name_is_refused(table):
    database = lancedb.connect_namespace_async(table.kind, table.properties)
    with pytest.raises(lancepack.UnsupportedError, match="namespace_client"):
        lancepack.compact(asyncio.run(database.open_table("docs", namespace_path=["team"])))
    lancepack.compact(dataset := table.open())
    with pytest.raises(lancepack.UnsupportedError, match="catalogue decides"):
        lancepack.cleanup(pickle.loads(pickle.dumps(table.open())), older_than="0s")
    with untouched(table.create().path), pytest.raises(lancepack.UnsupportedError, match="no longer has that name"):
        lancepack.compact(dataset)


def test_maintain_takes_a_plain_connection(tmp_path, moto):
    fragmented(tmp_path / "docs.lance")
    assert lancepack.maintain(asyncio.run(lancedb.connect_async(tmp_path)))[0].state.fragments == 1
    fragmented(f"s3://{s3.BUCKET}/db/docs.lance", storage_options=moto.options)
    with pytest.raises(lancepack.UnsupportedError, match="storage_options"):
        lancepack.maintain(asyncio.run(lancedb.connect_async(f"s3://{s3.BUCKET}/db", storage_options=moto.options)))
    assert lancepack.maintain(lancedb.connect(f"s3://{s3.BUCKET}/db", storage_options=moto.options))[0].compaction
    with pytest.raises(lancepack.UsageError):
        lancepack.maintain()


class Lock:
    """A lock that only its own thread can release. It notes how each turn ended."""

    def __init__(self):
        self.mutex, self.turns = threading.RLock(), []

    @contextmanager
    def __call__(self, version):
        with self.mutex:
            try:
                yield
            except lance.commit.CommitConflictError:
                self.turns.append(-version)
                raise
            self.turns.append(version)


@pytest.mark.parametrize("store", ["disk", "bucket without conditional puts"])
def test_a_rival_that_had_the_lock_first_keeps_its_rows(store, path):
    with s3.moto() as server:
        server.honours_conditions = False
        uri, options = (path, None) if store == "disk" else (f"s3://{s3.BUCKET}/docs", server.options)
        fragmented(uri, storage_options=options)
        lock = Lock()

        def overtaken(version):
            if not lock.turns:
                lock.turns.append(0)
                lance.write_dataset(documents(10, LATE[0]), uri, mode="append", storage_options=options)
            return lock(version)

        lancepack.compact(uri, commit_lock=overtaken, storage_options=options)
        assert lock.turns == [0, -3, 4, 5] and ids(lance.dataset(uri, storage_options=options)) == LIVE + LATE


def test_a_lock_that_fails(path):
    fragmented(path)
    errors = [RuntimeError("the lock is away"), lance.commit.CommitConflictError()]

    def broken(version):
        raise errors.pop()

    with untouched(path), pytest.raises(lancepack.StorageError, match="the lock is away") as raised:
        lancepack.compact(path, commit_lock=broken)
    assert isinstance(raised.value.__cause__, RuntimeError)

    @contextmanager
    def expiring(version):
        yield
        if version == 4:
            raise TimeoutError("the lease ran out")

    with pytest.raises(lancepack.CommitUnknownError, match="ran out"):
        lancepack.compact(path, commit_lock=expiring)
    assert (versions(path), fragments(path), ids(lance.dataset(path))) == ([1, 2, 3, 4], 1, LIVE)


def test_a_repair_holds_the_lock_while_it_puts_a_missing_manifest_back(path):
    fragmented(path)
    manifest(path).unlink()
    lancepack.repair(path, commit_lock=(lock := Lock()))
    assert lock.turns == [2] and ids(lance.dataset(path)) == LIVE


@through("finishing", "dynamodb")
def test_a_lock_and_a_catalogue_exclude_each_other(table):
    with pytest.raises(lancepack.UsageError, match="commit lock cannot"):
        lancepack.compact(table.open(), commit_lock=Lock())
