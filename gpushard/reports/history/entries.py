"""Each finding in words, with a line to paste. The text and the page both show these."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpushard.model.past import PastRun, TestName
from gpushard.model.records import RunStarted
from gpushard.model.trends import (
    BrokenTest,
    CardTrend,
    FlakyTest,
    RepeatedSuspect,
    RunIncident,
    SlowerTest,
    Trends,
)
from gpushard.reports.repro_line import line_for_names, shell_word
from gpushard.reports.wording import counted, date, duration, run_words
from gpushard.store.journal import FILE_NAME

Finding = RepeatedSuspect | FlakyTest | BrokenTest | SlowerTest | CardTrend

_INCIDENTS_LISTED = 5
_NAMES_LISTED = 8
_ROUNDS = 50


class Entry(NamedTuple):
    name: str
    evidence: list[str]
    command: str | None


class Section(NamedTuple):
    key: str
    title: str
    findings: Sequence[Finding]
    note: str | None = None


def sections(trends: Trends) -> list[Section]:
    note = None
    if count := len(trends.coincidences):
        names = ", ".join(f"{one.test} ({len(one.incidents)})" for one in trends.coincidences[:3])
        note = f"At several incidents, but no more often than chance allows: {names}"
        note += f" and {count - 3} more" * (count > 3)
    return [
        Section("suspects", "Suspects", trends.suspects, note),
        Section("flaky", "Flaky", trends.flaky),
        Section("broken", "Broken", trends.broken),
        Section("slower", "Slower", trends.slower),
        Section("cards", "Cards", trends.cards),
    ]


def overview(trends: Trends) -> str:
    runs = trends.runs
    incidents = counted(sum(len(run.incidents) for run in runs), "incident")
    first, last = date(runs[0].name.began), date(runs[-1].name.began)
    span = first if len(runs) == 1 else f"{first} to {last}"
    older = sum(run.record is None for run in runs)
    return f"{counted(len(runs) - older, 'run')} and {incidents}, {span}" + (
        f"; {older} of the incidents only from the cards' record" * bool(older)
    )


def entry(finding: Finding) -> Entry:
    match finding:
        case RepeatedSuspect():
            command = _again(finding.test, [run for run, _ in finding.incidents], repeats=True)
            return Entry(str(finding.test), list(_suspect_evidence(finding)), command)
        case CardTrend():
            take_out = f"gpushard quarantine add {shell_word(finding.id)}"
            name = f"{finding.id} ({finding.arch} on {finding.host})"
            evidence = list(_card_evidence(finding))
            return Entry(name, evidence, take_out if finding.is_shaky else None)
    track = finding.track
    command = _again(track.test, track.with_result, repeats=isinstance(finding, FlakyTest))
    return Entry(str(track.test), list(_test_evidence(finding)), command)


def _suspect_evidence(suspect: RepeatedSuspect) -> Iterator[str]:
    yield (
        f"a suspect in {len(suspect.incidents)} of {suspect.out_of} unexplained incidents, "
        f"where chance would give {suspect.expected:.2g}"
    )
    if suspect.beside:
        names = ", ".join(map(str, suspect.beside[:_NAMES_LISTED]))
        more = len(suspect.beside) - _NAMES_LISTED
        yield f"nothing yet tells it from {names}" + f" and {more} more" * (more > 0)
    yield from _incident_lines(suspect.incidents, with_card=True)


def _card_evidence(card: CardTrend) -> Iterator[str]:
    timed = sum(run.record is not None for run, _ in card.incidents)
    words = f"{counted(timed, 'incident')} in {_hours(card.hours)} of work"
    if older := len(card.incidents) - timed:
        words = f"{counted(older, 'incident')} in runs that are not on record, and {words}"
    if card.neighbours_hours:
        theirs = counted(card.neighbours_incidents, "incident")
        words += f"; the other {card.arch} cards: {theirs} in {_hours(card.neighbours_hours)}"
        if card.hours and (card.incidents or card.neighbours_incidents):
            expected = card.neighbours_incidents * card.hours / card.neighbours_hours
            words += f", at which rate it would have {expected:.2g}"
    yield words
    if card.quarantines:
        yield f"shaky: quarantined in {counted(card.quarantines, 'run')}"
    elif card.is_shaky:
        yield "shaky: that is more than chance explains"
    yield from _incident_lines(card.incidents if card.is_shaky else [], with_card=False)


def _hours(hours: float) -> str:
    return f"{hours:,.1f} h" if hours >= 1 else duration(hours * 3600)


def _incident_lines(incidents: Sequence[RunIncident], *, with_card: bool) -> Iterator[str]:
    if len(incidents) > _INCIDENTS_LISTED:
        yield f"{len(incidents) - _INCIDENTS_LISTED} earlier, and then:"
    for run, incident in incidents[-_INCIDENTS_LISTED:]:
        card = f" on {incident.card or run.name.host}" * with_card
        commit = f", commit {run.name.commit[:12]}" if run.name.commit else ""
        yield f"{date(incident.at)}: {incident.kind.value}{card}{commit}, {run.name.place}"


def _test_evidence(finding: FlakyTest | BrokenTest | SlowerTest) -> Iterator[str]:
    last = finding.track.with_result[-1]
    where = f" on {last.arch}" if last.arch else " with no GPU"
    match finding:
        case FlakyTest():
            changes = counted(finding.changes, "time")
            yield f"failed in {finding.failures} of {finding.runs} runs{where}, changing {changes}"
            if finding.commits:
                commits = ", ".join(commit[:12] for commit in finding.commits[-_NAMES_LISTED:])
                yield f"both passed and failed at commit {commits}"
        case BrokenTest():
            runs = counted(finding.failures, "run")
            yield f"failing{where} since {run_words(finding.since)}: {runs}, {finding.since.place}"
            passed = finding.last_pass
            yield f"last passed in {run_words(passed)}" if passed else "no pass is on record"
        case SlowerTest():
            before, after = finding.seconds_before, finding.seconds_after
            yield (
                f"{after / before:.1f} times as long, from {duration(before)} to {duration(after)}"
                f"{where} with {counted(last.jobs_per_gpu, 'job')} a GPU"
            )
            yield f"since {run_words(finding.since)}: {counted(finding.runs_after, 'run')}"
            yield f"last fast in {run_words(finding.last_fast)}"


def _again(test: TestName, runs: Sequence[PastRun], *, repeats: bool) -> str | None:
    """`repro` repeats a test best, but needs the run's journal to be still there."""
    kept = next((run for run in reversed(runs) if repeats and _is_still_there(run)), None)
    if kept is not None:
        # Relative where it can be, so that it also works in a CI job's downloaded artifacts.
        place = kept.name.place.removeprefix(os.path.join(os.getcwd(), ""))
        words = "--repeat", str(_ROUNDS), "--", place, str(test)
        return f"gpushard repro {' '.join(map(shell_word, words))}"
    for run in reversed(runs):
        if run.record is not None:
            programs = [str(TestName(r.suite, p)) for r in run.results for p in r.programs]
            line = line_for_names(
                _strict(run.record) if repeats else run.record, [str(test)], programs
            )
            return f"for _ in $(seq {_ROUNDS}); do {line} || break; done" if repeats else line
    return None


def _strict(record: RunStarted) -> RunStarted:
    policy = replace(record.settings.policy, fail_on_incident=True)
    return replace(record, settings=replace(record.settings, policy=policy))


def _is_still_there(run: PastRun) -> bool:
    place = Path(run.name.place)
    return os.path.isfile(place / FILE_NAME) or any(map(os.path.isfile, (place, *place.parents)))
