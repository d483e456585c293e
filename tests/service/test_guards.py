"""Tokens, limits and bad input."""

import httpx
import pytest

from idleness import Invalid
from idleness_adapters.service.http.auth import MAX_BODY
from idleness_adapters.service.http.tokens import stored_token
from tests.service.served import ACTIVITY, W


async def test_a_report_under_the_wrong_token_changes_nothing(api):
    await api.register("other")
    before = await api.get()
    await api.call("POST", ACTIVITY, {"activity": "prompting"}, token=api.tokens["other"])
    assert await api.get() == before


async def test_only_the_admin_may_move_a_task_to_another_workspace(api):
    await api.register("other")
    path, body = "/v1/workspaces/other/sessions/new", {"taskId": "parent"}
    assert (await api.call("PUT", path, body, token=api.tokens["other"])).status_code == 409
    assert (await api.ok("GET", "/v1/tasks/parent"))["workspaceId"] == "w"
    await api.ok("PUT", path, body)
    assert (await api.ok("GET", "/v1/tasks/parent"))["workspaceId"] == "other"


async def test_a_rotated_token_replaces_the_old_one(api):
    new = (await api.ok("POST", f"{W}/token"))["token"]
    assert (await api.tell()).status_code == 401
    api.tokens["w"] = new
    assert (await api.tell()).status_code == 204


async def test_workspaces_tokens_outlive_a_change_of_the_admins(api):
    api.admin = "another"
    await api.restart()
    assert (await api.ok("PUT", W, {"runtime": "default"}))["token"] is None
    assert (await api.tell()).status_code == 204


def test_a_made_token_is_private_and_lasts(tmp_path):
    token = stored_token(tmp_path / "token")
    assert (stored_token(tmp_path / "token"), len(token)) == (token, 43)
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("token", 0o600)]
    (tmp_path / "token").write_text("\n")
    with pytest.raises(Invalid, match="must hold a token"):
        stored_token(tmp_path / "token")


@pytest.mark.parametrize(
    ("method", "path", "body", "field"),
    [
        ("POST", ACTIVITY, "{}", "activity"),
        ("POST", ACTIVITY, '{"activity": "dozing"}', "activity"),
        ("POST", ACTIVITY, '{"activity": "idle", "promptStartedAt": -1}', "promptStartedAt"),
        ("POST", ACTIVITY, '{"activity": "idle", "promptStartedAt": NaN}', "promptStartedAt"),
        ("POST", ACTIVITY, '{"activity": "idle", "leases": []}', "body"),
        ("POST", ACTIVITY, '{"activity": ', "body"),
        ("POST", ACTIVITY, "", "body"),
        ("POST", ACTIVITY, b'{"activity": "\xff"}', "body"),
        pytest.param("POST", ACTIVITY, "[" * 100_000, "body", id="deep"),
        ("POST", f"{W}/sleep", '{"ifdue": true}', "ifdue"),
        ("PUT", W, '{"runtime": "nope"}', "runtime"),
        ("PUT", W, '{"runtime": "default", "state": "waking"}', "state"),
        ("PUT", W, '{"runtime": "default", "name": "\\ud800"}', "name"),
        ("PUT", W, '{"runtime": "default", "\\ud800": 1}', "body"),
        ("PUT", W, '{"runtime": "default", "labels": {"a": "\\u0000"}}', "labels.a"),
        ("PUT", W, '{"runtime": "default", "labels": {"a=b": ""}}', "labels.a=b"),
        ("PUT", W, '{"runtime": "default", "policy": {"idleAfter": "soon"}}', "policy.idleAfter"),
        ("PUT", W, '{"runtime": "default", "policy": {"self": 1}}', "policy.self"),
        ("PUT", W, '{"runtime": "default", "sessions": [{"id": ""}]}', "sessions.0.id"),
        ("PUT", "/v1/workspaces/-rf", '{"runtime": "default"}', "id"),
        ("PUT", "/v1/workspaces/%2E%2E", '{"runtime": "default"}', "id"),
        ("PUT", "/v1/workspaces/a%2Fb", '{"runtime": "default"}', "id"),
        ("PUT", f"{W}/holds/k", '{"for": "9h"}', "for"),
        ("PUT", f"{W}/holds/a%00", "{}", "key"),
        pytest.param("PUT", f"{W}/sessions/{'x' * 257}", "{}", "session", id="long id"),
        ("PUT", "/v1/tasks/t", '{"status": "ready", "parentId": "t"}', "parentId"),
        ("POST", f"{W}/sessions/s/waits", '{"key": "k", "tasks": ["none"]}', "tasks"),
        pytest.param(
            "POST",
            f"{W}/sessions/s/waits",
            f'{{"key": "k", "tasks": {[*range(257)]}}}',
            "tasks",
            id="long list",
        ),
        ("POST", "/v1/gc", '{"retention": {"self": 1}}', "retention.self"),
        ("GET", "/v1/workspaces?limit=1001", "", "limit"),
        ("GET", "/v1/workspaces?limit=-1", "", "limit"),
        ("GET", "/v1/workspaces?label=ticket", "", "label"),
        pytest.param("GET", f"/v1/workspaces?q={'x' * 257}", "", "q", id="long search"),
    ],
)
async def test_bad_input_is_a_422_that_names_the_field(api, method, path, body, field):
    response = await api.call(method, path, content=body)
    assert (response.status_code, response.json()["field"]) == (422, field)


async def test_a_large_body_is_refused_without_being_read(api):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield b" " * MAX_BODY

    declared = await api.call("POST", ACTIVITY, content=endless(), headers={"Content-Length": str(2**40)})
    assert (declared.status_code, sent) == (413, 0)
    assert ((await api.call("POST", ACTIVITY, content=endless())).status_code, sent) == (413, 2)
    assert (await api.call("POST", ACTIVITY, content=b'{"activity": "idle"}'.ljust(MAX_BODY))).is_success


async def test_an_id_with_slashes_stays_one_id(api):
    task = await api.ok("PUT", "/v1/tasks/org%2Frepo%2312%25", {"status": "ready"})
    assert task["id"] == "org/repo#12%"
    assert (await api.call("GET", f"{W}%2Fruns")).json()["message"] == "there is no workspace 'w/runs'"


async def test_unknown_routes_and_methods_get_json_errors(api):
    assert (await api.call("GET", "/v1/nothing")).json()["error"] == "not_found"
    assert (await api.call("PATCH", W)).json()["error"] == "method_not_allowed"


async def test_a_bug_gives_a_500_without_its_detail(api, monkeypatch):
    monkeypatch.setattr(api.controller, "summary", lambda: {}["a secret"])
    api.transport = httpx.ASGITransport(api.app, raise_app_exceptions=False)
    response = await api.call("GET", "/v1/summary")
    assert (response.status_code, response.json()["error"]) == (500, "internal")
    assert "secret" not in response.text
