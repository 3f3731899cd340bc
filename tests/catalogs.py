"""Tables that a namespace or DynamoDB looks after, on loopback servers that a test can make misbehave."""

import io
import json
import logging
import re
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

import lance
import lance.namespace
import lance_namespace as api
import s3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from support import as_json, command, documents, ids, write

TOKEN = "open-sesame-4417"
LIVE = [number for number in range(2000) if number % 6 != 1]
LATE = list(range(3000, 3010))


class Gate:
    """An HTTP server that logs each request, and lets a test act before or after `answer` serves it."""

    def __init__(self, answer, **options):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.log, self.hooks, self.errors, self.ignored_headers = [], [], [], []
        self._answer, self._lock, self._is_acting = answer, threading.Lock(), False
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, **options)
        self.port = self._server.port
        self.url = f"http{'s' * bool(options)}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        assert not self.errors

    def on(self, pattern, action, *, after=False, times=1):
        """`action` is a function, or the `Response` to send in the place of the true one."""
        self.hooks += [(pattern, after, action)] * times

    def _run_hook(self, line, after):
        hook = next((hook for hook in self.hooks if hook[1] == after and re.search(hook[0], line)), None)
        if hook is None or self._is_acting:
            return None
        self.hooks.remove(hook)
        # The hooks are for the request that is being held, and not for those that the action makes.
        self._is_acting = not isinstance(hook[2], Response)
        if isinstance(hook[2], Response):
            return hook[2]
        try:
            hook[2]()
        except BaseException as error:
            self.errors.append(error)
        finally:
            self._is_acting = False

    def _serve(self, environ, start):
        request = Request(environ)
        body = request.get_data()
        environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        target = request.headers.get("X-Amz-Target")
        line = f"{target.split('.')[1]} {body.decode()}" if target else f"{request.method} {request.full_path}"
        if "X-Amz-Copy-Source" in request.headers:
            line += " (a copy)" if "X-Amz-Copy-Source-Range" in request.headers else " (a whole copy)"
        self.log.append(line)
        for header in self.ignored_headers:
            environ.pop(f"HTTP_{header.upper().replace('-', '_')}", None)
        if (response := self._run_hook(line, after=False)) is None:
            with self._lock:
                served = self._answer(request)
            response = self._run_hook(line, after=True) or served
        return response(environ, start)


def refusal(status, code, text="no"):
    return Response(json.dumps({"code": code, "error": text}), status, mimetype="application/json")


class Recorder(api.LanceNamespace):
    """A namespace that is the only authority on its tables' versions, and lists one name on each page.

    Unless it `finishes` commits, it names their staged manifests for good. With `vend` it manages no versions, and
    hands out the storage options that `vend` returns for a location.
    """

    def __init__(self, root, finishes=True, vend=None):
        self.root, self.finishes, self.vend = root, finishes, vend
        self.locations, self.records = {}, {}

    def namespace_id(self):
        return "recorder"

    def _page(self, names, request):
        names = sorted(name for name in set(names) if name > (request.page_token or ""))
        return names[:1], names[0] if len(names) > 1 else None

    def _below(self, request):
        depth = len(request.id)
        return [key[depth:] for key in self.locations if key[:depth] == tuple(request.id)]

    def list_namespaces(self, request):
        names, token = self._page([key[0] for key in self._below(request) if len(key) > 1], request)
        return api.ListNamespacesResponse(namespaces=names, page_token=token)

    def list_tables(self, request):
        names, token = self._page([key[0] for key in self._below(request) if len(key) == 1], request)
        return api.ListTablesResponse(tables=names, page_token=token)

    def _describe(self, request):
        if (location := self.locations.get(tuple(request.id))) is None:
            raise api.TableNotFoundError(f"no table {request.id}")
        more = {"storage_options": self.vend(location)} if self.vend else {"managed_versioning": True}
        return {"location": location, **more}

    def declare_table(self, request):
        self.locations[tuple(request.id)] = f"{self.root}/{uuid.uuid4().hex[:8]}"
        return api.DeclareTableResponse(**self._describe(request))

    def describe_table(self, request):
        return api.DescribeTableResponse(**self._describe(request))

    def _chain(self, request):
        return self.records.setdefault((self._describe(request)["location"], request.branch), {})

    def list_table_versions(self, request):
        entries = [entry for _, entry in sorted(self._chain(request).items(), reverse=bool(request.descending))]
        return api.ListTableVersionsResponse(versions=entries[: request.limit])

    def describe_table_version(self, request):
        chain = self._chain(request)
        if (entry := chain.get(request.version or max(chain, default=0))) is None:
            raise api.TableVersionNotFoundError("no such version")
        return api.DescribeTableVersionResponse(version=entry)

    def create_table_version(self, request):
        chain, path = self._chain(request), Path("/", request.manifest_path)
        if not path.is_relative_to(self._describe(request)["location"]):
            raise api.InvalidInputError("that is another table's manifest")
        if chain and request.version != max(chain) + 1:
            raise api.ConcurrentModificationError("that is not the next version")
        path = path.replace(path.with_suffix(".manifest")) if self.finishes else path
        entry = {"version": request.version, "manifest_path": str(path)[1:], "manifest_size": path.stat().st_size}
        chain[request.version] = api.TableVersion(**entry)
        return api.CreateTableVersionResponse(version=chain[request.version])

    def batch_delete_table_versions(self, request):
        chain = self._chain(request)
        gone = [v for v in chain if any(span.start_version <= v < span.end_version for span in request.ranges)]
        for version in gone:
            del chain[version]
        return api.BatchDeleteTableVersionsResponse(deleted_count=len(gone))


