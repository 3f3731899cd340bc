"""A bucket that answers as S3 does on a bad day fails no run, and a stalled one holds up no signal."""

import os
import signal
import subprocess
import sys
import threading
import time

import lance
import pyarrow as pa
import pytest
from werkzeug.wrappers import Response

from support import BINARY, command, documents, fragmented, fragments, unchanged, write


def answer(status, code):
    return Response(f"<Error><Code>{code}</Code></Error>", status)


class Reset(Response):
    """Closes the connection in the place of an answer."""

    def __call__(self, environ, start):
        environ["werkzeug.socket"].shutdown(2)
        raise ConnectionError


@pytest.mark.parametrize(
    "request_line, response, is_after, times",
    [
        (r"PUT .*partNumber=2", answer(400, "RequestTimeout"), False, 2),
        (r"PUT .*\.manifest", answer(409, "ConditionalRequestConflict"), False, 5),
        (r"GET .*/data/", answer(503, "SlowDown"), False, 12),
        (r"POST .*uploadId=", answer(404, "NoSuchUpload"), True, 1),
        (r"POST .*uploadId=", answer(500, "InternalError"), True, 1),
        (r"POST .*\?delete", Reset(), True, 2),
    ],
    ids=["a part times out", "409", "slow down", "no such upload", "a completion is lost", "a delete is reset"],
)
def test_a_passing_failure_is_overcome(request_line, response, is_after, times, aws):
    write(documents(20_000, dim=256), aws.uri, 4, storage_options=aws.options)
    with unchanged(aws.uri, storage_options=aws.options):
        aws.on(request_line, response, after=is_after, times=times)
        command("optimize", aws.uri, "--older-than", "0s", *aws.flags)
        assert not aws.hooks
    assert aws.s3.list_objects_v2(Bucket=aws.bucket, Prefix="db/docs.lance/data/")["KeyCount"] == 1


def test_a_blob_that_the_bucket_takes_too_long_to_copy_is_read_and_written(aws):
    blobs = lance.blob_array([os.urandom(5 << 20) for _ in range(2)])
    schema = pa.schema([("id", pa.int64()), lance.blob_field("blob")])
    write(pa.table([[1, 2], blobs], schema=schema), aws.uri, 2, storage_options=aws.options)
    with unchanged(aws.uri, storage_options=aws.options):
        aws.on(r"PUT .*\.blob", lambda: time.sleep(4))
        command("compact", aws.uri, *aws.flags, "--storage-option", "request_timeout=3s")
    assert not aws.hooks and fragments(aws.uri, storage_options=aws.options) == 1


@pytest.mark.parametrize(
    "request_line, caller",
    [(r"GET .*/data/", "command"), (r"PUT .*\.manifest", "command"), (r"PUT .*/data/", "Python")],
)
def test_a_signal_ends_a_run_whose_request_has_stalled(request_line, caller, aws):
    """Without the signal the run would outlast the stall, which ends only when the run has."""
    fragmented(aws.uri, storage_options=aws.options)
    is_stalled, has_ended = threading.Event(), threading.Event()
    script = f"import lancepack; lancepack.compact({aws.uri!r}, storage_options={aws.options!r})"
    args = [BINARY, "compact", aws.uri, *aws.flags] if caller == "command" else [sys.executable, "-c", script]
    with unchanged(aws.uri, storage_options=aws.options):
        aws.on(request_line, lambda: (is_stalled.set(), has_ended.wait()))
        with subprocess.Popen(args, stderr=subprocess.DEVNULL) as run:
            try:
                assert is_stalled.wait(60)
                run.send_signal(signal.SIGTERM if caller == "command" else signal.SIGINT)
                assert run.wait(25) != 0
            finally:
                has_ended.set()
