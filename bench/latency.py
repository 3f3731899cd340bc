"""A proxy on loopback that makes a local HTTP server as slow to answer as a distant one, and counts its requests."""

from __future__ import annotations

import fcntl
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_PIPE_BYTES = 1 << 20


def request_kind(method: str, query: str) -> str:
    return "list" if "list-type" in query else method.lower()


def _forward(source: socket.socket, target: socket.socket, before_each: Callable[[bytes], None]) -> None:
    """Moves the bytes inside the kernel, since the proxy shares its cores with what is measured."""
    pipe_out, pipe_in = os.pipe()
    fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with suppress(OSError):
        while start := source.recv(1024, socket.MSG_PEEK):
            before_each(start)
            count = os.splice(source.fileno(), pipe_in, _PIPE_BYTES)
            while count:
                count -= os.splice(pipe_out, target.fileno(), count)
        target.shutdown(socket.SHUT_WR)
    os.close(pipe_out)
    os.close(pipe_in)


def _serve(client: socket.socket, port: int, seconds: float, requests: Counter[str]) -> None:
    # A client sends its next request on a connection only after the reply to the last.
    was_answered = threading.Event()
    was_answered.set()

    def delay(start: bytes) -> None:
        if was_answered.is_set():
            was_answered.clear()
            method, _, rest = start.partition(b"\r\n")[0].decode(errors="replace").partition(" ")
            requests[request_kind(method, rest)] += 1
            time.sleep(seconds)

    with client, socket.create_connection(("127.0.0.1", port)) as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_forward, args=(server, client, lambda _: was_answered.set()), daemon=True)
        replies.start()
        _forward(client, server, delay)
        replies.join()


@contextmanager
def delayed(port: int, seconds: float) -> Iterator[tuple[int, Counter[str]]]:
    """Gives a port that leads to `port` with `seconds` added to each request, and the count of each kind of request."""
    requests: Counter[str] = Counter()

    def accept() -> None:
        with suppress(OSError):
            while True:
                arguments = (listener.accept()[0], port, seconds, requests)
                threading.Thread(target=_serve, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], requests
        listener.shutdown(socket.SHUT_RDWR)
