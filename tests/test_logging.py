"""What `-v` and Python's `logging` show of a run."""

import json
import logging
import subprocess
import uuid

import lancepack
import s3

from support import BINARY, fragmented


def log_of(*args):
    done = subprocess.run([BINARY, *map(str, args), "--json"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["commits"]
    return done.stderr


def test_the_command_logs_plans_and_commits_only_when_asked(path):
    fragmented(path)
    assert log_of("compact", path) == ""
    log = log_of("compact", path, "--force-rewrite", "-v")
    assert all("compact{" in line and path.name in line for line in log.splitlines())
    assert "rewriting" in log and "committed a rewrite" in log and "work{" not in log


def test_twice_shows_each_request_within_its_work_and_no_credential(moto):
    uri = f"s3://{s3.BUCKET}/{uuid.uuid4().hex}/docs.lance"
    fragmented(uri, storage_options=moto.options)
    options = moto.options | {"aws_secret_access_key": "a-secret-key", "aws_session_token": "a-secret-token"}
    before = len(moto.log)
    log = log_of("compact", uri, "-vv", *(f"--storage-option={key}={value}" for key, value in options.items()))
    answers = [line for line in log.splitlines() if "request{" in line and "status=" in line]
    assert len(answers) == len(moto.log) - before and "a-secret" not in log
    assert any("work{" in line and "method=PUT" in line for line in answers)


def test_python_logs_at_the_level_of_the_logger_lancepack(path, caplog):
    fragmented(path)
    lancepack.compact(path)
    assert caplog.records == []
    for level in (logging.INFO, logging.DEBUG):
        caplog.clear()
        with caplog.at_level(level, "lancepack"):
            lancepack.compact(path, force_rewrite=True)
        assert {record.name for record in caplog.records} == {"lancepack"} and "committed a rewrite" in caplog.text
        assert min(record.levelno for record in caplog.records) == level
