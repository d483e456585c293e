"""The application, put together."""

from importlib.metadata import version

from fastapi import FastAPI

from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.gateway.gateway import Gateway
from idleness_adapters.service.http.auth import AuthMiddleware
from idleness_adapters.service.http.callbacks import callback_routes
from idleness_adapters.service.http.errors import DOCUMENTED, answer_errors
from idleness_adapters.service.http.events import event_routes
from idleness_adapters.service.http.gateway import gateway_routes, visit_routes
from idleness_adapters.service.http.monitoring import monitoring_routes
from idleness_adapters.service.http.page import page_routes
from idleness_adapters.service.http.registering import registering_routes
from idleness_adapters.service.http.reports import report_routes
from idleness_adapters.service.http.tokens import Tokens
from idleness_adapters.service.http.waiting import WaitingMiddleware
from idleness_adapters.service.http.workspaces import workspace_routes


def create_app(
    fleet: LocalFleet,
    token: str,
    *,
    service: bool = True,
    read_token: str | None = None,
    gateway: Gateway | None = None,
) -> FastAPI:
    """The API over a fleet, with `token` as the admin's. Somebody must also run the fleet's controller.

    Without `service` it only reads and steers, which suits workspaces that proxies own.
    """
    app = FastAPI(
        title="idleness",
        summary="Puts coding-agent workspaces to sleep when, and only when, they are idle.",
        version=version("idleness"),
        responses=DOCUMENTED,
        docs_url=None,  # It would load a script from the network, onto the origin that has the admin's token.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    tokens = Tokens(token, read_token)
    app.add_middleware(WaitingMiddleware)
    app.add_middleware(AuthMiddleware, tokens, fleet.controller.clock)  # The last to be added comes first.
    answer_errors(app)
    if service:
        app.include_router(report_routes(fleet))
        app.include_router(callback_routes(fleet))
        app.include_router(registering_routes(fleet, tokens))
        app.include_router(visit_routes(fleet, tokens))
    if gateway:
        app.include_router(gateway_routes(fleet, gateway, tokens))
    app.include_router(workspace_routes(fleet))
    app.include_router(event_routes(fleet.controller))
    app.include_router(monitoring_routes(fleet, gateway))
    app.include_router(page_routes(fleet))
    return app
