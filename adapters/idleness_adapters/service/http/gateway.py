"""The ways in for people: the gateway's WebSocket, visits, and the tickets that open both."""

from contextlib import suppress
from typing import Annotated, Literal

import anyio
from fastapi import APIRouter, Body, Depends, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import TypeAdapter, ValidationError
from websockets.asyncio.client import ClientConnection

from idleness import Busy, IdlenessError, Invalid, Refused
from idleness.durations import MINUTE
from idleness.records.attachments import Replica
from idleness_adapters.client.http import Unavailable, workspace_path
from idleness_adapters.fleet.local import LocalFleet, wake_failed
from idleness_adapters.proxy.links.channel import CONNECTION_ID, RECEIVED, RESUME, Channel
from idleness_adapters.proxy.links.websocket import Denied, Unreachable, open_socket, receive_text, send_text
from idleness_adapters.service.gateway.gateway import DEFAULT_AGENT, Gateway, NotHere
from idleness_adapters.service.gateway.host import Close, Host
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import AgentName, PathId, Ticket, TicketRequest
from idleness_adapters.service.http.errors import Problem, answer
from idleness_adapters.service.http.tokens import Role, Tokens

VISIT_WAIT = 2 * MINUTE
"""How long a visit waits for a wake."""
_MISDIRECTED, _LEFT, _BROKEN = 421, (1000, 1001), 1011
_NONCE, _PROOF = "Sec-WebSocket-Key", "Idleness-Proof"
_id, _name = TypeAdapter(PathId), TypeAdapter(AgentName)


def visit_routes(fleet: LocalFleet, tokens: Tokens) -> APIRouter:
    router = APIRouter(prefix="/v1/workspaces/{id}", tags=["people"], dependencies=[Depends(bearer)])
    controller = fleet.controller

    @router.head("/visit", status_code=204, include_in_schema=False)
    @router.get("/visit", status_code=204)
    async def visit(id: PathId, request: Request) -> Response:
        """Wake it, wait for that, and count as work. It is for a reverse proxy's forward authentication."""
        asked_at, workspace = (
            controller.clock.now(),
            await controller.workspaces.visit(id, request.auth.check),
        )
        # A sleep that has not reached its stop will see the visit, and give up.
        if not workspace.state.running and (run := await fleet.until_awake(workspace, asked_at, VISIT_WAIT)):
            raise Unavailable(str(wake_failed(run)) if run.failure else "it is still waking")
        return Response(status_code=204, headers={"Cache-Control": "no-store"})

    @router.post("/tickets")
    async def issue_ticket(
        id: PathId, body: Annotated[TicketRequest, Body(default_factory=TicketRequest)]
    ) -> Ticket:
        """It opens this workspace's gateway and visits, and nothing else.

        Send it as a token, or as `?ticket=`.
        """
        expires_at = controller.clock.now() + body.duration
        return Ticket(tokens.ticket(await controller.workspaces.get(id), expires_at), expires_at)

    return router


def gateway_routes(fleet: LocalFleet, gateway: Gateway, tokens: Tokens) -> APIRouter:
    router = APIRouter(prefix="/v1/workspaces/{id}", tags=["people"])

    @router.websocket("/acp")
    async def acp(socket: WebSocket) -> None:
        try:
            id, agent = _place(socket)
            socket.auth.check(await fleet.controller.workspaces.get(id))
            if socket.auth.role is Role.REPLICA:
                proof = {_PROOF: tokens.proof(socket.headers[_NONCE])}
                return await _serve(socket, gateway.hosted(id, agent, socket.auth.proof), proof)
            found = await _reach(gateway, tokens, id, agent, socket.headers.get(RESUME))
        except IdlenessError as error:
            return await socket.send_denial_response(_refusal(error))
        await (_serve(socket, found, {}) if isinstance(found, Host) else _relay(socket, found))

    @router.api_route("/acp", methods=["POST", "DELETE"], include_in_schema=False)
    @router.get("/acp", status_code=101, dependencies=[Depends(bearer)])
    async def open_acp(id: PathId, agent: AgentName = DEFAULT_AGENT) -> Response:
        """A WebSocket that follows ACP's remote transport. The next prompt wakes the workspace."""
        message = "this takes a WebSocket; ACP's streamable HTTP is not offered"
        return Problem("upgrade_required", message).answer(426, {"Upgrade": "websocket"})

    @router.post("/attachments/{agent}/{step}", status_code=204, include_in_schema=False)
    async def act_for_a_sleep(
        id: PathId,
        agent: AgentName,
        step: Literal["flush", "stop", "kill"],
        request: Request,
    ) -> Response:
        """Between replicas: the one that carries out a sleep asks the one that has the agent."""
        try:
            await gateway.act(gateway.hosted(id, agent, request.auth.proof), step)
        except Busy:
            raise Refused("the agent is busy") from None
        except NotHere as error:
            return _refusal(error)
        return Response(status_code=204)

    return router


