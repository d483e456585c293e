"""The names, flags and routes that programs can depend on, as plain data."""

import enum
import inspect
from importlib import import_module

import click
from pydantic import BaseModel

import idleness
from idleness import signals, testing
from idleness_adapters.cli import main

_ADAPTERS = [
    "idleness_adapters.stores:open_store",
    "idleness_adapters.stores:SqlStore",
    "idleness_adapters.acp.observer:Observer",
    "idleness_adapters.reporter:Reporter",
]


def find(name):
    """`module:attribute`, where a controller's parts count as its attributes."""
    module, _, path = name.partition(":")
    first, *rest = path.split(".")
    found = getattr(import_module(module), first)
    for attribute in rest:
        if found is idleness.SleepController and attribute in ("workspaces", "tasks", "admin"):
            found = type(getattr(found(testing.MemoryStore()), attribute))
        else:
            found = getattr(found, attribute)
    return found


def parameters(target):
    """Each one's name, kind, and whether it must be given. None if it cannot be called with any."""
    if isinstance(target, type) and issubclass(target, BaseModel):
        return [[name, "KEYWORD_ONLY", field.is_required()] for name, field in target.model_fields.items()]
    routine = inspect.isroutine(target) and callable(target)  # A cached property passes for one.
    if isinstance(target, enum.EnumType) or not (routine or isinstance(target, type)):
        return None
    try:
        listed = inspect.signature(target).parameters.values()
    except ValueError:
        return None
    return [[each.name, each.kind.name, each.default is each.empty] for each in listed]


def names():
    roots = [f"{module.__name__}:{name}" for module in (idleness, testing) for name in module.__all__]
    roots += [f"idleness.signals:{each.__name__}" for each in signals.Signal.__args__]
    roots += [f"idleness:SleepController.{part}" for part in ("workspaces", "tasks", "admin")]
    found = {}
    for root in (*roots, *_ADAPTERS):
        target = find(root)
        found[root] = (
            None if "." in root.partition(":")[2] or target is idleness.Gates else parameters(target)
        )
        ours = [each for each in getattr(target, "__mro__", ()) if each.__module__.startswith("idleness")]
        for member in sorted({name for each in ours for name in vars(each)}):
            if not member.startswith(("_", "model_")):
                found[f"{root}.{member}"] = parameters(getattr(target, member))
    return found


def flags():
    commands = {name: main.get_command(click.Context(main), name) for name in main.list_commands(None)}
    return {
        name: sorted(
            word
            for each in command.params
            if isinstance(each, click.Option)
            for word in (*each.opts, *each.secondary_opts, *filter(None, [each.envvar]))
        )
        for name, command in commands.items()
    }


def routes(openapi):
    """Each route's parameters, and the fields of all that it takes and gives."""

    def fields(schema, path, within=()):
        if isinstance(schema, list):
            for each in schema:
                yield from fields(each, path, within)
        elif isinstance(schema, dict):
            if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in within:
                yield from fields(openapi["components"]["schemas"][name], path, (*within, name))
            for field, inner in schema.get("properties", {}).items():
                yield f"{path}.{field}"
                if path.count(".") < 1:
                    yield from fields(inner, f"{path}.{field}", within)
            yield from fields([inner for key, inner in schema.items() if key != "properties"], path, within)

    return {
        f"{method.upper()} {path}": sorted(
            {
                *(each["name"] for each in route.get("parameters", ())),
                *fields(route.get("requestBody"), "body"),
                *fields([each for code, each in route["responses"].items() if code < "300"], "answer"),
            }
        )
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
    }
