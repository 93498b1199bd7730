"""Congestion-controlled UDP. Datagrams may be lost or reordered, and none is sent again."""

from typing import NamedTuple

from . import _native
from ._waiting import Resource, complete, resolve
from .errors import Error, require_type, whole
from .streams import Managed, options_of


class Stats(NamedTuple):
    """What has become of a sender's datagrams."""

    sent_packets: int
    delivered_packets: int
    delivered_bytes: int
    lost_packets: int
    marked_packets: int
    srtt: float | None


class Sender(Managed):
    """Sends to one Receiver as fast as the manager allows. Closing it discards what is queued."""

    def __init__(self, native: "_native.Sender", queries: "_native.Queries") -> None:
        super().__init__(native, queries)
        self._native = native

    @property
    def max_payload(self) -> int:
        """The longest datagram that the path carries now."""
        return self._native.max_payload()

    @property
    def stats(self) -> Stats:
        """The counts so far."""
        return Stats._make(self._native.stats())

    async def send(self, payload: bytes | bytearray | memoryview) -> None:
        """Queues a datagram, and waits while the queue is full. A network error is an OSError."""
        require_type("payload", payload, (bytes, bytearray, memoryview), "bytes")
        await complete(self._native.send(bytes(payload)), self._pending)

    async def flush(self) -> None:
        """Waits until every datagram has arrived or is taken as lost."""
        await complete(self._native.flush(), self._pending)


class Receiver(Resource):
    """Takes the datagrams of any Sender, and acknowledges them as they are read."""

    def __init__(self, native: "_native.Receiver") -> None:
        super().__init__(native)
        self._native = native
        self.address = native.address()
        """Its host and port."""

    async def recv(self) -> tuple[bytes, tuple[str, int]]:
        """Returns the next datagram, and its sender's host and port."""
        payload, sender = await complete(self._native.recv(), self._pending)
        return payload, sender

    def __aiter__(self) -> "Receiver":
        return self

    async def __anext__(self) -> tuple[bytes, tuple[str, int]]:
        try:
            return await self.recv()
        except Error as error:
            if error.code != "closed":
                raise
            raise StopAsyncIteration from None


async def open_sender(
    host: str,
    port: int,
    *,
    controller: str = "falcon",
    dscp: int = 0,
    mtu: int | None = None,
    weight: int = 1,
    priority: int = 4,
) -> Sender:
    """Opens a socket to the Receiver on this port. The keywords are those of `open_stream`."""
    port = whole("port", port, 1, 65535)
    options = await options_of(host, controller, dscp, mtu, weight, priority)
    return Sender(*await complete(_native.Sender.connect(options, port), {}))


async def open_receiver(host: str, port: int = 0) -> Receiver:
    """Binds an address: `::` for all of the host's, and port 0 for any."""
    address = await resolve(host)
    return Receiver(_native.Receiver(address, whole("port", port, 0, 65535)))
