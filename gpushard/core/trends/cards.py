"""Each card's incidents, beside those of the other cards of its architecture."""

from collections.abc import Collection, Iterator, Sequence
from math import exp, lgamma, log, log1p
from typing import NamedTuple

from gpushard.core.trends.series import grouped
from gpushard.model.decisions import Blame
from gpushard.model.past import CardWork, PastIncident, PastRun
from gpushard.model.trends import CardTrend, RunIncident

_FALSE_ALARMS = 0.025
_SECONDS_PER_HOUR = 3600


class _CardTotals(NamedTuple):
    """One card in all runs."""

    latest: CardWork
    runs: list[PastRun]
    incidents: list[RunIncident]
    hours: float
    troubled_runs: int


def card_trends(runs: Sequence[PastRun], of_suspects: Collection[PastIncident]) -> list[CardTrend]:
    """`of_suspects` are the incidents that a named suspect accounts for."""
    taken = set(map(id, of_suspects))
    uses = ((run, card) for run in runs for card in run.cards)
    totals = [_totals(each, taken) for each in grouped(uses, lambda use: use[1].id)]
    trends = [
        trend
        for alike in grouped(totals, lambda total: total.latest.arch)
        for trend in _compare(alike, len(totals))
    ]
    return sorted(trends, key=lambda card: (not card.is_shaky, -len(card.incidents), card.id))


def _totals(uses: Sequence[tuple[PastRun, CardWork]], taken: Collection[int]) -> _CardTotals:
    incidents = [
        (run, incident)
        for run, card in uses
        for incident in run.incidents
        if incident.card == card.id and incident.blame is not Blame.TEST
    ]
    # One bad commit can cause many incidents in one run, so a run counts once.
    troubled = {run for run, incident in incidents if run.record and id(incident) not in taken}
    hours = sum(card.seconds for _, card in uses) / _SECONDS_PER_HOUR
    return _CardTotals(uses[-1][1], [run for run, _ in uses], incidents, hours, len(troubled))


def _compare(alike: Sequence[_CardTotals], cards: int) -> Iterator[CardTrend]:
    hours = sum(total.hours for total in alike)
    incidents = sum(len(total.incidents) for total in alike)
    troubles = sum(total.troubled_runs for total in alike)
    for total in alike:
        card = total.latest
        quarantines = len({run for run, i in total.incidents if i.blame is Blame.GPU})
        chance = _at_least(total.troubled_runs, troubles, total.hours / hours if hours else 1)
        yield CardTrend(
            card.id,
            card.host,
            card.arch,
            total.runs,
            total.incidents,
            total.hours,
            neighbours_incidents=incidents - len(total.incidents),
            neighbours_hours=max(0.0, hours - total.hours),
            quarantines=quarantines,
            is_shaky=quarantines > 0 or chance * cards <= _FALSE_ALARMS,
        )


def _at_least(hits: int, tries: int, share: float) -> float:
    """The binomial tail. One incident names no card."""
    if hits < 2 or not 0 < share < 1:
        return 1.0
    return sum(
        exp(
            lgamma(tries + 1)
            - lgamma(count + 1)
            - lgamma(tries - count + 1)
            + count * log(share)
            + (tries - count) * log1p(-share)
        )
        for count in range(hits, tries + 1)
    )
