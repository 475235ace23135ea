"""The failures, each with its output and a line that runs it again, within a budget of size."""

from collections.abc import Iterator, Sequence

from gpushard.reports.html.markup import Html, command, joined, line, more, section, tag
from gpushard.reports.marks import failure_words
from gpushard.reports.outcomes import Outcome, Outputs, name_of
from gpushard.reports.repro_line import repro_line
from gpushard.reports.wording import duration, pool_name
from gpushard.store.run_log import RunLog

_OPEN_AT_FIRST = 3
_IN_FULL = 200
_OUTPUT_END_CHARACTERS = 10_000
_BYTES_IN_FULL = 1_200_000
_BYTES_BY_NAME = 1_200_000


def failures(log: RunLog, outcomes: Sequence[Outcome]) -> Html | None:
    failed = [outcome for outcome in outcomes if outcome.failed]
    if not failed:
        return None
    outputs = Outputs(log)
    cards = (
        _card(log, outcome, outputs.of(outcome), is_open=number < _OPEN_AT_FIRST)
        for number, outcome in enumerate(failed[:_IN_FULL])
    )
    in_full = list(_within(_BYTES_IN_FULL, cards))
    return section(
        "failures", f"Failures ({len(failed):,})", in_full, _by_name(log, failed[len(in_full) :])
    )


def _card(log: RunLog, outcome: Outcome, output: str, *, is_open: bool) -> Html:
    attempt = log.finals[outcome.test].attempt
    cards = ", ".join(pool_name(attempt.start, card) for card in attempt.cards)
    facts = f"{duration(outcome.seconds)} · {cards}"
    if outcome.test in log.convicted and log.guilty_case(outcome.test) in ((), outcome.path):
        facts = f"faults a healthy GPU · {facts}"
    mark = log.failure_marks.get(name_of(log, outcome))
    heading = tag(
        "summary",
        tag("span", line(outcome.code), class_="badge failed"),
        tag("span", mark.standing.value, class_="badge mark") if mark else None,
        tag("span", line(name_of(log, outcome)), class_="name"),
        tag("span", line(facts), class_="facts"),
    )
    return tag(
        "details",
        heading,
        tag("p", line(f"This {failure_words(mark)}."), class_="note") if mark else None,
        tag("pre", _ends(output.strip("\n")) or "(no output)", class_="output"),
        tag("h4", "To run it again"),
        command(repro_line(log, [outcome.test])),
        class_="card failure",
        open="" if is_open else None,
    )


def _ends(output: str) -> str:
    left_out = len(output) - 2 * _OUTPUT_END_CHARACTERS
    if left_out <= 0:
        return output
    gap = f"\n\n[… {left_out:,} more characters are in results.json …]\n\n"
    return output[:_OUTPUT_END_CHARACTERS] + gap + output[-_OUTPUT_END_CHARACTERS:]


def _by_name(log: RunLog, failed: Sequence[Outcome]) -> Html | None:
    if not failed:
        return None
    lines = (joined(line(f"{outcome.code}: {name_of(log, outcome)}") + "\n") for outcome in failed)
    named = list(_within(_BYTES_BY_NAME, lines))
    return tag(
        "details",
        tag("summary", f"{len(failed):,} more failures, whose output is in results.json"),
        tag("pre", named, class_="output"),
        more(len(failed) - len(named), "results.json"),
        class_="card",
    )


def _within(budget_bytes: int, parts: Iterator[Html]) -> Iterator[Html]:
    for part in parts:
        budget_bytes -= len(part.encode())
        if budget_bytes < 0:
            return
        yield part
