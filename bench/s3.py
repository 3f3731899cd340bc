"""S3 servers on loopback: moto, which logs requests and can ignore their conditions, and SeaweedFS."""

from __future__ import annotations

import json
import logging
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boto3
import botocore.exceptions
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

BUCKET = "tables"
SECRET = "dummy-secret-key"


def storage_options(port: int) -> dict[str, str]:
    """Dummy credentials and the endpoint, so that no client asks a metadata address."""
    credentials = {"aws_access_key_id": "dummy-key-id", "aws_secret_access_key": SECRET, "aws_region": "us-east-1"}
    return {**credentials, "aws_endpoint": f"http://127.0.0.1:{port}", "allow_http": "true"}


def client(options: dict[str, str], service: str = "s3") -> Any:
    keys = {key: options[key] for key in ("aws_access_key_id", "aws_secret_access_key")}
    return boto3.client(service, endpoint_url=options["aws_endpoint"], region_name=options["aws_region"], **keys)


def flags(options: dict[str, str]) -> list[str]:
    return [f"--storage-option={key}={value}" for key, value in options.items()]


def request_kind(method: str, query: str) -> str:
    return "list" if "list-type" in query else method.lower()


@dataclass
class Server:
    options: dict[str, str] = field(default_factory=dict)
    honours_conditions: bool = True
    log: list[tuple[str, str, str, int]] = field(default_factory=list)
    """The method, path, query and bytes in both directions of each request."""
    headers: list[dict[str, str]] = field(default_factory=list)
    """The headers of each, under names such as `USER_AGENT`."""


@contextmanager
def moto() -> Iterator[Server]:
    state, backend, lock = Server(), DomainDispatcherApplication(create_backend_app), threading.Lock()

    def application(request: dict[str, Any], respond: Any) -> list[bytes]:
        if not state.honours_conditions:
            request.pop("HTTP_IF_NONE_MATCH", None)
        # moto checks a condition and writes in two steps.
        with lock:
            body = list(backend(request, respond))
        size = int(request.get("CONTENT_LENGTH") or 0) + sum(map(len, body))
        state.log.append((request["REQUEST_METHOD"], request["PATH_INFO"], request["QUERY_STRING"], size))
        state.headers.append({key[5:]: value for key, value in request.items() if key.startswith("HTTP_")})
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


def _free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def seaweed(binary: str, home: Path) -> Iterator[int]:
    """Runs SeaweedFS with its data in `home`, and gives its S3 port. Unlike moto, it serves requests concurrently."""
    names = [f"{name}.port{kind}" for name in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    options = storage_options(ports["s3.port"])
    keys = {"accessKey": options["aws_access_key_id"], "secretKey": SECRET}
    (home / "s3.json").write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [keys], "actions": ["Admin"]}]})
    )
    settings = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={home}", "-s3", f"-s3.config={home}/s3.json"]
    settings += ["-master.volumeSizeLimitMB=1024", "-volume.max=40", "-master.telemetry=false", "-s3.port.iceberg=0"]
    settings += [f"-{name}={port}" for name, port in ports.items()]
    with open(home / "log", "w") as log:
        process = subprocess.Popen([binary, "server", *settings], stdout=log, stderr=log, cwd=home)
    try:
        for _ in range(60):
            if process.poll() is not None:
                break
            try:
                client(options).create_bucket(Bucket=BUCKET)
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                time.sleep(1)
            else:
                yield ports["s3.port"]
                return
        raise RuntimeError(f"SeaweedFS did not start: {(home / 'log').read_text()[-2000:]}")
    finally:
        process.kill()
        process.wait()
