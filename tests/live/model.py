"""A scripted model on loopback.

A test files a script under the prompt that starts it. The newest such prompt in a request picks the script,
and the number of replies since that prompt picks the step, so an agent's retries do no harm.
"""

import contextlib
import json
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.live import model_apis

# After a turn, some agents send the whole conversation again: to guess the next prompt, or to take notes.
HOUSEKEEPING_MARKS = ("[SUGGESTION MODE", "request for a suggested next user message", "Managed memory has")


@dataclass(frozen=True)
class Slowly:
    """A step that the model thinks about first."""

    seconds: float
    reply: str | model_apis.Call


REFUSAL = object()
"""A step at which the model's API fails, in a way that no agent tries again."""


@dataclass(frozen=True)
class Request:
    path: str
    body: dict

    @property
    def conversation(self):
        return json.dumps(model_apis.messages(self.body))


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self.requests = {}  # The latest for each prompt.
        self.given = []  # Each reply of a script, once the model has thought about it.

    def answer(self, request):
        prompt, step = self._locate(request.body)
        if prompt is None:
            return '{"title": "Scripted"}'
        self.requests[prompt] = request
        script = self.scripts[prompt]
        reply = script[step] if step < len(script) else "Nothing to add."
        if isinstance(reply, Slowly):
            time.sleep(reply.seconds)
            reply = reply.reply
        self.given.append(reply)
        return reply

    def _locate(self, body):
        """The prompt and step that a request is at. Housekeeping, such as a title, has no prompt."""
        if not model_apis.offers_tools(body) or body.get("text", {}).get("format"):
            return None, 0
        replies = 0
        for message in reversed(model_apis.messages(body)):
            if model_apis.is_reply(message):
                replies += 1
            elif message.get("role") == "user":
                text = model_apis.text_of(message)
                if any(mark in text for mark in HOUSEKEEPING_MARKS):
                    break
                if prompts := [prompt for prompt in list(self.scripts) if prompt in text]:
                    return max(prompts, key=text.rfind), replies
        return None, 0


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":  # Hermes asks whether a local server is Ollama.
            self.send_error(404)
            return
        status = 200
        if "count" in self.path:
            kind, text = "application/json", json.dumps({"input_tokens": 10, "totalTokens": 10})
        elif (reply := self.server.answer(Request(self.path, body))) is REFUSAL:
            error = {"type": "invalid_request_error", "code": 400, "message": "Scripted refusal"}
            status, kind, text = 400, "application/json", json.dumps({"type": "error", "error": error})
        else:
            kind, text = model_apis.render(self.path, body, reply)
        with contextlib.suppress(ConnectionError):  # The agent was stopped while it waited.
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        """Stay quiet."""
