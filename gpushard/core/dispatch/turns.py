"""When this run wants a node to itself, and when it has paused for another run's turn."""

from gpushard.core.owners import Owners


def take_turns(core: Owners) -> None:
    for node in core.neighbours.nodes:
        is_paused = core.neighbours.is_their_turn(node) and not any(
            attempt.pool.node == node for attempt in core.slots.running
        )
        core.neighbours.tell(node, wants_turn=_wants_turn(core, node), is_paused=is_paused)


def is_pausing(core: Owners, node: int) -> bool:
    """Whether our last test there has ended in another run's turn. Then no control may start."""
    cards = core.cards.on(node)
    return core.neighbours.is_their_turn(node) and not any(map(core.slots.tests_on, cards))


def _wants_turn(core: Owners, node: int) -> bool:
    """Until every test and card is cleared that a shared fault has touched."""
    cards = core.cards.on(node)
    if cards and any(trial.shared_faults for trial in core.trials.open):
        return True
    incidents = (
        (card, core.cards.incident(card)) for card in cards if core.cards.is_due_back(card)
    )
    return any(each and each.is_shared and card in each.cards for card, each in incidents)
