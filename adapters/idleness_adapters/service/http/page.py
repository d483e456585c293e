"""The status page. Its files hold no data and need no token; all that it shows needs one."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from idleness import NotFound
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.fleet.names import MAX_ID, Id
from idleness_adapters.service.page import asset
from idleness_adapters.service.page.reference import reference_page
from idleness_adapters.service.page.screens import Show, fleet_screen, workspace_screen

_SCRIPTS = "dom", "timeline", "fleet", "workspace", "asking", "usage", "page"
_FILES = {"page.css": "text/css", **{f"{name}.js": "text/javascript" for name in _SCRIPTS}}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self';img-src data:;form-action 'none';frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_routes(fleet: LocalFleet) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.api_route("/", methods=["GET", "HEAD"])
    async def get_page() -> Response:
        return Response(asset("index.html"), headers=_HEADERS, media_type="text/html")

    @router.api_route("/docs", methods=["GET", "HEAD"])
    async def get_reference(request: Request) -> Response:
        return Response(reference_page(request.app.openapi()), headers=_HEADERS, media_type="text/html")

    @router.api_route("/page/{name}", methods=["GET", "HEAD"])
    async def get_file(name: str) -> Response:
        if name not in _FILES:
            raise NotFound("there is no such route")
        return Response(asset(name), headers=_HEADERS, media_type=_FILES[name])

    @router.get("/v1/page/fleet")
    async def get_fleet_screen(
        request: Request,
        show: Show = Show.ALL,
        find: Annotated[str, Query(max_length=MAX_ID)] = "",
        after: Id | None = None,
    ) -> dict[str, Any]:
        return {**await fleet_screen(fleet, show, find, after), "mayAct": request.auth.admin}

    @router.get("/v1/page/workspace")
    async def get_workspace_screen(request: Request, id: Id) -> dict[str, Any]:
        return {**await workspace_screen(fleet, id), "mayAct": request.auth.admin}

    # The service's API has these too, but `idleness ui` has none of a platform's routes.

    @router.post("/v1/page/retry", status_code=204)
    async def retry(id: Id) -> None:
        await fleet.retry(id)

    @router.post("/v1/page/pause", status_code=204)
    async def pause(paused: bool) -> None:
        await fleet.pause(paused)

    return router
