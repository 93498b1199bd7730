"""Takes the senders' datagrams, and is two clients of the C server."""

import asyncio

import falcon_net


class Client(asyncio.DatagramProtocol):
    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, address):
        self.transport.sendto(data[:16], address)


async def main():
    receiver = await falcon_net.open_receiver("::", 7000)
    loop = asyncio.get_running_loop()
    server = (await loop.getaddrinfo("sender", 7001))[0][4]
    for _ in range(2):
        transport, _ = await loop.create_datagram_endpoint(Client, ("::", 0))
        transport.sendto(b"request", server)
    async for _ in receiver:
        pass


asyncio.run(main())
