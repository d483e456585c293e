"""The routes that a workspace may call with its own token, besides that for its reports."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Request

from idleness.records.holds import BY_TICKET
from idleness.values import replace
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import (
    AlarmRequest,
    HoldRequest,
    Joining,
    PathId,
    WaitRequest,
    Waits,
)
from idleness_adapters.service.http.tokens import Role
from idleness_adapters.text.views import Alarm, Holds, WaitView


def callback_routes(fleet: LocalFleet) -> APIRouter:
    controller = fleet.controller

    async def its_own(id: PathId, request: Request, _: Annotated[object, Depends(bearer)]) -> None:
        if not request.auth.admin:
            request.auth.check(await controller.workspaces.get(id))

    router = APIRouter(prefix="/v1/workspaces/{id}", tags=["callbacks"], dependencies=[Depends(its_own)])

    @router.put("/sessions/{session}", status_code=204)
    async def open_session(
        id: PathId, session: PathId, request: Request, body: Annotated[Joining, Body(default_factory=Joining)]
    ) -> None:
        """The workspace is inconclusive, and so stays awake, until this session's first report."""
        await controller.workspaces.open_session(id, session, body.task_id, move_task=request.auth.admin)

    @router.delete("/sessions/{session}", status_code=204)
    async def close_session(id: PathId, session: PathId) -> None:
        """Release its leases and cancel its waits."""
        await controller.workspaces.close_session(id, session)

    @router.post("/sessions/{session}/waits")
    async def wait(id: PathId, session: PathId, body: WaitRequest) -> WaitView:
        """Have the workspace woken and notified when these tasks end, or at the deadline."""
        terms = body.key, body.tasks, body.condition, body.deadline
        return WaitView.of(await controller.tasks.wait(id, session, *terms))

    @router.get("/waits")
    async def list_waits(id: PathId) -> Waits:
        """Those that are unresolved, or not yet delivered."""
        return Waits([*map(WaitView.of, await controller.tasks.waits(id))])

    @router.get("/holds")
    async def list_holds(id: PathId, request: Request) -> Holds:
        return _under(_prefix(request), await fleet.holds(id))

    @router.put("/holds/{key}")
    async def hold(
        id: PathId,
        key: PathId,
        request: Request,
        body: Annotated[HoldRequest, Body(default_factory=HoldRequest)],
    ) -> Holds:
        """Keep the workspace awake, waking it if need be."""
        prefix = _prefix(request)
        return _under(prefix, await fleet.hold(id, prefix + key, body.duration, renewal=body.renewal))

    @router.delete("/holds/{key}", status_code=204)
    async def release(id: PathId, key: PathId, request: Request) -> None:
        await fleet.release(id, _prefix(request) + key)

    @router.put("/alarms/{key}")
    async def set_alarm(id: PathId, key: PathId, body: AlarmRequest) -> Alarm:
        """Have the workspace awake at that time. A repeat with this key moves the alarm."""
        return await fleet.set_alarm(id, key, body.at)

    @router.delete("/alarms/{key}", status_code=204)
    async def cancel_alarm(id: PathId, key: PathId) -> None:
        await fleet.cancel_alarm(id, key)

    return router


def _prefix(request: Request) -> str:
    """A ticket sees and changes only the holds that tickets have taken."""
    return BY_TICKET if request.auth.role is Role.TICKET else ""


def _under(prefix: str, view: Holds) -> Holds:
    shown = (
        replace(each, key=each.key.removeprefix(prefix)) for each in view.holds if each.key.startswith(prefix)
    )
    return replace(view, holds=tuple(shown))
