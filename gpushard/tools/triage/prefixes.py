"""Peels off what CI systems, drivers and pasting put in front of a line. Prefixes stack."""

import re
from typing import NamedTuple

_CLOCK = r"\d\d:\d\d:\d\d"
_STAMP = rf"(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_TAG = rf"\[(?=[A-Za-z])(?!drm\]|gw\d+\]|[^\]]{{0,40}}{_CLOCK})([^\]]{{1,60}})\] "
_OUTPUT = r"# \|(?: |$)|\+{1,4} "
_PREFIX = "|".join(
    (
        rf"\[{_STAMP}\]|{_STAMP}(?: |$)",  # Jenkins; GitHub Actions
        _TAG,  # a shard, a parallel branch, or the driver itself
        _OUTPUT,  # what lit's internal shell quotes, and what bash traces
        r"\d{1,6}: ",  # ctest
        r"[>\s]",  # quoted in a comment; indented
        r"##\[[a-z]{1,10}\]",  # GitHub Actions
    )
)
# `gh run view --log` opens each line with its job and step.
_PREFIXES = re.compile(rf"(?:[^\t]{{1,200}}\t[^\t]{{1,200}}\t(?=\d{{4}}-))?(?:{_PREFIX}){{0,200}}")
_FIND_CLOCK = re.compile(rf"(?<!\d){_CLOCK}")
_FIND_TAGS = re.compile(_TAG)
_FIND_OUTPUT = re.compile(_OUTPUT)
_MARKDOWN_LINK = re.compile(r"\[([^\[\]]{1,80})\]\([^()\s]{1,400}\)")


class LogLine(NamedTuple):
    number: int
    prefixes: str
    text: str
    tags: tuple[str, ...]

    @property
    def clock(self) -> str | None:
        """The time of day, as HH:MM:SS."""
        clock = _FIND_CLOCK.search(self.prefixes)
        return clock[0] if clock else None

    @property
    def depth(self) -> int:
        """How many times the line is marked as a command's trace or output."""
        return len(_FIND_OUTPUT.findall(self.prefixes))


def split_prefixes(number: int, raw: str) -> LogLine:
    if "](" in raw:
        raw = _MARKDOWN_LINK.sub(r"\1", raw)
    prefixes = _PREFIXES.match(raw)
    end = prefixes.end() if prefixes else 0
    tags = tuple(_FIND_TAGS.findall(raw, 0, end))
    return LogLine(number, raw[:end], raw[end:].rstrip(), tags)
