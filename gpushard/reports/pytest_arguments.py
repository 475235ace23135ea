"""Reads the pytest command line that a run recorded, without pytest to say what takes a value."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_FLAGS = """exitfirst strict strict-config strict-markers runxfail lf last-failed ff failed-first nf
    new-first cache-clear sw stepwise verbose quiet no-header no-summary no-fold-skipped showlocals
    no-showlocals full-trace disable-warnings disable-pytest-warnings pyargs noconftest xfail-tb
    keep-duplicates continue-on-collection-errors doctest-modules doctest-continue-on-failure
    doctest-ignore-import-errors setup-show setup-only no-cov no-cov-on-fail cov-append cov-branch
    disable-plugin-autoload hypothesis-show-statistics force-short-summary"""
_LONG_FLAGS = {f"--{name}" for name in _FLAGS.split()}
_SHORT_FLAGS = re.compile(r"-[vqxsl]*")
_OF_THE_RUN = """k m n x lf last-failed ff failed-first nf new-first sw stepwise exitfirst maxfail
    deselect pyargs junitxml junit-xml html report-log numprocesses dist cache-clear basetemp"""
_SELECTING = {"-" * min(len(name), 2) + name for name in _OF_THE_RUN.split()}


class PytestOption(NamedTuple):
    name: str
    """Empty for a path or a node id."""
    words: list[str]

    @property
    def is_of_the_run(self) -> bool:
        """It would drop a case, or overwrite one of the run's reports."""
        return self.name in _SELECTING or self.name.startswith(("--cov", "--no-cov"))


def options_of(arguments: Iterable[str]) -> Iterator[PytestOption]:
    """An unknown option takes the next word, unless that looks like an option or like tests."""
    words = list(arguments)[::-1]
    while words:
        word = words.pop()
        if word == "--" or not word.startswith("-"):
            yield PytestOption("", [word] * (word != "--"))
            continue
        is_long = word.startswith("--")
        name = word.partition("=")[0] if is_long else word[:2]
        is_whole = word != name or name in _LONG_FLAGS or _SHORT_FLAGS.fullmatch(word)
        following = words[-1] if words and not is_whole else "-"
        is_tests = (
            is_long and name not in _TAKE_A_PATH and re.search(r"\.py\b|::|/$|^tests?$", following)
        )
        yield PytestOption(
            name, [word] if following.startswith("-") or is_tests else [word, words.pop()]
        )


_TAKE_A_PATH = ("--ignore", "--ignore-glob", "--deselect", "--rootdir", "--confcutdir", "--cov")