def _place(socket: WebSocket) -> tuple[str, str]:
    try:
        id = _id.validate_python(socket.path_params["id"])
        return id, _name.validate_python(socket.query_params.get("agent", DEFAULT_AGENT))
    except ValidationError:
        raise Invalid("agent", "give a plain name: up to 64 letters, digits, '_', '.' and '-'") from None


def _refusal(error: IdlenessError) -> Response:
    return (
        Problem("misdirected", str(error)).answer(_MISDIRECTED)
        if isinstance(error, NotHere)
        else answer(error)
    )


async def _reach(
    gateway: Gateway, tokens: Tokens, id: str, agent: str, resume: str | None
) -> Host | ClientConnection:
    """Our own host, or a connection to the replica that has one."""
    dead: Replica | None = None
    for _ in range(3):
        found = await gateway.find(id, agent, dead=dead)
        if isinstance(found, Host):
            return found
        url = f"{found.url}{workspace_path(id, 'acp')}?agent={agent}"
        try:
            onward = await open_socket(url, gateway.headers_for(found) | ({RESUME: resume} if resume else {}))
            assert onward.request
            assert onward.response
            if onward.response.headers.get(_PROOF) != tokens.proof(onward.request.headers[_NONCE]):
                await onward.close()
                raise Denied("something else has its address", _MISDIRECTED)
            return onward
        except (Denied, Unreachable) as failure:
            gone = failure.status == _MISDIRECTED if isinstance(failure, Denied) else failure.nobody_there
            if not await gateway.may_take_over(id, agent, found, nobody_there=gone):
                raise Unavailable(
                    "the replica that has this agent cannot be reached; try again shortly"
                ) from failure
            dead = found
    raise Unavailable("this agent is moving between replicas; try again")


async def _serve(socket: WebSocket, host: Host, headers: dict[str, str]) -> None:
    id, _, received = socket.headers.get(RESUME, "").partition(" ")
    resumed = await host.resumed(id, int(received)) if received.isdecimal() and len(received) < 19 else None
    channel, client = resumed or Channel(resumable=id == "new"), _Client(socket)
    await client.accept(
        {**headers, CONNECTION_ID: channel.id, **({RECEIVED: str(channel.received)} if resumed else {})}
    )
    if received and not resumed:  # Such a connection takes nothing over.
        return await client.close((_BROKEN, "that connection cannot be resumed"))
    close = await host.serve(channel, client.receive, client.send)
    if client.close_code in _LEFT:
        host.left(channel)
    return await client.close(close)


async def _relay(socket: WebSocket, onward: ClientConnection) -> None:
    """Message for message, so that the two ends' counts agree."""
    client, given = _Client(socket), onward.response.headers if onward.response else {}

    async def to_client() -> None:
        while (message := await receive_text(onward)) is not None and await client.send(message):
            pass
        group.cancel_scope.cancel()

    try:
        await client.accept({name: given[name] for name in (CONNECTION_ID, RECEIVED) if name in given})
        async with anyio.create_task_group() as group:
            group.start_soon(to_client)
            while (message := await client.receive()) is not None and await send_text(onward, message):
                pass
            group.cancel_scope.cancel()
        code = onward.close_code
        await client.close(
            (_BROKEN, "") if code in (None, 1005, 1006) else (code or _BROKEN, onward.close_reason or "")
        )
    finally:
        with anyio.CancelScope(shield=True):
            await onward.close(1000 if client.close_code in _LEFT else _BROKEN)


class _Client:
    """A WebSocket whose end is an answer, and not an exception."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self.close_code: int | None = None

    async def accept(self, headers: dict[str, str]) -> None:
        await self._socket.accept(
            headers=[(name.lower().encode(), value.encode()) for name, value in headers.items()]
        )

    async def receive(self) -> str | None:
        """Binary messages are ignored, as the transport says."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            if (text := message.get("text")) is not None:
                return str(text)
        self.close_code = message.get("code")
        return None

    async def send(self, text: str) -> bool:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.send_text(text)
            return True
        return False

    async def close(self, how: Close | None) -> None:
        if how:
            with suppress(WebSocketDisconnect, RuntimeError):
                await self._socket.close(how[0], how[1].encode()[:120].decode(errors="ignore"))
