"""What runs in a workspace: an ACP client that prompts an agent behind a reporting proxy, and then waits."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

url, token = sys.argv[1:]
agent = [sys.executable, "-m", "idleness_adapters.demo.agent", "."]
proxy = subprocess.Popen(
    [
        sys.executable,
        "-m",
        "idleness_adapters",
        "run",
        "--server",
        url,
        "--workspace",
        "parent",
        "--",
        *agent,
    ],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    text=True,
    env=os.environ | {"IDLENESS_TOKEN": token},
)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(proxy.wait()))


def ask(method, **params):
    print(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
        file=proxy.stdin,
        flush=True,
    )
    return next(frame for frame in map(json.loads, proxy.stdout) if frame.get("id") == 1)


ask("initialize", protocolVersion=1, clientCapabilities={})
session = ask("session/new", cwd=str(Path.cwd()), mcpServers=[])["result"]["sessionId"]
while "error" in ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "s3cret words"}]):
    time.sleep(0.1)  # Refused until the wake is over.
with Path("turns").open("a") as turns:
    print(session, file=turns)
signal.pause()
