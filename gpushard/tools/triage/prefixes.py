"""Peels off what stands in front of a line, as learnt from the log's own anchors."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from gpushard.tools.triage.anchors import ANCHOR, QUOTATION
from gpushard.tools.triage.speakers import Speakers

_LINES_AHEAD = 2000
_LONGEST_PREFIX = 400
_MOST_SHAPES = 32
_MOST_FORMS = 4096

_CLOCK = r"\d\d:\d\d:\d\d"
_TAG = r"\[(GPU \d{1,4}|gpushard|run_e2e_multigpu)\] "
_OUTPUT = r"# \|(?: |$)|(?<!\S)\+{1,4} "  # What lit's shell quotes, and what bash traces.
# These may be on any one line, so no other line can teach them.
_MARKS = re.compile(
    rf"(?:[>\s]|{_TAG}|{_OUTPUT}|##\[[a-z]{{1,10}}\]"
    rf"|\[?(?:[\d-]{{10}}[T ])?{_CLOCK}[\d.,:+Z-]*(?:\]| |$)){{0,200}}"
)
_FIND_CLOCK = re.compile(rf"(?<!\d){_CLOCK}")
_FIND_TAGS = re.compile(_TAG)
_FIND_OUTPUT = re.compile(_OUTPUT)
_MARKDOWN_LINK = re.compile(r"\[([^\[\]]{1,80})\]\([^()\s]{1,400}\)")

_BRACKETS = r"\[[^\[\]]*\]"
_NUMBER = r"\d+(?:[.,/-]\d+)*(?!\d)"
_WORD = r"\w+(?:[.@/-]+\w+)*(?!\w)"
_TOKEN = re.compile(rf"({_BRACKETS})|({_NUMBER})(?![.@/-]*\w)|({_WORD})|\S")
_ZEROED = str.maketrans("123456789", "0" * 9)


class LogLine(NamedTuple):
    number: int
    prefixes: str
    text: str
    tags: tuple[str, ...]
    is_indented: bool

    @property
    def clock(self) -> str | None:
        """The time of day, as HH:MM:SS."""
        clock = _FIND_CLOCK.search(self.prefixes)
        return clock[0] if clock else None

    @property
    def depth(self) -> int:
        """How many times the line is marked as a command's trace or output."""
        return len(_FIND_OUTPUT.findall(self.prefixes))


def without_prefixes(lines: Iterable[tuple[int, str]]) -> Iterator[LogLine]:
    prefixes, speakers, remaining = _Prefixes(), Speakers(), iter(lines)
    while batch := list(islice(remaining, _LINES_AHEAD)):
        texts = [_without_links(raw).rstrip() for _, raw in batch]
        anchors = list(map(prefixes.anchor_in, texts))
        prefixes.learn(list(filter(None, anchors)))
        found = list(map(prefixes.prefix_of, texts, anchors))
        speakers.learn(found, anchors)
        for (number, _), text, prefix in zip(batch, texts, found, strict=True):
            marks = _MARKS.match(text, len(prefix))
            end = marks.end() if marks else len(prefix)
            tags = (*speakers.of(prefix), *_FIND_TAGS.findall(text, 0, end))
            is_indented = text.endswith("   ", len(prefix), end)
            yield LogLine(number, text[:end], text[end:], tags, is_indented)


class _Prefixes:
    """A prefix's *form* is its text with the digits zeroed. Its *shape* lets the words vary too."""

    def __init__(self) -> None:
        self._shapes: dict[re.Pattern[str], None] = {}
        self._gaps: dict[str, int] = {}
        """For each form, the blanks that follow it on a line that is not indented."""
        self._latest: str | None = None
        """The form before the latest anchor."""
        self._column = 0

    def anchor_in(self, text: str) -> re.Match[str] | None:
        # Most lines have the form of the one before, and a search is slow.
        if self._column and _form(text[: self._column]) in self._gaps:
            anchor = ANCHOR.match(text, self._column)
            if anchor and text[self._column - 1] == " ":
                return anchor
        anchor = ANCHOR.search(text)
        if not anchor or anchor.start() > _LONGEST_PREFIX:
            return None
        self._column = anchor.start()
        return None if QUOTATION.search(text, 0, anchor.start()) else anchor

    def learn(self, anchors: list[re.Match[str]]) -> None:
        """A lone anchor may be in mid-line, so it teaches only what no other contradicts."""
        starts = [anchor.string[: anchor.start()].translate(_ZEROED) for anchor in anchors]
        counts = Counter(_shape(start) for start in starts if start.strip())
        self._shapes |= {shape: None for shape, count in counts.most_common() if count > 1}
        may_be_bare = counts.total() < len(starts)
        if len(self._gaps) > _MOST_FORMS:
            self._gaps.clear()
        common = list(self._shapes)
        for start in filter(str.strip, dict.fromkeys(starts)):
            rests = (start[match.end() :] for shape in common if (match := shape.match(start)))
            adds_words = min((any(map(str.isalnum, rest)) for rest in rests), default=may_be_bare)
            if _shape(start) in common or not adds_words:
                self._shapes[_shape(start)] = self._shapes.pop(_shape(start), None)
                form, gap = _form(start), len(start) - len(start.rstrip())
                self._gaps[form] = min(gap, self._gaps.get(form, gap))
        self._shapes = dict.fromkeys(list(self._shapes)[-_MOST_SHAPES:])
        if self._latest is None and starts:
            self._latest = _form(starts[0])

    def prefix_of(self, text: str, anchor: re.Match[str] | None) -> str:
        form = _form(text[: anchor.start()]) if anchor else None
        if form is not None and (not form or form in self._gaps):
            self._latest, end = form, len(form)
        else:
            end = self._end_by_likeness(text)
        if not end:
            return ""
        gap = self._gaps.get(_form(text[:end]), self._gaps.get(self._latest or "", 1))
        return text[: end + gap - len(text[end : end + gap].lstrip())]

    def _end_by_likeness(self, text: str) -> int:
        ends = [match.end() for shape in self._shapes if (match := shape.match(text))]
        if known := [end for end in ends if _form(text[:end]) in self._gaps]:
            return max(known)
        # Where lines have no prefix, or it is one bare word, a shape would take their first words.
        latest = self._latest or ""
        if latest not in self._gaps or (latest.isalpha() and len(self._gaps) == 1):
            return 0
        # Of stacked prefixes, the line may have only the outer ones.
        start, blanks = _form(text[: len(latest)]), re.finditer(r"\s+", latest)
        outer = (blank.start() for blank in blanks if start.startswith(latest[: blank.end()]))
        return max(ends or outer, default=0)


def _form(prefix: str) -> str:
    return prefix.translate(_ZEROED).rstrip()


@lru_cache(maxsize=256)
def _shape(prefix: str) -> re.Pattern[str]:
    parts: list[str] = []
    for token in _TOKEN.finditer(prefix):
        part = (re.escape(token[0]), _BRACKETS, _NUMBER, _WORD)[token.lastindex or 0]
        if not token.lastindex and parts[-1:] == [_WORD] and token[0] != ":":
            # Up to a sign that ends it, a name may have any number of words.
            while parts[-1:] == [_WORD]:
                parts.pop()
            parts.append(rf"{_WORD}(?:\s+{_WORD}){{0,12}}")
        parts.append(part)
    return re.compile("".join(rf"\s*{part}" for part in parts))


def _without_links(raw: str) -> str:
    return _MARKDOWN_LINK.sub(r"\1", raw) if "](" in raw else raw
