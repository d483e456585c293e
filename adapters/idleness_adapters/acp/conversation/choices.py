"""A session's mode, model and options, as they last stood, and the requests that put them back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from idleness.values import Value
from idleness_adapters.acp.jsonrpc import Json, part, parts, text

SET_MODE, SET_MODEL, SET_OPTION = "session/set_mode", "session/set_model", "session/set_config_option"
SETTERS = (SET_MODE, SET_MODEL, SET_OPTION)
UPDATES = ("current_mode_update", "current_model_update", "config_option_update")

_ABOUT_RIGHTS = re.compile(
    r"mode(?!l)|permi|approv|allow|sandbox|access|trust|yolo|read.?only", re.IGNORECASE
)


class Setting(NamedTuple):
    method: str
    name: str


MODE, MODEL = Setting(SET_MODE, "mode"), Setting(SET_MODEL, "model")


@dataclass(frozen=True)
class SavedChoices(Value):
    values: tuple[tuple[Setting, Any, str | None], ...]
    """Each with its category."""
    picked: tuple[Setting, ...]
    changed: tuple[Setting, ...]
    mode: Setting
    shown: dict[str, Any]


class Choices:
    """Agents show their mode and model twice, the old way and as options. Each is kept here once."""

    def __init__(self) -> None:
        self.values: dict[Setting, Any] = {}
        """What the running agent has said."""
        self.owed: dict[Setting, Any] = {}
        """What stood before a sleep, and is not yet back."""
        self.listed: list[Json] | None = None
        """The options in full, as the running agent last gave them."""
        self.claimed_mode: str | None = None
        """A wider mode that the agent seemed to announce, and that a wake therefore does not restore."""
        self._passed_through: list[dict[Setting, Any]] = []
        """The states of our restoring. The agent may announce them late, and none is news to the client."""
        self._heard_mode: str | None = None
        self._shown: Json = {}
        self._picked: set[Setting] = set()
        """Somebody chose these. The rest are defaults."""
        self._changed: set[Setting] = set()
        self._accepted: set[Setting] = set()
        self._categories: dict[Setting, str | None] = {}
        self._mode = MODE

    @classmethod
    def restored_from(cls, saved: SavedChoices) -> "Choices":
        """As after `lost`."""
        choices = cls()
        choices.owed = {choice: value for choice, value, _ in saved.values}
        choices._categories = {choice: category for choice, _, category in saved.values}
        choices._picked, choices._changed = set(saved.picked), set(saved.changed)
        choices._mode, choices._shown = saved.mode, saved.shown
        return choices

    def to_save(self, *, in_full: bool) -> SavedChoices:
        values = (
            (each, value, self._categories.get(each)) for each, value in (self.values | self.owed).items()
        )
        picked, changed = tuple(sorted(self._picked)), tuple(sorted(self._changed))
        return SavedChoices(tuple(values), picked, changed, self._mode, self._shown if in_full else {})

    def read(self, state: Json) -> None:
        """Any result or update that lists them."""
        self._shown |= {name: state[name] for name in ("configOptions", "modes", "models") if state.get(name)}
        if isinstance(state.get("configOptions"), list):
            self._read_options(state)
        if mode := text(part(state, "modes"), "currentModeId"):
            twins = (each for each in self._of("mode") if self.values[each] == mode)
            self._mode = next(twins, self._mode)
            self._set(self._mode, mode)
        if (model := text(part(state, "models"), "currentModelId")) and not self._of("model"):
            self._set(MODEL, model)

    def as_result(self) -> Json:
        """What a load or resume would answer now, or after a wake."""
        values, shown = self.values | self.owed, dict(self._shown)
        if listed := parts(shown, "configOptions"):
            current = (values.get(_choice_of(each), each.get("currentValue")) for each in listed)
            shown["configOptions"] = [
                {**each, "currentValue": value} for each, value in zip(listed, current, strict=True)
            ]
        for name, field, choice in (
            ("modes", "currentModeId", self._mode),
            ("models", "currentModelId", MODEL),
        ):
            if name in shown and choice in values:
                shown[name] = {**part(shown, name), field: values[choice]}
        return shown

    @property
    def mode(self) -> Setting:
        return self._mode

    @property
    def model(self) -> Setting:
        return next(iter(self._of("model")), MODEL)

    def updated(self, update: Json) -> bool:
        """The agent announced one of `UPDATES`. Return False if it is only an echo."""
        mode, model = _mode_in(update), text(update, "currentModelId")
        if self._is_echo({self._mode: mode} if mode else {self.model: model} if model else _stated(update)):
            return False
        self.expect_no_echo()
        before = dict(self.values)
        if mode:
            self._set(self._mode, mode)
        elif model:
            self._set_model(model)
        else:
            self.read(update)
        self._picked |= {each for each, value in self.values.items() if before.get(each, value) != value}
        return True

    def mode_signed(self, mode: str, by_rights: Sequence[str]) -> bool:
        """It announced a mode in a way that can be forged. Return False if that is only an echo."""
        if self._is_echo({self._mode: mode}):
            return False
        self.expect_no_echo()
        if narrows(mode, self.values.get(self._mode), by_rights):
            self._set(self._mode, mode)
            self._changed.add(self._mode)
        self.claimed_mode = mode if mode in by_rights else self.claimed_mode
        return True

    def chosen(self, method: str, params: Json, result: Json) -> None:
        """The client has chosen anew. What was owed of it is not, nor what depended on the old model."""
        choice = self._accept(method, params, result)
        self.expect_no_echo()
        self._picked.add(choice)
        self.owed.pop(choice, None)
        if choice == self._mode:
            self.claimed_mode = None
        if self._category(choice) == "model":
            depends = ("model", "thought_level", "speed")
            self.owed = {
                each: value for each, value in self.owed.items() if self._category(each) not in depends
            }

    def reopened(self, result: Json) -> None:
        self.read(result)
        self._passed_through = [dict(self.values)]

    def overheard(self, update: Json) -> None:
        """One of `UPDATES` came while we were restoring.

        An agent may accept one mode, and announce another.
        """
        self._heard_mode = _mode_in(update) or self._heard_mode

    def restored(self, method: str, params: Json, result: Json) -> None:
        heard, self._heard_mode = self._heard_mode, None
        if self._accept(method, params, result) == self._mode and heard:
            self._set(self._mode, heard)
        self._passed_through.append(dict(self.values))

    def may_change(self) -> None:
        """From now on the agent may change them by itself, so only the present state is an echo."""
        del self._passed_through[:-1]

    def expect_no_echo(self) -> None:
        self._passed_through = []

    def lost(self) -> None:
        """The agent has ended, and the next may start from its defaults."""
        self.owed, self.values, self._accepted = {**self.values, **self.owed}, {}, set()
        self.listed, self._passed_through = None, []

    def settle(self) -> dict[Setting, Any]:
        """Stop owing what is back, and what the session can do without. Return the latter."""
        missing = {choice: self.owed[choice] for choice in self.missing()}
        self.values = {each: value for each, value in self.owed.items() if each not in missing} | self.values
        self.owed = {choice: value for choice, value in missing.items() if self._is_needed(choice)}
        return {choice: value for choice, value in missing.items() if choice not in self.owed}

    def missing(self) -> list[Setting]:
        """A model resets the options that depend on it, so it comes first. The mode has the last word."""

        def differs(choice: Setting) -> bool:
            if choice in self.values:
                return bool(self.values[choice] != self.owed[choice])
            # The agent does not say. One that nobody ever changed is still its default.
            return choice in self._changed and choice not in self._accepted

        ranks = {"model": 0, "mode": 2}
        return sorted(filter(differs, self.owed), key=lambda each: ranks.get(self._category(each), 1))

    def params(self, choice: Setting, version: int) -> Json:
        """For the request that restores it."""
        value = self.owed[choice]
        if choice.method != SET_OPTION:
            return {f"{choice.name}Id": value}
        kind = {"type": "boolean"} if isinstance(value, bool) else {"type": "id"} if version > 1 else {}
        return {"configId": choice.name, "value": value, **kind}

    def _accept(self, method: str, params: Json, result: Json) -> Setting:
        if method == SET_MODEL:
            choice = MODEL
            self._set_model(params.get("modelId"))
        elif method == SET_MODE:
            choice = self._mode
            self._set(choice, params.get("modeId"))
        else:
            choice = Setting(method, text(params, "configId") or "")
            self._set(choice, params.get("value"))
        self._changed.add(choice)
        self._accepted.add(choice)
        self.read(result)
        return choice

    def _is_needed(self, choice: Setting) -> bool:
        """To go without it could widen the agent's rights, or overrule a choice that can be made again."""
        offered = choice in self.values or choice.method != SET_OPTION
        return bool(_ABOUT_RIGHTS.search(f"{choice.name} {self._category(choice)}")) or (
            choice in self._picked and offered
        )

    def _is_echo(self, announced: Mapping[Setting, Any]) -> bool:
        return any(announced.items() <= state.items() for state in self._passed_through)

    def _category(self, choice: Setting) -> str:
        return choice.name if choice in (MODE, MODEL) else self._categories.get(choice) or ""

    def _read_options(self, state: Json) -> None:
        stated, self.listed = _stated(state), parts(state, "configOptions")
        self._categories |= {_choice_of(option): text(option, "category") for option in self.listed}
        for choice, value in stated.items():
            self._set(choice, value)
        # The list is whole: an option that it lacks does not exist under this model.
        self.values = {
            choice: value
            for choice, value in self.values.items()
            if choice in stated or choice in (MODE, MODEL)
        }
        if self._of("model"):
            self.values.pop(MODEL, None)

    def _set_model(self, model: Any) -> None:
        """The old way names a model and its effort at once, so the options for those are now out of date."""
        for choice in self._of("model") + self._of("thought_level"):
            del self.values[choice]
        self.values[MODEL] = model
        self._changed.add(MODEL)

    def _set(self, choice: Setting, value: Any) -> None:
        if self.values.get(choice, value) != value:
            self._changed.add(choice)
        self.values[choice] = value

    def _of(self, category: str) -> list[Setting]:
        return [choice for choice in self.values if self._categories.get(choice) == category]


def _choice_of(option: Json) -> Setting:
    return Setting(SET_OPTION, text(option, "id") or text(option, "configId") or "")


def _stated(state: Json) -> dict[Setting, Any]:
    values = {_choice_of(option): option.get("currentValue") for option in parts(state, "configOptions")}
    return {choice: value for choice, value in values.items() if choice.name and value is not None}


def _mode_in(update: Json) -> str | None:
    return text(update, "currentModeId") or text(update, "modeId")


def narrows(mode: object, other: object, by_rights: Sequence[str]) -> bool:
    """Whether `mode` is sure to have fewer rights than `other`."""
    if mode not in by_rights or mode == other:
        return False
    return by_rights.index(mode) < (by_rights.index(other) if other in by_rights else 1)
