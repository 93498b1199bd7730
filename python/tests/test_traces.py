import json
import os
import subprocess
import sys

import pytest

from falcon_net import InputError, read_recording, trace


@pytest.fixture
def recorded(root):
    return root / "crates/view/tests/view/version-1.jsonl"


def test_a_recording_has_a_row_for_each_probe_and_hop(recorded):
    header, *samples = map(json.loads, recorded.read_text().splitlines())
    recording = read_recording(recorded)
    assert recording.header["interval_ns"] == header["interval_ns"]
    replies = [sample.get("answer", {}) for sample in samples]
    assert recording.probes["rtt_ns"].to_pylist() == [reply.get("rtt_ns") for reply in replies]
    delays = [hop.get("queue", {}).get("delay_ns") for it in replies for hop in it.get("hops", [])]
    assert recording.hops["delay_ns"].to_pylist() == delays != []
    assert recording.hops["drops_per_second"].null_count == len(delays)


def test_a_damaged_recording_is_not_passed_over(recorded, tmp_path):
    path = tmp_path / "cut"
    path.write_bytes(recorded.read_bytes()[:-10])
    with pytest.warns(UserWarning, match="cut off"):
        assert len(read_recording(path).probes) == len(read_recording(recorded).probes) - 1
    path.write_text("{}\n")
    with pytest.raises(InputError, match="not a recording"):
        read_recording(path)


def test_a_wrong_flag_is_named():
    with pytest.raises(InputError, match="--intervall"):
        next(trace("::1", intervall="1s"))


FOLLOWS = """
import asyncio, falcon_net

async def first():
    async for line in falcon_net.trace_async("receiver"):
        return line

lines = [*falcon_net.trace("receiver", count=2), next(falcon_net.trace("receiver"))]
lines.append(asyncio.run(first()))
print([len(line["hops"]) for line in lines])
"""


@pytest.mark.skipif(os.geteuid() != 0 and "CI" not in os.environ, reason="a lab needs root")
def test_a_live_trace_ends_with_its_count_or_its_reader():
    script = 'mount -t tmpfs tmpfs /run && falcon lab up >&2 && falcon lab exec sender "$0" -c "$1"'
    apart = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    printed = subprocess.check_output(
        [*apart, "sh", "-c", script, sys.executable, FOLLOWS], timeout=120
    )
    assert printed == b"[3, 3, 3, 3]\n"
