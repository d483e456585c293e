"""What commands leave behind in a shell that outlasts them: its folder, and its variables."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile

_MOVES = ("cd", "pushd", "popd")
_SETS = (
    *("export", "unset", "declare", "typeset", "readonly", "source", ".", "eval", "alias", "function"),
    *("umask", "ulimit", "shopt", "conda", "mamba", "micromamba", "nvm", "module", "workon", "deactivate"),
)
_LEAD_INS = ("{", "!", "if", "then", "elif", "else", "while", "until", "do", "time", "builtin", "command")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_HEREDOC = re.compile(r"(?<!<)<<-?\s*[\"'\\]?(\w+)[\"']?([^\n]*\n)(?:.*?\n)??[ \t]*\1(?:\n|$)", re.S)
_COMMENT = re.compile(r"^\s*#.*", re.M)
_PUNCTUATION = "();|&\n"
_LONGEST = 2**16


@dataclass(frozen=True, slots=True)
class Change:
    """What one command line does to its shell."""

    moves: tuple[str | None, ...] = ()
    """Each folder as it was given, or None where only the shell could work it out."""
    sets: bool = False

    def moved(self, folder: str | None) -> str | None:
        """Where the shell is afterwards, or None if that cannot be told."""
        for move in self.moves:
            known = move is not None and (folder is not None or move.startswith("/"))
            folder = posixpath.normpath(posixpath.join(folder or "", move or "")) if known else None
        return folder


def change_by(line: str) -> Change:
    """Of a line that cannot be read, assume the most that its words allow."""
    moves: list[str | None] = []
    sets = False
    try:
        for words in _commands(line):
            program, *arguments = [*dropwhile(_leads_in, words)] or [""]
            if program in _MOVES:
                folder = next((each for each in arguments if each not in ("--", "-L")), "~")
                plain = program != "popd" and not re.search(r"^[~+-]|[$`*?\[]", folder)
                moves.append(folder if plain else None)
            sets |= program in _SETS or all(map(_ASSIGNMENT.match, words))
    except ValueError:
        every = set(re.findall(r"[\w.]+", line))
        return Change((None,) * (not every.isdisjoint(_MOVES)), not every.isdisjoint(_SETS))
    return Change(tuple(moves), sets)


def _leads_in(word: str) -> bool:
    return word in _LEAD_INS or bool(_ASSIGNMENT.match(word))


def _commands(line: str) -> Iterator[list[str]]:
    """The simple ones that run in the shell itself: not in brackets, a pipeline or the background."""
    if len(line) > _LONGEST:
        raise ValueError("too long to read")
    line = _COMMENT.sub("", _HEREDOC.sub(r"\2", line)).replace("\\\n", " ")
    lexer = shlex.shlex(re.sub(r"[<>]&|&>", ">", line) + "\n", posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    depth = 0
    for token in lexer:
        if token.strip(_PUNCTUATION) or not token:
            words.append(token)
            continue
        if words and not depth and not re.match(r"([|&])(?!\1)", token):
            yield words
        words, depth = [], max(0, depth + token.count("(") - token.count(")"))
