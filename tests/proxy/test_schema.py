"""Every kind of frame that the proxy makes is valid, by the schemas that ship with the installed agents."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.live.agents import INSTALL
from tests.proxy.hosted import Hosted
from tests.proxy.peers import Agent, Peer, refuse, until

pytestmark = pytest.mark.live

SCHEMAS = sorted(INSTALL.glob("node_modules/@agentclientprotocol/**/schema/v[12]/schema.unstable.json"))


def validator(schema):
    """Each method's own definitions, because the schema of a whole frame lets any extension through."""
    definitions = schema["$defs"]

    def check(value, method, *suffixes):
        [name] = [
            n for n, each in definitions.items() if each.get("x-method") == method and n.endswith(suffixes)
        ]
        Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{name}"}).validate(value)

    def validate(frame, asked):
        Draft202012Validator(schema).validate(frame)
        if "method" in frame:
            check(frame["params"], frame["method"], "Request", "Notification")
            return frame["params"].get("update", {}).get("sessionUpdate", frame["method"])
        if "result" in frame:
            check(frame["result"], asked[frame["id"]], "Response")
        return f"{'error' if 'error' in frame else 'result'} of {asked[frame['id']]}"

    return validate


async def everything_happens(hosted, version, notices, monkeypatch):
    id_field = "id" if version == 1 else "configId"

    def listed(agent, session):
        values = [{"value": each, "name": each} for each in ("small", "large", "low", "high", "plan")]
        return [
            {
                id_field: name,
                "name": name,
                "category": name,
                "type": "select",
                "currentValue": value,
                "options": values,
            }
            for name, value in agent.options[session].items()
        ]

    monkeypatch.setattr(Agent, "listed", listed)
    script, client = hosted.script, await hosted.spawn()
    script.version, typed = version, {"type": "id"} if version > 1 else {}
    offers = {"session": {"notices": {}}} if notices else {}
    greeting = (
        {"clientCapabilities": offers}
        if version == 1
        else {"capabilities": offers, "info": {"name": "x", "version": "1"}}
    )
    await client.call("initialize", protocolVersion=version, **greeting)
    await client.call("authenticate" if version == 1 else "auth/login", methodId="api-key")
    await client.prompt("hello", await client.new_session())
    await client.call("session/set_config_option", sessionId="s1", configId="mode", value="plan", **typed)
    unused, closed = await client.new_session(), await client.new_session()

    client.start_prompt("hang", "s1")
    hosted.agent.update("tool_call_update", toolCallId="c", status="in_progress")
    hosted.agent.update("subagent_update", sessionId="child")
    for id, method in enumerate(("session/request_permission", "elicitation/create", "_x/ask")):
        hosted.agent.send(id=id, method=method, params={"sessionId": "s1"})
    await hosted.agent.answer(2)
    hosted.agent.send(id=3, method="session/request_permission", params={"sessionId": "s1"})
    await hosted.force_sleep()

    await client.call("session/close", sessionId=closed)
    script.on["session/resume"], script.defaults["model"] = (
        refuse("no") if version == 1 else Agent.session_resume,
        "large",
    )
    script.on["session/set_config_option"] = lambda agent, params: (
        refuse("gone") if params["value"] == "small" else Agent.session_set_config_option
    )(agent, params)
    cancelled = client.start_prompt("never", "s1")
    client.send(method="session/cancel", params={"sessionId": "s1"})
    await until(lambda: client.answers(cancelled))
    await client.prompt("again", "s1")
    await client.prompt("first", unused)


@pytest.mark.parametrize("notices", [False, True])
@pytest.mark.parametrize(
    "path", SCHEMAS or [None], ids=lambda path: path and f"{path.parts[-6]}-{path.parent.name}"
)
async def test_each_frame_of_our_own_is_valid(path, notices, monkeypatch):
    assert path, f"no schema in {INSTALL}: run tasks/install-agents"
    version, validate, theirs = int(path.parent.name[1]), validator(json.loads(path.read_text())), []
    monkeypatch.setattr(
        Peer, "write", lambda peer, line: theirs.append(json.loads(line)) or peer.writer.write(line + b"\n")
    )
    async with Hosted(max_work="1s", sleep_mode="stop") as hosted:
        await everything_happens(hosted, version, notices, monkeypatch)

    made, sent = set(), [without_session(each) for each in theirs]
    questions = {0: "session/request_permission", 1: "elicitation/create", 2: "_x/ask"}
    requests = {
        each["id"]: each["method"]
        for each in theirs
        if "id" in each and each.get("method") not in (None, *questions.values())
    }
    for peer in hosted.client, *hosted.agents:
        for frame in peer.received:
            if without_session(frame) not in sent:
                made.add(validate(frame, requests if peer is hosted.client else questions))

    assert made >= {
        *("initialize", "session/new", "session/resume", "session/set_config_option", "$/cancel_request"),
        *("tool_call_update", "subagent_update", "config_option_update", "error of session/prompt"),
        *("result of session/request_permission", "result of elicitation/create", "result of session/close"),
        *(("session/load", "result of session/prompt") if version == 1 else ("state_update",)),
        "notice" if notices else "agent_message_chunk",
    }


def without_session(frame):
    """A frame that was only renamed is still the peer's."""
    return frame | {"params": frame["params"] | {"sessionId": None}} if "params" in frame else frame
