"""A small ACP client, v1 or v2, with one session. It keeps all that it receives and grants no permission."""

import itertools
import json
import threading
import time


def wait_for(what, condition, timeout=90):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.05)
    return found


def updates(messages):
    return [message["params"]["update"] for message in messages if message.get("method") == "session/update"]


def said(messages):
    """What the agent told the user in these messages."""
    chunks = [update for update in updates(messages) if update["sessionUpdate"] == "agent_message_chunk"]
    return "".join(chunk["content"].get("text", "") for chunk in chunks)


class Client:
    def __init__(self, process, version):
        self.process = process
        self.version = version
        self.session = None
        self.received = []
        self._ids = itertools.count(1)
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def open_session(self, cwd):
        info = {"name": "live-tests", "version": "1"}
        if self.version == 1:
            agent = self.call("initialize", protocolVersion=1, clientInfo=info, clientCapabilities={})
        else:
            agent = self.call("initialize", protocolVersion=2, info=info, capabilities={})
        assert agent["protocolVersion"] == self.version
        self.session = self.call("session/new", cwd=str(cwd), mcpServers=[])["sessionId"]

    def call(self, method, **params):
        """Send a request, for the session once there is one, and return its result."""
        request_id = next(self._ids)
        if self.session:
            params["sessionId"] = self.session
        self._send(id=request_id, method=method, params=params)
        response = self._expect(
            f"the answer to {method}",
            lambda: next((m for m in self.received if m.get("id") == request_id and "method" not in m), None),
        )
        assert "error" not in response, f"{method} failed: {response['error']}"
        return response["result"]

    def set_option(self, option, value):
        typed = {"type": "id"} if self.version == 2 else {}
        self.call("session/set_config_option", configId=option, value=value, **typed)

    def prompt(self, text):
        """Run a turn to its end, and return what arrived meanwhile."""
        start = len(self.received)
        self.call("session/prompt", prompt=[{"type": "text", "text": text}])
        if self.version == 2:  # The answer only meant "accepted".
            self._expect(
                "the turn's end", lambda: any(u.get("stopReason") for u in updates(self.received[start:]))
            )
        return self.received[start:]

    def _expect(self, what, condition):
        wait_for(what, lambda: condition() or not self._reader.is_alive())
        found = condition()
        assert found, f"the connection ended before {what}"
        return found

    def _send(self, **message):
        with self._writing:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                message = json.loads(line)
                self.received.append(message)
                if "method" in message and "id" in message:
                    self._refuse(message)

    def _refuse(self, request):
        if request["method"] == "session/request_permission":
            self._send(id=request["id"], result={"outcome": {"outcome": "cancelled"}})
        else:
            self._send(id=request["id"], error={"code": -32601, "message": "Method not found"})
