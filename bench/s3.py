"""An S3 server on loopback that counts requests, and can delay them or ignore their conditions."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

BUCKET = "tables"
SECRET = "dummy-secret-key"


def storage_options(port: int) -> dict[str, str]:
    """Dummy credentials and the endpoint, so that no client asks a metadata address."""
    credentials = {"aws_access_key_id": "dummy-key-id", "aws_secret_access_key": SECRET, "aws_region": "us-east-1"}
    return {**credentials, "aws_endpoint": f"http://127.0.0.1:{port}", "allow_http": "true"}


def client(options: dict[str, str]) -> Any:
    keys = {key: options[key] for key in ("aws_access_key_id", "aws_secret_access_key")}
    return boto3.client("s3", endpoint_url=options["aws_endpoint"], region_name=options["aws_region"], **keys)


def flags(options: dict[str, str]) -> list[str]:
    return [f"--storage-option={key}={value}" for key, value in options.items()]


def upload(directory: Path, prefix: str, options: dict[str, str]) -> str:
    s3 = client(options)
    for file in directory.rglob("*"):
        if file.is_file():
            s3.put_object(Bucket=BUCKET, Key=f"{prefix}/{file.relative_to(directory)}", Body=file.read_bytes())
    return f"s3://{BUCKET}/{prefix}"


@dataclass
class Server:
    options: dict[str, str] = field(default_factory=dict)
    delay_seconds: float = 0
    honours_conditions: bool = True
    log: list[tuple[str, str, str, int]] = field(default_factory=list)
    """The method, path, query and bytes in both directions of each request."""


@contextmanager
def moto() -> Iterator[Server]:
    state, backend, lock = Server(), DomainDispatcherApplication(create_backend_app), threading.Lock()

    def application(request: dict[str, Any], respond: Any) -> list[bytes]:
        time.sleep(state.delay_seconds)
        if not state.honours_conditions:
            request.pop("HTTP_IF_NONE_MATCH", None)
        # moto checks a condition and writes in two steps.
        with lock:
            body = list(backend(request, respond))
        size = int(request.get("CONTENT_LENGTH") or 0) + sum(map(len, body))
        state.log.append((request["REQUEST_METHOD"], request["PATH_INFO"], request["QUERY_STRING"], size))
        return body

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    state.options = storage_options(server.port)
    client(state.options).create_bucket(Bucket=BUCKET)
    try:
        yield state
    finally:
        server.shutdown()
