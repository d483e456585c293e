"""`socket_relay.py HOST CONTAINER AGENT...`: the baseline for the gateway.

A WebSocket server that passes each message, parsed, to and from an agent in a container.
"""

import asyncio
import json
import sys

import aiodocker
from websockets.asyncio.server import serve

_, HOST, CONTAINER, *AGENT = sys.argv


async def relay(socket):
    async def answers(stream):
        rest = b""
        while message := await stream.read_out():
            *lines, rest = (rest + message.data).split(b"\n")
            for line in lines:
                json.loads(line)
                await socket.send(line.decode())

    async with aiodocker.Docker(HOST) as docker:
        created = await docker.containers.container(CONTAINER).exec(AGENT, stdin=True)
        async with created.start() as stream:
            answering = asyncio.create_task(answers(stream))
            async for message in socket:
                json.loads(message)
                await stream.write_in(message.encode() + b"\n")
            answering.cancel()


async def main():
    async with serve(relay, "127.0.0.1", 0, compression=None) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
