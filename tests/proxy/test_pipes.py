"""A link over descriptors that block, as a shell's and a child's do."""

import asyncio
import os
import threading
from types import SimpleNamespace

from idleness_adapters.proxy.links.pipes import PipeLink


async def test_a_line_that_a_gate_takes_first_does_not_block_the_loop():
    (incoming, peer), frames, loop = os.pipe(), [], asyncio.get_running_loop()
    link = PipeLink(incoming, peer)
    link.listen(SimpleNamespace(frames=frames.extend))
    link.flow(True)
    rescue = threading.Timer(5, os.write, [peer, b"the loop was blocked\n"])
    rescue.start()

    os.write(peer, b"last words\n")
    loop.call_soon(link.catch_up)  # It runs after the loop has found the pipe readable, and before the read.
    await asyncio.sleep(0.01)

    rescue.cancel()
    link.close()
    os.close(incoming)
    os.close(peer)
    assert frames == [b"last words"]
