"""Congestion controllers that are written in Python, for the simulator."""

import hashlib
import numbers
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from . import _native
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
    version: ClassVar[int | str | None] = None
    """A stored sweep is resumed only if this is set and the same. Change it with the code."""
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
        """Globals and closures can change a class unseen, so only its author can vouch for it."""
        if self.kind.version is None:
            return secrets.token_hex(16)
        return hashlib.sha256(repr((self.kind.version, self.parameters)).encode()).hexdigest()


def register(listed: Iterable[type[Controller]], values: Iterable[object]) -> list[Registration]:
    """Those listed, and the classes among a call's other values."""
    require_type("controllers", listed, Iterable, "a list of classes")
    kinds: list[Any] = [*listed, *(value for value in values if isinstance(value, type))]
    registrations = [Registration(kind) for kind in dict.fromkeys(kinds)]
    names = [*_native.built_in_schemes(), *(own.name.lower() for own in registrations)]
    for registration in registrations:
        if names.count(registration.name.lower()) > 1:
            raise InputError(f"two controllers are named {registration.name}; rename one")
    return registrations
