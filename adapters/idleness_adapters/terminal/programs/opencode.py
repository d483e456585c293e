"""OpenCode shows nothing of its turns, so a plugin for this process passes its events on."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from idleness.evidence.roles import Purpose
from idleness.losses import Loss
from idleness_adapters.acp.jsonrpc import Json, part, text
from idleness_adapters.terminal.keys import SHIFT_TAB, TAB
from idleness_adapters.terminal.observer import BLOCKED, IDLE, WORKING
from idleness_adapters.terminal.programs.flags import Flags
from idleness_adapters.terminal.programs.program import EVENTS, NOTICE, Additions, Program, Resumption

_SETTINGS = "OPENCODE_CONFIG_CONTENT"
_ON_FILES = ("read", "edit", "write", "glob", "grep", "lsp", "apply_patch")
_PLUGIN = rf"""
import {{ appendFileSync, readFileSync, rmSync }} from "node:fs"
const beside = (name) => new URL(name, import.meta.url)
const say = (type, facts) => {{
  const line = JSON.stringify({{ ...facts, type, pid: process.pid }}) + "\n"
  try {{ appendFileSync(beside("{EVENTS}"), line, {{ flag: "r+" }}) }} catch {{}}
}}
export const Idleness = async () => (say("loaded"), {{
  event: async ({{ event: {{ type, properties }} }}) => {{
    if (/^(session\.(status|created)|permission\.|question\.)/.test(type)) say(type, properties)
  }},
  "chat.message": async ({{ sessionID }}, {{ message: {{ agent, model }}, parts }}) => {{
    say("prompt", {{ sessionID, agent, model }})
    try {{
      parts.find((part) => part.type === "text").text += "\n\n" + readFileSync(beside("{NOTICE}"), "utf8")
      rmSync(beside("{NOTICE}"))
    }} catch {{}}
  }},
  "tool.execute.before": async ({{ tool, callID }}, {{ args }}) =>
    say("call", {{ tool, callID, command: args?.command }}),
  "tool.execute.after": async ({{ callID }}) => say("called", {{ callID }}),
}})
"""


class OpenCode(Program):
    is_trusted, own_programs = True, ("opencode", ".opencode")
    mode_keys, tells_of_prompts = (TAB, SHIFT_TAB), True
    flags = Flags(
        none="--print-logs --pure --mdns -c --continue --fork --auto --mini --no-replay",
        one="--log-level --port --hostname --mdns-domain -m --model -s --session --prompt --agent"
        " --replay-limit",
        many="--cors",
    )
    batch_flags = "-h --help -v --version"
    batch_commands = (
        "completion acp mcp run debug providers auth agent upgrade uninstall serve web models stats export"
        " import github session plugin plug db"
    )

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__(arguments)
        self._pid: object = None
        """An `opencode run` in its shell inherits the plugin."""
        self._children: set[str] = set()
        self._busy: set[str] = set()
        self._questions: dict[str, str] = {}
        """The session of each."""
        self._latest: Json | None = None
        """Of the person's prompts."""

    def additions(self, folder: str, environment: Mapping[str, str]) -> Additions:
        with suppress(ValueError, TypeError, AttributeError):
            settings = json.loads(environment.get(_SETTINGS) or "{}")
            settings["plugin"] = [*settings.get("plugin", ()), PurePosixPath(folder, "plugin.js").as_uri()]
            return Additions(variables={_SETTINGS: json.dumps(settings)}, files={"plugin.js": _PLUGIN})
        return Additions()

    def resumption(self) -> Resumption | None:
        line, latest = self.line, self._latest
        # With a port it serves others, who could not wake it.
        if (
            not (self.has_spoken and line.is_clear)
            or line.begins_with("pr attach")
            or line.has("--port --mdns")
        ):
            return None
        if self.draft.may_have_set_the_mode or (line.has("--auto") and Loss.SETTING in self.losses):
            return None
        if latest is None:  # Which session those flags picked is not told.
            picked = line.has("-c --continue --fork --prompt")
            return None if picked else Resumption([*line.plain, *line.without("")])
        model = part(latest, "model")
        now = {
            "--session": text(latest, "sessionID"),
            "--agent": text(latest, "agent"),
            "--model": text(model, "modelID") and f"{model.get('providerID')}/{model['modelID']}",
        }
        others = line.without("-c --continue -s --session --fork --prompt --agent -m --model")
        chosen = [f"{flag}={value}" for flag, value in now.items()]
        return Resumption([*line.plain, *others, *chosen]) if all(now.values()) else None

    def title(self, title: str) -> None:
        self.takes_keys |= title.startswith("OC | ") or (bool(title) and not self.line.has("-s --session"))

    def event(self, event: Json) -> None:
        self._pid = self._pid or event.get("pid")
        if event.get("pid") != self._pid:
            return
        session, call = text(event, "sessionID") or "", text(event, "callID")
        match event.get("type"):
            case "session.created" if part(event, "info").get("parentID"):
                self._children.add(session)
            case "prompt" if session not in self._children:
                self._latest = event
                self.draft.taken(self.track.now)
            case "session.status" if part(event, "status").get("type") == IDLE:
                self._busy.discard(session)
                self._questions = {id: asker for id, asker in self._questions.items() if asker != session}
                if not self._busy:
                    self.call_ended()
            case "session.status":
                self._busy.add(session)
            case "permission.asked" | "question.asked":
                self._questions[text(event, "id") or ""] = session
            case "permission.replied" | "question.replied" | "question.rejected":
                self._questions.pop(text(event, "requestID") or "", None)
                if event.get("reply") == "always":
                    self.unsaved.add(Loss.PERMISSION)
            case "call" if call:
                command = text(event, "command")
                self.call_began(call, _purpose(text(event, "tool") or "", command), command)
            case "called" if call:
                self.call_ended(call)
        self.state(BLOCKED if self._questions else WORKING if self._busy else IDLE)


def _purpose(tool: str, command: str | None) -> Purpose:
    if tool in _ON_FILES:
        return Purpose.FILES
    # The name of an MCP server's tool begins with the server's.
    return Purpose.MCP if "_" in tool else Purpose.COMMAND if command else Purpose.OTHER
