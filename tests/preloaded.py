"""What is done once, in the process from which `tests.forked` forks the others."""

import gc
from contextlib import suppress
from importlib import import_module

import anyio
import click
from pydantic import ValidationError

from idleness import Limits, Policy, Report, Retention, Run, Workspace
from idleness_adapters.cli import main

for name in main.list_commands(context := click.Context(main)):
    main.get_command(context, name)
for module in "stores.sqlite", "service.http.app", "service.http.server":
    import_module(f"idleness_adapters.{module}")
for module in "idleness.testing", "runpy", "tests.forked":
    import_module(module)
anyio.run(anyio.sleep, 0)

# Each schema is built on its first use.
for model in Limits, Policy, Report, Retention:
    model.model_rebuild()
for value in Run, Workspace:
    with suppress(ValidationError):
        value.from_json("{}")

gc.freeze()  # Or a collection in a child would copy every page that it shares with this process.
