"""An agent that costs next to nothing. A prompt's text is the number of frames to send before its answer.

A negative one is the number of processes for a tool to leave running.
"""

import itertools
import json
import subprocess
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

sessions = itertools.count()
out, calls = sys.stdout.buffer, itertools.count()
for asked in map(json.loads, sys.stdin):
    count = int(asked["params"]["prompt"][0]["text"]) if asked["method"] == "session/prompt" else 0
    if count < 0:
        out.write(update("tool_call", toolCallId="build", kind="execute", status="in_progress"))
        out.flush()
        children = [subprocess.Popen(["sleep", "300"], stdin=-3, stdout=-1) for _ in range(-count)]
        out.write(CHUNK)
    elif count:
        scores, rest = divmod(count, 20)
        out.writelines(TWENTY % (call, call) for call in itertools.islice(calls, scores))
        out.write(CHUNK * rest)
    elif asked["method"] == "session/new" and (earlier := next(sessions)):
        RESULTS["session/new"] = {"sessionId": f"s{earlier}"}
    out.write(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": RESULTS[asked["method"]]}).encode())
    out.write(b"\n")
    out.flush()
