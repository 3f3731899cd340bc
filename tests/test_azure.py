"""Every command on az://, against Azurite where LANCEPACK_AZURITE names its `azurite-blob`."""

import base64
import hmac
import os
import subprocess
import threading
import urllib.request
import uuid
from collections import defaultdict
from contextlib import closing
from email.utils import formatdate
from http.client import HTTPConnection
from urllib.parse import urlsplit

import lance
import pyarrow as pa
import pytest
import s3
from catalogs import Recorder, over_rest, through_rest
from stores import check_every_command, check_racing_compactions
from werkzeug import Request, Response
from werkzeug.datastructures import Headers
from werkzeug.serving import make_server

from support import FAILURE, command, fragmented, fragments

ACCOUNT, KEY = "lancepack", base64.b64encode(b"a dummy key for the emulator").decode()


def create_container(endpoint):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed = "\n".join([*lines, f"/{ACCOUNT}/{ACCOUNT}/tables", "restype:container"])
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
    request = urllib.request.Request(f"{endpoint}/tables?restype=container", headers=headers, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    if "LANCEPACK_AZURITE" not in os.environ:
        pytest.skip("LANCEPACK_AZURITE does not name Azurite's azurite-blob")
    settings = ["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--silent"]
    with subprocess.Popen(
        [os.environ["LANCEPACK_AZURITE"], *settings, "--disableTelemetry", "--skipApiVersionCheck"],
        cwd=tmp_path_factory.mktemp("azurite"),
        env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = next(line for line in process.stdout if "successfully listens" in line).split()[-1]
            create_container(endpoint := f"{address}/{ACCOUNT}")
            yield {"account_name": ACCOUNT, "account_key": KEY, "endpoint": endpoint, "allow_http": "true"}
        finally:
            process.kill()


def new_uri():
    return f"az://tables/{uuid.uuid4().hex}/docs.lance"


def test_every_command(options, tmp_path):
    check_every_command(new_uri(), options, KEY, tmp_path)


def test_racing_compactions_with_the_usual_environment(options):
    names = {"account_name": "STORAGE_ACCOUNT_NAME", "account_key": "STORAGE_ACCOUNT_KEY"}
    variables = {f"AZURE_{names.get(key, key.upper())}": value for key, value in options.items()}
    check_racing_compactions(new_uri(), options, variables)


def test_a_wrong_key_is_a_failure_that_does_not_repeat_it(options):
    wrong = base64.b64encode(b"another key").decode()
    said = command("inspect", new_uri(), *s3.flags(options | {"account_key": wrong}), code=FAILURE)
    assert "403" in said and wrong not in said


@pytest.mark.parametrize(("ending", "code"), [("success", 0), ("failed", FAILURE)])
def test_a_copy_that_is_pending_is_waited_for(ending, code, options):
    """The emulator copies at once, so a proxy reports the states that Azure may."""
    uri, schema = new_uri(), pa.schema([lance.blob_field("blob")])
    blobs = pa.table([lance.blob_array([os.urandom(5 << 20)] * 2)], schema=schema)
    lance.write_dataset(blobs, uri, max_rows_per_file=1, storage_options=options)
    emulator, states = urlsplit(options["endpoint"]), defaultdict(lambda: iter(["pending", "pending", ending]))

    @Request.application
    def proxy(request):
        with closing(HTTPConnection(emulator.netloc)) as connection:
            connection.request(request.method, request.environ["RAW_URI"], request.get_data(), dict(request.headers))
            reply = connection.getresponse()
            response = Response(reply.read(), reply.status)
        response.headers = Headers([each for each in reply.getheaders() if each[0].lower() != "transfer-encoding"])
        if "x-ms-copy-status" in response.headers:
            response.headers["x-ms-copy-status"] = next(states[request.path], ending)
        return response

    server = make_server("127.0.0.1", 0, proxy, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        command(
            "compact", uri, *s3.flags(options | {"endpoint": f"http://127.0.0.1:{server.port}/{ACCOUNT}"}), code=code
        )
    finally:
        server.shutdown()
    assert states and (code or not any(list(left) for left in states.values()))
    assert fragments(uri, storage_options=options) == (2 if code else 1)


def test_a_vended_key_is_renewed(options):
    fragmented(uri := new_uri(), storage_options=options)
    keys = [options, options | {"account_key": base64.b64encode(b"expired").decode(), "expires_at_millis": "1"}]
    recorder = Recorder("", vend=lambda location: keys.pop())
    recorder.locations["team", "docs"] = uri
    with closing(over_rest(recorder)) as gate:
        through_rest(recorder, gate).run("compact")
    assert not keys and fragments(uri, storage_options=options) == 1
