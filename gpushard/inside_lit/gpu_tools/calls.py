"""Finds the calls in a test's RUN lines, or says that it cannot be sure.

It reads only the plain shell that bash and lit's own shell read alike. Being unsure is always
safe: the test then holds its slot throughout.
"""

from __future__ import annotations

import re
import shlex
from typing import Iterator, NamedTuple, Sequence

from . import LIT_PREFIX

_TOKEN = re.compile(
    r"""[ \t]*(?:
        (?P<redirection> &>>? | >[>&|]? | <(?!<)&? )
      | (?P<separator> && | \|[|&]? | ; )
      | (?P<word> (?: [^\s|&;<>'"\\] | \\. | '[^']*' | "(?:[^"\\]|\\.)*" )+ )
      | (?P<other> [^ \t] )
    )""",
    re.VERBOSE,
)
_INERT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\`$]|\\.|\$(?!\())*\"""")
"""Text in which bash runs no command."""
_BASH_SYNTAX = re.compile(r"[()`]|^#|\$\0")
_REACHES_THE_SHIM = re.compile(r"(?:PATH|LD_PRELOAD|LD_AUDIT)(?:\+?=|$)|(?:trap|ulimit)$")
"""Changes which program a name means, or what the shim's interpreter starts with."""
_OPAQUE_PROGRAM = re.compile(r"[$*?]|^(?:source|\.|eval)$")
_ASSIGNMENT = re.compile(r"\w+=")


class Call(NamedTuple):
    line: int
    column: int
    words: list[str]
    """The program as the test spells it and its arguments, less any quotes and redirections."""
    wrappers: list[str]
    """What stands before the program."""

    @property
    def is_negated(self) -> bool:
        return any(_base_name(word) in ("not", "!") for word in self.wrappers)


class _Word(NamedTuple):
    column: int
    text: str


class _Unsure(Exception):
    pass


class ToolFinder:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = {_base_name(name.rstrip("/")) for name in names}
        any_name = "|".join(map(re.escape, self._names)) or "(?!)"
        # `mlir-runner.txt` and `test/mlir-runner/a.mlir` are not the program.
        self._mention = re.compile(rf"(?<![\w.+-])(?:{any_name})(?![\w.+/-])")

    def is_mentioned(self, script: Sequence[str]) -> bool:
        return any(map(self._mention.search, script))

    def calls(self, script: Sequence[str], *, is_bash: bool) -> list[Call]:
        """Empty unless each mention of a tool is a plain call, or an argument of one."""
        if not self.is_mentioned(script):
            return []
        found = []
        try:
            for call, texts in _calls(script, is_bash):
                is_tool = bool(call.words) and _base_name(call.words[0]) in self._names
                if self.is_mentioned(call.wrappers if is_tool else texts):
                    return []
                found += [call] * is_tool
        except _Unsure:
            return []
        return found


def all_calls(script: Sequence[str], *, is_bash: bool) -> list[Call] | None:
    """None unless every command is a plain call."""
    try:
        return [call for call, _ in _calls(script, is_bash) if call.words]
    except _Unsure:
        return None


def without_wrappers(words: list[str]) -> list[str]:
    return words[_program_position(words) :]


def _calls(script: Sequence[str], is_bash: bool) -> Iterator[tuple[Call, list[str]]]:
    """Each with all of its words."""
    for number, line in enumerate(script):
        for command in filter(None, _commands(line, is_bash)):
            texts = [word.text for word in command]
            position = _program_position(texts)
            rest = texts[position:]
            if rest and _OPAQUE_PROGRAM.search(rest[0]):
                raise _Unsure
            words = rest[:1] + [w for before, w in zip(rest, rest[1:]) if ">" not in (before, w)]
            column = command[position].column if rest else 0
            yield Call(number, column, words, texts[:position]), texts


def _commands(line: str, is_bash: bool) -> Iterator[list[_Word]]:
    prefix = LIT_PREFIX.match(line)
    command: list[_Word] = []
    for token in _TOKEN.finditer(line, prefix.end() if prefix else 0):
        kind = token.lastgroup
        if kind == "other":  # A background job, a here-document, a line break or an open quote.
            raise _Unsure
        if kind == "separator":
            yield command
            command = []
        elif kind == "word":
            command.append(_Word(token.start(kind), _unquoted(token[kind], is_bash)))
        else:
            command.append(_Word(token.start(), ">"))
    yield command


def _unquoted(word: str, is_bash: bool) -> str:
    if is_bash and _BASH_SYNTAX.search(_INERT.sub("\0", word)):
        raise _Unsure
    text = shlex.split(word)[0] if re.search(r"""['"\\]""", word) else word
    if _REACHES_THE_SHIM.match(text):
        raise _Unsure
    return text


def _program_position(words: list[str]) -> int:
    """Steps over `not`, `not --crash`, `!`, `env`, `env -u NAME` and assignments."""
    position, wrapper = 0, ""
    while position < len(words):
        word = words[position]
        if _base_name(word) in ("not", "env", "!"):
            wrapper = _base_name(word)
        elif (wrapper, word) == ("env", "-u"):
            position += 1
        elif (wrapper, word) != ("not", "--crash") and not _ASSIGNMENT.match(word):
            break
        position += 1
    return position


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]