_ROUTES = {
    "namespace/list": "list_namespaces",
    "namespace/table/list": "list_tables",
    "table/declare": "declare_table",
    "table/describe": "describe_table",
    "table/version/list": "list_table_versions",
    "table/version/describe": "describe_table_version",
    "table/version/create": "create_table_version",
    "table/version/delete": "batch_delete_table_versions",
}


def over_rest(namespace, **options):
    """Serves a namespace to the callers that have `TOKEN`."""

    def answer(request):
        if (given := request.headers.get("Authorization")) != f"Bearer {TOKEN}":
            return refusal(401, 16, f"who is {given}?")
        _, _, kind, name, verb = request.path.split("/", 4)
        if (method := _ROUTES.get(f"{kind}/{verb}")) is None:
            return refusal(406, 0)
        fields = {key: json.loads(v) if key in ("limit", "descending") else v for key, v in request.args.items()}
        fields |= (request.get_json(silent=True) or {}) | {
            "id": [*filter(None, name.replace("+", " ").split(fields["delimiter"]))]
        }
        model = getattr(api, method.title().replace("_", "") + "Request")
        try:
            return Response(getattr(namespace, method)(model.from_dict(fields)).to_json(), mimetype="application/json")
        except api.LanceNamespaceError as error:
            return refusal({13: 400, 14: 409}.get(error.code, 404), int(error.code), str(error))

    return Gate(answer, **options)


class Aws(Gate):
    """S3 and DynamoDB. A key from `issue` works only until it expires, and only under its prefix."""

    def __init__(self):
        moto = DomainDispatcherApplication(create_backend_app)
        self.keys, self.expired = {}, []

        def answer(request):
            key = re.search(r"Credential=([^/]+)/", request.headers["Authorization"])[1]
            expiry, prefix = self.keys.get(key, (float("inf"), ""))
            self.expired += [key] * (expiry < time.time())
            # A request to delete many files names them in its body.
            reaches = (
                "delete" in request.args
                or f"{request.path.rstrip('/')}/{request.args.get('prefix', '')}".startswith(prefix)
            )
            if expiry < time.time() or not reaches:
                return DENIAL
            return Response.from_app(moto, request.environ, buffered=True)

        super().__init__(answer)
        self.options = s3.storage_options(self.port)
        self.bucket = f"b{uuid.uuid4().hex[:12]}"
        self.s3, self.dynamodb = s3.client(self.options), s3.client(self.options, "dynamodb")
        self.s3.create_bucket(Bucket=self.bucket)

    def issue(self, seconds, location="s3:/"):
        self.keys[key := f"vended{len(self.keys)}"] = (expiry := time.time() + seconds), location.removeprefix("s3:/")
        times = {"expires_at_millis": str(int(expiry * 1000)), "refresh_offset_millis": str(int(seconds * 600))}
        keys = {"aws_access_key_id": key, "aws_secret_access_key": "vended-secret", "aws_session_token": "vended-token"}
        return self.options | keys | times

    def create_commit_table(self, name, keys=(("base_uri", "HASH", "S"), ("version", "RANGE", "N"))):
        self.dynamodb.create_table(
            TableName=name,
            KeySchema=[{"AttributeName": key, "KeyType": role} for key, role, _ in keys],
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": kind} for key, _, kind in keys],
            BillingMode="PAY_PER_REQUEST",
        )


DENIAL = Response("<Error><Code>AccessDenied</Code></Error>", 403)


