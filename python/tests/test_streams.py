import asyncio
import os
import subprocess
import sys

import pytest

from falcon_net import Error, InputError, open_receiver, open_sender, open_stream


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 120))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_datagrams_arrive_and_are_counted(host):
    async def main():
        with await open_receiver(host) as receiver, await open_sender(*receiver.address) as sender:
            for size in [0, 1, 1200, sender.max_payload]:
                payload = os.urandom(size)
                await sender.send(memoryview(payload))
                arrived, (source, _) = await receiver.recv()
                assert (arrived, source) == (payload, host)
            await sender.flush()
            assert sender.stats.sent_packets == 4
            with pytest.raises(InputError, match="bytes"):
                await sender.send(bytes(sender.max_payload + 1))
            state = await sender.state()
            assert state[:4] == ("embedded", "falcon", "blind", "no_daemon")

    run(main())


def test_a_full_window_holds_a_grant_back_while_another_task_reads_rates():
    async def main():
        with await open_stream("127.0.0.9", controller="aimd", mtu=1000) as stream:
            assert (await stream.estimate(), await stream.path()) == (None, None)
            rate = asyncio.ensure_future(anext(stream.rates()))
            stream.notify((await stream.grant(10)).size)
            cancelled = asyncio.ensure_future(stream.grant(8))
            await asyncio.sleep(0)
            assert not cancelled.done()
            cancelled.cancel()
            grant = asyncio.ensure_future(stream.grant())
            stream.update(10_000, rtt=0.1)
            assert ((await grant).size, (await rate).srtt) == (1000, 0.1)
            stream.notify(1000)
            before = await stream.estimate()
            stream.update(lost=1000)
            assert (await stream.estimate()).rate < before.rate

    run(main())


def test_closing_wakes_its_waiters_and_frees_its_port():
    async def main():
        receiver = await open_receiver("127.0.0.1")
        waiting = asyncio.ensure_future(receiver.recv())
        await asyncio.sleep(0)
        await asyncio.to_thread(receiver.close)
        assert [datagram async for datagram in receiver] == []
        (await open_receiver(*receiver.address)).close()
        for call in [waiting, receiver.recv()]:
            with pytest.raises(Error) as raised:
                await call
            assert raised.value.code == "closed"

    run(main())


FORKS = """
import asyncio, os, falcon_net

async def join(macroflow):
    receiver = await falcon_net.open_receiver("::1")
    sender = await falcon_net.open_sender(*receiver.address)
    return receiver, sender, await sender.set_macroflow(macroflow)

async def use(receiver, sender, macroflow):
    await sender.send(b"x")
    payload, state = (await receiver.recv())[0], await sender.state()
    print(payload, state.manager, await sender.macroflow() == macroflow, flush=True)

parents = asyncio.run(join(None))
if os.fork() == 0:
    try:
        parents[1].stats
    except falcon_net.Error as error:
        print(error.code, flush=True)
    own = asyncio.run(join(parents[2]))
    asyncio.run(use(*own[:2], parents[2]))
else:
    assert os.wait()[1] == 0
    asyncio.run(use(*parents))
"""


def test_a_child_joins_its_parents_macroflow_and_leaves_its_sockets_alone(daemon):
    environment = {**os.environ, "FALCON_MANAGER": daemon}
    printed = subprocess.check_output([sys.executable, "-c", FORKS], env=environment, timeout=120)
    assert printed.decode().splitlines() == ["closed", "b'x' daemon True", "b'x' daemon True"]


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda _: open_stream(5), TypeError, "host must be"),
        (lambda _: open_stream("\0"), InputError, "neither an address"),
        (lambda _: open_stream("::1", dscp=64), InputError, "dscp must be 0 to 63"),
        (lambda _: open_stream("::1", mtu=-1), InputError, "mtu must be"),
        (lambda _: open_stream("::1", controller="reno"), InputError, "no controller `reno`"),
        (lambda _: open_sender("::1", 1 << 16), InputError, "port must be"),
        (lambda _: open_receiver("192.0.2.1"), OSError, "address"),
        (lambda stream: stream.grant(0), InputError, "packets must be 1 to 1024"),
        (lambda stream: stream.notify(1.5), TypeError, "sent must be a whole number"),
        (lambda stream: stream.update(2**32 - 1, 1), InputError, "overflow"),
        (lambda stream: stream.update(1, rtt=float("nan")), InputError, "rtt must be"),
        (lambda stream: stream.set_macroflow(12345), InputError, "no macroflow"),
        (lambda stream: stream.set_flow("icmp", 1, 2), InputError, "protocol must be"),
        (lambda stream: anext(stream.rates(2, 0.5)), InputError, "threshold"),
    ],
)
def test_a_wrong_argument_is_named(call, kind, cause):
    async def main():
        with await open_stream("::1") as stream, pytest.raises(kind, match=cause):
            await call(stream)

    run(main())
