"""A fleet behind a service, for the commands' `--server`."""

import json
from datetime import date
from typing import Any, Self, TypeVar

import httpx
from pydantic import ValidationError

from idleness import Retention, Run, Selection, SleepRefused
from idleness.controller.controller import Summary
from idleness.controller.pruning import Pruned
from idleness.controller.usage import Usage
from idleness.durations import Duration, Instant
from idleness.records.queries import Listing
from idleness.records.runs import Kind
from idleness.values import Value
from idleness_adapters.client.http import Unavailable, connect, error_of, unreachable, workspace_path
from idleness_adapters.fleet.local import wake_failed
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text.views import Alarm, Holds, WorkspaceView

V = TypeVar("V", bound=Value)

_QUICK = httpx.Timeout(30, connect=5)
_SLOW = httpx.Timeout(30, connect=5, read=None)
"""For requests that wait on a runtime, whose time the service limits."""


class RemoteFleet(Fleet):
    """Use it with `async with`. A workspace's own token is enough for its holds and alarms."""

    def __init__(self, url: str, token: str) -> None:
        self._client = connect(url, token, _QUICK)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def summary(self) -> Summary:
        return _read(Summary, await self._ask("GET", "/v1/summary"))

    async def usage(self, first: date | None, last: date | None, by: str | None) -> Usage:
        query = {name: str(value) for name, value in {"from": first, "to": last, "by": by}.items() if value}
        return _read(Usage, await self._ask("GET", "/v1/usage", params=query, timeout=_SLOW))

    async def workspaces(
        self, selection: Selection | None = None, *, after: str | None = None, limit: int = 100
    ) -> Listing[WorkspaceView]:
        query = _query(selection or Selection(), after=after or None, limit=limit)
        return await self._list(WorkspaceView, "workspaces", "/v1/workspaces", query)

    async def count(self, selection: Selection) -> int:
        answer = await self._ask("GET", "/v1/workspaces", params=_query(selection, limit=0, count=True))
        return int(_part(answer, "matches"))

    async def workspace(self, id: str) -> WorkspaceView:
        return _read(WorkspaceView, await self._ask("GET", workspace_path(id)))

    async def ids(self, *, after: str, ended: bool, limit: int) -> list[str]:
        page = await self.workspaces(Selection(ended=ended), after=after, limit=limit)
        return [*(each.id for each in page), *page.unreadable]

    async def sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        body = {"ifDue": if_due, "force": force}
        response = await self._send("POST", workspace_path(id, "sleep"), json=body, timeout=_SLOW)
        problem = _object(response) if response.status_code == 409 else {}
        if "run" in problem:
            return _read(Run, problem["run"])
        if "reason" in problem:
            raise SleepRefused(problem["reason"])
        return _read(Run, _success(response))

    async def wake(self, id: str) -> WorkspaceView:
        # Each request waits a while, and asking again is harmless.
        while "run" in (answer := await self._ask("POST", workspace_path(id, "wake"))):
            if (run := _read(Run, answer["run"])).failure and run.kind is Kind.WAKE:
                raise wake_failed(run)
        return _read(WorkspaceView, answer)

    async def retry(self, id: str) -> Run:
        return _read(Run, await self._ask("POST", workspace_path(id, "retry")))

    async def pause(self, paused: bool) -> None:
        await self._ask("PUT" if paused else "DELETE", "/v1/pause")

    async def runs(self, id: str | None, *, archived: bool = False, limit: int = 50) -> Listing[Run]:
        path = workspace_path(id, "runs") if id else "/v1/runs"
        return await self._list(Run, "runs", path, {"archived": archived, "limit": limit})

    async def delete(self, id: str) -> int:
        return int(_part(await self._ask("DELETE", workspace_path(id)), "archivedRuns"))

    async def holds(self, id: str) -> Holds:
        return _read(Holds, await self._ask("GET", workspace_path(id, "holds")))

    async def hold(
        self, id: str, key: str, duration: Duration | None = None, *, renewal: bool = False
    ) -> Holds:
        body = {"for": duration, "renewal": renewal}
        return _read(Holds, await self._ask("PUT", workspace_path(id, "holds", key), json=body))

    async def release(self, id: str, key: str) -> None:
        await self._ask("DELETE", workspace_path(id, "holds", key))

    async def set_alarm(self, id: str, key: str, at: Instant) -> Alarm:
        return _read(Alarm, await self._ask("PUT", workspace_path(id, "alarms", key), json={"at": at}))

    async def cancel_alarm(self, id: str, key: str) -> None:
        await self._ask("DELETE", workspace_path(id, "alarms", key))

    async def gc(self, retention: Retention, *, dry_run: bool = False) -> dict[str, Pruned]:
        body = {"retention": retention.model_dump(exclude_unset=True), "dryRun": dry_run}
        answer = await self._ask("POST", "/v1/gc", json=body, timeout=_SLOW)
        return {name: _read(Pruned, each) for name, each in _part(answer, "pruned").items()}

    async def _list(self, kind: type[V], name: str, path: str, query: dict[str, Any]) -> Listing[V]:
        answer = await self._ask("GET", path, params=query)
        found = [_read(kind, each) for each in _part(answer, name)]
        return Listing(found, answer.get("unreadable", ()), answer.get("next"))

    async def _ask(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        return _success(await self._send(method, path, **options))

    async def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return await self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise unreachable(self._client, error) from error


def _query(chosen: Selection, **more: object) -> dict[str, Any]:
    query = {
        "state": chosen.state,
        "working": chosen.working,
        "flagged": chosen.flagged or None,
        "ended": chosen.ended,
        "missing": chosen.missing,
        "label": [f"{key}={value}" for key, value in chosen.labels],
        "q": chosen.text or None,
    }
    return {name: value for name, value in (query | more).items() if value is not None}


def _success(response: httpx.Response) -> dict[str, Any]:
    if not response.is_success:
        raise error_of(response)
    return {} if response.status_code == 204 else _object(response)


def _object(response: httpx.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        raise _strange() from None


def _part(answer: dict[str, Any], name: str) -> Any:
    if name not in answer:
        raise _strange()
    return answer[name]


def _read(kind: type[V], value: object) -> V:
    try:
        return kind.from_json(json.dumps(value))
    except ValidationError:
        raise _strange() from None


def _strange() -> Unavailable:
    return Unavailable("that server does not answer as this version of the service does; check --server")
