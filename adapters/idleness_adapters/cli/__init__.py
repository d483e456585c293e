"""The `idleness` command. A subcommand is imported only when used: a proxy runs beside every agent."""

from importlib import import_module
from typing import Any

import click

from idleness import IdlenessError, Invalid

_COMMANDS = {
    "run": "run",
    "term": "term",
    "connect": "connect",
    "demo": "demo",
    "serve": "serve",
    "ui": "ui",
    "status": "status",
    "why": "why",
    "sleep": "sleep",
    "wake": "wake",
    "hold": "hold",
    "runs": "runs",
    "usage": "usage",
    "retry": "admin",
    "pause": "admin",
    "resume": "admin",
    "delete": "admin",
    "gc": "gc",
    "replay": "replay",
    "classify": "classify",
    "completion": "completion",
}


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)
        command.short_help = (command.help or "").partition("\n")[0]  # Else the list cuts it off.
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Such as `| head`. Click ends quietly.
        except Invalid as error:
            raise _BadInput(str(error)) from error
        except IdlenessError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(cause) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="idleness")
def main() -> None:
    """Put coding agents to sleep when, and only when, they are idle, and wake them on demand.

    \b
    Example:
      idleness run -- claude-agent-acp

    Exit codes: 0 done, 1 refused or failed, 2 bad input.
    """
