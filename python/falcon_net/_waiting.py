"""Lets asyncio wait for the native module's operations."""

import asyncio
import itertools
import socket
import sys
import weakref
from typing import Any, TypeVar

from . import _native
from .errors import Error, InputError, require_type

_Self = TypeVar("_Self", bound="Resource")


class _Reactor:
    """Wakes one event loop's waiters when their operations are worth polling again."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _native.Bell()
        self.waiters: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.bell.take():
            if waiter := self.waiters.get(token):
                _release(waiter)


def _release(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


_reactors: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Reactor]"
_reactors = weakref.WeakKeyDictionary()
_tokens = itertools.count()

Pending = dict["_native.Operation", asyncio.Future[None]]


async def complete(operation: "_native.Operation", pending: Pending) -> Any:
    """Gives an operation's value. It is listed in `pending` while it waits."""
    loop = asyncio.get_running_loop()
    reactor = _reactors.get(loop) or _reactors.setdefault(loop, _Reactor(loop))
    token = next(_tokens)
    try:
        while (done := operation.poll(reactor.bell, token)) is None:
            reactor.waiters[token] = pending[operation] = loop.create_future()
            await reactor.waiters[token]
        return done[0]
    finally:
        operation.cancel()
        reactor.waiters.pop(token, None)
        pending.pop(operation, None)


async def resolve(host: str) -> str:
    """Gives the address of a name, or an address itself."""
    if sys.platform != "linux":
        raise Error("streams and sockets need Linux", "system")
    require_type("host", host, str, "a name or an address in a string")
    if "%" in host:
        raise InputError(f"{host!r} has a scope, which is not supported; use a routable address")
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_DGRAM)
    except (OSError, ValueError) as error:
        raise InputError(f"{host!r} is neither an address nor a known name: {error}") from None
    return str(found[0][4][0])


class Resource:
    """Something to close. Tasks that wait on it then get an Error with the code `closed`."""

    def __init__(self, *natives: Any) -> None:
        self._natives = natives
        self._pending: Pending = {}

    def close(self) -> None:
        """Closes it, if it is open."""
        for operation, waiter in self._pending.copy().items():
            operation.cancel()
            if not waiter.get_loop().is_closed():
                waiter.get_loop().call_soon_threadsafe(_release, waiter)
        for native in self._natives:
            native.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
