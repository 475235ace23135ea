"""When a spare card joins the run, which begins on one card a node and takes all it can use.

Any trouble brings in all of them (`Cards.wake_all`), since blame rests on differences.
"""

from gpushard.core import limits
from gpushard.core.dispatch import wide
from gpushard.core.owners import Owners
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan


def wake_spares(core: Owners, plan: Plan | None) -> bool:
    """Says whether any woke."""
    before = len(core.cards.spares)
    if core.pools.may_load_elsewhere():
        core.cards.wake_all()
    for width in sorted({*plan.widths.values()}, reverse=True) if plan else ():
        sets = (
            [c for c in cards if c in core.cards.spares] for cards in wide.all_sets(core, width)
        )
        for card in min(sets, key=len, default=[]):
            core.cards.wake(card)
    lacking = _wanted(core, plan) - sum(_will_serve(core, card) for card in core.cards)
    for card in sorted(core.cards.spares, key=lambda c: core.neighbours.are_on(*c))[
        : max(0, lacking)
    ]:
        core.cards.wake(card)
    return len(core.cards.spares) < before


def _wanted(core: Owners, plan: Plan | None) -> int:
    if plan is not None:
        widest = max(plan.widths.values(), default=1)
        more = sum(plan.widths.values()) - len(plan.widths)
        return min(len(plan.order) + more, plan.total_workers * widest)
    # A config that takes this long may be stuck on its card.
    began = (since for card in core.cards if (since := core.pools.loading_since(card)) is not None)
    return 1 + any(core.agenda.has_come(since + limits.PATIENCE_SECONDS) for since in began)


def _will_serve(core: Owners, card: GpuKey) -> bool:
    return core.cards.is_in_service(card) or core.cards.is_expected(card)
