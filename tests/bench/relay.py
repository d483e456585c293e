"""The baseline for the proxy: in each direction, read a line, parse it and write it."""

import asyncio
import json
import sys


async def pump(reader, writer):
    while line := await reader.readline():
        json.loads(line)
        writer.write(line)
        await writer.drain()
    writer.close()


async def main():
    loop, stdin = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    pipe = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sys.stdout)
    agent = await asyncio.create_subprocess_exec(*sys.argv[1:], stdin=-1, stdout=-1)
    await asyncio.gather(
        pump(stdin, agent.stdin), pump(agent.stdout, asyncio.StreamWriter(*pipe, None, loop))
    )
    await agent.wait()


asyncio.run(main())
