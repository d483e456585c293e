"""`idleness ui`."""

import socket

import anyio
import click

from idleness_adapters.cli.common import local_fleet
from idleness_adapters.cli.listening import address_options, admin_token, extra, read_token
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.files.home import Home

PORT = 4354


@click.command()
@with_settings()
@address_options(PORT)
def ui(settings: Settings, host: str, port: int) -> None:
    """Serve the status page for the proxies on this machine.

    The page asks for a token: IDLENESS_TOKEN, or else the one in the file that this names.

    \b
    Example:
      idleness ui
    """
    with extra("server"):
        from idleness_adapters.service.http.server import listen

    with listen(host, port) as listener:
        anyio.run(_serve, settings, listener)


async def _serve(settings: Settings, listener: socket.socket) -> None:
    with extra("server"):
        from idleness_adapters.service.http.app import create_app
        from idleness_adapters.service.http.server import serve_until_signal, url_of

    async with local_fleet(settings) as fleet:
        token, token_file = admin_token(Home(settings.db))
        app = create_app(fleet, token, service=False, read_token=read_token())
        click.echo(f"The status page is at {url_of(listener)}")
        click.echo(f"Sign in with the token in {token_file or 'IDLENESS_TOKEN'}")
        await serve_until_signal(app, listener)
