"""A bucket that cannot copy parts of files, or that fails to, costs no row and leaves no upload behind."""

import signal
import subprocess
import threading

import pytest
import s3
from bucket import serving
from werkzeug.wrappers import Response

from support import BINARY, FAILURE, as_json, command, content, documents, fragments, unchanged, write

COPY = r"PUT .*\(a copy\)"


def with_long_runs(uri, fragments=2, **options):
    """Each fragment's vectors are one run, of a size of its own, that is long enough to be copied."""
    for number in range(fragments):
        write(documents(3000 + number, 4000 * number, dim=1000), uri, 1, mode="append", **options)


def answer(status, code):
    return Response(f"<Error><Code>{code}</Code></Error>", status)


def open_uploads(aws):
    return aws.s3.list_multipart_uploads(Bucket=aws.bucket).get("Uploads", [])


@pytest.mark.parametrize("quirk", [{"copies_parts": False}, {"wants_equal_parts": True}], ids=str)
def test_a_store_that_does_not_copy_is_found_out_once(quirk, path):
    with_long_runs(path, 6)
    with serving() as bucket:
        vars(bucket).update(quirk)
        uri, flags = bucket.add(path, "docs.lance"), s3.flags(bucket.options)
        with unchanged(uri, storage_options=bucket.options):
            report = as_json(
                "compact",
                uri,
                "--target-rows-per-fragment",
                6100,
                "--num-threads",
                1,
                "--memory-limit",
                "300MiB",
                *flags,
            )
        assert report["after"]["fragments"] == 3 and not bucket.uploads
        assert sum("/data/" in key for key in bucket.objects) == 6 + 3
        # Only the first file's upload was given up.
        assert report["traffic"]["delete"] == 1


@pytest.mark.parametrize(
    "response, is_after, still_copies",
    [
        (answer(200, "InternalError"), False, True),
        (answer(503, "SlowDown"), False, True),
        (answer(500, "InternalError"), True, True),
        (answer(200, "AccessDenied"), False, False),
        (answer(403, "AccessDenied"), False, False),
        (Response("", 200, {"ETag": '"of an empty part"'}), False, False),
    ],
    ids=["an error in a 200", "slow down", "a lost answer", "a refusal in a 200", "denied", "taken for an upload"],
)
def test_a_copy_that_fails_is_tried_again_or_done_by_us(response, is_after, still_copies, aws):
    with_long_runs(aws.uri, storage_options=aws.options)
    with unchanged(aws.uri, storage_options=aws.options):
        aws.on(COPY, response, after=is_after)
        traffic = as_json("compact", aws.uri, *aws.flags)["traffic"]
    assert (traffic["bytes_sent"] < 20e6) == still_copies and not aws.hooks and not open_uploads(aws)
    assert fragments(aws.uri, storage_options=aws.options) == 1


def test_a_store_that_ignores_the_range_of_a_copy_is_caught(aws):
    with_long_runs(aws.uri, storage_options=aws.options)
    aws.ignored_headers.append("x-amz-copy-source-range")
    with unchanged(aws.uri, storage_options=aws.options):
        traffic = as_json("compact", aws.uri, *aws.flags)["traffic"]
    assert traffic["bytes_copied"] > 0 and traffic["bytes_sent"] > 24e6


def test_a_failed_upload_is_aborted(aws):
    with_long_runs(aws.uri, storage_options=aws.options)
    with unchanged(aws.uri, storage_options=aws.options):
        aws.on(r"PUT .*partNumber=2", answer(403, "AccessDenied"), times=2)
        assert "AccessDenied" in command("compact", aws.uri, *aws.flags, code=FAILURE)
    assert not open_uploads(aws) and fragments(aws.uri, storage_options=aws.options) == 2


def test_an_interrupted_upload_is_aborted(aws):
    with_long_runs(aws.uri, storage_options=aws.options)
    is_stalled, has_ended = threading.Event(), threading.Event()
    with unchanged(aws.uri, storage_options=aws.options):
        aws.on(COPY, lambda: (is_stalled.set(), has_ended.wait()))
        with subprocess.Popen([BINARY, "compact", aws.uri, *aws.flags], stderr=subprocess.DEVNULL) as run:
            try:
                assert is_stalled.wait(60)
                run.send_signal(signal.SIGTERM)
                assert run.wait(25) != 0 and not open_uploads(aws)
            finally:
                has_ended.set()


@pytest.mark.parametrize("status, code", [(403, "AccessDenied"), (404, "NoSuchBucket"), (501, "NotImplemented")])
def test_a_store_that_copies_nothing_between_its_buckets_is_sent_the_bytes(status, code, aws):
    with_long_runs(aws.uri, storage_options=aws.options)
    aws.s3.create_bucket(Bucket=(other := f"{aws.bucket}-other"))
    aws.on(r"PUT .*copy\)", answer(status, code), times=50)
    traffic = as_json("copy", aws.uri, copy := f"s3://{other}/docs.lance", *aws.flags)["traffic"]
    assert traffic["bytes_copied"] == 0 and len(aws.hooks) < 50
    assert content(copy, storage_options=aws.options) == content(aws.uri, storage_options=aws.options)
