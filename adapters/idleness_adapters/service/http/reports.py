"""Activity reports, which are nearly all of the service's requests."""

import re
from typing import TypeAlias

from fastapi import APIRouter, Depends, Request, Response
from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from idleness import IdlenessError, Report
from idleness_adapters.client.http import RENEW_EVERY
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.http.auth import BODY, bearer
from idleness_adapters.service.http.bodies import PathId, ReportRequest
from idleness_adapters.service.http.errors import Problem, answer
from idleness_adapters.service.http.tokens import Caller

_PATH = "/v1/workspaces/{id}/sessions/{session}/activity"
_ROUTE = re.compile(_PATH.format(id="([^/]+)", session="([^/]+)"))
_Place: TypeAlias = tuple[str, str]


async def _accept(fleet: LocalFleet, place: _Place, report: Report, caller: Caller) -> Response:
    """The token is checked in the read that the report needs anyway."""
    accepted = await fleet.controller.workspaces.report(*place, report, check=caller.check)
    headers = {RENEW_EVERY: str(accepted.renew_every)}
    if accepted.too_late:
        message = f"the workspace is {accepted.state}; it will be woken, so start the work again then"
        return Problem("too_late", message, state=accepted.state).answer(409, headers)
    return Response(None, 204, headers)


def report_routes(fleet: LocalFleet) -> APIRouter:
    router = APIRouter(tags=["callbacks"], dependencies=[Depends(bearer)])

    @router.post(_PATH, status_code=204)
    async def report_activity(
        id: PathId, session: PathId, report: ReportRequest, request: Request
    ) -> Response:
        """204 means that it is durable. 409 means that it is durable too, but that its work came too late."""
        return await _accept(fleet, (id, session), report, request.auth)

    return router


class ReportMiddleware:
    """Takes each valid report before the routing, which is slow. The route explains the others."""

    def __init__(self, app: ASGIApp, fleet: LocalFleet) -> None:
        self._app, self._fleet = app, fleet
        self._place = TypeAdapter[_Place](tuple[PathId, PathId]).validator.validate_python
        self._report = TypeAdapter(ReportRequest).validator.validate_json

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("method") == "POST" and _ROUTE.fullmatch(scope["path"])
        if not route:
            return await self._app(scope, receive, send)
        try:
            place, report = self._place(route.groups()), self._report(scope[BODY])
        except ValidationError:
            return await self._app(scope, receive, send)
        try:
            response = await _accept(self._fleet, place, report, scope["auth"])
        except IdlenessError as error:
            response = answer(error)
        except Exception as error:
            await answer(error)(scope, receive, send)
            raise
        return await response(scope, receive, send)
