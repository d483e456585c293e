"""The agents' own tools, as steps for the scripted model."""

import json

from tests.live.model_apis import Call


def claude_command(command, *, background=False):
    return Call("Bash", {"command": command, "description": "Run a job", "run_in_background": background})


def codex_command(command, *, wait_ms=30_000):
    """Codex's models reach their tools through JavaScript. The command runs on once the wait is over."""
    arguments = {"cmd": command, "yield_time_ms": wait_ms, "login": False}
    return Call("exec", f"text(await tools.exec_command({json.dumps(arguments)}));")
