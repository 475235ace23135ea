"""Tests that were running at more unexplained incidents than chance allows.

Two accounts of a test's incidents are weighed. In one, cards fault at their own rates and the test
happened to be there. In the other, it also hangs in some share of its runs. The likeliest test
takes its incidents, so that its neighbours in the queue are left with none, and so on.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb, exp, log
from typing import NamedTuple

from gpushard.model.decisions import Blame
from gpushard.model.past import PastIncident, PastRun, TestName
from gpushard.model.trends import RepeatedSuspect

_HANG_RATES = [2.0**-power for power in range(1, 9)]
"""The shares of its runs in which a rare hanger may hang. Each is taken as equally likely."""
_RUNS_PER_FAULT = 50
"""What sound hardware is assumed to do, until the runs themselves outweigh it."""
_LEAST_ODDS = 2.0
_MOST_CHANCE = 0.2
_ODDS_OF_A_TIE = 0.1
_MOST_NAMED = 50


class _Presence(NamedTuple):
    run: PastRun
    incident: PastIncident
    chance: float


class _Background:
    """The runs of one suite, and the incidents in them that no test has taken yet."""

    def __init__(self, suite: str, runs: Sequence[PastRun]) -> None:
        runs = [run for run in runs if suite in run.sizes]
        self.tests = max(1, *(sum(run.sizes.values()) for run in runs))
        sizes = [run.sizes[suite] for run in runs]
        self.whole_runs = max(1.0, sum(sizes) / max(1, *sizes))
        self.open = {id(i): i for run in runs for i in run.incidents if _is_unexplained(i)}
        self.incidents = len(self.open)
        seconds: dict[str | None, float] = defaultdict(float)
        for card in (card for run in runs for card in run.cards):
            seconds[card.id] += card.seconds
        total = sum(seconds.values())
        self.shares = {card: each / total for card, each in seconds.items() if each}


def repeated_suspects(
    runs: Sequence[PastRun],
) -> tuple[list[RepeatedSuspect], list[RepeatedSuspect]]:
    """Those beyond chance, and those that neither they nor anything but chance explains."""
    presences: dict[TestName, list[_Presence]] = defaultdict(list)
    for run in runs:
        for incident in filter(_is_unexplained, run.incidents):
            for suspect in incident.suspects:
                presences[suspect.test].append(_Presence(run, incident, suspect.chance))
    left = {test: found for test, found in presences.items() if len(found) > 1}
    backgrounds = {suite: _Background(suite, runs) for suite in {test.suite for test in left}}

    def finding(test: TestName, ties: Sequence[TestName] = ()) -> RepeatedSuspect:
        found, total = presences[test], backgrounds[test.suite].incidents
        expected = total * sum(one.chance for one in found) / len(found)
        beside = [other for other in ties if other != test]
        return RepeatedSuspect(test, [one[:2] for one in found], total, expected, beside)

    named: list[RepeatedSuspect] = []
    while True:
        odds = _log_odds_of_each(left, backgrounds)
        ranked = sorted(left, key=lambda test: (-odds[test], test))
        likely = (test for test in ranked if odds[test] >= log(_LEAST_ODDS))
        best = next((t for t in likely if _is_unlikely(left[t], backgrounds[t.suite])), None)
        if best is None or len(named) >= _MOST_NAMED:
            return named, list(map(finding, ranked))
        taken = {id(one.incident) for one in left[best]}
        ties = [
            test
            for test in ranked
            if odds[test] - odds[best] >= log(_ODDS_OF_A_TIE)
            and {id(one.incident) for one in left[test]} == taken
        ]
        named += [finding(test, ties) for test in ties]
        rest = {t: [one for one in left[t] if id(one.incident) not in taken] for t in left}
        left = {test: found for test, found in rest.items() if len(found) > 1}
        for background in backgrounds.values():
            background.open = {key: i for key, i in background.open.items() if key not in taken}


def _is_unexplained(incident: PastIncident) -> bool:
    return incident.blame is Blame.UNKNOWN and bool(incident.suspects)


def _log_odds_of_each(
    left: dict[TestName, list[_Presence]], backgrounds: dict[str, _Background]
) -> dict[TestName, float]:
    by_card = {s: Counter(i.card for i in each.open.values()) for s, each in backgrounds.items()}
    return {t: _log_odds(left[t], backgrounds[t.suite], by_card[t.suite]) for t in left}


def _log_odds(
    found: Sequence[_Presence], background: _Background, by_card: Counter[str | None]
) -> float:
    """That it hangs. Before any evidence, one test of a run is taken to."""
    total = len(background.open)
    by_chance = []
    # Each incident that chance brings makes the next one less of a surprise.
    for count, one in enumerate(found, start=total - len(found) + 1):
        rate, card = count / (background.whole_runs + _RUNS_PER_FAULT), one.incident.card
        if card in background.shares:  # A long test may get the same shaky card every night.
            rate *= by_card[card] / ((total - 1) * background.shares[card] + 1)
        by_chance.append(rate * one.chance)
    likelihoods = [
        sum(log(1 + hangs / rate) for rate in by_chance) - hangs * background.whole_runs
        for hangs in _HANG_RATES
    ]
    most = max(likelihoods)
    mean = sum(exp(each - most) for each in likelihoods) / len(likelihoods)
    return most + log(mean) - log(background.tests)


def _is_unlikely(found: Sequence[_Presence], background: _Background) -> bool:
    """However many incidents there are, a test that is always running is not why."""
    ways = comb(len(background.open), len(found))
    return log(ways) + sum(log(one.chance) for one in found) <= log(_MOST_CHANCE)
