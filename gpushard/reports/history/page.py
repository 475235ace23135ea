"""The answers as a page in the style of report.html, with a strip of runs for each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpushard.model.decisions import Blame
from gpushard.model.past import ABSENT, FAILED, PASSED, RETRIED, UNSUPPORTED, PastRun
from gpushard.model.trends import CardTrend, RepeatedSuspect, SlowerTest, Track, Trends
from gpushard.reports.history.entries import Finding, Section, entry, overview, sections
from gpushard.reports.html.markup import Html, command, document, line, section, tag
from gpushard.reports.wording import counted, date, duration

STYLE_SHEET_NAME = "gpushard-history.css"

_ENTRIES = 64
_RUNS = 100
_LEAST_RUNS_WIDE = 25
_HEIGHT = 26
_VERDICTS = {
    PASSED: ("passed", "passed"),
    FAILED: ("failed", "failed"),
    RETRIED: ("void", "passed when lit tried again"),
    UNSUPPORTED: ("outage", "unsupported"),
    ABSENT: ("outage", "not run"),
}
_LEGEND = {
    "passed": "passed, or no incident",
    "failed": "failed, or quarantined",
    "void": "an incident, or a retry",
    "outage": "not run",
}


class _Cell(NamedTuple):
    run: PastRun
    style: str
    words: str
    height: float = 1.0


def page(trends: Trends, left_out: Sequence[str]) -> Html:
    parts = sections(trends)
    accused = {part.key: sum(map(_is_accused, part.findings)) for part in parts}
    tiles = (
        tag(
            "a",
            tag("b", f"{count:,}"),
            tag("span", "shaky cards" if key == "cards" else key),
            class_="tile failed" if count else "tile",
            href=f"#{key}",
        )
        for key, count in accused.items()
    )
    header = tag(
        "header",
        tag("p", "gpushard", class_="note"),
        tag("h1", "History"),
        tag("p", f"{overview(trends)}." if trends.runs else "No run is on record.", class_="lead"),
        (tag("p", line(f"Left out: {why}"), class_="note") for why in left_out[:_ENTRIES]),
        tag("div", tiles, class_="tiles"),
        tag(
            "p",
            tag("span", f"Each strip has up to {_RUNS} runs, the oldest on the left."),
            (tag("span", tag("i", class_=style), words) for style, words in _LEGEND.items()),
            class_="legend",
        ),
        class_="infrastructure" if any(accused.values()) else "passed",
    )
    sections_ = (_section(part, trends.runs) for part in parts)
    return document("History: gpushard", STYLE_SHEET_NAME, header, sections_)


def _is_accused(finding: Finding) -> bool:
    return not isinstance(finding, CardTrend) or finding.is_shaky


def _section(part: Section, runs: Sequence[PastRun]) -> Html:
    count = len(part.findings)
    notes = ["None."] * (not count) + [line(part.note or "")] * bool(part.note)
    notes += [f"{count - _ENTRIES:,} more: gpushard history --json lists them."] * (
        count > _ENTRIES
    )
    return section(
        part.key,
        f"{part.title} ({count:,})",
        (_card(finding, runs) for finding in part.findings[:_ENTRIES]),
        (tag("p", note, class_="note") for note in notes),
    )


def _card(finding: Finding, runs: Sequence[PastRun]) -> Html:
    name, evidence, to_paste = entry(finding)
    is_shaky = isinstance(finding, CardTrend) and finding.is_shaky
    badge = tag("span", "shaky", class_="badge failed") if is_shaky else None
    return tag(
        "div",
        tag("div", badge, tag("span", line(name), class_="name")),
        _strip(list(_cells(finding, runs))[-_RUNS:]),
        tag("p", line(evidence[0])),
        (tag("div", line(text), class_="note") for text in evidence[1:]),
        command(to_paste) if to_paste else None,
        class_="card finding",
    )


def _strip(cells: Sequence[_Cell]) -> Html:
    width = 100 / max(len(cells), _LEAST_RUNS_WIDE)
    bars = (
        tag(
            "rect",
            tag("title", line(f"{date(run.name.began)} {(run.name.commit or '')[:12]}: {words}")),
            class_=style,
            x=f"{number * width:.2f}%",
            width=f"{0.85 * width:.2f}%",
            y=f"{_HEIGHT * (1 - height):.1f}",
            height=f"{_HEIGHT * height:.1f}",
        )
        for number, (run, style, words, height) in enumerate(cells)
    )
    return tag("svg", bars, class_="strip", width="100%", height=_HEIGHT)


def _cells(finding: Finding, runs: Sequence[PastRun]) -> Iterator[_Cell]:
    if isinstance(finding, SlowerTest):
        return _duration_cells(finding)
    if not isinstance(finding, RepeatedSuspect | CardTrend):
        return _verdict_cells(finding.track)
    if isinstance(finding, CardTrend):
        return _incident_cells(finding, finding.runs)
    return _incident_cells(finding, [run for run in runs if finding.test.suite in run.sizes])


def _verdict_cells(track: Track) -> Iterator[_Cell]:
    for run, verdict in zip(track.runs, track.verdicts, strict=True):
        yield _Cell(run, *_VERDICTS.get(verdict, _VERDICTS[ABSENT]))


def _duration_cells(slower: SlowerTest) -> Iterator[_Cell]:
    longest = max(slower.track.seconds[-_RUNS:]) or 1.0
    for cell, seconds in zip(_verdict_cells(slower.track), slower.track.seconds, strict=True):
        yield cell._replace(words=duration(seconds), height=seconds / longest) if seconds else cell


def _incident_cells(
    finding: RepeatedSuspect | CardTrend, runs: Sequence[PastRun]
) -> Iterator[_Cell]:
    for run in runs[-_RUNS:]:
        its = [incident for other, incident in finding.incidents if other is run]
        if any(incident.blame is Blame.GPU for incident in its):
            yield _Cell(run, "failed", "quarantined")
        else:
            yield _Cell(run, "void" if its else "passed", counted(len(its), "incident"))
