"""A conversation that a test dictates, folded by the real observer and ledger."""

import itertools

from idleness import Policy, Workspace
from idleness.durations import parse_duration
from idleness_adapters.acp.monitor import Monitor


class Talk:
    """It starts with one open session, `s`. Its observer stays alive, so leases renew."""

    def __init__(self, agent="plain", version=1, **policy):
        self.policy = Policy(sleep_mode="stop", **{"idle_after": "1m", **policy})
        self.monitor, self.now, self._ids = Monitor(self.policy), 1_800_000_000_000, itertools.count(1)
        greeting = {"protocolVersion": version, "agentInfo": {"name": agent}}
        self.answer(self.ask("initialize"), **greeting)
        self.answer(self.ask("session/new"), sessionId="s")

    def send(self, sender, **message):
        self.monitor.feed(sender, {"jsonrpc": "2.0", **message}, self.now)

    def ask(self, method, by="client", id=None, **params):
        self.send(by, id=(id := id or next(self._ids)), method=method, params=params)
        return id

    def answer(self, id, by="agent", **result):
        self.send(by, id=id, result=result)

    def update(self, kind, session="s", /, **fields):
        params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
        self.send("agent", method="session/update", params=params)

    def call(self, id, status=None, session="s", **fields):
        self.update("tool_call_update", session, toolCallId=id, status=status, **fields)

    def say(self, session="s"):
        self.update("agent_message_chunk", session, content={"type": "text", "text": "hello"})

    def start_turn(self, session="s"):
        self._prompt = self.ask("session/prompt", sessionId=session)

    def end_turn(self, stop_reason="end_turn"):
        self.answer(self._prompt, stopReason=stop_reason)

    def wait(self, duration):
        self.now += parse_duration(duration)
        self.monitor.renew(self.now)

    @property
    def verdict(self):
        workspace = Workspace("w", "test", "test", 0, 0, sessions=self.monitor.sessions)
        return workspace.verdict(self.now, self.policy)

    @property
    def holders(self):
        """The sources of all that blocks a sleep, other than the idle interval."""
        return sorted(each.source for each in self.verdict.blockers if each.source != "idle_after")
