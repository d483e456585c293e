"""Who may do what, which is decided before routing. A route that is not named here is the admin's alone.

It is plain ASGI, because every report passes here.
"""

import re
from urllib.parse import parse_qsl, unquote, urlencode

from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from idleness import Clock
from idleness_adapters.service.http.errors import TooLarge, answer
from idleness_adapters.service.http.tokens import Caller, Forbidden, Role, Tokens, Unauthorized

MAX_BODY = 256 * 1024
_TOO_LARGE = f"a body may have at most {MAX_BODY} bytes"

_WORKSPACE = "/v1/workspaces/([^/]+)"
_NAMED = re.compile(_WORKSPACE)
_FOR_PEOPLE = f"{_WORKSPACE}/(acp|visit)"
# Each pattern is of a method and a path. A WebSocket's method is `SOCKET`.
_PUBLIC = re.compile(r"(GET|HEAD) /(|page/[^/]+|healthz|docs|openapi\.json)")
_MAY = {
    Role.ADMIN: re.compile(".*"),
    Role.READER: re.compile(f"(GET|HEAD) (?!{_FOR_PEOPLE}$).*"),
    Role.WORKSPACE: re.compile(rf"\w+ {_WORKSPACE}/(sessions|holds|waits|alarms)(/.*)?"),
    Role.TICKET: re.compile(rf"\w+ ({_FOR_PEOPLE}|{_WORKSPACE}/holds(/.*)?)"),
}
_ONLY_THE_GATEWAY = re.compile(f"SOCKET {_WORKSPACE}/acp")

bearer = HTTPBearer(auto_error=False, scheme_name="token")
"""For the OpenAPI document. `AuthMiddleware` reads the header."""


class AuthMiddleware:
    """Refuses a wrong token and a large body without touching the store."""

    def __init__(self, app: ASGIApp, tokens: Tokens, clock: Clock) -> None:
        self._app, self._tokens, self._clock = app, tokens, clock

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        # Routing comes before decoding, so that a slash in an id cannot select another route.
        scope["path"] = scope["raw_path"].decode("latin-1")
        route = f"{scope.get('method', 'SOCKET')} {scope['path'].removeprefix(scope.get('root_path', ''))}"
        ticket = _take_ticket(scope)
        try:
            if not _PUBLIC.fullmatch(route):
                headers = dict(scope["headers"])
                scope["auth"] = self._admit(headers, route, ticket)
                if scope["type"] == "http":
                    receive = await _with_body_read(scope, headers, receive)
        except (Unauthorized, Forbidden, TooLarge) as error:
            return await answer(error)(scope, receive, send)
        except ConnectionAbortedError:
            return None
        await self._app(scope, receive, send)

    def _admit(self, headers: dict[bytes, bytes], route: str, ticket: str) -> Caller:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if not (ticket or (scheme.lower() == b"bearer" and token.strip())):
            raise Unauthorized("send a token, as 'Authorization: Bearer TOKEN'")
        named = _NAMED.search(route)
        workspace = unquote(named[1]) if named else ""
        caller = self._tokens.caller(ticket.encode() or token.strip(), workspace, self._clock.now())
        if ticket and caller.role is not Role.TICKET:
            raise Unauthorized("only a ticket may be sent in the URL")
        if not _MAY[caller.role].fullmatch(route):
            also = ", or a ticket" if _MAY[Role.TICKET].fullmatch(route) else ""
            raise Forbidden(f"this needs the admin token{also}")
        if caller.letters and not _ONLY_THE_GATEWAY.fullmatch(route):
            raise Forbidden("this ticket opens only the gateway")
        return caller


def _take_ticket(scope: Scope) -> str:
    """It is taken out of the query, where a server's own log would find it."""
    if b"ticket=" not in scope["query_string"]:
        return ""
    query = parse_qsl(str(scope["query_string"], "latin-1"), keep_blank_values=True)
    scope["query_string"] = urlencode([pair for pair in query if pair[0] != "ticket"]).encode()
    return dict(query).get("ticket", "")


async def _with_body_read(scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> Receive:
    body = bytearray()
    if int(headers.get(b"content-length", 0)) > MAX_BODY:
        raise TooLarge(_TOO_LARGE)
    message: Message = {"more_body": True}
    while message.get("more_body"):
        if (message := await receive())["type"] != "http.request":
            raise ConnectionAbortedError
        body += message.get("body", b"")
        if len(body) > MAX_BODY:
            raise TooLarge(_TOO_LARGE)
    # Every body is JSON, whatever `curl -d` calls it.
    scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
