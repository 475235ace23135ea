"""The parts of the core. Each answers one question, keeps its own state, and reads those above."""

from collections.abc import Mapping
from itertools import zip_longest

from gpushard.core.agenda import Agenda
from gpushard.core.blame.cards import Cards
from gpushard.core.blame.checks import Checks
from gpushard.core.blame.controls import Controls
from gpushard.core.blame.faults import Faults
from gpushard.core.blame.incidents import Incidents
from gpushard.core.blame.ledger import Ledger
from gpushard.core.blame.trials import Trials
from gpushard.core.capacity import exclusive_pools, pools_of
from gpushard.core.tally import Tally
from gpushard.core.work.neighbours import Neighbours
from gpushard.core.work.pools import Pools
from gpushard.core.work.queue import Queue
from gpushard.core.work.separation import Separation
from gpushard.core.work.slots import Slots
from gpushard.model.events import NodeReady
from gpushard.model.gpus import UNPINNED, GpuKey, PinMode
from gpushard.model.settings import Policy


class Owners:
    def __init__(
        self, policy: Policy, nodes: Mapping[int, NodeReady], pin: PinMode, earlier_incidents: int
    ) -> None:
        has_gpu = {card: bool(n.gpus) for n in nodes.values() for card in pools_of(n, pin)}
        gpus = [GpuKey(node.node, gpu.index) for node in nodes.values() for gpu in node.gpus]
        card_of = {g: g if g in has_gpu else GpuKey(g.node, UNPINNED) for g in (*gpus, *has_gpu)}
        spares = [[GpuKey(node.node, index) for index in node.spares] for node in nodes.values()]
        in_turn = [card for cards in zip_longest(*spares) for card in cards if card in has_gpu]
        self.policy = policy
        exclusive = {card for n in nodes.values() for card in exclusive_pools(n, pin)}
        self.hives = {GpuKey(n.node, gpu.index): gpu.hive for n in nodes.values() for gpu in n.gpus}
        agenda = self.agenda = Agenda()
        neighbours = self.neighbours = Neighbours(agenda)
        queue = self.queue = Queue(agenda)
        slots = self.slots = Slots(agenda, queue, has_gpu)
        self.separation = Separation(agenda, queue, slots)
        pools = self.pools = Pools(agenda, policy, has_gpu)
        tally = self.tally = Tally(agenda, policy)
        controls = self.controls = Controls()
        checks = self.checks = Checks(agenda, policy, slots, controls, has_gpu, exclusive)
        ledger = self.ledger = Ledger(agenda, policy, queue, slots, controls, checks)
        incidents = self.incidents = Incidents(agenda, earlier_incidents)
        trials = self.trials = Trials(agenda, queue, slots, controls, incidents, tally)
        below = (neighbours, slots, pools, controls, checks, ledger, incidents, trials)
        self.cards = Cards(agenda, policy, has_gpu, in_turn, *below)
        self.faults = Faults(agenda, card_of, *below, self.cards)
        self.due: dict[GpuKey, None] = {}
        """The cards that the event at hand concerns."""

    def attend_to(self, card: GpuKey) -> None:
        """A card that is out, or holds a wide test, may be waiting for anything on its node."""
        self.due[card] = None
        is_joint = self.cards.has_some_out(card.node) or self.queue.has_wide_tests
        for other in self.cards.on(card.node) if is_joint else ():
            self.due[other] = None

    def attend_to_all(self) -> None:
        self.due = dict.fromkeys(self.cards)

    def has_too_many_incidents(self) -> bool:
        """A card that is failing will explain its own when it is quarantined."""
        unexplained = self.incidents.unexplained()
        if len(unexplained) <= self.policy.max_incidents or not self.policy.recovers:
            return False
        count = sum(not any(map(self.cards.is_failing, i.cards)) for i in unexplained)
        return count > self.policy.max_incidents
