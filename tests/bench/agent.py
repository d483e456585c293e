"""An agent that costs next to nothing. A prompt's text is the number of frames to send before its answer."""

import itertools
import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": 1,
        "agentCapabilities": {"sessionCapabilities": {"resume": {}}},
        "agentInfo": {"name": "claude"},
    },
    "session/new": {"sessionId": "s"},
    "session/resume": {},
    "session/prompt": {"stopReason": "end_turn"},
}


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    frame = {"jsonrpc": "2.0", "method": "session/update", "params": params}
    return json.dumps(frame, separators=(",", ":")).encode() + b"\n"


CHUNK = update("agent_message_chunk", content={"type": "text", "text": "a few words of the answer "})
START = update("tool_call", toolCallId="call-%d", title="Read a file", kind="read", status="in_progress")
END = update("tool_call_update", toolCallId="call-%d", status="completed")
TWENTY = CHUNK * 9 + START + CHUNK * 9 + END

out, calls = sys.stdout.buffer, itertools.count()
for asked in map(json.loads, sys.stdin):
    if asked["method"] == "session/prompt":
        scores, rest = divmod(int(asked["params"]["prompt"][0]["text"]), 20)
        out.writelines(TWENTY % (call, call) for call in itertools.islice(calls, scores))
        out.write(CHUNK * rest)
    out.write(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": RESULTS[asked["method"]]}).encode())
    out.write(b"\n")
    out.flush()
