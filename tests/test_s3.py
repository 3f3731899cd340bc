"""Every command on s3://, against moto and, where LANCEPACK_WEED names its binary, SeaweedFS."""

import json
import os
import socket
import subprocess
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import botocore.exceptions
import lance
import pytest
import s3

from support import (
    FAILURE,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    documents,
    fragmented,
    fragments,
    ids,
    maintaining,
    unchanged,
    write,
)


@pytest.fixture(scope="module")
def moto():
    with s3.moto() as server:
        yield server


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    if "LANCEPACK_WEED" not in os.environ:
        pytest.skip("LANCEPACK_WEED does not name SeaweedFS's binary")
    home, names = tmp_path_factory.mktemp("seaweed"), ["s3", "master", "volume", "filer"]
    ports = dict(zip([f"{name}.port{kind}" for name in names for kind in ("", ".grpc")], free_ports(8), strict=True))
    options = s3.storage_options(ports["s3.port"])
    keys = {"accessKey": options["aws_access_key_id"], "secretKey": s3.SECRET}
    (home / "s3.json").write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [keys], "actions": ["Admin"]}]})
    )
    settings = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={home}", "-s3", f"-s3.config={home}/s3.json"]
    settings += ["-master.volumeSizeLimitMB=256", "-volume.max=20", "-master.telemetry=false", "-s3.port.iceberg=0"]
    settings += [f"-{name}={port}" for name, port in ports.items()]
    with open(home / "log", "w") as log:
        process = subprocess.Popen(
            [os.environ["LANCEPACK_WEED"], "server", *settings], stdout=log, stderr=log, cwd=home
        )
    try:
        for _ in range(60):
            assert process.poll() is None, (home / "log").read_text()[-2000:]
            try:
                s3.client(options).create_bucket(Bucket=s3.BUCKET)
                break
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                time.sleep(1)
        yield s3.Server(options)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=["moto", "seaweed"])
def options(request):
    return request.getfixturevalue(request.param).options


def new_uri():
    return f"s3://{s3.BUCKET}/{uuid.uuid4().hex}/docs.lance"


def test_every_command(options, tmp_path):
    uri, flags = new_uri(), s3.flags(options)
    ds = write(documents(30_000, dim=256), uri, 3, storage_options=options, data_storage_version="2.1")
    ds.create_scalar_index("lot", "BTREE")
    ds.delete("id % 6 = 1")
    with unchanged(uri, storage_options=options):
        assert as_json("inspect", uri, *flags)["next_command"] == "compact"
        (task,) = as_json("plan", uri, "--out", tmp_path, *flags)["task_files"]
        command("run", task, "--out", result := tmp_path / "result", *flags)
        assert s3.SECRET not in Path(task).read_text() + result.read_text()
        command("commit", uri, result, *flags)
        command("migrate", f"{uri}/", "--data-storage-version", "2.2", "--verify", *flags)
        command("compact", uri, "--force-rewrite", "--memory-limit", "128MiB", *flags)
        assert as_json("cleanup", uri, "--older-than", "0s", *flags)["bytes_freed"] > 70e6
        assert "status=idle" in command("maintain", uri.removesuffix("docs.lance"), *flags)
        command("verify", uri, "--deep", *flags)
    assert as_json("take", uri, "--offsets", 1, "--columns", "id", *flags) == [{"id": 2}]
    ds = lance.dataset(uri, storage_options=options)
    assert fragments(uri, storage_options=options) == 1
    assert ids(ds, filter="lot = 3") == ids(ds, filter="lot = 3", use_scalar_index=False)


def test_racing_compactions_with_the_usual_environment(options):
    fragmented(uri := new_uri(), storage_options=options)
    environment = os.environ | {f"AWS_{key.removeprefix('aws_').upper()}": value for key, value in options.items()}
    with unchanged(uri, storage_options=options), ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: as_json("compact", uri, env=environment), range(3)))
    assert sum(len(report["commits"]) for report in reports) == 1


def test_large_files_go_by_ranges_and_parts(moto):
    write(documents(30_000, dim=256), uri := new_uri(), 2, storage_options=moto.options)
    moto.log.clear()
    command("compact", uri, *s3.flags(moto.options))
    assert sum("partNumber" in query for _, _, query, _ in moto.log) >= 3
    assert max(size for *_, size in moto.log) < 9 << 20


def test_json_reports_the_requests_and_bytes_that_the_server_saw(moto):
    write(documents(30_000, dim=256), uri := new_uri(), 2, storage_options=moto.options)
    moto.log.clear()
    traffic = as_json("compact", uri, *s3.flags(moto.options))["traffic"]
    seen = Counter("list" if "list-type" in query else method.lower() for method, _, query, _ in moto.log)
    assert seen == Counter({kind: traffic[kind] for kind in ("list", "get", "head", "put", "post", "delete")})
    assert traffic["requests"] == len(moto.log) and min(traffic["bytes_sent"], traffic["bytes_received"]) > 30e6
    assert traffic["bytes_sent"] + traffic["bytes_received"] == pytest.approx(sum(size for *_, size in moto.log), 1e-3)


def test_an_idle_pass_reads_only_manifests(moto):
    ds = fragmented(uri := new_uri(), storage_options=moto.options)
    ds.create_index("vector", "IVF_FLAT", num_partitions=2)
    command("maintain", uri, "--older-than", "0s", *s3.flags(moto.options))
    moto.log.clear()
    assert "status=idle" in command("maintain", uri, "--older-than", "0s", *s3.flags(moto.options))
    objects = {(method, Path(path).suffix) for method, path, query, _ in moto.log if "list-type" not in query}
    assert objects == {("GET", ".manifest")}


@pytest.mark.parametrize("retention", [[], ["--older-than", "0s"], ["--older-than", "7d"]], ids=str)
def test_a_running_maintain_makes_at_most_three_requests_for_each_idle_table(moto, retention):
    database = new_uri().removesuffix("/docs.lance")
    for name in ("a", "b", "c"):
        fragmented(f"{database}/{name}.lance", storage_options=moto.options)
    lance.dataset(f"{database}/a.lance", storage_options=moto.options).tags.create("first", 1)
    with maintaining(database, *retention, *s3.flags(moto.options)) as next_line:
        passes = [[next_line() for _ in range(3)] for _ in range(4)]
    assert all(line["compaction"] for line in passes[0]) and not any(line["errors"] for line in passes[3])
    assert 0 < sum(line.get("traffic", {}).get("requests", 0) for line in passes[3]) <= 9


def test_a_store_that_ignores_conditional_puts_is_refused(moto, monkeypatch):
    ds = fragmented(uri := new_uri(), storage_options=moto.options)
    monkeypatch.setattr(moto, "honours_conditions", False)
    moto.log.clear()
    assert "conditional puts" in command("compact", uri, *s3.flags(moto.options), code=UNSUPPORTED)
    assert all("probe" in path for method, path, *_ in moto.log if method == "PUT") and ds.latest_version == 2


def test_errors_hold_no_credentials(moto):
    flags = s3.flags(moto.options)
    said = command("inspect", "s3://no-such-bucket/docs.lance", *flags, code=FAILURE)
    said += command("inspect", f"s3://key:{s3.SECRET}@bucket/docs.lance", *flags, code=USAGE)
    said += command("inspect", new_uri(), *flags, "--storage-option", s3.SECRET, code=USAGE)
    assert "no-such-bucket" in said and s3.SECRET not in said
    assert "DynamoDB" in command("compact", "s3+ddb://bucket/docs.lance?ddbTableName=x", *flags, code=UNSUPPORTED)
