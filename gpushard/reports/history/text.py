"""The answers for a terminal or a log. A line to paste is never wrapped."""

from collections.abc import Iterator

from gpushard.model.trends import Trends
from gpushard.reports.history.entries import entry, overview, sections
from gpushard.reports.wording import printable_line

_ENTRIES = 20


def as_text(trends: Trends) -> str:
    return "\n".join(map(printable_line, _lines(trends)))


def _lines(trends: Trends) -> Iterator[str]:
    if not trends.runs:
        yield "No run is on record here. Name run directories or zips, or set GPUSHARD_STATE_DIR."
        return
    yield overview(trends)
    for section in sections(trends):
        count = len(section.findings)
        yield ""
        yield f"{section.title} ({count:,})" if count else f"{section.title}: none"
        for name, evidence, command in map(entry, section.findings[:_ENTRIES]):
            yield f"  {name}"
            yield from (f"    {line}" for line in evidence)
            if command:
                yield f"      {command}"
        if count > _ENTRIES:
            yield f"  {count - _ENTRIES:,} more; --json lists them all"
        if section.note:
            yield f"  {section.note}"
