"""`GET /v1/events`. All readers of a replica share one poll of the store, and one encoding of each event."""

import json
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Annotated, NamedTuple

import anyio
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.sse import EventSourceResponse, format_sse_event

from idleness import SleepController, StoreError
from idleness.controller.events import PAGE
from idleness.durations import SECOND, Instant
from idleness.records.events import WorkspaceEvent
from idleness_adapters.fleet.names import MAX_LABELS, Id
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import MAX_PAGE, Label, key_and_value
from idleness_adapters.service.http.waiting import is_stopping

POLL = SECOND // 4
_QUIET = 15 * SECOND
"""A load balancer would close a connection that is silent for much longer."""
_REMEMBERED = 4 * PAGE
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class _Encoded(NamedTuple):
    event: WorkspaceEvent
    message: bytes


def _encoded(event: WorkspaceEvent) -> _Encoded:
    fields = event.to_dict().items()
    shown = {name: value for name, value in fields if value is not None and name not in ("id", "version")}
    return _Encoded(
        event, format_sse_event(data_str=json.dumps(shown), event=event.kind, id=str(event.number))
    )


class EventFeed:
    """A reader is only its place in the stream. Nothing is queued for it, so a slow one costs nothing."""

    def __init__(self, controller: SleepController) -> None:
        self._controller, self._polling = controller, anyio.Lock(fast_acquire=True)
        self._recent: deque[_Encoded] = deque(maxlen=_REMEMBERED)
        """With no gaps, up to `_last`."""
        self._last: int = 0
        self._polled_at: Instant | None = None

    async def stream(
        self, place: int, wanted: Callable[[WorkspaceEvent], bool], stopping: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        """A message with an id alone moves the reader's place, so one that wants few can resume too."""
        clock = self._controller.clock
        yield format_sse_event(id=str(place), retry=SECOND)
        spoke_at = clock.now()
        while not stopping():
            messages: list[bytes] = []
            page: Sequence[_Encoded] = ()
            with suppress(StoreError):
                page, reached = await self._after(place)
                if reached - place != len(page):
                    messages.append(format_sse_event(data_str="{}", event="gap"))
                messages += [each.message for each in page if wanted(each.event)]
                place = reached
            if messages or abs(clock.now() - spoke_at) >= _QUIET:
                yield b"".join([*messages, format_sse_event(id=str(place))])
                spoke_at = clock.now()
            await clock.sleep(0 if len(page) == PAGE else POLL)

    async def _after(self, place: int) -> tuple[Sequence[_Encoded], int]:
        """The next events, and the place after them."""
        now = self._controller.clock.now()
        due = self._polled_at is None or abs(now - self._polled_at) >= POLL
        # The others go on with what is known. Taking turns at the lock would make the last of them late.
        if place > self._last or (due and not self._polling.locked()):
            known = self._last
            async with self._polling:
                if self._last == known or place > self._last:
                    await self._poll()
        last = self._last
        if last - place <= len(self._recent):
            behind = max(0, last - place)
            page = [*islice(reversed(self._recent), behind)][::-1][:PAGE]
        else:
            page = [*map(_encoded, await self._controller.events.between(place, last))]
        return page, page[-1].event.number if len(page) == PAGE else last

    async def _poll(self) -> None:
        events = self._controller.events
        last = await events.latest()
        fresh = await events.between(self._last, last) if 0 < last - self._last <= PAGE else []
        if len(fresh) != last - self._last:
            self._recent.clear()
        else:
            self._recent.extend(map(_encoded, fresh))
        self._last, self._polled_at = last, self._controller.clock.now()


def event_routes(controller: SleepController) -> APIRouter:
    router, feed = APIRouter(tags=["fleet"], dependencies=[Depends(bearer)]), EventFeed(controller)

    @router.get(
        "/v1/events", responses={200: {"content": {"text/event-stream": {}}}}, response_class=Response
    )
    async def stream_events(
        request: Request,
        workspace: Annotated[list[Id], Query(default_factory=list, max_length=MAX_PAGE)],
        label: Annotated[list[Label], Query(default_factory=list, max_length=MAX_LABELS)],
        last_event_id: Annotated[int | None, Header(ge=0, le=2**53)] = None,
    ) -> Response:
        """Server-sent events from now on, or after `Last-Event-ID`.

        They are of any `workspace` that is named, which must have every `label`, written as `KEY=VALUE`.
        """
        ids, labels = set(workspace), {*map(key_and_value, label)}

        def wanted(event: WorkspaceEvent) -> bool:
            return (not ids or event.workspace in ids) and labels <= event.labels.items()

        place = await controller.events.latest() if last_event_id is None else last_event_id
        stream = feed.stream(place, wanted, lambda: is_stopping(request.scope))
        return EventSourceResponse(stream, headers=_HEADERS)

    return router
