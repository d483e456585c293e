"""The requests that can wait long for a runtime, and so could use up the connections, or outlast a stop."""

import asyncio
import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from idleness_adapters.client.http import Unavailable
from idleness_adapters.service.http.errors import answer

CROWDED = "crowded"
"""Under this key of a request's `state`, the server has a function that says whether it is."""
STOPPING = "stopping"
"""The same, for a request that would never end by itself."""

_LONG = re.compile(r".*/v1/(gc|events|usage|workspaces/[^/]+/(sleep|visit|acp))")


def is_crowded(scope: Scope) -> bool:
    return bool(scope.get("state", {}).get(CROWDED, bool)())


def is_stopping(scope: Scope) -> bool:
    return bool(scope.get("state", {}).get(STOPPING, bool)())


class WaitingMiddleware:
    """Answers 503 to such a request while the server is crowded, and to any that a stop cuts short."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _LONG.fullmatch(scope.get("path", "")) and is_crowded(scope):
            return await answer(Unavailable("this replica has too many requests open"))(scope, receive, send)
        answered = False

        async def noting(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except asyncio.CancelledError:
            if not answered:
                await answer(Unavailable("the service is stopping; try again"))(scope, receive, send)
