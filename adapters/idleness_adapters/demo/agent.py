"""A small ACP agent with no model: `python -m idleness_adapters.demo.agent [FOLDER]`.

It keeps each conversation in a file in FOLDER. Given `run COMMAND`, it starts the command there and ends its
turn at once, as real agents do with a long build. To anything else it answers with what it has been told.
"""

import json
import secrets
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

_writing = threading.Lock()


def send(**message: Any) -> None:
    with _writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session: str, kind: str, /, **fields: Any) -> None:
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def run(folder: Path, session: str, command: str) -> str:
    process = subprocess.Popen(
        shlex.split(command), cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    call = secrets.token_hex(4)
    update(session, "tool_call", toolCallId=call, title=command, kind="execute", status="in_progress")

    def report() -> None:
        update(
            session, "tool_call_update", toolCallId=call, status="failed" if process.wait() else "completed"
        )

    threading.Thread(target=report, daemon=True).start()
    return f"I started `{command}`. It is still running."


def prompt(history: Path, session: str, words: str) -> None:
    earlier = json.loads(history.read_text())
    history.write_text(json.dumps([*earlier, words]))
    if words.startswith("run "):
        answer = run(history.parent, session, words.removeprefix("run "))
    else:
        answer = f"Earlier you said: {'; '.join(map(repr, earlier))}." if earlier else "Noted."
    update(session, "agent_message_chunk", content={"type": "text", "text": answer})


def handle(folder: Path, method: str, params: dict[str, Any]) -> dict[str, Any]:
    session = params.get("sessionId") or secrets.token_hex(8)
    history = folder / f"idleness-demo-{session.encode().hex()}.json"
    match method:
        case "initialize":
            abilities: dict[str, Any] = {"sessionCapabilities": {"resume": {}}}
            info = {"name": "idleness-demo", "version": "1"}
            return {"protocolVersion": 1, "agentCapabilities": abilities, "agentInfo": info}
        case "session/new":
            history.touch(0o600)
            history.write_text("[]")
            return {"sessionId": session}
        case "session/resume":
            history.stat()
            return {}
        case "session/prompt":
            prompt(history, session, " ".join(block.get("text", "") for block in params["prompt"]))
            return {"stopReason": "end_turn"}
    raise NotImplementedError(method)


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.gettempdir())
    for message in map(json.loads, sys.stdin):
        if "id" in message and "method" in message:
            try:
                send(id=message["id"], result=handle(folder, message["method"], message.get("params", {})))
            except NotImplementedError:
                send(id=message["id"], error={"code": -32601, "message": "Method not found"})
            except (OSError, ValueError) as error:
                send(id=message["id"], error={"code": -32603, "message": str(error)})


if __name__ == "__main__":
    main()
