"""Claude Code reports its turns by OSC 7501, and the rest through the hooks of a plugin for this process."""

import json
import shlex
from collections.abc import Mapping, Sequence

from idleness.evidence.roles import Purpose
from idleness.losses import Loss
from idleness_adapters.acp.dialects import claude_timers
from idleness_adapters.acp.dialects.claude import TASK
from idleness_adapters.acp.jsonrpc import Json, part, parts, text
from idleness_adapters.terminal.keys import SHIFT_TAB
from idleness_adapters.terminal.programs.flags import Flags
from idleness_adapters.terminal.programs.program import EVENTS, NOTICE, Additions, Program, Resumption

_HOOKS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "StopFailure")
_ON_FILES = ("Read", "Edit", "Write", "Glob", "Grep", "LSP", "NotebookEdit")
_BYPASS = "--dangerously-skip-permissions"
_PICK_A_SESSION = "-c --continue -r --resume --session-id --fork-session --from-pr"
_NOT_TWICE = "-w --worktree --tmux --teleport --file --no-session-persistence"


class Claude(Program):
    is_trusted, own_programs, stash_key = True, ("claude",), b"\x13"
    mode_keys, tells_of_prompts = (SHIFT_TAB,), True
    flags = Flags(
        none=f"{_BYPASS} --allow-dangerously-skip-permissions --ax-screen-reader --bare --brief --chrome -c"
        " --continue --disable-slash-commands --exclude-dynamic-system-prompt-sections --fork-session --ide"
        " --no-chrome --restricted --safe-mode --strict-mcp-config --verbose",
        one="--agent --agents --append-system-prompt --append-system-prompt-file --autocompact -d --debug"
        " --debug-file --effort --fallback-model --from-pr --model -n --name --permission-mode --plugin-dir"
        " --plugin-url -r --resume --session-id --setting-sources --settings --system-prompt"
        " --system-prompt-file --system-prompt-snapshot -w --worktree",
        many="--add-dir --allowedTools --allowed-tools --betas --disallowedTools --disallowed-tools"
        " --mcp-config --tools",
    )
    batch_flags = (
        "-p --print -h --help -v --version --bg --background --cloud --desktop --remote-control --rc"
    )
    batch_commands = (
        "agents attach auth auto-mode config doctor gateway import install logs mcp plugin plugins purge"
        " remote-control respawn rm setup-token stop kill ultrareview update upgrade"
    )

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__(arguments)
        self._session: str | None = None
        self._transcript: str | None = None
        """None until there is something in it to resume."""
        self._home: str | None = None
        self._mode: str | None = None
        self._crons: set[str] = set()
        self._own_prompts: tuple[str, ...] = ()
        """Those of its crons."""

    def additions(self, folder: str, environment: Mapping[str, str]) -> Additions:
        events, notice = (shlex.quote(f"{folder}/{each}") for each in (EVENTS, NOTICE))
        # Opening the pipe for reading too never blocks. Whatever happens, the hook must not fail.
        commands = dict.fromkeys(_HOOKS, f"{{ {{ cat; echo; }} 1<>{events}; }} 2>/dev/null; true")
        commands["UserPromptSubmit"] += f"; cat {notice} 2>/dev/null && rm {notice}; true"
        hooks = {name: [{"hooks": [{"type": "command", "command": each}]}] for name, each in commands.items()}
        files = {
            "plugin/.claude-plugin/plugin.json": json.dumps({"name": "idleness"}),
            "plugin/hooks/hooks.json": json.dumps({"hooks": hooks}),
        }
        return Additions([f"--plugin-dir={folder}/plugin"], files=files)

    def notice(self, sentence: str) -> str:
        for_the_model = {"hookEventName": "UserPromptSubmit", "additionalContext": sentence}
        return json.dumps({"systemMessage": sentence, "hookSpecificOutput": for_the_model})

    def resumption(self) -> Resumption | None:
        if not (self._session and self.line.is_clear and self.has_spoken) or self.line.has(_NOT_TWICE):
            return None
        if mode := "plan" if self.draft.may_have_set_the_mode else self._mode:
            arguments = self.line.without(f"{_PICK_A_SESSION} --permission-mode {_BYPASS}")
            arguments += ["--allow-dangerously-skip-permissions"] * self.line.has(_BYPASS)
            arguments += ["--permission-mode", mode]
        else:
            arguments = self.line.without(_PICK_A_SESSION)
        return Resumption(arguments + ["--resume", self._session] * bool(self._transcript), self._transcript)

    def event(self, event: Json) -> None:
        if "agent_id" not in event:
            self._follow_session(event)
        tool, call, given = (
            text(event, "tool_name") or "",
            text(event, "tool_use_id"),
            part(event, "tool_input"),
        )
        match event.get("hook_event_name"):
            case "PreToolUse" if call:
                command = text(given, "command")
                background = tool == "Monitor" or given.get("run_in_background") is True
                self.call_began(call, _purpose(tool, command), command, background=background)
                self.track.progress(TASK, text(event, "agent_id") or "")
            case "PostToolUse" if call:
                self.call_ended(call)
                if tool in claude_timers.TIMER_TOOLS:  # A turn that is interrupted lists none.
                    facts = {**given, **part(event, "tool_response")}
                    claude_timers.called(self.track, tool, facts, call)
                    self._crons.add(text(facts, "id") or claude_timers.WAKEUP)
            case "Stop":
                tasks = event.get("background_tasks")
                self.track.replace(
                    TASK, [text(part(each), "id") for each in tasks] if type(tasks) is list else None
                )
                if "session_crons" in event:
                    self._list_crons(parts(event, "session_crons"))

    def state(self, state: str, task: str = "") -> None:
        was_in_turn = self.track.turn_open
        super().state(state, task)
        if was_in_turn and not self.track.turn_open:
            self.call_ended()

    def _follow_session(self, event: Json) -> None:
        hook, source = event.get("hook_event_name"), event.get("source")
        self._session = text(event, "session_id") or self._session
        is_new = hook == "SessionStart" and source in ("startup", "clear")
        self._transcript = None if is_new else text(event, "transcript_path")
        self._mode = text(event, "permission_mode") or self._mode
        if folder := text(event, "cwd"):
            self._home = self._home or folder
            self.unsaved = (
                self.unsaved - {Loss.SHELL} if folder == self._home else self.unsaved | {Loss.SHELL}
            )
        prompt = text(event, "prompt") or ""
        is_its_own = prompt.startswith("<task-notification>") or prompt in self._own_prompts
        if (hook == "UserPromptSubmit" and not is_its_own) or (hook == "SessionStart" and source == "clear"):
            self.draft.taken(self.track.now)

    def _list_crons(self, crons: list[Json]) -> None:
        listed = {text(each, "id") or "": each for each in crons}
        for name in self._crons - listed.keys():
            self.track.timers.cancel(name)
        for name in listed.keys() - self._crons:
            facts = {"cron": listed[name].get("schedule"), "recurring": listed[name].get("recurring")}
            claude_timers.called(self.track, "CronCreate", facts, name)
        self._crons = set(listed)
        self._own_prompts = tuple(filter(None, (text(each, "prompt") for each in crons)))


def _purpose(tool: str, command: str | None) -> Purpose:
    if tool.startswith("mcp__"):
        return Purpose.MCP
    return Purpose.COMMAND if command else Purpose.FILES if tool in _ON_FILES else Purpose.OTHER
