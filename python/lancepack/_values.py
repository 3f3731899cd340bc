"""Turns arguments, as people write them in Python, into the values that the native code takes."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Protocol

from . import _native

Names = Iterable[str] | str
Keys = str | Iterable[str | tuple[str, str]]


class KeepOne(Protocol):
    """pylance's rule that keeps one version for each interval, among those of some age."""

    @property
    def per_interval(self) -> timedelta: ...
    @property
    def older_than(self) -> timedelta: ...


Thinning = KeepOne | str | Iterable[KeepOne | str]


def size(name: str, value: int | str | None) -> int | None:
    return _native.size(name, value) if isinstance(value, str) else value


def duration(name: str, value: timedelta | str | None) -> dict[str, int] | None:
    if value is None:
        return None
    text = f"{value // timedelta(microseconds=1)}us" if isinstance(value, timedelta) else str(value)
    return dict(zip(("secs", "nanos"), _native.duration(name, text), strict=True))


def thinning(value: Thinning | None) -> list[object]:
    """The rules of `keep_one`, each given as pylance's object or as the command's `INTERVAL[:AGE]`."""
    if value is None:
        return []
    if isinstance(value, str):
        return [json.loads(_native.keep_one(value))]
    if isinstance(value, Iterable):
        return [rule for each in value for rule in thinning(each)]
    return [{age: duration("keep_one", getattr(value, age)) for age in ("per_interval", "older_than")}]


def names(value: Names | None) -> Iterable[str] | None:
    return [value] if isinstance(value, str) else value


def keys(value: Keys) -> str:
    if isinstance(value, str):
        return value
    return ", ".join(key if isinstance(key, str) else " ".join(key) for key in value)


def _plain(value: Any) -> object:
    """NumPy's and Arrow's numbers and arrays, and any other iterable, as JSON knows them."""
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else operator.index(value)


def _given(value: object) -> object:
    """`value` without the fields that are None, since None asks for an option's default."""
    return {key: _given(each) for key, each in value.items() if each is not None} if isinstance(value, dict) else value


def to_json(value: object) -> str:
    """The native code calls this to read the fields of an argument."""
    return json.dumps(_given(value), default=_plain)
