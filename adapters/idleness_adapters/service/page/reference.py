"""The API's reference: its OpenAPI document as a page, which runs no script."""

from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import Any

from idleness_adapters.service.page import asset

Json = Mapping[str, Any]
_LIMITS = "minimum", "exclusiveMinimum", "maximum", "maxLength", "maxItems", "pattern", "default"


def reference_page(openapi: Json) -> str:
    routes = (
        part
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
        for part in _route(f"{method.upper()} {path}", operation)
    )
    types = (part for name, each in openapi["components"]["schemas"].items() for part in _named(name, each))
    return asset("reference.html").format(routes="".join(routes), types="".join(types))


def _route(name: str, operation: Json) -> Iterator[str]:
    yield f"<details><summary><code>{escape(name)}</code></summary>{_about(operation)}"
    rows = [
        (f"{each['name']} (in the {each['in']})", each["schema"] | each, each.get("required", False))
        for each in operation.get("parameters", ())
    ]
    if body := operation.get("requestBody"):
        rows.append(("the body", _content(body), body.get("required", False)))
    rows += [
        (f"answer {code}", _content(each) | each, False) for code, each in operation["responses"].items()
    ]
    yield f"{_table(rows)}</details>"


def _named(name: str, schema: Json) -> Iterator[str]:
    yield f'<h3 id="{escape(name)}">{escape(name)}</h3>{_about(schema)}'
    if fields := schema.get("properties"):
        yield _table((field, each, field in schema.get("required", ())) for field, each in fields.items())
    else:
        yield f"<p>{_type(schema)}</p>"


def _content(message: Json) -> dict[str, Any]:
    return next((each.get("schema", {}) for each in message.get("content", {}).values()), {})


def _about(thing: Json) -> str:
    return f"<p>{_prose(thing)}</p>" if "description" in thing else ""


def _prose(thing: Json) -> str:
    parts = escape(thing.get("description", "")).split("`")
    return "".join(f"<code>{each}</code>" if index % 2 else each for index, each in enumerate(parts))


def _table(rows: Iterable[tuple[str, Json, bool]]) -> str:
    cells = (
        f"<tr><td>{escape(name)}{' *' * required}<td>{_type(schema)}<td>{_prose(schema)}"
        for name, schema, required in rows
    )
    return f'<table class="fields">{"".join(cells)}</table>'


def _type(schema: Json) -> str:
    if reference := schema.get("$ref"):
        name = escape(reference.rpartition("/")[2])
        said = f'<a href="#{name}">{name}</a>'
    elif "anyOf" in schema:
        said = " or ".join(map(_type, schema["anyOf"]))
    elif "enum" in schema:
        said = " | ".join(f"<code>{escape(str(each))}</code>" for each in schema["enum"])
    elif "items" in schema:
        said = f"list of {_type(schema['items'])}"
    elif isinstance(values := schema.get("additionalProperties"), dict):
        said = f"map to {_type(values)}"
    else:
        said = escape(schema.get("type", ""))
    limits = ", ".join(f"{name} {schema[name]}" for name in _LIMITS if schema.get(name) is not None)
    return said + f' <span class="quiet">({escape(limits)})</span>' * bool(limits)
