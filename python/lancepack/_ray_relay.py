"""Lets Ray's workers ask a namespace whose client only the driver has, since such a client cannot be pickled."""

from __future__ import annotations

import asyncio
import itertools
import threading
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

from ._catalog import RequestFailed, Requests

# The answer as JSON, or else the message and the code of the failure.
_Reply = str | tuple[str, int | None]


class _Mailbox:
    """The actor that holds each request until the driver has answered it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._requests: asyncio.Queue[tuple[int, str, str]] = asyncio.Queue()
        self._replies: dict[int, asyncio.Future[_Reply]] = {}

    async def ask(self, operation: str, request: str) -> _Reply:
        number = next(self._numbers)
        self._replies[number] = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((number, operation, request))
        return await self._replies[number]

    async def next_request(self) -> tuple[int, str, str]:
        return await self._requests.get()

    async def answer(self, number: int, reply: _Reply) -> None:
        self._replies.pop(number).set_result(reply)


class _RelayedRequests(Requests):
    """A worker's end of the relay. Its client is the mailbox."""

    client: Any

    def __call__(self, operation: str, request: str) -> str:
        reply: _Reply = ray.get(self.client.ask.remote(operation, request))
        if isinstance(reply, str):
            return reply
        raise RequestFailed(*reply)


class Relay:
    """Answers the workers' requests on a thread of the driver, until it is closed."""

    def __init__(self, requests: Requests) -> None:
        # Every waiting request takes one of the actor's slots, and the driver must still find one.
        self._mailbox: Any = ray.remote(_Mailbox).options(num_cpus=0, max_concurrency=1 << 16).remote()
        self.requests = _RelayedRequests(self._mailbox)
        threading.Thread(target=self._serve, args=[requests], daemon=True).start()

    def _serve(self, requests: Requests) -> None:
        # Closing kills the actor, which ends the wait with an error.
        with suppress(RayError):
            while True:
                number, operation, request = ray.get(self._mailbox.next_request.remote())
                reply: _Reply
                try:
                    reply = requests(operation, request)
                except Exception as error:
                    code = getattr(error, "code", None)
                    reply = str(error), int(code) if isinstance(code, int) else None
                self._mailbox.answer.remote(number, reply)

    def close(self) -> None:
        ray.kill(self._mailbox)
