"""A terminal program that writes down what it gets. Under the name `claude` it also acts as Claude does."""

import json
import os
import signal
import subprocess
import sys
import termios
import tty
from pathlib import Path

as_claude = Path(sys.argv[0]).name == "claude"


def say(text):
    os.write(1, text.encode())


def hook(name):
    plugin = Path(sys.argv[1].partition("=")[2])
    [command] = json.loads((plugin / "hooks/hooks.json").read_text())["hooks"][name][0]["hooks"]
    event = {"hook_event_name": name, "session_id": "one", "transcript_path": os.path.realpath("keys")}
    subprocess.run(command["command"], shell=True, input=json.dumps(event).encode(), check=True)


if Path("broken").exists():
    sys.exit("no such conversation")
usual = termios.tcgetattr(0)
tty.setraw(0, termios.TCSANOW)
signal.signal(signal.SIGWINCH, lambda *_: say("<{}x{}>".format(*os.get_terminal_size())))
signal.signal(signal.SIGTERM, lambda *_: sys.exit("<goodbye>"))
Path("pid").write_text(str(os.getpid()))
Path("arguments").write_text(" ".join(sys.argv[2:]))
with Path("keys").open("ab", 0) as keys:
    if as_claude:
        hook("SessionStart")
        say("\x1b]7501;state=idle\x07")
    say("\x1b[?1049h\x1b[?1000h\x1b[?25l\x1b[31m<ready>\x1b[m")
    while data := os.read(0, 4096):
        keys.write(data)
        if data == b"\x1a":
            termios.tcsetattr(0, termios.TCSANOW, usual)
            os.killpg(0, signal.SIGTSTP)
            tty.setraw(0, termios.TCSANOW)
            say("<continued>")
        elif data == b"\x04":
            sys.exit(7)
        elif as_claude and data.endswith(b"\r"):
            hook("UserPromptSubmit")
        say(".")
