"""One run of the agent's process, and the requests that the proxy itself makes of it."""

import itertools
import os
import secrets
from collections.abc import Callable, Mapping, Sequence

import anyio

from idleness import SystemClock
from idleness.effort import Usage
from idleness_adapters.acp.jsonrpc import AUTH_REQUIRED, INTERNAL_ERROR, Json, encode, part, request, text
from idleness_adapters.acp.proxy.pipes import Inlet, Listener, Outlet
from idleness_adapters.acp.proxy.tree import Tree
from idleness_adapters.acp.proxy.usage import measure


class AgentFailure(Exception):
    """The agent could not be made ready. The message is for the client."""

    def __init__(self, cause: str, code: int = INTERNAL_ERROR) -> None:
        super().__init__(cause)
        self.code = code


class Declined(AgentFailure):
    """It answered with an error, so it is at least alive."""


class Agent:
    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        listener: Listener,
        pressure_changed: Callable[[], None],
    ) -> None:
        self.tree = Tree(command, variables)
        self.born_at = SystemClock().now()
        stdin, stdout = self.tree.process.stdin, self.tree.process.stdout
        assert stdin is not None
        assert stdout is not None
        self._stdin, self._stdout = stdin, stdout
        self.inlet, self.outlet = Inlet(stdout.fileno(), listener), Outlet(stdin.fileno(), pressure_changed)
        self._ids = (f"idleness-{secrets.token_hex(4)}-{number}" for number in itertools.count())
        self._waiting: dict[str, tuple[anyio.Event, Json]] = {}
        self._gone: str | None = None

    async def call(self, method: str, params: Json) -> Json:
        """The result of a request that the client never sees."""
        id, answered, answer = next(self._ids), anyio.Event(), Json()
        if self._gone is None:
            self._waiting[id] = answered, answer  # It stays if we give up, to hide a late answer.
            self.outlet.send([encode(request(id, method, params))])
            await answered.wait()
        if not answer:
            raise AgentFailure(f"{self._gone} during {method}")
        if answer.get("error") is None:
            return part(answer, "result")
        error = part(answer, "error")
        detail = text(part(error, "data"), "details") or text(error, "message") or "an error"
        # Clients start their login on this one code.
        code = AUTH_REQUIRED if error.get("code") == AUTH_REQUIRED else INTERNAL_ERROR
        raise Declined(f"{method} failed: {detail[:500]}", code)

    def takes(self, answer: Json) -> bool:
        """Whether this answers one of our own requests."""
        waiting = self._waiting.pop(text(answer, "id") or "", None)
        if waiting:
            waiting[1].update(answer)
            waiting[0].set()
        return waiting is not None

    def usage(self) -> dict[int, Usage]:
        """Slow enough to deserve a thread."""
        return measure(self.tree.members(), self.tree.root, self.born_at)

    def end_input(self) -> None:
        """Pass on the client's end of file, and go on listening."""
        self.tree.members()  # Note them while their parents still show whose they are.
        self.outlet.close()
        self._stdin.close()

    def hang_up(self, cause: str) -> None:
        """Nothing more is said or heard."""
        self._gone = cause
        self.inlet.close()
        self.outlet.close()
        for answered, _ in self._waiting.values():
            answered.set()

    async def stop(self) -> None:
        """End the whole tree. Its last words are read and dropped, so that a full pipe cannot hang it."""

        async def drain() -> None:
            while True:
                await anyio.wait_readable(self._stdout)
                if not os.read(self._stdout.fileno(), 2**16):
                    return

        with anyio.CancelScope(shield=True), self._stdout:
            async with anyio.create_task_group() as group:
                group.start_soon(drain)
                await self.tree.end()
                group.cancel_scope.cancel()
