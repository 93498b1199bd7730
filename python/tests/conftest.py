import os
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# No test may reach a daemon that the machine happens to run.
os.environ["FALCON_MANAGER"] = "none"


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def pair():
    return {
        "topology": {"dumbbell": {"hosts_per_side": 2}},
        "flow": [{"from": "h0..h1", "to": "h2", "size": "500KB"}],
    }


@pytest.fixture
def falcon():
    def run(*arguments):
        return subprocess.run(["falcon", *arguments], check=True, capture_output=True).stdout

    return run


@pytest.fixture
def daemon(tmp_path):
    """The socket of a `falcon manager`."""
    socket = tmp_path / "manager"
    with subprocess.Popen(["falcon", "manager", "--socket", socket], stderr=subprocess.PIPE) as it:
        assert any(b"ready" in line for line in it.stderr)
        yield str(socket)
        it.send_signal(signal.SIGTERM)
