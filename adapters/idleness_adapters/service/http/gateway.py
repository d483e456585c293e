"""The ways in for people: the gateway's WebSocket, visits, and the tickets that open both."""

import secrets
from contextlib import suppress
from typing import Annotated

import anyio
from fastapi import APIRouter, Body, Depends, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import TypeAdapter, ValidationError

from idleness import IdlenessError, Invalid
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.racing import first_of
from idleness_adapters.resident.protocol import GONE, RETURN_TICKET, SUBPROTOCOL
from idleness_adapters.service.gateway.gateway import DEFAULT_AGENT, Gateway
from idleness_adapters.service.gateway.relay import Relay
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import AgentName, PathId, Ticket, TicketRequest
from idleness_adapters.service.http.errors import Problem, answer
from idleness_adapters.service.http.sockets import PlainSocket, TetheredSocket
from idleness_adapters.service.http.tokens import Caller, Role, Tokens
from idleness_adapters.service.http.visits import Visits

CONNECTION_ID = "Acp-Connection-Id"
_id, _name = TypeAdapter(PathId), TypeAdapter(AgentName)


def visit_routes(fleet: LocalFleet, tokens: Tokens) -> APIRouter:
    router = APIRouter(prefix="/v1/workspaces/{id}", tags=["people"], dependencies=[Depends(bearer)])
    controller, visits = fleet.controller, Visits(fleet)

    @router.head("/visit", status_code=204, include_in_schema=False)
    @router.get("/visit", status_code=204)
    async def visit(id: PathId, request: Request) -> Response:
        """Wake it, wait until it is ready, and count as work: a reverse proxy's forward authentication."""
        await visits.visit(id, request.auth)
        return Response(status_code=204, headers={"Cache-Control": "no-store"})

    @router.post("/tickets")
    async def issue_ticket(
        id: PathId, body: Annotated[TicketRequest, Body(default_factory=TicketRequest)]
    ) -> Ticket:
        """It opens this workspace's gateway, visits and holds, and nothing else.

        Send it as a token, or as `?ticket=`.
        """
        expires_at = controller.clock.now() + body.duration
        return Ticket(
            tokens.ticket(await controller.workspaces.get(id), expires_at, read_only=body.read_only),
            expires_at,
        )

    return router


def gateway_routes(fleet: LocalFleet, gateway: Gateway, tokens: Tokens) -> APIRouter:
    router = APIRouter(prefix="/v1/workspaces/{id}", tags=["people"])

    @router.websocket("/acp")
    async def acp(socket: WebSocket) -> None:
        caller: Caller = socket.auth
        try:
            id, agent = _place(socket)
            caller.check(workspace := await fleet.controller.workspaces.get(id))
            gateway.way_in(workspace)
        except IdlenessError as error:
            return await socket.send_denial_response(answer(error))
        offered = socket.scope["subprotocols"]
        subprotocol = next((each for each in offered if each == SUBPROTOCOL or each.startswith("acp")), None)
        headers = {CONNECTION_ID: secrets.token_hex(16)}
        if caller.role is Role.TICKET and subprotocol == SUBPROTOCOL:
            headers[RETURN_TICKET] = tokens.return_ticket(workspace, caller)
        await socket.accept(
            subprotocol, [(name.lower().encode(), each.encode()) for name, each in headers.items()]
        )
        client = TetheredSocket(socket) if subprotocol == SUBPROTOCOL else PlainSocket(socket)
        relay = Relay(gateway, id, agent, client, caller.check, read_only=caller.read_only)
        code, reason = 1000, ""
        try:
            await first_of(relay.run, client.listen)
        except IdlenessError as error:
            code, reason = GONE, str(error).encode()[:120].decode(errors="ignore")
        with suppress(WebSocketDisconnect, RuntimeError), anyio.move_on_after(2):
            await socket.close(code, reason)

    @router.api_route("/acp", methods=["POST", "DELETE"], include_in_schema=False)
    @router.get("/acp", status_code=101, dependencies=[Depends(bearer)])
    async def open_acp(id: PathId, agent: AgentName = DEFAULT_AGENT) -> Response:
        """A WebSocket that follows ACP's remote transport. The next prompt wakes the workspace."""
        message = "this takes a WebSocket; ACP's streamable HTTP is not offered"
        return Problem("upgrade_required", message).answer(426, {"Upgrade": "websocket"})

    return router


def _place(socket: WebSocket) -> tuple[str, str]:
    try:
        id = _id.validate_python(socket.path_params["id"])
        return id, _name.validate_python(socket.query_params.get("agent", DEFAULT_AGENT))
    except ValidationError:
        raise Invalid("agent", "give a plain name: up to 64 letters, digits, '_', '.' and '-'") from None
