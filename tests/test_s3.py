"""Every command on s3://, against moto and, where LANCEPACK_WEED names its binary, SeaweedFS."""

import os
import uuid
from collections import Counter
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from pathlib import Path

import lance
import lancepack
import pyarrow as pa
import pytest
import s3
from stores import check_every_command, check_racing_compactions

from support import (
    FAILURE,
    UNSUPPORTED,
    USAGE,
    as_json,
    command,
    documents,
    fragmented,
    maintaining,
    unchanged,
    write,
)


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    if "LANCEPACK_WEED" not in os.environ:
        pytest.skip("LANCEPACK_WEED does not name SeaweedFS's binary")
    with s3.seaweed(os.environ["LANCEPACK_WEED"], tmp_path_factory.mktemp("seaweed")) as port:
        yield s3.Server(s3.storage_options(port))


@pytest.fixture(params=["moto", "seaweed"])
def options(request):
    return request.getfixturevalue(request.param).options


def new_uri():
    return f"s3://{s3.BUCKET}/{uuid.uuid4().hex}/docs.lance"


def requests_seen(server):
    return Counter(s3.request_kind(method, query) for method, _, query, _ in server.log)


def requests_reported(traffic):
    return Counter({kind: traffic[kind] for kind in ("list", "get", "head", "put", "post", "delete")})


def test_every_command(options, tmp_path):
    check_every_command(new_uri(), options, s3.SECRET, tmp_path)


def test_repair_and_purge(moto):
    uri, flags, options = new_uri(), s3.flags(moto.options), moto.options
    fragmented(uri, storage_options=options).create_scalar_index("lot", "BTREE")
    command("compact", uri, *flags)
    ds = lance.dataset(uri, storage_options=options)
    ds.delete("id = 2")
    bucket, root = uri.removeprefix("s3://").split("/", 1)
    with unchanged(uri, storage_options=options):
        for lost in (
            f"data/{ds.get_fragments()[0].data_files()[0].path}",
            f"_versions/{2**64 - 1 - ds.version}.manifest",
        ):
            s3.client(options).put_object(Bucket=bucket, Key=f"{root}/{lost}", Body=b"")
        assert len(as_json("repair", uri, *flags)["set_aside"]) == 2
        assert as_json("purge", uri, *flags)["deleted_rows"] == 1
        command("verify", uri, "--deep", *flags)
    assert len(lance.dataset(uri, storage_options=options).versions()) == 1


def test_racing_compactions_with_the_usual_environment(options):
    variables = {f"AWS_{key.removeprefix('aws_').upper()}": value for key, value in options.items()}
    check_racing_compactions(new_uri(), options, variables)


def test_large_files_go_by_ranges_and_parts(moto):
    with_large_files(uri := new_uri(), storage_options=moto.options)
    moto.log.clear()
    command("compact", uri, *s3.flags(moto.options))
    assert sum("partNumber" in query for _, _, query, _ in moto.log) >= 3
    assert max(size for *_, size in moto.log) <= 12 << 20


@pytest.mark.parametrize("version", ["2.0", "2.2"])
def test_the_bucket_copies_long_runs_itself(version, options):
    images = pa.array([os.urandom(40_000) for _ in range(900)], pa.large_binary())
    table = documents(900, dim=9000).append_column("image", images)
    write(table, uri := f"{new_uri()}/a tablé+&.lance", 3, storage_options=options, data_storage_version=version)
    with unchanged(uri, storage_options=options):
        report = lancepack.compact(uri, storage_options=options)
    assert report.after.fragments == 1 and report.traffic.bytes_copied > 0.6 * table.nbytes
    assert report.traffic.bytes_copied + report.traffic.bytes_sent == pytest.approx(table.nbytes, 0.02)
    command("verify", uri, "--deep", *s3.flags(options))


def test_every_report_of_python_has_its_traffic(moto, path):
    fragmented(uri := new_uri(), storage_options=moto.options)
    options = {"storage_options": moto.options}
    # A cleanup asks for manifests ahead, and drops those requests at the first old version that stays. The server may
    # see them late or never, so no old version stays here.
    retention = {"optimize": {"cleanup_older_than": timedelta(0)}}
    for operation in ("inspect", "plan", "optimize", "compact", "index", "verify", "repair", "cleanup", "purge"):
        moto.log.clear()
        report = getattr(lancepack, operation)(uri, **options, **retention.get(operation, {}))
        assert report.traffic.requests == len(moto.log) > 0, operation
        assert requests_reported(asdict(report.traffic)) == requests_seen(moto), operation
    assert lancepack.maintain(uri, **options)[0].traffic.list > 0
    assert lancepack.inspect(fragmented(path)).traffic is None


