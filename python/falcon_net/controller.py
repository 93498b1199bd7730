"""Congestion controllers that are written in Python, for the simulator."""

import hashlib
import inspect
import numbers
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from .errors import InputError, require_type
from .hops import Hop


class Setting(NamedTuple):
    """What a controller starts from. Sizes are bytes, times seconds, and rates bits a second."""

    mtu: int
    initial_window: int
    line_rate: int
    base_rtt: float
    bdp: int
    parameters: Mapping[str, float]


class Feedback(NamedTuple):
    """An acknowledgment, a loss or a timeout."""

    time: float
    received: int
    lost: int
    rtt: float | None
    srtt: float | None
    outstanding: int
    is_marked: bool
    is_congestion: bool
    """A loss, mark or timeout that begins a new congestion event."""
    is_timeout: bool


class Readings(NamedTuple):
    """The queues on a flow's path, by whichever signal they came."""

    time: float
    queue_delay: float | None
    hops: list[Hop]


class Controller:
    """One flow's congestion control. A subclass sets `window` and `rate` in its methods.

    Scenarios know it by its class name, and can set `transport.parameters.NAME.KEY` for each key
    of `parameters`.
    """

    parameters: ClassVar[Mapping[str, float]] = {}
    window: float
    """The most bytes outstanding. It starts as the BDP."""
    rate: float | None = None
    """The bits a second at which packets are paced, or None for the link's."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.window = setting.bdp

    def on_feedback(self, feedback: Feedback) -> None:
        """Called for each acknowledgment, loss and timeout."""

    def on_readings(self, readings: Readings) -> None:
        """If a subclass has this, its flows get readings: by default from probes."""


class Adapter:
    """Stands between the simulator and one controller. Each method gives the allowance."""

    def __init__(self, controller: Controller, mtu: int) -> None:
        self._controller = controller
        self._mtu = mtu

    def allowance(self) -> tuple[int, int | None]:
        window, rate = self._checked("window"), self._controller.rate
        return max(window, self._mtu), None if rate is None else max(self._checked("rate"), 1)

    def on_feedback(self, *fields: Any) -> tuple[int, int | None]:
        self._controller.on_feedback(Feedback._make(fields))
        return self.allowance()

    def on_readings(
        self, time: float, queue_delay: float | None, hops: list[tuple[Any, ...]]
    ) -> tuple[int, int | None]:
        self._controller.on_readings(Readings(time, queue_delay, list(map(Hop._make, hops))))
        return self.allowance()

    def _checked(self, name: str) -> int:
        value = getattr(self._controller, name, None)
        if not isinstance(value, float | int | numbers.Real) or not float(value) > 0:
            owner = type(self._controller).__name__
            raise InputError(f"{owner}.{name} must be a number above 0, not {value!r}")
        return int(min(float(value), 2.0**50))


class Registration:
    """A controller's class, as the simulator takes it."""

    def __init__(self, kind: type[Controller]) -> None:
        if not (isinstance(kind, type) and issubclass(kind, Controller)):
            raise TypeError(f"a controller must be a subclass of Controller, not {kind!r}")
        self.kind = kind
        self.name = kind.__name__
        require_type(f"{self.name}.parameters", kind.parameters, Mapping, "a dict")
        for key, default in kind.parameters.items():
            require_type(f"{self.name}.parameters[{key!r}]", default, numbers.Real, "a number")
        self.parameters = list(kind.parameters.items())
        self.wants_readings = kind.on_readings is not Controller.on_readings

    def make(
        self, mtu: int, window: int, rate: int, rtt: float, bdp: int, given: list[tuple[str, float]]
    ) -> Adapter:
        return Adapter(self.kind(Setting(mtu, window, rate, rtt, bdp, dict(given))), mtu)

    def fingerprint(self) -> str:
        """Changes with the source of its classes. Where that is unknown, it never repeats."""
        own = [kind for kind in self.kind.__mro__ if kind not in (Controller, object)]
        try:
            source = "".join(map(inspect.getsource, own))
        except (OSError, TypeError):
            return secrets.token_hex(16)
        return hashlib.sha256(f"{source}{self.parameters}".encode()).hexdigest()


def register(kinds: Iterable[type[Controller]]) -> list[Registration]:
    registrations = [Registration(kind) for kind in dict.fromkeys(kinds)]
    names = [registration.name.lower() for registration in registrations]
    for registration in registrations:
        if names.count(registration.name.lower()) > 1:
            raise InputError(f"two controllers are named {registration.name}; rename one")
    return registrations
