"""Activity reports, which are nearly all of the service's requests."""

from typing import Any

from fastapi import APIRouter, Request, Response

from idleness_adapters.client.http import RENEW_EVERY
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import PathId, ReportRequest
from idleness_adapters.service.http.errors import Problem


def report_routes(fleet: LocalFleet) -> APIRouter:
    router = APIRouter(tags=["callbacks"])
    # What `Depends(bearer)` would put in the OpenAPI document, without its cost on every report.
    secured: dict[str, Any] = {"security": [{bearer.scheme_name: []}]}

    @router.post("/v1/workspaces/{id}/sessions/{session}/activity", status_code=204, openapi_extra=secured)
    async def report_activity(
        id: PathId, session: PathId, report: ReportRequest, request: Request
    ) -> Response:
        """204 means that it is durable. 409 means that it is durable too, but that its work came too late."""
        # The token is checked in the read that the report needs anyway.
        accepted = await fleet.controller.workspaces.report(id, session, report, check=request.auth.check)
        headers = {RENEW_EVERY: str(accepted.renew_every)}
        if accepted.too_late:
            message = f"the workspace is {accepted.state}; it will be woken, so start the work again then"
            return Problem("too_late", message, state=accepted.state).answer(409, headers)
        return Response(None, 204, headers)

    return router
