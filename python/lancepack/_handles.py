"""The objects of pylance and LanceDB that stand for a table."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from ._errors import UnsupportedError


class HasUri(Protocol):
    """A pylance dataset or a LanceDB `Table`."""

    @property
    def uri(self) -> str: ...


class HasAsyncUri(Protocol):
    """A LanceDB `AsyncTable`."""

    def uri(self) -> Awaitable[str]: ...


TableLike = str | os.PathLike[str] | HasUri | HasAsyncUri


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


def describe(handle: object) -> tuple[str, Mapping[str, str]]:
    """A handle's URI and the settings of its store. It fails where those would not say all that the handle means."""
    is_native = ask(getattr(handle, "_inner", None), "_is_native")
    if type(handle).__module__.startswith("lancedb.remote") or is_native is False:
        raise UnsupportedError("a remote LanceDB table is not supported: its server decides its commits")
    if not isinstance(uri := ask(handle, "uri"), str):
        raise TypeError(f"expected a path, a URI, a pylance dataset or a LanceDB table, not {type(handle).__name__}")
    is_managed = ask(handle, "_namespace_client_managed_versioning") or ask(handle, "_managed_versioning")
    # An `AsyncTable` does not say whether its catalogue manages its versions.
    has_catalogue = getattr(handle, "_namespace_client", None) is not None or ask(handle, "_route_pushdown_to_rust")
    if is_managed or (is_native and has_catalogue):
        raise UnsupportedError(
            "a table whose catalogue decides its commits is not supported: ours would race with them"
        )
    if ask(handle, "_base_store_params"):
        raise UnsupportedError("base_store_params are not supported: every base path gets the table's storage options")
    return uri, ask(handle, "latest_storage_options") or {}
