"""Tests that were running at more unexplained incidents than chance allows.

Either the cards fault by themselves and a test happened to be there, or it also hangs in some share
of its runs: Bayes' rule gives the odds. The likeliest test takes its incidents, so that its
neighbours in the queue are left with none, and so on.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb, exp, log, log1p, sqrt
from operator import mul
from typing import NamedTuple

from gpushard.core.limits import INCIDENTS_PER_CARD
from gpushard.model.decisions import Blame
from gpushard.model.past import PastIncident, PastRun, TestName
from gpushard.model.trends import RepeatedSuspect

_HANG_RATES = [2.0**-power for power in range(1, 9)]
"""The shares of its runs in which a rare hanger may hang. Their prior weights are their roots."""
_RUNS_PER_FAULT = 50
"""What sound hardware is assumed to do, until the runs themselves outweigh it."""
_LEAST_ODDS = 2.0
_MOST_CHANCE = 0.2
_ODDS_OF_A_TIE = 0.1
_MOST_NAMED = 50
_SHAKY_CARDS_WEIGHED = 3


class _Presence(NamedTuple):
    run: PastRun
    incident: PastIncident
    chance: float


class _Hardware(NamedTuple):
    """One hypothesis about the cards: that this one is shaky, or with None that all are alike."""

    card: str | None
    incidents: int
    log_probability: float


class _Background:
    """The runs of one suite, and the incidents in them that no test has taken yet."""

    def __init__(self, suite: str, runs: Sequence[PastRun]) -> None:
        runs = [run for run in runs if suite in run.sizes]
        self.tests = max(1, *(sum(run.sizes.values()) for run in runs))
        sizes = [run.sizes[suite] for run in runs]
        # A card's record leaves out the quiet runs, of which there is taken to be one a day.
        unrecorded = [run.ended for run in runs if run.record is None] or [0.0]
        days = (max(unrecorded) - min(unrecorded)) / 86_400
        self.whole_runs = max(1.0, sum(sizes) / max(1, *sizes)) + days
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
    """The tests that are named, and the others that were at several of the remaining incidents."""
    presences: dict[TestName, list[_Presence]] = defaultdict(list)
    for run in runs:
        for incident in filter(_is_unexplained, run.incidents):
            # Two suites may have one name, and so may their tests.
            for test, chance in {one.test: one.chance for one in incident.suspects}.items():
                presences[test].append(_Presence(run, incident, chance))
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
    """The log of the odds that each test hangs. The prior odds are 1 in the number of tests."""
    cases = {suite: _hardware_cases(background) for suite, background in backgrounds.items()}
    odds = {}
    for test, found in left.items():
        background = backgrounds[test.suite]
        evidence = (
            case.log_probability + _evidence(_chance_rates(found, background, case), background)
            for case in cases[test.suite]
        )
        odds[test] = _log_sum(list(evidence)) - log(background.tests)
    return odds


def _hardware_cases(background: _Background) -> list[_Hardware]:
    """Weighs whether a card is shaky, since a long test may land on that card every night."""
    total, cards = len(background.open), len(background.shares)
    counts = Counter(i.card for i in background.open.values() if i.card in background.shares)
    weights = {_Hardware(None, 0, 0.0): 0.0}
    for card, count in counts.most_common(_SHAKY_CARDS_WEIGHED if cards > 1 else 0):
        if count >= INCIDENTS_PER_CARD:
            rates = [rate * background.shares[card] for rate in _rates(count, total, background)]
            weights[_Hardware(card, count, 0.0)] = _evidence(rates, background) - log(cards)
    whole = _log_sum(list(weights.values()))
    return [case._replace(log_probability=weight - whole) for case, weight in weights.items()]


def _chance_rates(
    found: Sequence[_Presence], background: _Background, case: _Hardware
) -> list[float]:
    """For each of a test's incidents, how often a run would have one like it by chance."""
    on_it = [one.chance for one in found if case.card and one.incident.card == case.card]
    rest = [one.chance for one in found if not case.card or one.incident.card != case.card]
    rates = _rates(len(rest), len(background.open) - case.incidents, background)
    its_rate = case.incidents / background.whole_runs / background.shares.get(case.card, 1)
    return [*map(mul, rates, rest), *(its_rate * chance for chance in on_it)]


def _rates(count: int, total: int, background: _Background) -> list[float]:
    """The estimate of faults a run before each of the last `count` of `total` incidents."""
    runs = background.whole_runs + _RUNS_PER_FAULT
    return [(earlier + 1) / runs for earlier in range(total - count, total)]


def _evidence(chance_rates: Sequence[float], background: _Background) -> float:
    """The log of how much likelier the incidents are if their common part causes faults too."""
    likelihoods = [
        sum(log1p(hangs / rate) for rate in chance_rates)
        - hangs * background.whole_runs
        + log(hangs) / 2
        for hangs in _HANG_RATES
    ]
    return _log_sum(likelihoods) - log(sum(map(sqrt, _HANG_RATES)))


def _log_sum(logarithms: Sequence[float]) -> float:
    most = max(logarithms)
    return most + log(sum(exp(each - most) for each in logarithms))


def _is_unlikely(found: Sequence[_Presence], background: _Background) -> bool:
    """Whether chance would seldom put the test at these incidents, unlike one that always runs."""
    ways = comb(len(background.open), len(found))
    return log(ways) + sum(log(one.chance) for one in found) <= log(_MOST_CHANCE)
