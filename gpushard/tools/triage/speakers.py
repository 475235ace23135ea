"""Tells programs that share a console apart, by the words in which their prefixes differ."""

import re
from collections.abc import Sequence
from itertools import groupby

from gpushard.tools.triage.anchors import ONCE_A_RUN

_MOST_WORDS = 4096
_WORDS = re.compile(r"\w+(?:[.@/+-]+\w+)*")
# Times, levels and streams vary within one program. A shard's tag is read by itself.
_SAYS_NOTHING = re.compile(
    r"[\d-]*T?\d\d:\d\d[\d:.,]*Z?|(?<![\w.])\d+\.\d+m?s?(?![\w.])|(?<=\d)[OE]\b|\[GPU \d+\]"
    r"|\b(?:(?i:(?:std)?(?:out|err)|debug|info|notice|warn(?:ing)?|error)|[EFIOPW])\b"
)


class Speaker(str):
    """A tag that is known to name a program of its own."""


class Speakers:
    def __init__(self) -> None:
        self._names: set[str] = set()
        self._judged: set[str] = set()
        """A word's lines keep their run, whatever starts later."""
        self._shared: dict[object, set[str]] = {}
        """For each kind of anchor, at each depth of lit's quoting."""

    def learn(self, prefixes: Sequence[str], anchors: Sequence[re.Match[str] | None]) -> None:
        """A name is on some runs' first or last lines only. Unlike a counter, it comes back."""
        ends = [
            ((anchor.lastgroup, prefix.count("# |")), set(_words(prefix)))
            for prefix, anchor in zip(prefixes, anchors, strict=True)
            if anchor and anchor.lastgroup in ONCE_A_RUN
        ]
        for kind, words in ends:
            self._shared[kind] = self._shared.get(kind, words) & words
        own = {word for kind, words in ends for word in words - self._shared[kind]} - self._judged
        if own and len(self._judged) < _MOST_WORDS:
            lines = [set(_words(prefix)) for prefix in prefixes]
            self._names.update(word for word in own if _comes_back(word, lines))
        if len(self._judged) < _MOST_WORDS:
            self._judged.update(*(words for _, words in ends))

    def of(self, prefix: str) -> tuple[Speaker, ...]:
        if not self._names:
            return ()
        names = dict.fromkeys(word for word in _words(prefix) if word in self._names)
        return (Speaker(" ".join(names)),) if names else ()


def _words(prefix: str) -> list[str]:
    return _WORDS.findall(_SAYS_NOTHING.sub(" ", prefix))


def _comes_back(word: str, lines: Sequence[set[str]]) -> bool:
    # Lines with no prefix interrupt anything.
    spells = sum(has_it for has_it, _ in groupby(word in words for words in lines if words))
    return spells > (2 if word.isdigit() else 1)  # Two counters may reach the same number.
