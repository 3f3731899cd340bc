"""A model of S3 on loopback: as slow as a real bucket, and cheap enough to leave the cores to what is measured.

Objects are lists of extents of local files, so the server neither copies nor hashes. It checks no signature, and it
enforces S3's limits on parts.
"""

from __future__ import annotations

import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import s3

LATENCY_SECONDS = 0.030
CONNECTION_RATE = 80e6
"""The bytes a second of one connection, or of one copy inside the server."""
LINK_RATE = 400e6
"""The bytes a second of all connections together, in each direction."""
_SMALLEST_PART_BYTES, _CHUNK_BYTES, _PAGE_KEYS = 5 << 20, 1 << 20, 1000

Extent = tuple[Path, int, int]


class _RefusalError(Exception):
    """A status, and S3's code for it."""


@dataclass
class _Object:
    extents: list[Extent]
    modified: float = field(default_factory=time.time)
    etag: str = field(default_factory=lambda: f'"{uuid.uuid4().hex}"')

    @property
    def size(self) -> int:
        return sum(length for *_, length in self.extents)

    def span(self, header: str | None) -> range:
        first, _, last = (header or "bytes=0-").removeprefix("bytes=").partition("-")
        if not first:
            return range(max(0, self.size - int(last)), self.size)
        if header and int(first) >= self.size:
            raise _RefusalError(416, "InvalidRange")
        return range(int(first), min(self.size, int(last) + 1) if last else self.size)

    def part(self, span: range) -> Iterator[Extent]:
        position = 0
        for file, offset, length in self.extents:
            low, high = max(span.start, position), min(span.stop, position + length)
            if low < high:
                yield file, offset + low - position, high - low
            position += length


@dataclass
class Bucket:
    folder: Path
    options: dict[str, str] = field(default_factory=dict)
    is_slow: bool = False
    copies_parts: bool = True
    """Google Cloud Storage's S3 interface does not."""
    wants_equal_parts: bool = False
    """Cloudflare's R2 does."""
    counts: Counter[str] = field(default_factory=Counter)
    """The requests of each kind, and the bytes that clients have `sent` and `received`, and that were `copied`."""
    objects: dict[str, _Object] = field(default_factory=dict)
    uploads: dict[str, dict[int, _Object]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)
    _link_free_at: dict[str, float] = field(default_factory=dict)

    def add(self, directory: Path, prefix: str) -> str:
        """Serves a local table, whose files must stay, and returns its URI."""
        for file in directory.rglob("*"):
            if file.is_file() and file.name != "latest_version_hint.json":
                served = _Object([(file, 0, file.stat().st_size)], file.stat().st_mtime)
                self.objects[f"{prefix}/{file.relative_to(directory)}"] = served
        return f"s3://{s3.BUCKET}/{prefix}"

    def count(self, what: str, amount: int = 1) -> None:
        with self.lock:
            self.counts[what] += amount

    def paced(self, direction: str, length: int, started: float) -> Iterator[tuple[int, int]]:
        """The start and the size of each chunk of a transfer, each when the connection and the link have moved it."""
        for start in range(0, length, _CHUNK_BYTES):
            size = min(_CHUNK_BYTES, length - start)
            with self.lock:
                self.counts[direction] += size
                free_at = max(self._link_free_at.get(direction, 0), time.monotonic()) + self.is_slow * size / LINK_RATE
                self._link_free_at[direction] = free_at
            if self.is_slow:
                time.sleep(max(0, max(free_at, started + (start + size) / CONNECTION_RATE) - time.monotonic()))
            yield start, size


