"""The Congestion Manager's streams. Times are seconds, and rates bits a second."""

import asyncio
import numbers
from collections.abc import AsyncGenerator
from typing import Any, Literal, NamedTuple

from . import _native
from ._waiting import Resource, complete, resolve
from .errors import InputError, require_type, whole
from .hops import Hop

_MAX_BYTES = 2**32 - 1
_NO_FEEDBACK, _LOSS, _MARKED, _NO_CONGESTION = 1, 2, 4, 8


class State(NamedTuple):
    """What steers a stream at this moment."""

    manager: Literal["embedded", "daemon", "fallback"]
    controller: str
    mode: Literal["blind", "guided", "competing"]
    reason: str
    """A stable word, such as `readings` or `no_daemon`."""
    text: str

    def __str__(self) -> str:
        return self.text


class Estimate(NamedTuple):
    """A stream's share of its macroflow's rate, and the RTT with its deviation."""

    rate: int
    srtt: float
    rttdev: float


class Grant(NamedTuple):
    """Permission to send `size` bytes, within `time_left`."""

    size: int
    time_left: float


class PathReport(NamedTuple):
    """The latest reply to a probe of a stream's path."""

    age: float
    baseline_rtt: float
    queue_delay: float | None
    hops: list[Hop]


class Options(NamedTuple):
    destination: str
    controller: str
    dscp: int
    mtu: int | None
    weight: int
    priority: int


async def options_of(
    host: str, controller: str, dscp: int, mtu: int | None, weight: int, priority: int
) -> Options:
    require_type("controller", controller, str, "a name")
    return Options(
        await resolve(host),
        controller,
        whole("dscp", dscp, 0, 63),
        None if mtu is None else whole("mtu", mtu, 48, 65535),
        whole("weight", weight, 1, 255),
        whole("priority", priority, 0, 7),
    )


class Managed(Resource):
    """What both a stream and a UDP sender can ask their manager."""

    def __init__(self, native: Any, queries: "_native.Queries") -> None:
        super().__init__(native, queries)
        self._queries = queries

    async def state(self) -> State:
        """Returns which manager it has, whether readings guide it, and why."""
        return State._make(await complete(self._queries.state(), self._pending))

    async def estimate(self) -> Estimate | None:
        """Returns its rate, or None until its macroflow has had a sample of the RTT."""
        fields = await complete(self._queries.estimate(), self._pending)
        return None if fields is None else Estimate._make(fields)

    async def path(self) -> PathReport | None:
        """Returns the routers' latest readings, or None until a probe has been answered."""
        fields = await complete(self._queries.path(), self._pending)
        if fields is None:
            return None
        age, baseline_rtt, queue_delay, hops = fields
        return PathReport(age, baseline_rtt, queue_delay, list(map(Hop._make, hops)))

    async def macroflow(self) -> int:
        """Returns its macroflow's id, which under the daemon holds in all of a user's processes."""
        return int(await complete(self._queries.macroflow(), self._pending))

    async def set_macroflow(self, macroflow: int | None = None) -> int:
        """Joins that macroflow, or with None a new one, and returns its id."""
        target = None if macroflow is None else whole("macroflow", macroflow, 0, 2**31 - 1)
        return int(await complete(self._queries.set_macroflow(target), self._pending))


class Stream(Managed):
    """A flow of a transport with its own acknowledgments. Counts leave out only the IP header."""

    def __init__(self, native: "_native.Stream", queries: "_native.Queries") -> None:
        super().__init__(native, queries)
        self._native = native
        self._turn = asyncio.Lock()
        self._has_watcher = False

    @property
    def mtu(self) -> int:
        """The largest packet that the path carries now."""
        return self._native.mtu()

    async def grant(self, packets: int = 1) -> Grant:
        """Waits for permission to send up to so many packets. Follow it with `notify`."""
        packets = whole("packets", packets, 1, 1024)
        async with self._turn:
            return Grant._make(await complete(self._native.grant(packets), self._pending))

    async def rates(self, down: float = 0.9, up: float = 1.1) -> AsyncGenerator[Estimate, None]:
        """Yields the estimate whenever its rate passes these multiples of the last one."""
        require_type("down", down, numbers.Real, "a number")
        require_type("up", up, numbers.Real, "a number")
        if self._has_watcher:
            raise InputError("another task is reading this stream's rates")
        self._native.thresh(down, up)
        while True:
            self._has_watcher = True
            try:
                fields = await complete(self._native.rate(), self._pending)
            finally:
                self._has_watcher = False
            yield Estimate._make(fields)

    def notify(self, sent: int) -> None:
        """Reports bytes just sent. 0 declines what is left of the oldest grant."""
        self._native.notify(whole("sent", sent, 0, _MAX_BYTES))

    def update(
        self,
        received: int = 0,
        lost: int = 0,
        rtt: float | None = None,
        *,
        marked: bool = False,
        timeout: bool = False,
    ) -> None:
        """Reports the bytes received and lost since the last call, and a sample of the RTT."""
        received, lost = (
            whole("received", received, 0, _MAX_BYTES),
            whole("lost", lost, 0, _MAX_BYTES),
        )
        require_type("rtt", rtt, (float, numbers.Real, type(None)), "a number of seconds")
        if rtt is not None and not 0 <= rtt <= 60:
            raise InputError(f"rtt must be 0 to 60 seconds, not {rtt}")
        mode = _NO_FEEDBACK * bool(timeout) | _LOSS * (lost > 0) | _MARKED * bool(marked)
        self._native.update(
            received, lost, mode or _NO_CONGESTION, None if rtt is None else round(rtt * 1e9)
        )

    def set_policy(self, weight: int = 1, priority: int = 4) -> None:
        """Sets its weight and priority among its siblings. Priority 0 goes first."""
        self._native.set_policy(whole("weight", weight, 1, 255), whole("priority", priority, 0, 7))

    def set_flow(
        self, protocol: Literal["udp", "tcp"], source_port: int, destination_port: int
    ) -> None:
        """Tells the flow that its packets form, so that probes take their path among equal ones."""
        if protocol not in ("udp", "tcp"):
            raise InputError(f"protocol must be 'udp' or 'tcp', not {protocol!r}")
        ports = (
            whole("source_port", source_port, 1, 65535),
            whole("destination_port", destination_port, 1, 65535),
        )
        self._native.set_flow(protocol == "tcp", ports)


async def open_stream(
    host: str,
    *,
    controller: str = "falcon",
    dscp: int = 0,
    mtu: int | None = None,
    weight: int = 1,
    priority: int = 4,
) -> Stream:
    """Opens a stream to a host. Under `falcon` it uses the host's daemon whenever that runs."""
    options = await options_of(host, controller, dscp, mtu, weight, priority)
    return Stream(*await complete(_native.Stream.open(options), {}))
