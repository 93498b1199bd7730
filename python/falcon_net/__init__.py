"""Falcon's simulator, path traces, and Congestion Manager for asyncio."""

from ._native import VERSION as __version__
from .controller import Controller, Feedback, Readings, Setting
from .errors import Error, InputError
from .hops import Hop
from .runs import Results, Run, read_results, scenarios, simulate
from .streams import Estimate, Grant, PathReport, State, Stream, open_stream
from .sweeps import Sweep, sweep
from .traces import Recording, read_recording, trace, trace_async
from .udp import Receiver, Sender, Stats, open_receiver, open_sender

__all__ = [
    "Controller",
    "Error",
    "Estimate",
    "Feedback",
    "Grant",
    "Hop",
    "InputError",
    "PathReport",
    "Readings",
    "Receiver",
    "Recording",
    "Results",
    "Run",
    "Sender",
    "Setting",
    "State",
    "Stats",
    "Stream",
    "Sweep",
    "__version__",
    "open_receiver",
    "open_sender",
    "open_stream",
    "read_recording",
    "read_results",
    "scenarios",
    "simulate",
    "sweep",
    "trace",
    "trace_async",
]
