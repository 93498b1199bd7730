"""Sends until it is killed."""

import asyncio

import falcon_net


async def main():
    sender = await falcon_net.open_sender("receiver", 7000)
    while True:
        for _ in range(200):
            await sender.send(bytes(1200))
        print("Python", await sender.macroflow(), await sender.state(), flush=True)


asyncio.run(main())
