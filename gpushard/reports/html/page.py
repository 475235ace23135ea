"""The page, in the order that a reader needs it: verdict, failures, incidents, time, provenance."""

import heapq
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpushard.model.decisions import StopReason, Verdict
from gpushard.reports.files.summary import provenance
from gpushard.reports.html.failures import failures
from gpushard.reports.html.incidents import incidents, reruns
from gpushard.reports.html.markup import Content, Html, document, line, more, section, table, tag
from gpushard.reports.html.timeline import legend, timeline
from gpushard.reports.outcomes import Outcome, name_of, testing_seconds, verdict
from gpushard.reports.timing.time_spent import TimeSpent
from gpushard.reports.wording import clock, counted, duration
from gpushard.store.run_log import RunLog, Start

STYLE_SHEET = Path(__file__).with_name("report.css")

_SLOWEST = 15
_NOT_RUN_NAMED = 100
_TIMELINES = 5
_FILES = ("summary.json", "results.json", "junit.xml", "incidents.txt", "quarantined-tests.txt")
_DATE = "%Y-%m-%d %H:%M:%S UTC"
_TITLES = {
    Verdict.PASSED: "Passed",
    Verdict.FAILED: "Failed",
    Verdict.INFRASTRUCTURE: "Infrastructure failure",
    Verdict.INTERRUPTED: "Interrupted",
}
_STOPS = {
    StopReason.MAX_FAILURES: "The run stopped at its limit of failures.",
    StopReason.MAX_TIME: "The run stopped when --max-time ran out.",
    StopReason.SIGNAL: "A signal stopped the run.",
    StopReason.NO_GPU_LEFT: "No GPU was left to run tests.",
    StopReason.MAX_INCIDENTS: "More incidents went unexplained than --max-incidents allows.",
}
_STOPS_WITH_A_CAUSE = (StopReason.NO_GPU_LEFT, StopReason.MAX_INCIDENTS, StopReason.HALTED)


def page(log: RunLog, outcomes: Sequence[Outcome], spent: TimeSpent | None) -> Html:
    title = _TITLES[verdict(log)]
    return document(
        f"{title}: gpushard report",
        STYLE_SHEET.name,
        _header(log, outcomes, title),
        failures(log, outcomes),
        incidents(log),
        reruns(log, outcomes),
        _not_run(log),
        _time(log, spent),
        _slowest(log, outcomes),
        _provenance(log),
    )


def _header(log: RunLog, outcomes: Sequence[Outcome], title: str) -> Html:
    start, stopped = log.starts[-1], log.stopped
    facts = ["gpushard", clock(start, 0, _DATE), start.record.host]
    architectures = Counter(gpu.arch for node in start.nodes.values() for gpu in node.gpus)
    facts += [counted(count, f"{arch} GPU") for arch, count in architectures.items()] or ["no GPU"]
    if log.plan and log.plan.commit:
        facts.append(f"commit {log.plan.commit[:12]}")
    if partition := start.record.settings.partition:
        facts.append(f"part {partition[0]} of {partition[1]}")
    cause = stopped.cause if stopped and stopped.reason in _STOPS_WITH_A_CAUSE else None
    exit_code = tag("span", f"exit {stopped.exit_code}", class_="exit") if stopped else None
    return tag(
        "header",
        tag("p", line(" · ".join(facts)), class_="note"),
        tag("h1", title, exit_code),
        tag("p", " ".join(_sentences(log, outcomes)), class_="lead"),
        tag("pre", cause[:4000], class_="output") if cause else None,
        tag("div", _tiles(log, outcomes), class_="tiles") if log.plan else None,
        class_=verdict(log).value,
    )


def _sentences(log: RunLog, outcomes: Sequence[Outcome]) -> Iterator[str]:
    failed, left = sum(outcome.failed for outcome in outcomes), len(log.unfinished())
    if log.plan is None:
        yield "The run ended before any test started."
    elif failed:
        yield f"{failed:,} of {counted(len(outcomes), 'finished test')} failed."
    elif outcomes and all(outcome.code == "UNSUPPORTED" for outcome in outcomes):
        yield "Every finished test was unsupported, so nothing was tested."
    else:
        yield f"{counted(len(outcomes), 'test')} finished, and none failed."
    had_too_many = log.stopped is not None and log.stopped.reason is StopReason.MAX_INCIDENTS
    if log.stopped is None:
        yield "gpushard was killed, or was still running when this was written."
    elif (left or had_too_many) and log.stopped.reason in _STOPS:
        yield _STOPS[log.stopped.reason]
    if left:
        yield f"{counted(left, 'test')} did not run; --resume finishes the run."
    elif log.incidents and log.plan and not had_too_many:
        yield f"The run survived {counted(len(log.incidents), 'incident')}."
        if not failed and log.starts[-1].record.settings.policy.fail_on_incident:
            yield "--fail-on-incident makes that a failure."
    if failed and verdict(log) is Verdict.PASSED:
        yield "lit was told to ignore failures."


