"""Every command on az://, against Azurite where LANCEPACK_AZURITE names its `azurite-blob`."""

import base64
import hmac
import os
import subprocess
import urllib.request
import uuid
from email.utils import formatdate

import pytest
import s3
from stores import check_every_command, check_racing_compactions

from support import FAILURE, command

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
