"""The objects of pylance and LanceDB that stand for a table or a database."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import os
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ._catalog import CommitLock, Requests
from ._errors import UnsupportedError

# Only pylance's own client can honour the namespace properties that start like this.
_PROPERTIES_OF_PYLANCE = ("credential_vendor.", "dynamic_context_provider.", "table_version_storage_enabled")


class HasUri(Protocol):
    """A pylance dataset or a LanceDB `Table`."""

    @property
    def uri(self) -> str: ...


class HasAsyncUri(Protocol):
    """A LanceDB `AsyncTable`."""

    def uri(self) -> Awaitable[str]: ...


class Connection(Protocol):
    """A LanceDB connection."""

    def open_table(self, name: str) -> object: ...


class Namespace(Protocol):
    """A `LanceNamespace`."""

    def namespace_id(self) -> str: ...


TableLike = str | os.PathLike[str] | HasUri | HasAsyncUri
DatabaseHandle = Connection | Namespace


@dataclass(frozen=True, repr=False)
class Target:
    """What an operation acts on, and how to reach it."""

    name: str
    """A path or a URI, or else a name in the namespace."""
    storage_options: Mapping[str, str] = field(default_factory=dict)
    branch: str | None = None
    open_at: str | None = None
    """The location that a handle has open, which its name in the namespace must still lead to."""
    manifest: bytes | None = None
    """A pylance dataset keeps its URI when it checks out a branch. Only its manifest says where it is."""
    may_be_pinned: bool = False
    namespace: tuple[str, Mapping[str, str]] | None = None
    """The kind and the properties of a namespace that the native code can reach by itself."""
    requests: Requests | None = None
    """Any other namespace."""
    commit_lock: CommitLock | None = None


def ask(handle: object, name: str, *arguments: object) -> Any:
    """The value of a handle's property or method, which may be asynchronous, or None if it has neither."""
    member = getattr(handle, name, None)
    if not inspect.iscoroutinefunction(member):
        return member(*arguments) if callable(member) else member
    # The caller's own event loop may be running on this thread, and cannot be entered again.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, member(*arguments)).result()


def is_pinned(handle: object) -> bool:
    """Whether a LanceDB table is checked out at one version."""
    if not inspect.iscoroutinefunction(getattr(handle, "checkout", None)):
        return getattr(handle, "_checkout_version", None) is not None
    # An `AsyncTable` tells only by refusing a change. This one's condition does not parse, so it changes nothing.
    try:
        ask(handle, "delete", "(")
    except ValueError as refusal:
        return "checked out" in str(refusal)
    return False


def describe(handle: object) -> Target:
    """What a table's handle stands for. It fails where the handle does not show all that it means."""
    is_native = ask(getattr(handle, "_inner", None), "_is_native")
    if _is_remote(handle) or is_native is False:
        raise UnsupportedError("a remote LanceDB table is not supported: its server decides its commits")
    if not isinstance(uri := ask(handle, "uri"), str):
        raise TypeError(f"expected a path, a URI, a pylance dataset or a LanceDB table, not {type(handle).__name__}")
    if ask(handle, "_base_store_params"):
        raise UnsupportedError("base_store_params are not supported: every base path gets the table's storage options")
    serialized = getattr(getattr(handle, "_ds", None), "serialized_manifest", None)
    target = Target(uri, ask(handle, "latest_storage_options") or {}, manifest=serialized and bytes(serialized()))
    connection, client = getattr(handle, "_conn", None), getattr(handle, "_namespace_client", None)
    if client is not None:
        target = replace(target, requests=Requests(client))
    elif _is_namespace_connection(connection):
        target = _in_namespace_of(connection, target)
    elif ask(handle, "_route_pushdown_to_rust") or ask(handle, "_managed_versioning"):
        raise UnsupportedError(
            "this handle is not supported: it keeps no way back to its catalogue, which may decide its commits. "
            "Pass the table's name, with namespace_client"
        )
    else:
        return target
    names = ask(handle, "_table_id") or [*ask(handle, "_namespace_path"), ask(handle, "name")]
    return replace(target, name=".".join('"' + name.replace('"', '""') + '"' for name in names), open_at=uri)


def describe_database(handle: object, has_storage_options: bool) -> Target:
    """What a LanceDB connection or a `LanceNamespace` stands for."""
    if _is_remote(handle):
        raise UnsupportedError("a remote LanceDB database is not supported: its server decides its commits")
    if hasattr(handle, "describe_table") and hasattr(handle, "namespace_id"):
        return Target("", requests=Requests(handle))
    settings = ask(handle, "storage_options") or {}
    if _is_namespace_connection(handle):
        return _in_namespace_of(handle, Target("", settings))
    if not hasattr(handle, "open_table") or not isinstance(uri := ask(handle, "uri"), str):
        raise TypeError(f"expected a path, a URI, a LanceDB connection or a namespace, not {type(handle).__name__}")
    # Without its options, the same URI could lead to a bucket of that name in another store.
    if "://" in uri and not (uri.startswith("file:") or hasattr(handle, "storage_options") or has_storage_options):
        raise UnsupportedError(
            "this connection is not supported by itself, since it does not show its storage options. "
            "Give storage_options too, even if they are empty"
        )
    # A connection shows its DynamoDB table only in the URIs of its tables.
    if uri.startswith("s3+ddb://") and "?" not in uri:
        for name in itertools.islice(ask(handle, "table_names"), 1):
            uri += "?" + ask(ask(handle, "open_table", name), "uri").partition("?")[2]
    return Target(uri, settings)


def _is_remote(handle: object) -> bool:
    return type(handle).__module__.startswith("lancedb.remote")


def _is_namespace_connection(connection: object) -> bool:
    return hasattr(connection, "_namespace_client_impl")


def _in_namespace_of(connection: Any, target: Target) -> Target:
    """LanceDB needs pylance for a namespace's client, so the native code reaches the namespace where it can."""
    kind, properties = connection._namespace_client_impl, connection._namespace_client_properties
    if kind in ("dir", "rest") and properties and not any(key.startswith(_PROPERTIES_OF_PYLANCE) for key in properties):
        return replace(target, namespace=(kind, dict(properties)))
    return replace(target, requests=Requests(ask(connection, "namespace_client")))
