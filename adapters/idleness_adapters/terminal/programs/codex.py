"""Codex reports its turns by OSC 7501. It runs them in a daemon that all its terminals share."""

from idleness_adapters.terminal.programs.flags import Flags
from idleness_adapters.terminal.programs.program import Program


class Codex(Program):
    is_trusted, own_programs, daemon = True, ("codex",), ("app-server", "--listen")
    flags = Flags(
        one="-c --config --enable --disable --remote --remote-auth-token-env -m --model --local-provider"
        " -p --profile -s --sandbox -C --cd --add-dir -a --ask-for-approval",
        many="-i --image",
    )
    batch_flags = "-h --help -V --version"
    batch_commands = (
        "exec e review login logout mcp mcp-server plugin app-server remote-control completion update doctor"
        " sandbox debug apply a queue archive delete unarchive migrate-rollouts migrate-nfs-db exec-server"
        " features help"
    )
