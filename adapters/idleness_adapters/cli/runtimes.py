"""The `[runtimes.NAME]` tables of the configuration file."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from idleness import Clock, Invalid
from idleness_adapters.cli.listening import extra
from idleness_adapters.cli.settings import Model, Settings, check_keys
from idleness_adapters.files.home import Home
from idleness_adapters.files.snapshots import PROXY_RUNTIME
from idleness_adapters.runtimes.command import CommandRuntime, CommandTable
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.runtimes.steps import ConfiguredRuntime, RuntimeStep
from idleness_adapters.runtimes.webhook import Webhook, WebhookRuntime
from idleness_adapters.text.input_errors import first_problem


@asynccontextmanager
async def open_runtimes(
    settings: Settings, clock: Clock, *, check: bool = False
) -> AsyncIterator[dict[str, ConfiguredRuntime]]:
    """With `check`, a missing program or secret is an error now, and not only when it is needed."""
    tables, fences = settings.file.get("runtimes", {}), Fences(Home(settings.db))
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise Invalid(str(settings.config), "give each runtime a table of its own, such as [runtimes.box]")
    async with AsyncExitStack() as stack:
        runtimes = {}
        for name, table in tables.items():
            try:
                if not re.fullmatch(r"[\w.-]{1,64}", name) or name == PROXY_RUNTIME:
                    raise Invalid("name", f"use letters, digits, '_', '.' and '-', and not {PROXY_RUNTIME!r}")
                runtimes[name] = _runtime(table, (settings.config or Path()).parent, fences, clock)
                stack.push_async_callback(runtimes[name].close)
                if check:
                    await runtimes[name].check()
            except Invalid as error:
                place = f"{settings.config}, [runtimes.{name}] {error.field}".rstrip()
                raise Invalid(place, error.problem) from None
        yield runtimes


def _runtime(table: dict[str, Any], folder: Path, fences: Fences, clock: Clock) -> ConfiguredRuntime:
    match table:
        case {"attach": _}:
            raise Invalid("attach", 'give shell = ["ssh", "box", "sh"] and agent = [...] in its place')
        case {"kind": "command", **keys}:
            return CommandRuntime(_read(CommandTable, keys), folder, fences)
        case {"kind": "webhook", **keys}:
            return WebhookRuntime(_read(Webhook, keys), fences, clock)
        case {"kind": "docker", **keys}:
            with extra("docker"):
                from idleness_adapters.runtimes.engines.docker import DockerRuntime, DockerTable
            return DockerRuntime(_read(DockerTable, keys), folder, fences, clock)
        case {"kind": "kubernetes", **keys}:
            with extra("kubernetes"):
                from idleness_adapters.runtimes.engines.kubernetes import KubernetesRuntime, KubernetesTable
            return KubernetesRuntime(_read(KubernetesTable, keys), folder, fences, clock)
    raise Invalid("kind", 'give "command" or "webhook", or an engine: "docker" or "kubernetes"')


def _read(model: type[Model], keys: dict[str, Any]) -> Model:
    check_keys(keys, model.model_fields, "")
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        field, problem = first_problem(error)
        if field in get_args(RuntimeStep) and isinstance(keys.get(field), str):
            problem = 'no shell runs it, so give a list of words, such as ["./box", "stop"]'
        raise Invalid(field, problem) from None
