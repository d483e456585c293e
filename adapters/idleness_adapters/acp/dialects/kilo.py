"""Kilo, a fork of OpenCode."""

from idleness_adapters.acp.dialects import Dialect
from idleness_adapters.acp.jsonrpc import Json


class Kilo(Dialect):
    name = "kilo"
    shell_keeps_folder = shell_keeps_variables = False

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        return True
