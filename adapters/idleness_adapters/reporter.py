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
from idleness.durations import SECOND, Duration
from idleness.evidence.reports import as_one
from idleness.records.backoff import backoff
from idleness.values import digest
from idleness_adapters.client.http import (
    RENEW_EVERY,
    Unavailable,
    connect,
    error_of,
    unreachable,
    workspace_path,
)

log = logging.getLogger("idleness")

DEFAULT_SESSION = "agent"
PATIENCE = 2 * SECOND
"""The longest that `acknowledged`, `flush` and leaving the block wait for the service."""

_BURST = SECOND
_FIRST_RETRY = SECOND // 10
_LAST_RETRY = 10 * SECOND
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
        self._heartbeat = self._policy.renew_every
        self._sessions: dict[str, Session] = {}
        self._work, self._cannot_reopen = 0, False

        self._revision = 1
        """Counts changes of state. `_sent` and `_answered` say how far the service has followed."""
        self._sent = self._answered = 0
        self._too_late = False
        self._urgent = False
        self._trouble: str | None = None
        self._stirred, self._progress = asyncio.Event(), asyncio.Condition()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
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
            self._changed(urgent=_shape(session) != _shape(before))

    def close_session(self, session_id: str) -> None:
        """Its turn and leases end with it."""
        if self._sessions.pop(session_id, None):
            self._changed(urgent=True)

    def set_cannot_reopen(self, cannot: bool) -> None:
        """Say whether a stop would lose the conversation. That keeps the workspace awake."""
        if cannot != self._cannot_reopen:
            self._cannot_reopen = cannot
            self._changed(urgent=True)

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
            self._changed(urgent=True)  # It may have been woken since.
        return not (await self._caught_up() and self._too_late)

    async def flush(self) -> None:
        """Send what has not been sent, waiting at most `PATIENCE`."""
        await self._caught_up()

    def _changed(self, *, urgent: bool) -> None:
        if urgent or self._revision == self._sent:
            self._stirred.set()
        self._revision += 1
        self._urgent |= urgent

    async def _caught_up(self) -> bool:
        wanted = self._revision
        if self._answered < wanted and (self._sent < wanted or self._trouble):
            self._changed(urgent=True)
        with self.clock.move_on_after(PATIENCE):
            async with self._progress:
                await self._progress.wait_for(lambda: self._answered >= wanted)
        return self._answered >= wanted

    async def _run(self) -> None:
        failures = 0
        while True:
            if await self._attempt():
                failures, burst = 0, min(_BURST, self._heartbeat)
                await self._rest(burst, lambda: self._urgent)
                await self._rest(self._heartbeat - burst, lambda: self._revision > self._sent)
            else:
                failures += 1
                pause = backoff(failures, _FIRST_RETRY, min(_LAST_RETRY, self._heartbeat))
                await self._rest(pause, lambda: self._urgent)

    async def _rest(self, duration: Duration, over: Callable[[], bool]) -> None:
        with self.clock.move_on_after(duration):
            while not over():
                self._stirred.clear()
                await self._stirred.wait()

    async def _attempt(self) -> bool:
        try:
            response = await self._post()
            if response.status_code == 404 and (await self._client.put(self._path)).is_success:
                response = await self._post()
        except httpx.HTTPError as error:
            self._note(unreachable(self._client, error))
            return False

        stored = response.status_code in (204, 409)
        refusal = None if stored else error_of(response)
        self._note(refusal)
        if (every := response.headers.get(RENEW_EVERY, "")).isdecimal():
            self._heartbeat = max(1, int(every))
        if not isinstance(refusal, Unavailable):
            # A wrong token will be wrong again, so nobody need wait for the retry.
            async with self._progress:
                self._answered, self._too_late = self._sent, response.status_code == 409
                self._progress.notify_all()
        return stored

    async def _post(self) -> httpx.Response:
        self._sent, self._urgent = self._revision, False
        self._sequence += 1
        state = as_one(self._sessions, self._work, self._policy)
        report = Report.of(
            state,
            epoch=self._epoch,
            sequence=self._sequence,
            now=self.clock.now(),
            cannot_reopen=self._cannot_reopen,
        )
        return await self._client.post(f"{self._path}/activity", json=report.model_dump(exclude_none=True))

    def _note(self, error: IdlenessError | None) -> None:
        """Each kind of trouble is logged once, when it begins."""
        trouble = None if error is None else str(error)
        if trouble and trouble != self._trouble:
            log.warning("activity is not being reported: %s", trouble)
        elif self._trouble and not trouble:
            log.warning("activity is being reported again")
        self._trouble = trouble


def _shape(session: Session) -> tuple[object, ...]:
    """A change in this can turn the verdict, so it is sent at once."""
    return session.turn_open, session.turn_started_at, bool(session.leases)
