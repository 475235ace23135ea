"""The incidents, and the tests that ran more than once, which no page of Jenkins would show."""

from collections.abc import Sequence

from gpushard.reports.files.attempt_logs import attempt_path, void_cause
from gpushard.reports.files.incident_account import ALSO_RUNNING, Line, account, place
from gpushard.reports.html.markup import Content, Html, command, line, more, section, table, tag
from gpushard.reports.outcomes import Outcome, name_of
from gpushard.reports.repro_line import repro_line
from gpushard.reports.wording import clock, counted
from gpushard.store.run_log import Incident, RunLog

_INCIDENTS = 25
_LINES_A_HEADING = 16
_RERUNS = 100


def incidents(log: RunLog) -> Html | None:
    if not log.incidents:
        return None
    return section(
        "incidents",
        f"Incidents ({len(log.incidents):,})",
        (_card(log, incident) for incident in log.incidents[:_INCIDENTS]),
        more(len(log.incidents) - _INCIDENTS, "incidents.txt"),
    )


def _card(log: RunLog, incident: Incident) -> Html:
    when = clock(incident.start, incident.opened)
    heading = tag(
        "summary",
        tag("span", incident.kind.value, class_="badge infrastructure"),
        tag("span", line(f"Incident {incident.id} on {place(incident)}"), class_="name"),
        tag("span", f"{when} · blame {incident.blame.value}", class_="facts"),
    )
    rows = [
        (tag("dt", title), tag("dd", _lines(lines, is_folded=title == ALSO_RUNNING)))
        for title, lines in account(log, incident).items()
    ]
    if 0 < len(incident.suspects) <= _LINES_A_HEADING:
        again = command(repro_line(log, list(incident.suspects)))
        rows.append((tag("dt", "To run the suspects"), tag("dd", again)))
    return tag(
        "details",
        heading,
        tag("dl", rows),
        class_="card",
        id=f"incident-{incident.id}",
        open="" if incident.id <= 2 else None,
    )


def _lines(lines: Sequence[Line], *, is_folded: bool) -> Content:
    shown = (
        tag("div", line(text), (" ", tag("a", "output", href=path)) if path else None)
        for text, path in lines[:_LINES_A_HEADING]
    )
    content = shown, more(len(lines) - _LINES_A_HEADING, "incidents.txt")
    if is_folded:
        return tag("details", tag("summary", counted(len(lines), "attempt")), content)
    return content


def reruns(log: RunLog, outcomes: Sequence[Outcome]) -> Html | None:
    voided = log.void_attempts()
    retried = [outcome for outcome in outcomes if outcome.code == "FLAKYPASS"]
    total = len(voided) + len(retried)
    if not total:
        return None
    rows: list[Sequence[Content]] = [
        (line(name_of(log, outcome)), "lit tried it again (ALLOW_RETRIES)", outcome.code)
        for outcome in retried[:_RERUNS]
    ]
    for attempt in voided[: _RERUNS - len(rows)]:
        final = log.finals.get(attempt.test)
        why = tag("a", line(void_cause(attempt)), href=attempt_path(log, attempt))
        rows.append((line(log.name(attempt.test)), why, final.code if final else "no result"))
    listing = table(("Test", "Why", "In the end"), rows, "reruns")
    heading = tag("summary", "Attempts that did not count, and what became of each test")
    card = tag("details", heading, listing, more(total - len(rows), "junit.xml"), class_="card")
    return section("reruns", f"Reruns ({total:,})", card)
