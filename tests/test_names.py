"""Names, URIs and options mean what they mean to Lance, and nothing secret or harmful in them is printed."""

import os
import uuid
from urllib.parse import quote

import lance
import lancepack
import pyarrow as pa
import pytest
import s3

from support import (
    FAILURE,
    USAGE,
    as_json,
    command,
    documents,
    fragmented,
    fragments,
    ids,
    unchanged,
    untouched,
    versions,
    write,
)


@pytest.mark.parametrize("name", ["zürich", "50%", "a#b", "a b[1]"])
def test_a_data_file_whose_name_lance_escapes_stays(name, path):
    (fragment,) = lance.fragment.write_fragments(documents(60), path)
    (path / "data" / fragment.files[0].path).rename(path / "data" / f"{quote(name, safe=' ')}.lance")
    fragment.files[0] = named(fragment.files[0], f"{name}.lance")
    lance.LanceDataset.commit(path, lance.LanceOperation.Overwrite(documents(1).schema, [fragment]))
    with unchanged(path):
        command("cleanup", path, "--older-than", "0s", "--delete-unverified")
        command("verify", path, "--deep")
        command("compact", path, "--force-rewrite")


def named(file, path):
    return lance.fragment.DataFile(
        path, file.fields, file.column_indices, file.file_major_version, file.file_minor_version
    )


@pytest.mark.parametrize("prefix", ["day=a%253Ab", "day=a%3Ab", "50%25", "z%C3%BCrich"])
def test_a_prefix_is_decoded_once(prefix, moto, tmp_path):
    root, flags = f"s3://{s3.BUCKET}/{uuid.uuid4().hex}/{prefix}", s3.flags(options := moto.options)
    ds = write(documents(60), source := f"{root}/a.lance", storage_options=options)
    ds.shallow_clone(clone := f"{root}/b.lance", 1, storage_options=options)
    (task,) = as_json("plan", source, "--out", tmp_path, *flags)["task_files"]
    command("run", task, "--out", tmp_path / "result", *flags)
    command("commit", source, tmp_path / "result", *flags)
    assert "b.lance" in command("purge", source, *flags, code=FAILURE)
    assert ids(lance.dataset(clone, storage_options=options)) == list(range(60))


def test_a_file_uri_that_names_a_host_is_refused(tmp_path):
    write(documents(60), tmp_path / "docs.lance")
    # Without its first name, this would be a path to that table.
    with untouched(tmp_path):
        assert "file:///" in command("optimize", f"file://backup{tmp_path}/docs.lance", code=USAGE)


@pytest.mark.parametrize("typed", ["{db}/team/audit.lance", "./team/audit.lance/", "TEAM/Audit", "docs2, team/audit"])
def test_an_exclusion_is_honoured_as_people_type_it(typed, tmp_path):
    for name in ("team/audit", "docs", "docs2"):
        write(documents(60), tmp_path / f"{name}.lance")
    with untouched(tmp_path / "team"):
        command("maintain", tmp_path, "--older-than", "0s", "--exclude", typed.format(db=tmp_path), cwd=tmp_path)
    assert len(versions(tmp_path / "docs.lance")) == 1 and fragments(tmp_path / "docs.lance") == 1


def test_an_exclusion_that_names_no_table_is_refused(tmp_path):
    write(documents(60), tmp_path / "audit.lance")
    with untouched(tmp_path):
        assert "adit" in command("maintain", tmp_path, "--older-than", "0s", "--exclude", "adit", code=USAGE)


@pytest.mark.parametrize(
    ("keys", "variables"),
    [
        (["aws_endpoint", "endpoint"], []),
        (["aws_endpoint", "aws_endpoint_url"], []),
        (["aws_endpoint", "endpoint_url"], []),
        (["endpoint"], ["AWS_ENDPOINT"]),
        (["aws_endpoint"], ["AWS_ENDPOINT_URL"]),
        (["aws_endpoint"], ["AWS_ENDPOINT_URL_S3"]),
        ([], ["AWS_ENDPOINT", "AWS_ENDPOINT_URL"]),
        ([], ["AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
    ],
    ids="+".join,
)
def test_of_two_endpoints_we_ask_the_one_that_pylance_asks(keys, variables, moto, monkeypatch):
    write(documents(5), uri := f"s3://{s3.BUCKET}/{uuid.uuid4().hex}", storage_options=moto.options)
    options = dict(moto.options)
    # Both names lead to the one server, and the Host header tells them apart.
    first = options.pop("aws_endpoint")
    endpoints = iter([first, first.replace("127.0.0.1", "localhost")])
    options |= {key: next(endpoints) for key in keys}
    for variable in variables:
        monkeypatch.setenv(variable, next(endpoints))

    def hosts(action):
        moto.headers.clear()
        action(uri, storage_options=options)
        return {headers["HOST"] for headers in moto.headers}

    assert hosts(lancepack.inspect) == hosts(lambda *args, **options: lance.dataset(*args, **options).to_table())


@pytest.mark.parametrize("output", [[], ["--json"]], ids=["text", "json"])
def test_a_credential_in_a_url_is_not_printed(output, moto):
    assert "hunter2" not in command("inspect", "az://box?sig=hunter2", *output, code=USAGE)
    assert "hunter2" not in command("inspect", "docs.lance", "az://box/t?sig=hunter2", *output, code=USAGE)
    options = moto.options | {"aws_endpoint": moto.options["aws_endpoint"].replace("//", "//me:hunter2@")}
    assert "hunter2" not in command("inspect", "s3://absent/t", *s3.flags(options), *output, code=FAILURE)


def test_the_name_of_a_column_cannot_steer_the_terminal(path):
    name = "a\x1b[2J\x9bb"
    write(pa.table({"id": range(60), name: range(60)}), path).create_scalar_index("id", "BTREE", name=name)
    said = [command("inspect", path), command("take", path, "--offsets", 0), command("compact", path, "--dry-run")]
    said.append(command("compact", path, "--sort-by", "absent", code=USAGE))
    with pytest.raises(ValueError) as error:
        lancepack.compact(path, sort_by="absent")
    assert not {"\x1b", "\x9b"} & set("".join([*said, str(error.value)]))
    assert as_json("take", path, "--offsets", 0) == [{"id": 0, name: 0}]


def test_a_tilde_means_home_in_every_path(path, tmp_path):
    fragmented(path)
    at_home = {"cwd": tmp_path, "env": os.environ | {"HOME": str(home := tmp_path / "home")}}
    command("plan", path, "--out=~/tasks", "--spill-dir=~/spill", **at_home)
    command("run", "~/tasks/00000.task.json", "--out=~/result.json", **at_home)
    command("commit", path, "~/result.json", **at_home)
    command("take", path, "--offsets=0", "--out=~/rows.arrow", **at_home)
    command("maintain", path, "--metrics-file=~/upkeep.prom", **at_home)
    assert sorted(os.listdir(home)) == ["result.json", "rows.arrow", "spill", "tasks", "upkeep.prom"]
    assert not (tmp_path / "~").exists()
