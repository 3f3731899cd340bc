"""Compacts tables on SeaweedFS, behind a proxy that adds the latency of an object store."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import lance
import s3 as servers
import workloads
from latency import delayed
from measure import Run, Settings, cleared, lancepack, pylance

LATENCY_SECONDS = 0.02

Contender = Callable[[str, dict[str, str]], Run]
_CONTENDERS: dict[str, Contender] = {
    "lancepack": lambda uri, options: lancepack("compact", uri, *servers.flags(options)),
    # When it copies pages, pylance waits for each request in turn, which is slower here.
    "pylance": pylance,
}


def _measure(compact: Contender, uri: str, port: int, runs: int) -> tuple[Run, str]:
    """Each run starts from the same version, since the files that it added are removed after it."""
    options = servers.storage_options(port)
    client = servers.client(options)

    def keys() -> set[str]:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=servers.BUCKET)
        return {entry["Key"] for page in pages for entry in page["Contents"]}

    original, before = keys(), lance.dataset(uri, storage_options=options)
    offsets = range(0, before.count_rows(), 9973)
    results = []
    for _ in range(runs):
        with delayed(port, LATENCY_SECONDS) as (slow_port, requests):
            results.append(compact(uri, servers.storage_options(slow_port)))
        after = lance.dataset(uri, storage_options=options)
        if len(after.get_fragments()) > 2 or after.take(offsets) != before.take(offsets):
            raise RuntimeError(f"the compaction of {uri} is wrong")
        for key in keys() - original:
            client.delete_object(Bucket=servers.BUCKET, Key=key)
    return min(results), ", ".join(f"{count} {kind.upper()}" for kind, count in sorted(requests.items()))


def s3(settings: Settings) -> Iterator[str]:
    if "LANCEPACK_WEED" not in os.environ:
        raise SystemExit("LANCEPACK_WEED must name SeaweedFS's binary")
    for build in (workloads.trickle, workloads.embeddings):
        source = settings.source(build)
        (home := cleared("seaweed")).mkdir()
        with servers.seaweed(os.environ["LANCEPACK_WEED"], home) as port:
            uri = servers.upload(source, "table.lance", servers.storage_options(port))
            seconds = []
            for name, compact in _CONTENDERS.items():
                run, requests = _measure(compact, uri, port, settings.runs)
                seconds.append(run.seconds)
                yield f"{build.__name__}, {name}: {run}; {requests}"
            yield f"{build.__name__}: {seconds[1] / seconds[0]:.1f}×"
        cleared("seaweed")
