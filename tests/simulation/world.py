"""Nodes and pools on a virtual clock, obeying the core's commands. `hardware.py` has the GPUs."""

from heapq import heappop
from math import inf

from gpushard.core.scheduler import Scheduler
from gpushard.model import commands, decisions, events
from gpushard.model.gpus import Gpu
from gpushard.model.plan import Plan
from gpushard.model.records import Capacity
from gpushard.model.settings import Policy
from gpushard.model.suite import Test
from tests.simulation.hardware import Hardware
from tests.simulation.neighbour import Neighbour
from tests.simulation.scenario import Bug, Mishap

_MOST_STEPS = 50_000
_MAY_SHOW_A_FAULT = (events.FaultSeen, events.ResetWitnessed, events.ProbeEnded)


class World(Hardware):
    def __init__(self, scenario, observe, *, validates=True):
        """`observe(world, record)` sees each event as it arrives, and all that the core answers."""
        super().__init__(scenario)
        self._observe, self._validates = observe, validates
        self.stopped = None
        self.digests = {}
        """Of each load that has counted."""
        traits = "gfx942", scenario.is_hive, scenario.is_exclusive
        gpus = [Gpu(n, f"GPU-{n}", *traits) for n in range(scenario.gpus)]
        spares = tuple(range(1, scenario.gpus)) * scenario.has_spares
        self.neighbour = scenario.neighbour and Neighbour(self, scenario.neighbour)
        nodes = {
            n: events.NodeReady(n, "", gpus, 64, 0, "", None, [], spares)
            for n in range(scenario.nodes)
        }
        self._core = Scheduler(Policy(stall_timeout=scenario.stall_timeout), nodes)

    def run(self):
        for time, key, defect in self.scenario.defects:
            self.at(time, self.break_card, self.cards[key], defect)
        for time, key, mishap in self.scenario.mishaps:
            self.at(time, self._befall, self.cards[key], mishap)
        for _ in range(_MOST_STEPS):
            if self.stopped is not None:
                return
            next_time = self.agenda[0][0] if self.agenda else inf
            assert min(next_time, self._core.wake_at) < inf, "the run waits for ever"
            if self._core.wake_at < next_time:
                self.now = max(self.now, self._core.wake_at)
                self.feed(events.Tick())
            else:
                self.now, _, action, arguments = heappop(self.agenda)
                action(*arguments)
        raise AssertionError("the run does not end")

    def feed(self, event):
        if self.stopped is not None:
            return
        if self.neighbour and isinstance(event, _MAY_SHOW_A_FAULT):
            self.neighbour.look()
            if self.stopped is not None:
                return
        self._observe(self, event)
        for action in self._core.handle(self.now, event):
            self._observe(self, action)
            if isinstance(action, commands.TakeTurns):
                self.neighbour.hear(action)
            elif isinstance(action, commands.Command):
                self._obey(self.cards[action.gpu], action)
            elif isinstance(action, decisions.LoadCounted):
                self._count_load(self.cards[action.gpu])
            elif isinstance(action, decisions.Stopped):
                self.stopped = action
        if self._validates:
            self._core.validate()

    def _count_load(self, card):
        if not self.digests:
            self.at(self.now + 0.01, self.feed, self._plan())
        self.digests.setdefault(card.has_feature, card.load)
        if len(self.digests) > 1:
            self.at(self.now + 0.01, self.feed, events.Halted("the pools differ", 2))

    def _plan(self):
        scenario = self.scenario
        tests = [
            Test(0, (str(number),), timeout=scenario.timeout, group=test.group)
            for number, test in enumerate(scenario.tests)
        ]
        return Plan(
            tests=tests,
            order=scenario.order or range(len(tests)),
            kept_apart=scenario.kept_apart,
            capacities=[Capacity(key, scenario.workers, scenario.slots) for key in self.cards],
            total_workers=scenario.workers * len(self.cards),
            group_limits=scenario.group_limits,
            slots_on_demand=scenario.gpu_tool,
            max_failures=scenario.max_failures,
            max_time=scenario.max_time,
            widths={n: test.width for n, test in enumerate(scenario.tests) if test.width > 1},
        )

    def _obey(self, card, command):
        match command:
            case _ if card.key.gpu in self.scenario.reserved:
                self.report(card, events.CardReserved(card.key), from_pool=False)
            case commands.StartAttempt(peers=commands.Peers() as peers):
                others = [self.cards[card.key.node, gpu] for gpu in peers.gpus]
                process = self.spawn(command.attempt, card, command.test, command.control, others)
                self.await_wide_pool(process, peers, self._start)
            case commands.StartAttempt():
                self._start(self.spawn(command.attempt, card, command.test, command.control))
            case commands.GrantSlot():
                process = self.processes[command.attempt]
                process.has_slot = True
                if process.awaits is None:
                    self._go_to_the_gpu(process)
            case commands.EndAttempt() if not card.is_frozen:
                self.at(self.now + 0.01, self.kill, self.processes[command.attempt], command)
            case commands.StartProbe():
                self.at(self.now + 0.02, self.use, self.spawn(command.attempt, card, None))
            case commands.EndProbe():
                self.leave(self.processes[command.attempt])
            case commands.StartPool():
                self.start_pool(card)
            case commands.StopPool():
                self.end_pool(card)

    def _go_to_the_gpu(self, process):
        wait = 0 if self.scenario.gpu_tool else process.test.cpu_seconds
        self.at(self.now + wait, self.use, process)

    def _start(self, process):
        test, card, wide_load = process.test, process.card, process.wide_load
        if card.is_loading is None:  # The pool has died, and the news is on its way.
            process.harm = "its pool ended"
            self.leave(process)
        elif test.bug is Bug.UNSUPPORTED:
            self.finish(process, "UNSUPPORTED", (), hides_failures=wide_load is not None)
        elif test.requires_gpu and wide_load and wide_load.harm:
            process.harm, process.load = wide_load.harm, wide_load
            self.finish(process, "UNSUPPORTED", (), hides_failures=True)
        elif test.requires_gpu and not (wide_load or card.has_feature):
            process.harm, process.load = card.load.harm, card.load
            self.finish(process, "UNSUPPORTED", ())
        elif self.scenario.gpu_tool:
            self.at(self.now + test.cpu_seconds, self._ask_for_slot, process)
        elif process.has_slot:
            self._go_to_the_gpu(process)

    def _ask_for_slot(self, process):
        if process.ended == inf:
            self.report(process.card, events.SlotWanted(process.id))

    def _befall(self, card, mishap):
        is_loaded, node = card.pool is not None and card.is_loading is False, card.key.node
        if mishap is Mishap.HANG:
            card.hangs_next_use = True
        elif mishap is Mishap.FALSE_ALARM:
            card.fails_next_probe = True
        elif mishap in (Mishap.FOREIGN_RESET, Mishap.OUTAGE):
            self.reset(card.key._replace(gpu=99), None, aborts=mishap is Mishap.FOREIGN_RESET)
        elif mishap is Mishap.DISK_FULL:
            self.full_disks.add(node)
        elif mishap is Mishap.POOL_DIES and is_loaded:
            self.pool_dies(card, -9)
        elif mishap is Mishap.POOL_FREEZES and is_loaded:
            card.is_frozen = True
        elif mishap is Mishap.SIGNAL:
            self.feed(events.Signalled(15))
        elif mishap is Mishap.NODE_LOST:
            self.lost_nodes.add(node)
            self.at(self.now + 10, self.feed, events.NodeLost(node, "it went quiet"))
