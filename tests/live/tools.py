"""The agents' own tools, as steps for the scripted model."""

import json

from tests.live.agents import claude, cline, codex, copilot, gemini, hermes, kilo, kimi, opencode, pi, qwen
from tests.live.model_apis import Call

COUNT = {
    claude: Call("mcp__idle__count", {}),
    codex: Call("exec", "text(await tools.mcp__idle__count({}));"),
    gemini: Call("mcp_idle_count", {}),
    kilo: Call("idle_count", {}),
    kimi: Call("mcp__idle__count", {}),
    opencode: Call("idle_count", {}),
}
"""The call of the tool in `mcp_server.py`."""


def run(agent, command, *, background=False):
    """The call with which `agent` runs a command. Not all of them can do so in the background."""
    plain = {"command": command, "description": "Run a job"}
    # Codex's models reach their tools through JavaScript. The command runs on once the wait is over.
    in_codex = {"cmd": command, "yield_time_ms": 500 if background else 30_000, "login": False}
    calls = {
        claude: Call("Bash", {**plain, "run_in_background": background}),
        codex: Call("exec", f"text(await tools.exec_command({json.dumps(in_codex)}));"),
        gemini: Call("run_shell_command", {**plain, "is_background": background}),
        hermes: Call("terminal", {"command": command, "background": background}),
        kimi: Call("Bash", {**plain, "run_in_background": background}),
        qwen: Call("run_shell_command", {**plain, "is_background": background}),
    }
    if not background:
        calls |= dict.fromkeys((copilot, kilo, opencode), Call("bash", plain))
        calls |= {
            cline: Call("run_commands", {"commands": [command]}),
            pi: Call("bash", {"command": command}),
        }
    return calls[agent]


def qwen_deferred(tool, **arguments):
    """Qwen's rarer tools must be looked up first, so these are two steps."""
    return Call("tool_search", {"query": f"select:{tool}"}), Call(
        "tool_call", {"name": tool, "arguments": arguments}
    )


def write_file(agent, path):
    """The call with which `agent` makes a new file."""
    path, text = str(path), "hello"
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
    return {
        claude: Call("Write", {"file_path": path, "content": text}),
        codex: Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}));"),
        opencode: Call("write", {"filePath": path, "content": text}),
        pi: Call("write", {"path": path, "content": text}),
        cline: Call("apply_patch", {"input": patch}),
        copilot: Call("create", {"path": path, "file_text": text}),
        gemini: Call("write_file", {"file_path": path, "content": text}),
        hermes: Call("write_file", {"path": path, "content": text}),
        kilo: Call("write", {"filePath": path, "content": text}),
        kimi: Call("Write", {"path": path, "content": text}),
        qwen: Call("write_file", {"file_path": path, "content": text}),
    }[agent]