def test_a_training_loop_reads_the_metadata_once(moto):
    ds = write(documents(30_000), new_uri(), 2, storage_options=moto.options)
    ds.delete("id % 6 = 1")
    lancepack.take(ds, [3, 20_000], "id")
    moto.log.clear()
    assert lancepack.take(ds, [20_001, 4], "id")["id"].to_pylist() == [24_002, 5]
    assert moto.log and all("/data/" in path and size < 20_000 for _, path, _, size in moto.log)


def test_an_optimize_fetches_no_small_file_twice(moto):
    ds = fragmented(uri := new_uri(), storage_options=moto.options)
    ds.create_index("vector", "IVF_FLAT", num_partitions=2)
    ds.create_scalar_index("text", "INVERTED")
    ds.insert(documents(50, 5000))
    moto.log.clear()
    command("optimize", uri, *s3.flags(moto.options))
    reads = Counter(path for method, path, *_ in moto.log if method == "GET" and "/_indices/" in path)
    assert reads and max(reads.values()) == 1


def test_json_reports_the_requests_and_bytes_that_the_server_saw(moto):
    with_large_files(uri := new_uri(), storage_options=moto.options)
    moto.log.clear()
    traffic = as_json("compact", uri, *s3.flags(moto.options))["traffic"]
    assert requests_seen(moto) == requests_reported(traffic)
    assert traffic["requests"] == len(moto.log) and min(traffic["bytes_sent"], traffic["bytes_received"]) > 25e6
    assert traffic["bytes_sent"] + traffic["bytes_received"] == pytest.approx(sum(size for *_, size in moto.log), 1e-3)


def with_long_history(uri, **options):
    ds = fragmented(uri, **options)
    for version in range(60):
        ds.update_config({"version": str(version)})


def with_large_files(uri, **options):
    write(documents(30_000, dim=256), uri, 3, **options).delete("id % 6 = 1")


def with_an_index(uri, **options):
    fragmented(uri, **options).create_scalar_index("lot", "BTREE")


def requests_of_both(moto, build, our_args, by_pylance):
    def count(work):
        build(uri := new_uri(), storage_options=moto.options)
        moto.log.clear()
        work(uri)
        return requests_seen(moto)

    ours = count(lambda uri: command(*our_args, uri, *s3.flags(moto.options)))
    return ours, count(lambda uri: by_pylance(lance.dataset(uri, storage_options=moto.options)))


@pytest.mark.parametrize("build", [fragmented, with_large_files, with_an_index])
def test_a_compaction_makes_no_more_requests_than_pylance_but_for_its_guards(moto, build):
    """docs/performance.md lists the guards. Two listings are made only if the work takes more than ten seconds."""
    ours, theirs = requests_of_both(moto, build, ["compact"], lambda ds: ds.optimize.compact_files())
    assert not ours - theirs - Counter(put=2, post=1, get=3, list=3, head=1), (ours, theirs)


def test_a_cleanup_makes_fewer_requests_than_pylance_even_with_its_guards(moto):
    """docs/performance.md lists the guards. The costliest reads each of the 61 manifests again, just before it goes."""
    ours, theirs = requests_of_both(
        moto, with_long_history, ["cleanup", "--older-than", "0s"], lambda ds: ds.cleanup_old_versions(timedelta(0))
    )
    assert not ours - theirs - Counter(get=61 + 8, list=4, head=1) and ours.total() < theirs.total(), (ours, theirs)


def test_an_idle_pass_reads_only_manifests(moto):
    ds = fragmented(uri := new_uri(), storage_options=moto.options)
    ds.create_index("vector", "IVF_FLAT", num_partitions=2)
    command("maintain", uri, "--older-than", "0s", *s3.flags(moto.options))
    moto.log.clear()
    assert "status=idle" in command("maintain", uri, "--older-than", "0s", *s3.flags(moto.options))
    objects = {(method, Path(path).suffix) for method, path, query, _ in moto.log if "list-type" not in query}
    # The HEAD looks for the marker of a table that a catalogue manages.
    assert objects == {("GET", ".manifest"), ("HEAD", "")}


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
    list_all = partial(s3.client(moto.options).list_objects_v2, Bucket=s3.BUCKET, Prefix=uri.split("/", 3)[3])
    before = list_all()["Contents"]
    assert "conditional puts" in command("compact", uri, *s3.flags(moto.options), code=UNSUPPORTED)
    assert list_all()["Contents"] == before and ds.latest_version == 2


def test_errors_hold_no_credentials(moto):
    flags = s3.flags(moto.options)
    said = command("inspect", "s3://no-such-bucket/docs.lance", *flags, code=FAILURE)
    said += command("inspect", f"s3://key:{s3.SECRET}@bucket/docs.lance", *flags, code=USAGE)
    said += command("inspect", new_uri(), *flags, "--storage-option", s3.SECRET, code=USAGE)
    assert "no-such-bucket" in said and s3.SECRET not in said
