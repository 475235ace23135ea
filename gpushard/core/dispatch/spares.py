"""When a spare card joins the run, which begins on one card a node and takes all it can use.

Any trouble brings in all of them (`Cards.wake_all`), since blame rests on differences.
"""

from typing import NamedTuple

from gpushard.core import limits
from gpushard.core.dispatch import wide
from gpushard.core.owners import Owners
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan


class Demand(NamedTuple):
    cards: int
    widths: list[int]
    """Of the wide tests, the widest first."""


def demand_of(plan: Plan) -> Demand:
    widths = sorted({*plan.widths.values()}, reverse=True)
    places = len(plan.order) + sum(plan.widths.values()) - len(plan.widths)
    return Demand(min(places, plan.total_workers * max(widths, default=1)), widths)


def wake_spares(core: Owners, demand: Demand | None) -> bool:
    """Says whether any woke."""
    before = len(core.cards.spares)
    if core.pools.may_load_elsewhere():
        core.cards.wake_all()
    for width in demand.widths if demand else ():
        sets = (
            [c for c in cards if c in core.cards.spares] for cards in wide.all_sets(core, width)
        )
        for card in min(sets, key=len, default=[]):
            core.cards.wake(card)
    wanted = demand.cards if demand else _wanted_for_loading(core)
    if (lacking := wanted - sum(_will_serve(core, card) for card in core.cards)) > 0:
        for card in sorted(core.cards.spares, key=lambda c: core.neighbours.are_on(*c))[:lacking]:
            core.cards.wake(card)
    return len(core.cards.spares) < before


def _wanted_for_loading(core: Owners) -> int:
    # A config that takes this long may be stuck on its card.
    began = (since for card in core.cards if (since := core.pools.loading_since(card)) is not None)
    return 1 + any(core.agenda.has_come(since + limits.PATIENCE_SECONDS) for since in began)


def _will_serve(core: Owners, card: GpuKey) -> bool:
    return core.cards.is_in_service(card) or core.cards.is_expected(card)
