"""What the two commands that listen on a port have in common."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from idleness_adapters.cli.settings import Command
from idleness_adapters.files.home import Home
from idleness_adapters.service.http.tokens import stored_token


def address_options(port: int) -> Callable[[Command], Command]:
    host_option = click.option(
        "--host",
        envvar="IDLENESS_HOST",
        default="127.0.0.1",
        show_default=True,
        help="The address to listen on.",
    )
    port_option = click.option(
        "--port",
        envvar="IDLENESS_PORT",
        type=click.IntRange(0, 65535),
        default=port,
        metavar="N",
        help=f"0 takes a free one. [default: {port}]",
    )
    return lambda command: host_option(port_option(command))


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around imports that only this extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"this needs {error.name}: install idleness with its [{name}] extra"
        ) from None


def admin_token(home: Home) -> tuple[str, Path | None]:
    """`IDLENESS_TOKEN`, or else a token that is kept in a private file, and that file."""
    if token := os.environ.get("IDLENESS_TOKEN", "").strip():
        return token, None
    path = home.folder("service") / "token"
    return stored_token(path), path


def read_token() -> str | None:
    return os.environ.get("IDLENESS_READ_TOKEN", "").strip() or None
