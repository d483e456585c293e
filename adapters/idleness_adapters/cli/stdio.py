"""A process that is one proxy on stdio: its event loop, its signals and its exit code."""

import asyncio
import logging
import selectors
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import NoReturn

import anyio

from idleness_adapters.processes.programs import as_a_shell_would
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.racing import first_of


def run_on_stdio(main: Callable[[], Awaitable[int]]) -> NoReturn:
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("idleness").setLevel(logging.INFO)
    sys.exit(anyio.run(main, backend_options={"loop_factory": _loop}))


async def serve(
    proxy: Proxy,
    *beside: Callable[[], Coroutine[object, object, None]],
    child_exited: Callable[[], None] | None = None,
) -> int:
    """Until the client leaves or a signal comes.

    Return the exit code, or raise if no agent can be started.
    """
    code = 0

    async def heed_signals() -> None:
        nonlocal code
        async for number in signals:
            if number != signal.SIGCHLD:
                code = 128 + number
                group.cancel_scope.cancel()
            elif child_exited:
                child_exited()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD) as signals:
        await proxy.start_agent()
        async with anyio.create_task_group() as group:
            for task in heed_signals, *beside:
                group.start_soon(task)
            ended = await proxy.run()
            code = code or as_a_shell_would(ended or 0)
            group.cancel_scope.cancel()
    return code


async def until_a_signal(run: Callable[[], Awaitable[None]]) -> int:
    """Return the exit code."""

    async def finish() -> int:
        await run()
        return 0

    async def signalled() -> int:
        return 128 + await anext(signals)

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        return await first_of(finish, signalled)


def _loop() -> asyncio.AbstractEventLoop:
    # We watch a handful of descriptors, and only `select` takes pipes, terminals and files everywhere.
    return asyncio.SelectorEventLoop(selectors.SelectSelector())
