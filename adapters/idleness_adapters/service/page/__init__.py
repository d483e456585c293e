"""The status page, and the page that `replay --html` prints. The browser only draws what it is given."""

from importlib.resources import files


def asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
