"""The routes that read a fleet and steer its workspaces, whoever owns them."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response

from idleness import Phase, Run, Selection, SleepRefused, State
from idleness.controller.controller import Summary
from idleness.controller.usage import Usage
from idleness.durations import SECOND
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.fleet.names import MAX_ID, MAX_LABELS, Id, LabelKey
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import (
    MAX_PAGE,
    Deleted,
    Label,
    Page,
    PathId,
    Runs,
    SleepRequest,
    StillWaking,
    fields_of,
    key_and_value,
)
from idleness_adapters.service.http.errors import Problem
from idleness_adapters.service.http.waiting import is_crowded
from idleness_adapters.text import sentences
from idleness_adapters.text.usage import as_csv
from idleness_adapters.text.views import WorkspaceView

WAKE_WAIT = 5 * SECOND
"""How long a wake request waits before it answers 202."""

Limit = Annotated[int, Query(ge=0, le=MAX_PAGE)]

_LABEL = "`KEY=VALUE`, which it must have exactly. Repeat it for several."
_WORDS = "Words, each of which must be part of its id, its name or a label. Case and accents do not matter."
_WORKING = "Of those that are awake: the ones that something holds, or else the idle ones."


def workspace_routes(fleet: LocalFleet) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["fleet"], dependencies=[Depends(bearer)])

    @router.get("/summary")
    async def get_summary() -> Summary:
        return await fleet.summary()

    @router.get("/usage", response_model=Usage)
    async def get_usage(
        first: Annotated[date | None, Query(alias="from", description="By default, 30 days in all.")] = None,
        last: Annotated[date | None, Query(alias="to", description="By default, today.")] = None,
        by: Annotated[LabelKey | None, Query(description="The key of a label.")] = None,
        format: Literal["json", "csv"] = "json",
    ) -> Response:
        """The time awake, frozen and stopped, for each day in UTC."""
        usage = await fleet.usage(first, last, by)
        if format == "csv":
            return Response(as_csv(usage), media_type="text/csv")
        return Response(usage.to_json(), media_type="application/json")

    @router.get("/workspaces")
    async def list_workspaces(
        label: Annotated[list[Label], Query(default_factory=list, max_length=MAX_LABELS, description=_LABEL)],
        q: Annotated[str, Query(max_length=MAX_ID, description=_WORDS)] = "",
        state: State | None = None,
        working: Annotated[bool | None, Query(description=_WORKING)] = None,
        flagged: Annotated[bool, Query(description="Only those that need attention.")] = False,
        ended: Annotated[bool | None, Query(description="Whether its proxy has exited.")] = None,
        missing: Annotated[bool | None, Query(description="Whether its runtime has lost it.")] = None,
        count: Annotated[bool, Query(description="Also count the matches.")] = False,
        after: Id | None = None,
        limit: Limit = 100,
    ) -> Page:
        """Those that pass every filter, in the order of their ids. Exact matches of `q` come first."""
        labels = [*map(key_and_value, label)]
        selection = Selection(
            state=state, working=working, flagged=flagged, ended=ended, missing=missing, labels=labels, text=q
        )
        views = await fleet.workspaces(selection, after=after, limit=limit)
        return Page(views, views.next, views.unreadable, await fleet.count(selection) if count else None)

    @router.get("/workspaces/{id}")
    async def get_workspace(id: PathId) -> WorkspaceView:
        """Its state, and the verdict on fresh evidence. Reading it is not activity."""
        return await fleet.workspace(id)

    @router.delete("/workspaces/{id}")
    async def delete_workspace(id: PathId) -> Deleted:
        """Forget it, cancel its task and archive its runs. This stops nothing. 409 under a live run."""
        return Deleted(await fleet.delete(id))

    @router.post(
        "/workspaces/{id}/sleep",
        response_model=Run,
        responses={409: {"model": Problem, "description": "It is not asleep."}},
    )
    async def sleep(
        id: PathId, body: Annotated[SleepRequest, Body(default_factory=SleepRequest)]
    ) -> Run | Response:
        """Answers once it is asleep. If it is not, the answer is a 409 with the verdict."""
        try:
            run = await fleet.sleep(id, if_due=body.if_due, force=body.force)
        except SleepRefused as refusal:
            return await not_asleep(id, sentences.reason(refusal.reason), refusal.reason)
        if run.phase is Phase.COMPLETED:
            return run
        return await not_asleep(id, sentences.outcome(run), run.reason, run)

    async def not_asleep(id: str, why: str, reason: str | None, run: Run | None = None) -> Response:
        # A receipt's verdict is stripped of users' names, so read one that has them.
        view = await fleet.workspace(id)
        error = "sleep_failed" if run and run.failure else "sleep_refused"
        message = f"it was not put to sleep: {why}"
        return Problem(error, message, None, view.state, reason, view.verdict, run).answer(409)

    @router.post(
        "/workspaces/{id}/wake",
        response_model=WorkspaceView,
        responses={202: {"model": StillWaking, "description": "Not awake yet. The wake stays owed."}},
    )
    async def wake(id: PathId, request: Request) -> WorkspaceView | Response:
        """Valid in every state, and durable. A full idle interval starts once it is awake."""
        run = await fleet.try_wake(id, 0 if is_crowded(request.scope) else WAKE_WAIT)
        view = await fleet.workspace(id)
        if run is None:
            return view
        body = StillWaking(**fields_of(view), run=run).to_json()
        return Response(body, 202, {"Location": f"/v1/runs/{run.id}"}, "application/json")

    @router.get("/workspaces/{id}/runs")
    async def list_workspace_runs(id: PathId, archived: bool = False, limit: Limit = 50) -> Runs:
        """Newest first. With `archived`: those of a deleted workspace."""
        runs = await fleet.runs(id, archived=archived, limit=limit)
        return Runs(runs, runs.unreadable)

    @router.get("/runs")
    async def list_runs(archived: bool = False, limit: Limit = 50) -> Runs:
        """Every workspace's, and the sweeps, newest first."""
        runs = await fleet.runs(None, archived=archived, limit=limit)
        return Runs(runs, runs.unreadable)

    @router.get("/runs/{id}")
    async def get_run(id: PathId) -> Run:
        return await fleet.controller.get_run(id)

    return router