class Home:
    """Where a table lives: `name` and `flags` are for the command, and `where` for pylance."""

    def open(self, **options):
        return lance.dataset(**self.where, **options)

    def create(self, **options):
        """Five fragments, an index and deleted rows, in three versions."""
        dataset = write(
            documents(), self.where.get("uri"), **{k: v for k, v in self.where.items() if k != "uri"} | options
        )
        dataset.create_scalar_index("lot", "BTREE")
        dataset.delete("id % 6 = 1")
        return self

    def append(self, numbers=LATE):
        lance.write_dataset(documents(len(numbers), numbers[0]), mode="append", **self.where)

    def run(self, operation, *args, **options):
        return command(operation, self.name, *args, *self.flags, **options)

    def json(self, operation, *args, **options):
        return as_json(operation, self.name, *args, *self.flags, **options)

    def check(self, expected=LIVE, fragments=1):
        """The table's own readers see our work, and its own writers can go on."""
        dataset = self.open()
        assert ids(dataset) == expected and len(dataset.get_fragments()) <= fragments
        assert ids(dataset, filter="lot = 3") == ids(dataset, filter="lot = 3", use_scalar_index=False)
        self.append([9000])
        assert ids(self.open()) == [*expected, 9000]


@dataclass
class Named(Home):
    kind: str
    properties: dict
    gate: Gate | None = None
    recorder: Recorder | None = None
    id: list = field(default_factory=lambda: ["team", "docs"])
    CLAIM = "version/create"
    LOST = refusal(503, 17, "the answer was lost")

    @property
    def name(self):
        return ".".join(self.id)

    @property
    def flags(self):
        return ["--namespace", self.kind, *(f"--namespace-property={key}={v}" for key, v in self.properties.items())]

    @property
    def client(self):
        return api.connect(self.kind, self.properties)

    @property
    def where(self):
        return {"namespace_client": self.client, "table_id": self.id}

    @property
    def location(self):
        return unquote(
            self.client.describe_table(api.DescribeTableRequest(id=self.id)).location.removeprefix("file://")
        )

    @property
    def path(self):
        return Path(self.location)

    def beside(self, *names):
        return replace(self, id=list(names))

    def create(self, **options):
        for depth in range(1, len(self.id) * (self.recorder is None)):
            self.client.create_namespace(api.CreateNamespaceRequest(id=self.id[:depth], mode="exist_ok"))
        return super().create(**options)

    def recorded(self):
        listed = self.client.list_table_versions(api.ListTableVersionsRequest(id=self.id))
        return sorted(entry.version for entry in listed.versions)


@dataclass
class Dynamo(Home):
    gate: Aws
    key: str = "db/docs.lance"
    CLAIM = "^PutItem .*attribute_not_exists"
    LOST = Response('{"__type": "x#InternalServerError"}', 500)

    @property
    def plain_uri(self):
        return f"s3://{self.gate.bucket}/{self.key}"

    @property
    def name(self):
        return f"s3+ddb://{self.gate.bucket}/{self.key}?ddbTableName={self.gate.bucket}"

    @property
    def options(self):
        return self.gate.options | {"dynamodb_endpoint": self.gate.url}

    @property
    def flags(self):
        return s3.flags(self.options)

    @property
    def where(self):
        return {"uri": self.name, "storage_options": self.options}

    def rows(self):
        condition = {
            "KeyConditionExpression": "base_uri = :key",
            "ExpressionAttributeValues": {":key": {"S": self.key}},
        }
        found = self.gate.dynamodb.query(TableName=self.gate.bucket, **condition)["Items"]
        return {int(row["version"]["N"]): row["path"]["S"] for row in found}

    def recorded(self):
        return sorted(self.rows())


def through_rest(recorder, gate):
    return Named("rest", {"uri": gate.url, "header.Authorization": f"Bearer {TOKEN}"}, gate, recorder)


@contextmanager
def home(kind, root):
    """The place for a table, in which nothing has been written yet."""
    tracking = {"root": str(root), "table_version_tracking_enabled": "true"}
    with ExitStack() as stack:
        if kind in ("directory", "tracking"):
            yield Named("dir", tracking if kind == "tracking" else {"root": str(root)})
        elif kind == "adapter":
            adapter = stack.enter_context(lance.namespace.RestAdapter("dir", tracking, host="127.0.0.1", port=0))
            yield Named("rest", {"uri": f"http://127.0.0.1:{adapter.port}"})
        elif kind == "dynamodb":
            stack.callback((aws := Aws()).close)
            aws.create_commit_table(aws.bucket)
            yield Dynamo(aws)
        else:
            recorder = Recorder(root, {"finishing": True, "staging": False}[kind])
            stack.callback((gate := over_rest(recorder)).close)
            yield through_rest(recorder, gate)
