"""A session's mode, model and options, as they last stood, and the requests that put them back."""

from typing import Any, NamedTuple

from idleness_adapters.acp.jsonrpc import Json, part, text

SET_MODE, SET_MODEL, SET_OPTION = "session/set_mode", "session/set_model", "session/set_config_option"
SETTERS = (SET_MODE, SET_MODEL, SET_OPTION)
UPDATES = ("current_mode_update", "current_model_update", "config_option_update")


class Choice(NamedTuple):
    method: str
    name: str


MODE, MODEL = Choice(SET_MODE, "mode"), Choice(SET_MODEL, "model")


class Choices:
    """Agents show their mode and model twice, the old way and as options. Each is kept here once."""

    def __init__(self) -> None:
        self.values: dict[Choice, Any] = {}
        """What the running agent has said."""
        self.owed: dict[Choice, Any] = {}
        """What stood before a sleep, and is not yet back."""
        self._changed: set[Choice] = set()
        self._accepted: set[Choice] = set()
        self._categories: dict[Choice, str | None] = {}
        self._mode = MODE

    def read(self, state: Json) -> None:
        """Any result or update that lists them."""
        listed = state.get("configOptions")
        if isinstance(listed, list):
            self._read_options([part(each) for each in listed])
        if mode := text(part(state, "modes"), "currentModeId"):
            twins = (each for each in self._of("mode") if self.values[each] == mode)
            self._mode = next(twins, self._mode)
            self._set(self._mode, mode)
        if (model := text(part(state, "models"), "currentModelId")) and not self._of("model"):
            self._set(MODEL, model)

    def updated(self, update: Json) -> None:
        """The agent changed one by itself."""
        if mode := text(update, "currentModeId") or text(update, "modeId"):
            self._set(self._mode, mode)
        elif model := text(update, "currentModelId"):
            self._set_model(model)
        else:
            self.read(update)

    def chosen(self, method: str, params: Json, result: Json) -> Choice:
        """The agent accepted one of `SETTERS`."""
        if method == SET_MODEL:
            choice = MODEL
            self._set_model(params.get("modelId"))
        elif method == SET_MODE:
            choice = self._mode
            self._set(choice, params.get("modeId"))
        else:
            choice = Choice(method, text(params, "configId") or "")
            self._set(choice, params.get("value"))
        self._changed.add(choice)
        self._accepted.add(choice)
        self.read(result)
        return choice

    def waive(self, choice: Choice) -> None:
        """The client has chosen anew. What was owed of it is not, nor what depended on the old model."""
        self.owed.pop(choice, None)
        if choice == MODEL or self._categories.get(choice) == "model":
            depends = ("model", "thought_level", "speed")
            kept = (each for each in self.owed if each != MODEL and self._categories.get(each) not in depends)
            self.owed = {each: self.owed[each] for each in kept}

    def lost(self) -> None:
        """The agent has ended, and the next may start from its defaults."""
        self.owed, self.values, self._accepted = {**self.values, **self.owed}, {}, set()

    def settle(self) -> None:
        """Stop owing what is back."""
        missing = self.missing()
        self.values = {each: value for each, value in self.owed.items() if each not in missing} | self.values
        self.owed = {choice: self.owed[choice] for choice in missing}

    def missing(self) -> list[Choice]:
        """A model resets the options that depend on it, so it comes first. The mode has the last word."""

        def differs(choice: Choice) -> bool:
            if choice in self.values:
                return bool(self.values[choice] != self.owed[choice])
            # The agent does not say. One that nobody ever changed is still its default.
            return choice in self._changed and choice not in self._accepted

        def rank(choice: Choice) -> int:
            category = choice.name if choice in (MODE, MODEL) else self._categories.get(choice)
            return {"model": 0, "mode": 2}.get(category or "", 1)

        return sorted(filter(differs, self.owed), key=rank)

    def params(self, choice: Choice, version: int) -> Json:
        """For the request that restores it."""
        value = self.owed[choice]
        if choice.method != SET_OPTION:
            return {f"{choice.name}Id": value}
        kind = {"type": "boolean"} if isinstance(value, bool) else {"type": "id"} if version > 1 else {}
        return {"configId": choice.name, "value": value, **kind}

    def _read_options(self, options: list[Json]) -> None:
        stated = {}
        for option in options:
            name = text(option, "id") or text(option, "configId")
            if name and option.get("currentValue") is not None:
                stated[Choice(SET_OPTION, name)] = option["currentValue"]
                self._categories[Choice(SET_OPTION, name)] = text(option, "category")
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

    def _set(self, choice: Choice, value: Any) -> None:
        if self.values.get(choice, value) != value:
            self._changed.add(choice)
        self.values[choice] = value

    def _of(self, category: str) -> list[Choice]:
        return [choice for choice in self.values if self._categories.get(choice) == category]