def _xml(name: str, *children: str, **values: object) -> str:
    fields = (f"<{key}>{escape(str(value))}</{key}>" for key, value in values.items())
    return f"<{name}>{''.join([*fields, *children])}</{name}>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, bucket: Bucket, *arguments: Any) -> None:
        self.bucket = bucket
        super().__init__(*arguments)

    def log_message(self, *_: Any) -> None:
        pass

    def _serve(self) -> None:
        url = urlsplit(self.path)
        self.key, self.query = unquote(url.path).lstrip("/").partition("/")[2], dict(parse_qsl(url.query, True))
        self.bucket.count(kind := s3.request_kind(self.command, url.query))
        time.sleep(LATENCY_SECONDS * self.bucket.is_slow)
        try:
            getattr(self, f"_{kind}")()
        except _RefusalError as refusal:
            self._reply(refusal.args[0], _xml("Error", Code=refusal.args[1]))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve  # noqa: N815

    def _reply(self, status: int, text: str = "", headers: Mapping[str, object] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": len(text.encode()), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    def _find(self, key: str) -> _Object:
        if (found := self.bucket.objects.get(key)) is None:
            raise _RefusalError(404, "NoSuchKey")
        return found

    def _parts(self) -> dict[int, _Object]:
        if (parts := self.bucket.uploads.get(self.query["uploadId"])) is None:
            raise _RefusalError(404, "NoSuchUpload")
        return parts

    def _store(self, new: _Object) -> None:
        with self.bucket.lock:
            if self.headers["If-None-Match"] and self.key in self.bucket.objects:
                raise _RefusalError(412, "PreconditionFailed")
            self.bucket.objects[self.key] = new

    def _get(self) -> None:
        found, asked = self._find(self.key), self.headers["Range"]
        span = found.span(asked)
        headers = {
            "Content-Length": len(span),
            "ETag": found.etag,
            "Last-Modified": formatdate(found.modified, usegmt=True),
        }
        ranged = {"Content-Range": f"bytes {span.start}-{span.stop - 1}/{found.size}"} if asked else {}
        self._reply(206 if asked else 200, headers={**headers, **ranged})
        for path, offset, length in found.part(span) if self.command == "GET" else ():
            with open(path, "rb") as file:
                for start, size in self.bucket.paced("received", length, time.monotonic()):
                    self.connection.sendfile(file, offset + start, size)

    _head = _get

    def _received(self) -> _Object:
        path, length = self.bucket.folder / uuid.uuid4().hex, int(self.headers["Content-Length"] or 0)
        with open(path, "wb", buffering=0) as file:
            for _, size in self.bucket.paced("sent", length, time.monotonic()):
                if file.write(self.rfile.read(size)) < size:
                    raise ConnectionError
        return _Object([(path, 0, length)])

    def _copied(self, is_part: bool) -> _Object:
        if is_part and not self.bucket.copies_parts:
            raise _RefusalError(501, "NotImplemented")
        source = self._find(unquote(self.headers["x-amz-copy-source"]).lstrip("/").partition("/")[2])
        new = _Object(list(source.part(source.span(self.headers["x-amz-copy-source-range"]))))
        self.bucket.count("copied", new.size)
        time.sleep(new.size / CONNECTION_RATE * self.bucket.is_slow)
        return new

    def _put(self) -> None:
        is_part, is_copy = "uploadId" in self.query, "x-amz-copy-source" in self.headers
        new = self._copied(is_part) if is_copy else self._received()
        if is_part:
            self._parts()[int(self.query["partNumber"])] = new
        else:
            self._store(new)
        result = _xml("CopyPartResult" if is_part else "CopyObjectResult", ETag=new.etag)
        self._reply(200, result if is_copy else "", {"ETag": new.etag})

    def _post(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if "uploads" in self.query:
            self.bucket.uploads[name := uuid.uuid4().hex] = {}
            return self._reply(200, _xml("InitiateMultipartUploadResult", Key=self.key, UploadId=name))
        listed = ElementTree.fromstring(body)
        if "delete" in self.query:
            keys = [node.text or "" for node in listed.iterfind(".//{*}Key")]
            for key in keys:
                self.bucket.objects.pop(key, None)
            return self._reply(200, _xml("DeleteResult", *(_xml("Deleted", Key=key) for key in keys)))
        parts = [self._parts()[int(node.text or 0)] for node in listed.iterfind(".//{*}PartNumber")]
        sizes = {part.size for part in parts[:-1]}
        if any(size < _SMALLEST_PART_BYTES for size in sizes):
            raise _RefusalError(400, "EntityTooSmall")
        if self.bucket.wants_equal_parts and (len(sizes) > 1 or parts[-1].size > parts[0].size):
            raise _RefusalError(400, "InvalidPart")
        self._store(new := _Object([extent for part in parts for extent in part.extents]))
        del self.bucket.uploads[self.query["uploadId"]]
        return self._reply(200, _xml("CompleteMultipartUploadResult", ETag=new.etag))

    def _delete(self) -> None:
        if "uploadId" in self.query:
            self.bucket.uploads.pop(self.query["uploadId"], None)
        else:
            self.bucket.objects.pop(self.key, None)
        self._reply(204)

    def _list(self) -> None:
        prefix, delimiter, objects = (
            self.query.get("prefix", ""),
            self.query.get("delimiter"),
            self.bucket.objects.copy(),
        )
        after = self.query.get("continuation-token") or self.query.get("start-after", "")

        def entry(key: str) -> str:
            head, found, _ = key[len(prefix) :].partition(delimiter) if delimiter else ("", "", "")
            return prefix + head + found if found else key

        def describe(name: str) -> str:
            if (found := objects.get(name)) is None:
                return _xml("CommonPrefixes", Prefix=name)
            modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(found.modified))
            return _xml("Contents", Key=name, Size=found.size, ETag=found.etag, LastModified=modified)

        names = sorted(name for name in {entry(key) for key in objects if key.startswith(prefix)} if name > after)
        page = names[: min(_PAGE_KEYS, int(self.query.get("max-keys", _PAGE_KEYS)))]
        more = {"IsTruncated": "true", "NextContinuationToken": page[-1]} if page != names else {}
        self._reply(200, _xml("ListBucketResult", *map(describe, page), **more))


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request: Any, address: Any) -> None:
        """A client that gives a request up resets its connection."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


@contextmanager
def serving() -> Iterator[Bucket]:
    """An empty bucket, which answers at once until it `is_slow`."""
    with tempfile.TemporaryDirectory() as folder:
        bucket = Bucket(Path(folder))
        with _Server(("127.0.0.1", 0), partial(_Handler, bucket)) as server:
            bucket.options = s3.storage_options(server.server_port)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield bucket
            finally:
                server.shutdown()