def _tiles(log: RunLog, outcomes: Sequence[Outcome]) -> Iterator[Html]:
    def tile(figure: str, label: str, style: str = "", anchor: str | None = None) -> Html:
        parts = tag("b", figure), tag("span", line(label))
        return tag("a", parts, class_=f"tile {style}".strip(), href=anchor and f"#{anchor}")

    assert log.plan is not None
    labels = {code: label.lower() for code, label, _ in log.plan.manifest.result_codes}
    counts = Counter((outcome.failed, outcome.code) for outcome in outcomes)
    for (failed, code), count in sorted(counts.items(), key=lambda c: (not c[0][0], -c[1])):
        style = "failed" if failed else "passed" if code == "PASS" else ""
        yield tile(f"{count:,}", labels.get(code, code), style, "failures" if failed else None)
    if left := len(log.unfinished()):
        yield tile(f"{left:,}", "not run", "infrastructure", "not-run")
    if log.plan.skip_count:
        yield tile(f"{log.plan.skip_count:,}", "in the skip file")
    if count := len(log.incidents):
        label = "incident" if count == 1 else "incidents"
        yield tile(f"{count:,}", label, "infrastructure", "incidents")
    yield tile(duration(testing_seconds(log)), "testing time", anchor="time")


def _not_run(log: RunLog) -> Html | None:
    left = log.unfinished()
    if not left:
        return None
    running = {a.test for a in log.starts[-1].attempts.values() if not (a.control or a.voided)}
    first = heapq.nsmallest(_NOT_RUN_NAMED, left, key=lambda test: test not in running)
    names = "\n".join(line(log.name(t)) + " (had started)" * (t in running) for t in first)
    card = tag(
        "details",
        tag("summary", "Selected tests that have no result"),
        tag("pre", names, class_="output"),
        more(len(left) - len(first), "junit.xml"),
        class_="card",
    )
    return section("not-run", f"Not run ({len(left):,})", card)


def _time(log: RunLog, spent: TimeSpent | None) -> Html | None:
    starts = [start for start in log.starts if start.plan and start.attempts][-_TIMELINES:]
    if not starts:
        return None
    charts: list[Content] = []
    for start in starts:
        if len(log.starts) > 1:
            title = f"Start {log.starts.index(start) + 1} of {len(log.starts)}"
            if _is_merged_part(log, start):
                title = "Part {} of {}".format(*start.record.settings.partition or ())
            charts.append(
                tag("h4", line(f"{title}: {start.record.host}, {clock(start, 0, _DATE)}"))
            )
        slot_use = spent.slot_use if spent and spent.start is start else {}
        charts.append(timeline(log, start, slot_use, share=len(starts)))
    card = tag("div", charts, legend(), class_="card chart")
    text = _time_text(log, spent) if spent and not log.unfinished() else None
    return section("time", "Where the time went", text, card)


def _is_merged_part(log: RunLog, start: Start) -> bool:
    return bool(start.record.settings.partition) and not log.starts[-1].record.settings.partition


def _time_text(log: RunLog, spent: TimeSpent) -> Iterator[Html]:
    last = "The slowest part" if _is_merged_part(log, spent.start) else "The last start"
    yield tag(
        "p",
        f"{'Testing' if len(log.starts) == 1 else last} took ",
        f"{duration(spent.seconds)}, which is ",
        tag("b", f"{spent.over_bound:.2f} times the bound"),
        f" of {duration(spent.bound_seconds)} ({spent.bound_cause}).",
        f" Incidents cost {duration(spent.lost_seconds)}." if spent.lost_seconds else None,
    )
    if spent.advice:
        yield tag("p", tag("b", "To go faster: "), line(spent.advice), ".", class_="advice")


def _slowest(log: RunLog, outcomes: Sequence[Outcome]) -> Html | None:
    slowest = heapq.nlargest(_SLOWEST, outcomes, key=lambda outcome: outcome.seconds)
    if not slowest or slowest[0].seconds <= 0:
        return None

    def bar(outcome: Outcome) -> Html:
        width = f"{100 * outcome.seconds / slowest[0].seconds:.1f}%"
        style = "failed" if outcome.failed else "passed"
        return tag("svg", tag("rect", class_=style, width=width, height=8), width="100%", height=8)

    rows = ((line(name_of(log, o)), line(o.code), duration(o.seconds), bar(o)) for o in slowest)
    listing = table(("Test", "Result", "Time", ""), rows, "slowest")
    return section("slowest", "Slowest tests", tag("div", listing, class_="card"))


def _provenance(log: RunLog) -> Html:
    facts, start = provenance(log), log.starts[-1]
    notes = [*(note for node in start.nodes.values() for note in node.notes), *start.warnings]
    rows: dict[str, list[str]] = {
        "Directory": [facts["cwd"]],
        "Commit": [facts["commit"]] if facts["commit"] else [],
        "Versions": [", ".join(f"{name} {number}" for name, number in facts["versions"].items())],
        "Variables": [f"{name}={value}" for name, value in facts["variables"].items()],
        "Machines": [
            f"{node.host}: {counted(node.cpus, 'CPU')} ({node.cpu_model}), "
            f"{node.memory_bytes / 2**30:.0f} GiB, {node.runtime_version or 'no GPU runtime found'}"
            for node in start.nodes.values()
        ],
        "GPUs": [
            f"{node.host} GPU {gpu.index}: {gpu.arch}, {gpu.id}"
            for node in start.nodes.values()
            for gpu in node.gpus
        ],
        "Notes": list(dict.fromkeys(notes))[:50],
    }
    listing = tag(
        "dl",
        (tag("dt", "Command"), tag("dd", tag("code", shlex.join(facts["command"])[:10_000]))),
        (
            (tag("dt", title), tag("dd", (tag("div", line(text)) for text in texts)))
            for title, texts in rows.items()
            if texts
        ),
        (
            tag("dt", "Files"),
            tag("dd", ((tag("a", f, href=f), " ") for f in _FILES), class_="files"),
        ),
    )
    return section("provenance", "Provenance", tag("div", listing, class_="card"))
