"""The two ends of a conversation, both played by the test."""

import asyncio
import itertools
import json
import time

import psutil

LIMIT = 2**27


async def until(condition, timeout=90):
    """Poll until `condition` gives something true. The time-out only keeps a failure from hanging."""
    began = time.monotonic()
    while True:
        found = condition()
        if found := await found if asyncio.iscoroutine(found) else found:
            return found
        waited = time.monotonic() - began
        assert waited < timeout, "it never happened"
        await asyncio.sleep(min(0.0002 + waited / 4, 0.05))


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Peer:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.lines, self.received = [], []
        self.listening = asyncio.Event()
        self.listening.set()
        self.task = asyncio.create_task(self._listen())

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def write(self, line):
        self.writer.write(line + b"\n")

    def requests(self, method):
        return [each for each in self.received if each.get("method") == method]

    def answers(self, id):
        return [each for each in self.received if "method" not in each and each.get("id") == id]

    async def expect(self, method, count=1):
        return (await until(lambda: self.requests(method)[count - 1 :]))[0]

    async def answer(self, id):
        return (await until(lambda: self.answers(id)))[0]

    def heard(self, message):
        pass

    async def _listen(self):
        while await self.listening.wait() and (line := await self._line()):
            self.lines.append(line[:-1])
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(message, dict):
                self.received.append(message)
                self.heard(message)

    async def _line(self):
        try:
            return await self.reader.readline()
        except ConnectionError:
            return b""


class Client(Peer):
    def __init__(self, reader, writer):
        super().__init__(reader, writer)
        self.ids = itertools.count(1)
        self.session = None

    def ask(self, method, **params):
        self.send(id=(id := next(self.ids)), method=method, params=params)
        return id

    async def call(self, method, **params):
        answer = await self.answer(self.ask(method, **params))
        assert "result" in answer, answer
        return answer["result"]

    async def new_session(self, **params):
        opened = await self.call("session/new", **{"cwd": "/work", "mcpServers": [], **params})
        self.session = opened["sessionId"]
        return self.session

    def start_prompt(self, text, session=None):
        return self.ask(
            "session/prompt", sessionId=session or self.session, prompt=[{"type": "text", "text": text}]
        )

    async def prompt(self, text, session=None):
        return await self.answer(self.start_prompt(text, session))

    async def set_option(self, name, value):
        return await self.call(
            "session/set_config_option", sessionId=self.session, configId=name, value=value
        )

    @property
    def updates(self):
        return [each["params"]["update"] for each in self.requests("session/update")]

    @property
    def told(self):
        return [each["content"]["text"] for each in self.updates if "content" in each]

    @property
    def notices(self):
        return [each for each in self.told if each.startswith("[idleness]")]


class Refusal(Exception):
    """Raise it in a handler to answer with an error."""


def refuse(message, code=-32603):
    def handler(*_):
        raise Refusal(message, code)

    return handler


class Script:
    """What all of one test's agent processes share: their behaviour, and their conversations on disk.

    Like a real agent it cannot reopen a session that was never prompted, it counts ids from the start in each
    process, and it forgets its options. A handler in `on` that returns None leaves the request unanswered.
    """

    def __init__(self):
        self.name, self.version = "puppet", 1
        self.abilities = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
        self.defaults = {"model": "small", "effort": "low", "mode": "full-access"}
        self.histories = {}
        self.on = {}


class Agent(Peer):
    def __init__(self, reader, writer, pid, script):
        super().__init__(reader, writer)
        self.pid, self.script = pid, script
        self.options = {}
        self.prompted_with = []
        """For each prompt: its text, and the options in force."""

    @property
    def methods(self):
        return [each["method"] for each in self.received if "method" in each]

    def update(self, kind, session="s1", /, **fields):
        self.send(
            method="session/update",
            params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}},
        )

    def say(self, text, session="s1", kind="agent_message_chunk"):
        self.update(kind, session, content={"type": "text", "text": text})

    def run(self, python):
        """Run one line in the agent's own process."""
        self.write(b"!import os, signal, subprocess, sys, time; " + python.encode())

    def heard(self, message):
        if "id" in message and "method" in message:
            method = message["method"]
            usual = getattr(Agent, method.replace("/", "_"), lambda *_: {})
            try:
                result = self.script.on.get(method, usual)(self, message.get("params", {}))
            except Refusal as refusal:
                code = refusal.args[1] if len(refusal.args) > 1 else -32603
                return self.send(id=message["id"], error={"code": code, "message": refusal.args[0]})
            if result is not None:
                self.send(id=message["id"], result=result)

    def initialize(self, params):
        script = self.script
        return {
            "protocolVersion": script.version,
            "agentCapabilities": script.abilities,
            "agentInfo": {"name": script.name},
        }

    def session_new(self, params):
        taken = {*self.options, *self.script.histories}
        id = next(f"s{n}" for n in itertools.count(1) if f"s{n}" not in taken)
        return {"sessionId": id, **self._opened(id)}

    def session_resume(self, params):
        if params["sessionId"] not in self.script.histories:
            raise Refusal("no such session")
        return self._opened(params["sessionId"])

    def session_load(self, params):
        state = self.session_resume(params)
        self.replay(params["sessionId"])
        return state

    def replay(self, session):
        for number, text in enumerate(self.script.histories[session]):
            self.say(text, session, "user_message_chunk")
            self.update("tool_call", session, toolCallId=f"killed-{number}", status="in_progress")
            self.say(f"heard {text}", session)

    def session_prompt(self, params):
        session, text = params["sessionId"], params["prompt"][0]["text"]
        if session not in self.options:
            raise Refusal("that session is not open")
        self.script.histories.setdefault(session, []).append(text)
        self.prompted_with.append((text, dict(self.options[session])))
        if text == "hang":
            return None
        self.say(f"heard {text}", session)
        return {"stopReason": "end_turn"}

    def session_set_config_option(self, params):
        options = self.options[params["sessionId"]]
        if params["configId"] == "model":
            options["effort"] = self.script.defaults["effort"]
        options[params["configId"]] = params["value"]
        return {"configOptions": self.listed(params["sessionId"])}

    def session_set_mode(self, params):
        self.options[params["sessionId"]]["mode"] = params["modeId"]
        return {}

    def listed(self, session):
        options = self.options[session]
        return [{"id": name, "category": name, "currentValue": value} for name, value in options.items()]

    def _opened(self, session):
        self.options[session] = dict(self.script.defaults)
        return {
            "configOptions": self.listed(session),
            "modes": {"currentModeId": self.script.defaults["mode"]},
        }
