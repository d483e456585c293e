"""Who may do what."""

import logging
import re

import pytest
from fastapi import WebSocket
from websockets.exceptions import InvalidStatus

from idleness import Invalid
from idleness_adapters.service.http.tokens import Tokens
from tests.gateway.fleet import ADMIN, READER

W = "/v1/workspaces/{id}"
EVERYBODY = "admin reader own ticket none wrong others others-ticket expired"
WHO_MAY = {
    EVERYBODY: ["GET /", "GET /page/{name}", "GET /healthz", "GET /docs", "GET /openapi.json"],
    "admin reader": [
        *(
            "GET /metrics",
            "GET /v1/summary",
            "GET /v1/workspaces",
            f"GET {W}",
            f"GET {W}/runs",
            "GET /v1/runs",
        ),
        *("GET /v1/runs/{id}", "GET /v1/tasks/{id}", "GET /v1/page/fleet", "GET /v1/page/workspace"),
        *("GET /v1/usage", "GET /v1/events", "GET /a/route/of/tomorrow"),
    ],
    "admin reader own": [f"GET {W}/waits"],
    "admin reader own ticket": [f"GET {W}/holds"],
    "admin own ticket": [f"PUT {W}/holds/{{key}}", f"DELETE {W}/holds/{{key}}"],
    "admin own": [
        *(f"PUT {W}/sessions/{{session}}", f"POST {W}/sessions/{{session}}/activity"),
        *(f"POST {W}/sessions/{{session}}/waits", f"DELETE {W}/sessions/{{session}}"),
        *(f"PUT {W}/alarms/{{key}}", f"DELETE {W}/alarms/{{key}}"),
    ],
    "admin ticket": [f"SOCKET {W}/acp", f"GET {W}/acp", f"GET {W}/visit", f"HEAD {W}/visit"],
    "admin": [
        *(
            f"POST {W}/{step}"
            for step in ("sleep", "wake", "stopped", "started", "retry", "tickets", "token")
        ),
        *(
            f"PUT {W}",
            "PUT /v1/tasks/{id}",
            "PUT /v1/pause",
            "DELETE /v1/pause",
            *("POST /v1/page/retry", "POST /v1/page/pause"),
            "POST /v1/gc",
            "POST /v1/classify",
        ),
        *("POST /a/route/of/tomorrow", "SOCKET /a/route/of/tomorrow"),
        f"DELETE {W}",
    ],
}


async def ticket(fleet, id="w", **body):
    return (await fleet.ok("POST", f"{id}/tickets", body))["ticket"]


async def status(fleet, route, token):
    method, path = re.sub(r"\{\w+\}", "s", route.replace("{id}", "w")).split()
    if path == "/v1/events":
        path += "?label=malformed"  # Or the answer would never end.
    if method != "SOCKET":
        return (
            await fleet.call(method, path, {"activity": "idle"} if "activity" in path else None, token)
        ).status_code
    try:
        await fleet.open(path, token)
    except InvalidStatus as refusal:
        return refusal.response.status_code
    return 101


async def test_every_route_with_every_kind_of_token(fleet):
    app = fleet.service.app
    documented = {
        f"{method.upper()} {path}": each
        for path, methods in app.openapi()["paths"].items()
        for method, each in methods.items()
    }
    assert documented.keys() <= {route for routes in WHO_MAY.values() for route in routes}
    assert [route for route, operation in documented.items() if "security" not in operation] == [
        "GET /healthz"
    ]

    @app.websocket("/a/route/of/tomorrow")
    async def unguarded(socket: WebSocket):
        await socket.accept()

    others = (await fleet.register("other"))["token"]
    tokens = {
        "admin": ADMIN,
        "reader": READER,
        "own": fleet.token,
        "ticket": await ticket(fleet, **{"for": "1h"}),
    }
    tokens |= {
        "others": others,
        "others-ticket": await ticket(fleet, "other"),
        "none": None,
        "wrong": "wrong",
    }
    tokens["expired"] = await ticket(fleet, **{"for": "1s"})
    await fleet.skip("1s")
    for who, routes in WHO_MAY.items():
        for route in routes:
            got = {name: await status(fleet, route, token) for name, token in reversed(tokens.items())}
            assert {name for name, code in got.items() if code not in (401, 403)} == {*who.split()}, (
                route,
                got,
            )
            if who != EVERYBODY:
                assert {got[name] for name in ("none", "wrong", "expired", "others-ticket")} == {401}, route
                assert got["reader"] != 401, route


async def test_a_browser_presents_a_ticket_in_the_url_and_no_log_has_it(fleet, caplog):
    secret = await ticket(fleet)
    with caplog.at_level(logging.INFO, "uvicorn"), caplog.at_level(logging.DEBUG, "idleness"):
        await fleet.start(path=f"/v1/workspaces/w/acp?ticket={secret}&agent=web", token=None)
        with pytest.raises(InvalidStatus):
            await fleet.open(f"/v1/workspaces/other/acp?ticket={secret}", None)
    assert (fleet.agent.name, "acp?agent=web" in caplog.text, secret[-40:] in caplog.text) == (
        "web",
        True,
        False,
    )


@pytest.mark.parametrize("token", [ADMIN, READER])
async def test_no_other_token_is_taken_from_the_url(fleet, token):
    assert await status(fleet, f"GET /v1/summary?ticket={token}", None) == 401


async def test_a_ticket_cannot_be_stretched_and_dies_with_its_workspace(fleet):
    good = await ticket(fleet)
    kind, created, expires, signature = good.split("_")
    assert await status(fleet, f"GET {W}/visit", f"{kind}_{created}_{int(expires) + 1}_{signature}") == 401
    assert (await fleet.call("POST", "/v1/workspaces/w/tickets", {"for": "25h"})).json()["field"] == "for"
    await fleet.ok("DELETE", "w")
    await fleet.skip("1s")
    await fleet.register("w")
    assert [await status(fleet, route, good) for route in (f"GET {W}/visit", f"SOCKET {W}/acp")] == [401, 401]


@pytest.mark.parametrize(
    ("path", "code"),
    [("w/acp?agent=sh%20-c%20id", 422), ("w/acp?agent=", 422), ("w/acp?agent=-x", 422), ("nothing/acp", 404)],
)
async def test_a_socket_is_refused_as_any_request_is(fleet, path, code):
    assert await status(fleet, f"SOCKET /v1/workspaces/{path}", ADMIN) == code


def test_the_read_token_may_not_be_the_admins():
    with pytest.raises(Invalid, match="must differ"):
        Tokens("same", "same")


async def test_a_ticket_can_neither_see_nor_end_nor_crowd_out_the_operators_holds(fleet):
    await fleet.ok("PUT", "w/holds/backup", {"for": "2h"})
    ticket = (await fleet.ok("POST", "w/tickets"))["ticket"]
    statuses = [
        (await fleet.call("PUT", f"/v1/workspaces/w/holds/{n}", token=ticket)).status_code for n in range(17)
    ]
    assert statuses == [200] * 16 + [409]
    assert (await fleet.call("PUT", f"/v1/workspaces/w/holds/{'k' * 256}", token=ticket)).status_code == 422
    assert [each["key"] for each in (await fleet.ok("GET", "w/holds", token=ticket))["holds"]] == [
        *map(str, range(16))
    ]
    assert (await fleet.call("DELETE", "/v1/workspaces/w/holds/backup", token=ticket)).status_code == 404
    await fleet.ok("DELETE", "w/holds/0", token=ticket)
    assert [each["key"] for each in (await fleet.ok("GET", "w/holds"))["holds"]][:2] == ["backup", "ticket-1"]
