"""Telling the service what an agent is doing.

All of the agent's sessions are reported as one session of the workspace, whose id the platform chooses. So
the platform can give that session a task before the agent has named anything, a new agent process takes
over from the last, and none of the agent's own ids leaves the machine.

Each report is the whole state. Nothing is queued: a retry sends what is true by then.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import anyio
import httpx

from idleness import Clock, IdlenessError, Policy, Report, Session, State, SystemClock
from idleness.durations import SECOND
from idleness.evidence.reports import as_one
from idleness.values import digest
from idleness_adapters.client.http import (
    RENEW_EVERY,
    Unavailable,
    connect,
    error_of,
    unreachable,
    workspace_path,
)
from idleness_adapters.publisher import Publisher

log = logging.getLogger("idleness")

DEFAULT_SESSION = "agent"
PATIENCE = 2 * SECOND
"""The longest that `acknowledged`, `flush` and leaving the block wait for the service."""

_UNSEEN = Session()


class Reporter:
    """Use it with `async with`: it sends in the background while the block runs, and once more at its end.

    `session` is the session to report as, which is opened if the platform has not registered it. Two live
    reporters in one workspace need different ones, because the newer silences the older.
    """

    def __init__(
        self,
        url: str,
        workspace: str,
        token: str,
        *,
        session: str = DEFAULT_SESSION,
        policy: Policy | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._policy, self.clock = policy or Policy(), clock or SystemClock()
        self._client = connect(url, token, httpx.Timeout(10))
        self._path = workspace_path(workspace, "sessions", session)
        self._holds = workspace_path(workspace, "holds")
        self._own_hold = workspace_path(workspace, "holds", f"waking-{digest(session)}")
        self._epoch, self._sequence = self.clock.now(), 0
        self._sessions: dict[str, Session] = {}
        self._work, self._too_late = 0, False
        self._publisher = Publisher(
            self.clock,
            lambda: as_one(self._sessions, self._work, self._policy),
            self._send,
            _log,
            between=SECOND,
            heartbeat=self._policy.renew_every,
        )

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._publisher.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            try:
                await self.flush()
            finally:
                self._task.cancel()
                await asyncio.wait([self._task])
                await self._client.aclose()

    def update(self, session_id: str, session: Session) -> None:
        """Note the latest ledger of one of the agent's sessions."""
        before = self._sessions.get(session_id, _UNSEEN)
        if session is not before:
            self._sessions[session_id] = session
            self._work += session.version != before.version
            self.changed(urgent=_shape(session) != _shape(before))

    def close_session(self, session_id: str) -> None:
        """Its turn and leases end with it."""
        if self._sessions.pop(session_id, None):
            self.changed(urgent=True)

    def follow(self, ledger: Callable[[], Session]) -> None:
        """In place of `update`: ask for one ledger at each report. Say when it has `changed`."""
        self._publisher.read = ledger

    def changed(self, *, urgent: bool = False) -> None:
        self._publisher.changed(urgent=urgent)

    async def state(self) -> State | None:
        """The workspace's, or None if the service does not say within `PATIENCE`."""
        with self.clock.move_on_after(PATIENCE), suppress(httpx.HTTPError, ValueError, KeyError, TypeError):
            return State((await self._client.get(self._holds)).json()["state"])
        return None

    async def wake(self) -> None:
        """Have the workspace awake, and keep it so until `let_go` or for one `lease`.

        If the service cannot be asked, go on without it.
        """
        with self.clock.move_on_after(PATIENCE), suppress(httpx.HTTPError):
            await self._client.put(self._own_hold)
        while (state := await self.state()) and not state.running:
            await self.clock.sleep(SECOND // 20)

    async def let_go(self) -> None:
        with self.clock.move_on_after(PATIENCE), suppress(httpx.HTTPError):
            await self._client.delete(self._own_hold)

    async def acknowledged(self, session_id: str) -> bool:
        """Wait until the latest state, this session's with it, is durable. Say whether work may go ahead.

        False means that the workspace was already being stopped; it will be woken. After `PATIENCE` without
        an answer this gives True, and only the runtime's busy answer protects the work.
        """
        if self._too_late:
            self.changed(urgent=True)  # It may have been woken since.
        return not (await self._caught_up() and self._too_late)

    async def flush(self) -> None:
        """Send what has not been sent, waiting at most `PATIENCE`."""
        await self._caught_up()

    async def _caught_up(self) -> bool:
        with self.clock.move_on_after(PATIENCE):
            while True:
                try:
                    await self._publisher.flush()
                    return True
                except Unavailable:
                    await self.clock.sleep(PATIENCE // 8)
                except IdlenessError:
                    break  # A wrong token will be wrong again, so nobody need wait for the retry.
        return False

    async def _send(self, ledger: Session) -> None:
        try:
            response = await self._post(ledger)
            if response.status_code == 404 and (await self._client.put(self._path)).is_success:
                response = await self._post(ledger)
        except httpx.HTTPError as error:
            raise unreachable(self._client, error) from error
        if (every := response.headers.get(RENEW_EVERY, "")).isdecimal():
            self._publisher.heartbeat = max(1, int(every))
        if response.status_code not in (204, 409):
            raise error_of(response)
        self._too_late = response.status_code == 409

    async def _post(self, ledger: Session) -> httpx.Response:
        self._sequence += 1
        report = Report.of(ledger, epoch=self._epoch, sequence=self._sequence, now=self.clock.now())
        return await self._client.post(f"{self._path}/activity", json=report.model_dump(exclude_none=True))


def _log(trouble: str | None) -> None:
    if trouble:
        log.warning("activity is not being reported: %s", trouble)
    else:
        log.warning("activity is being reported again")


def _shape(session: Session) -> tuple[object, ...]:
    """A change in this can turn the verdict, so it is sent at once."""
    return session.turn_open, session.turn_started_at, bool(session.leases), session.losses
