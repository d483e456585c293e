"""Settings from flags, `IDLENESS_*` variables and the TOML file, in that order of precedence."""

import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from idleness import Invalid, Limits, Policy, Retention
from idleness.durations import format_duration, parse_duration
from idleness_adapters.files.home import place_of
from idleness_adapters.text.input_errors import first_problem, unknown
from idleness_adapters.text.policies import is_duration

Model = TypeVar("Model", bound=BaseModel)
Command = Callable[..., Any]

_TABLES: dict[str, type[BaseModel]] = {"policy": Policy, "retention": Retention, "limits": Limits}
_OTHER_KEYS = ("db", "runtimes")
_SERVICE = "serve"


@dataclass(frozen=True, slots=True)
class Settings:
    db: str
    policy: Policy
    retention: Retention
    limits: Limits
    config: Path | None
    file: Mapping[str, Any]
    """All that the configuration file holds."""
    read_again: Callable[[], "Settings"]
    """With the same flags."""


class DurationType(click.ParamType[int]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def with_settings(
    *flags: type[BaseModel], db: bool = True, but: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command a `settings` argument, with a flag for each field of these models `but` those named."""
    fields = {name: field for model in flags for name, field in model.model_fields.items() if name not in but}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(config: Path | None, db: str | None = None, **arguments: Any) -> Any:
            given = {name: arguments.pop(name) for name in fields}
            settings = of_context(click.get_current_context(), given)
            try:
                return command(settings=settings, **arguments)
            except Invalid as error:
                if error.field == "db" and not db and settings.config:
                    raise Invalid(f"{settings.config}, db", error.problem) from None
                raise

        options = [_option(name, field) for name, field in fields.items()]
        text = "A TOML file." + " [default: ~/.config/idleness/config.toml]" * (command.__name__ != _SERVICE)
        options.append(
            click.option("--config", type=Path, envvar="IDLENESS_CONFIG", metavar="FILE", help=text)
        )
        if db:
            text = "A SQLite path or a PostgreSQL URL. [default: a private file in your state directory]"
            options.append(click.option("--db", envvar="IDLENESS_DB", metavar="PATH|URL", help=text))
        # Click lists options in reverse, so these come after the command's own.
        own = call.__dict__.pop("__click_params__", [])
        for option in reversed(options):
            option(call)
        call.__dict__["__click_params__"] += own
        return call

    return decorate


def of_context(context: click.Context, flags: Mapping[str, Any] | None = None) -> Settings:
    """The user's own file is for this machine's agents, so it reaches no service: not even through `gc`."""
    config = context.params.get("config")
    if not (config or context.command.name == _SERVICE or chosen_server(context)):
        config = _own_file()
    return load(config, context.params.get("db"), flags or {})


def _own_file() -> Path | None:
    """In one place on Linux and macOS. A link that leads nowhere counts, so that it gets an error."""
    with suppress(RuntimeError):  # There is no home folder.
        path = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "idleness/config.toml").expanduser()
        return path if os.path.lexists(path) else None
    return None


def chosen_server(context: click.Context) -> str | None:
    """A database that was typed wins over a service in the environment."""
    overruled = is_typed(context, "db") and not is_typed(context, "server")
    return None if overruled else context.params.get("server")


def is_typed(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def load(config: Path | None, db: str | None, flags: Mapping[str, Any]) -> Settings:
    file, read_again = _read(config) if config else {}, partial(load, config, db, flags)
    if config and not db and "db" in file:
        if not isinstance(file["db"], str):
            raise Invalid(f"{config}, db", "must be a path or a URL, in quotes")
        db = file["db"] if "://" in file["db"] else str(config.parent / Path(file["db"]).expanduser())
    return Settings(
        place_of(db),
        _layered(Policy, file.get("policy", {}), f"{config}, [policy]", flags),
        _layered(Retention, file.get("retention", {}), f"{config}, [retention]", flags),
        _layered(Limits, file.get("limits", {}), f"{config}, [limits]", flags),
        config,
        file,
        read_again,
    )


def _read(config: Path) -> dict[str, Any]:
    try:
        file = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Invalid(str(config), str(error.strerror)) from None
    except UnicodeDecodeError:
        raise Invalid(str(config), "not UTF-8 text; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Invalid(str(config), f"not valid TOML: {error}") from None
    check_keys(file, (*_TABLES, *_OTHER_KEYS), str(config))
    return file


def check_keys(table: Mapping[str, Any], valid: Collection[str], place: str) -> None:
    """Name the first key that is misplaced or misspelt."""
    for key in table:
        if key not in valid:
            home = next((name for name, model in _TABLES.items() if key in model.model_fields), None)
            raise Invalid(place, f"{key!r} belongs under [{home}]" if home else unknown("key", key, valid))


def _layered(model: type[Model], table: object, place: str, flags: Mapping[str, Any]) -> Model:
    if not isinstance(table, dict):
        raise Invalid(place, "must be a table")
    check_keys(table, model.model_fields, place)
    values, places = {}, {}
    for name, field in model.model_fields.items():
        variable = f"IDLENESS_{name.upper()}"
        layers = {
            _flag(name): flags.get(name),
            variable: os.environ.get(variable, "").strip() or None,
            f"{place} {name}": table.get(name),
        }
        for origin, value in layers.items():
            if value is not None:
                # As text, so that a bare 900 is refused and not read as milliseconds.
                values[name], places[name] = str(value) if is_duration(field) else value, origin
                break
    try:
        return model.model_validate(values)
    except ValidationError as error:
        name, problem = first_problem(error)
        raise Invalid(places.get(name, name), problem) from None


def _option(name: str, field: FieldInfo) -> Callable[[Command], Command]:
    if field.annotation is bool:
        return click.option(f"{_flag(name)}/--no-{_flag(name)[2:]}", default=None, help=field.description)
    if field.default == ():
        text = f"{field.description} Repeat it, or use commas."
        return click.option(_flag(name), metavar="NAME", multiple=True, callback=_joined, help=text)
    default = format_duration(field.default) if is_duration(field) else field.default
    choices = "|".join(type(default)) if isinstance(default, StrEnum) else None
    metavar = choices or ("DURATION" if is_duration(field) else "N")
    return click.option(_flag(name), metavar=metavar, help=f"{field.description} [default: {default}]")


def _joined(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
