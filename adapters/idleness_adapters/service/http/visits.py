"""A visit: it wakes a workspace and its group, and ends once they are ready to serve."""

from weakref import WeakValueDictionary

import anyio

from idleness import Workspace
from idleness.durations import MINUTE, SECOND, Instant, format_duration
from idleness.records.groups import is_up
from idleness_adapters.client.http import Unavailable
from idleness_adapters.fleet.local import LocalFleet, wake_failed
from idleness_adapters.service.http.tokens import Caller

VISIT_WAIT = 2 * MINUTE
"""For the wake and for readiness, together."""
_ASK_AGAIN = SECOND // 4
_BELIEVED = MINUTE
"""A page makes hundreds of requests, and they must not each ask the engine."""


class Visits:
    def __init__(self, fleet: LocalFleet) -> None:
        self._fleet, self._controller, self._clock = fleet, fleet.controller, fleet.controller.clock
        self._answers: dict[tuple[str, Instant], tuple[bool, Instant]] = {}
        """By a workspace and the start of its state: whether it was ready, and until when that counts."""
        self._asking: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def visit(self, id: str, caller: Caller) -> None:
        """Raises `Unavailable` if the wake fails, or time runs out."""
        asked_at = self._clock.now()
        while True:  # Each round is a visit, so that it does not fall asleep under one that waits.
            workspace = await self._controller.workspaces.visit(id, caller.check)
            # A sleep that has not reached its stop will see the visit, and give up.
            if not workspace.state.running:
                if run := await self._fleet.until_awake(workspace, asked_at, VISIT_WAIT):
                    raise Unavailable(str(wake_failed(run)) if run.failure else "it is still waking")
            elif (late := await self._not_ready(workspace)) is None:
                return
            elif self._clock.now() - asked_at < VISIT_WAIT:
                await self._clock.sleep(_ASK_AGAIN)
            else:
                raise Unavailable(
                    f"{late} is not ready after {format_duration(VISIT_WAIT)}:"
                    " `idleness why` has its state, and its engine has its health check or readiness probe"
                )

    async def _not_ready(self, workspace: Workspace) -> str | None:
        """Another member is waited for only while it starts, so that a sick one cannot shut visitors out."""
        await self._controller.groups.rouse(workspace)
        for each in await self._controller.groups.others(workspace):
            starting = self._clock.now() - each.state_since < VISIT_WAIT
            if self._fleet.is_awaited(each) or (is_up(each) and starting and not await self._is_ready(each)):
                return f"{each.id}, of its group,"
        return None if await self._is_ready(workspace) else "it"

    async def _is_ready(self, workspace: Workspace) -> bool:
        key = workspace.id, workspace.state_since
        async with self._asking.setdefault(workspace.id, anyio.Lock(fast_acquire=True)):
            ready, until = self._answers.get(key, (False, 0))
            if not 0 < until - self._clock.now() <= _BELIEVED:
                # An engine that cannot tell must not take down the previews that run on it.
                ready, now = await self._controller.is_ready(workspace) is not False, self._clock.now()
                self._answers = {each: known for each, known in self._answers.items() if now < known[1]}
                self._answers[key] = ready, now + (_BELIEVED if ready else _ASK_AGAIN)
        return ready
