"""GPUs and the processes on them. It keeps the ground truth that the core never sees."""

import random
from collections import Counter
from dataclasses import dataclass, field
from heapq import heappush
from itertools import count
from math import inf

from gpushard.model import events
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass, GpuKey
from gpushard.model.suite import Result
from tests.simulation.scenario import (
    BAD_CARDS,
    ON_CPU,
    SHAKY_EVERY,
    XFAILED,
    Bug,
    Config,
    Defect,
    Mishap,
    Probe,
    SimulatedTest,
)

_NO_DEVICE = Fault(FaultClass.AMBIGUOUS, "no device", no_device=True)
_NO_MEMORY = Fault(FaultClass.RESOURCE, "out of memory")
_NEVER_END = (Bug.ENDLESS, Bug.RESETS_WHEN_KILLED, Bug.WEDGES, Bug.LEAVES_AN_ORPHAN)
_SHORTEST_SEEN = 0.01


@dataclass(eq=False)
class Card:
    key: GpuKey
    defect: Defect | None = None
    broke_at: float = inf
    uses: int = 0
    hangs_next_use: bool = False
    fails_next_probe: bool = False
    users: list["Process"] = field(default_factory=list)
    pool: int | None = None
    """The number of its living pool."""
    load: "Process | None" = None
    has_feature: bool = True
    is_loading: bool | None = False
    is_frozen: bool = False
    last_delivery: float = 0.0
    wide_pools: dict = field(default_factory=dict)
    """The load of each that it leads."""


@dataclass(eq=False)
class Process:
    id: int
    card: Card
    """Of a wide test's cards, the one that decides how it ends."""
    number: int | None
    test: SimulatedTest | None
    """None for a probe, and for the loading of a config."""
    is_extra: bool
    began: float
    ended: float = inf
    harm: object = None
    """What, other than the test's own bug, decided how it ended."""
    load: "Process | None" = None
    """The load that harmed it."""
    is_seen: bool = False
    had_company: bool = False
    cards: list[Card] = field(default_factory=list)
    """The first has its pool."""
    wide_load: "Process | None" = None
    awaits: "Process | None" = None
    """The same, while it lasts."""
    has_slot: bool = False


@dataclass(eq=False)
class Trouble:
    """A reset, an outage or a probe's false alarm."""

    at: float
    until: float
    key: GpuKey
    victim: Process | None
    """What was on the card when it happened."""
    culprit: Process | None
    is_reset: bool = True
    is_told: bool = False
    """A line or the counter has reached the core."""
    is_neighbours: bool = False


class Hardware:
    def __init__(self, scenario):
        self.scenario = scenario
        self._rng = random.Random(scenario.seed)
        self.now = 0.0
        self.agenda, self._sequence = [], count()
        self.cards = {
            key: Card(key)
            for key in (GpuKey(n, g) for n in range(scenario.nodes) for g in range(scenario.gpus))
        }
        self.processes, self._living = {}, {}
        self._closed_by = {}
        self.lost_nodes, self.full_disks = set(), set()
        self.completions = Counter()
        self.troubles = []

    @property
    def resets(self):
        return [trouble for trouble in self.troubles if trouble.is_reset]

    def at(self, time, action, *arguments):
        heappush(self.agenda, (time, next(self._sequence), action, arguments))

    def feed(self, event):
        raise NotImplementedError

    def report(self, card, event, *, from_pool=True, tells=None):
        """Events from one pool arrive in order, a little late, and not after it was stopped."""
        card.last_delivery = max(card.last_delivery, self.now + self._rng.uniform(0.001, 0.1))
        self.at(card.last_delivery, self._deliver, card, event, from_pool and card.pool, tells)

    def _deliver(self, card, event, pool, tells):
        if card.key.node in self.lost_nodes or (pool and (card.is_frozen or pool != card.pool)):
            return
        if isinstance(tells, Trouble):
            tells.is_told = True
        self.feed(event)

    def spawn(self, attempt, card, number, is_extra=False, peers=()):
        test = None if number is None else self.scenario.tests[number]
        process = Process(attempt, card, number, test, is_extra, self.now, cards=[card, *peers])
        self.processes[attempt] = self._living[attempt] = process
        return process

    def break_card(self, card, defect):
        if card.defect is None:
            card.defect, card.broke_at = defect, self.now

    def _closure(self, card, *, for_the_file=False):
        """Why the card does not open, if it does not."""
        trouble = self._closed_by.get(card.key.node)
        if trouble is not None and self.now < trouble.until:
            return trouble
        is_gone = card.defect is Defect.VANISHES
        if is_gone and not (for_the_file and self.scenario.vanished_gpus_open):
            return card.defect
        return None

    def start_pool(self, card):
        card.pool, card.is_loading, card.is_frozen = next(self._sequence) + 1, True, False
        card.load = Process(0, card, None, None, False, self.now)
        seconds = self.scenario.load_seconds * self._rng.uniform(0.7, 1.3)
        opens_at = self.now + seconds * self._rng.random()
        self.at(opens_at, self._load, card, card.pool, self.now + seconds)

    def _load(self, card, pool, done_at):
        config = self.scenario.config
        if card.pool != pool or not card.is_loading:
            return
        closure = card.load.harm = config is not Config.IGNORES_GPU and self._closure(card)
        card.load.ended = done_at
        if closure and config is Config.NEEDS_GPU:
            self.pool_dies(card, 2, _NO_DEVICE)
        elif card.defect is not Defect.SILENT or config is Config.IGNORES_GPU:
            card.has_feature = not closure
            self.at(done_at, self._loaded, card, pool)

    def _loaded(self, card, pool):
        if card.pool == pool and card.is_loading:
            card.is_loading = False
            self.report(card, events.PoolLoaded(card.key, f"feature: {card.has_feature}"))

    def await_wide_pool(self, process, peers, then):
        """A pool for these cards is started when a test first needs it."""
        lead = process.cards[0]
        if peers not in lead.wide_pools:
            load = lead.wide_pools[peers] = Process(0, lead, None, None, False, self.now)
            seconds = self.scenario.load_seconds * self._rng.uniform(0.7, 1.3)
            self.at(self.now + seconds * self._rng.random(), self._load_wide, load, process.cards)
            self.at(self.now + seconds, self._end_wide_load, load, peers, then)
        load = process.wide_load = lead.wide_pools[peers]
        if load.ended == inf:
            process.awaits = load
            self.report(lead, events.WorkerAwaited(process.id))
        else:
            then(process)

    def _load_wide(self, load, cards):
        if self.scenario.config is not Config.IGNORES_GPU:
            is_silent = any(card.defect is Defect.SILENT for card in cards)
            load.harm = next(filter(None, map(self._closure, cards)), is_silent and Defect.SILENT)

    def _end_wide_load(self, load, peers, then):
        if load.harm is Defect.SILENT:
            return
        load.ended = self.now
        has_failed = load.harm and self.scenario.config is Config.NEEDS_GPU
        if has_failed:
            load.card.wide_pools.pop(peers, None)
        for process in [process for process in self._living.values() if process.awaits is load]:
            process.awaits = None
            if has_failed:
                process.harm = load.harm
                self.report(load.card, events.FaultSeen(load.card.key, process.id, _NO_DEVICE))
                self.finish(process, "FAIL", (2,))
            else:
                self.report(load.card, events.WorkerCame(process.id))
                then(process)

    def pool_dies(self, card, status, fault=None, tells=None):
        pool = card.pool
        self.end_pool(card)
        card.pool = pool  # What it has sent still arrives.
        if fault is not None:
            self.report(card, events.FaultSeen(card.key, None, fault), tells=tells)
        self.report(card, events.PoolExited(card.key, status))
        card.is_loading = None

    def end_pool(self, card):
        card.pool, card.wide_pools = None, {}
        for process in list(self._living.values()):
            if process.cards[0] is card and process.test is not None:
                process.harm = process.harm or "its pool ended"
                self.leave(process)

    def use(self, process):
        """The process reaches the point where it wants the GPU."""
        if process.ended < inf:
            return
        process.card = max(
            process.cards, key=lambda c: (bool(self._closure(c)), bool(self._shortage(process, c)))
        )
        card, test = process.card, process.test
        if test is None and self.scenario.probe is Probe.ONLY_OPENS:
            closure = self._closure(card, for_the_file=True)
            self._fail(process, 1, harm=closure) if closure else self.finish(process, "PASS", (0,))
        elif test is not None and card.key.node in self.full_disks:
            self._fail(process, 1, harm=Mishap.DISK_FULL)
        elif test is not None and test.bug in ON_CPU:
            status = int(test.bug is Bug.FAILS_ON_CPU)
            code = "FAIL" if status else "PASS"
            self.at(self.now + test.gpu_seconds, self.finish, process, code, (status,))
        elif closure := self._closure(card):
            self._fail(process, 1, _NO_DEVICE, harm=closure)
        elif shortage := self._shortage(process, card):
            self._show_open(process, 1.0)
            self._fail(process, 1, _NO_MEMORY, harm=shortage)
        else:
            seconds = test.gpu_seconds if test else self.scenario.probe_seconds
            for each in process.cards:
                for other in each.users if test else ():
                    if other.test is not None:
                        other.had_company = process.had_company = True
                each.users.append(process)
            self._show_open(process, inf if test and test.bug in _NEVER_END else seconds)
            self.at(self.now + seconds, self._complete, process)

    def _show_open(self, process, seconds):
        if process.test and self.scenario.sees_open_files and seconds > _SHORTEST_SEEN:
            process.is_seen = True
            self.report(process.cards[0], events.GpuOpened(process.id))

    def _shortage(self, process, card):
        test = process.test
        tests = [user.test for user in card.users if user.test is not None]
        if any(other.bug is Bug.FILLS_GPU for other in tests):
            return "a test had filled the GPU"
        is_short = {
            Defect.FULL: True,
            Defect.FEW_USERS: test is not None and len(tests) >= 2,
            Defect.LITTLE_MEMORY: test is not None and test.bug is Bug.BIG,
        }
        return card.defect if is_short.get(card.defect) else None

    def _complete(self, process):
        test = process.test
        if process.ended < inf or (test and test.bug in _NEVER_END):
            return
        if len(process.cards) > 1:
            process.card = max(process.cards, key=self._harmfulness)
        card = process.card
        defect = card.defect
        if test is None and self.scenario.probe is Probe.FOOLED:
            defect = defect if defect is Defect.VANISHES else None
        card.uses += test is not None and defect is Defect.SHAKY
        wedger = next((u for u in card.users if u.test and u.test.bug is Bug.WEDGES), None)
        if wedger or defect is Defect.SILENT:
            process.harm = "a test had wedged the GPU" if wedger else defect
            self._show_open(process, inf * (not process.is_seen))
        elif defect is Defect.HANGS or (test and defect is Defect.SHAKY and self._is_due(card)):
            self.reset(card.key, process)
        elif card.hangs_next_use:
            card.hangs_next_use = False
            self.reset(card.key, process)
        elif test is None and card.fails_next_probe:
            card.fails_next_probe = False
            self.troubles.append(Trouble(self.now, self.now, card.key, process, None, False))
            self._fail(process, 1)
        elif test is not None and self._hangs(process):
            self.reset(card.key, process, culprit=process)
        elif defect in (Defect.WRONG_RESULTS, Defect.VANISHES):
            self._fail(process, 1, harm=defect)
        elif test is None:
            self.finish(process, "PASS", (0,))
        else:
            self._show_own_bug(process, test.bug, self.completions[process.number] == 1)

    def _harmfulness(self, card):
        is_wedged = any(user.test and user.test.bug is Bug.WEDGES for user in card.users)
        is_stuck = is_wedged or card.defect is Defect.SILENT
        return is_stuck, card.defect in BAD_CARDS, card.hangs_next_use, self._rng.random()

    def _is_due(self, card):
        return card.uses % SHAKY_EVERY == 0

    def _hangs(self, process):
        self.completions[process.number] += 1
        bug, turn = process.test.bug, self.completions[process.number]
        return (
            bug in (Bug.HANGS, Bug.HANGS_UNDER_XFAIL)
            or (bug is Bug.HANGS_SOMETIMES and self._rng.random() < process.test.hang_chance)
            or (bug is Bug.HANGS_EVERY_OTHER_TIME and turn % 2 == 1)
            or (bug is Bug.HANGS_ONCE and turn == 1)
            or (bug is Bug.HANGS_IN_COMPANY and process.had_company)
        )

    def _show_own_bug(self, process, bug, is_first_try):
        if bug in (Bug.FAILS, Bug.EXPECTED_FAILURE, Bug.NEGATED, Bug.FAILS_OR_SKIPS) or (
            bug is Bug.PASSES_ONCE and not is_first_try and process.is_extra
        ):
            self._fail(process, 1)
        elif bug is Bug.CRASHES:
            self._fail(process, -6)
        elif bug is Bug.FAULTS_FIRST_TRY and is_first_try:
            self._fail(process, -6, Fault(FaultClass.TEST, "memory fault", process.card.key.gpu))
        elif bug is Bug.ALWAYS_OUT_OF_MEMORY:
            self._fail(process, 1, _NO_MEMORY)
        elif bug is Bug.KILLS_WORKER or (bug is Bug.KILLS_WORKER_ONCE and is_first_try):
            self.leave(process)
            self.report(process.cards[0], events.AttemptLost(process.id, -9))
        elif bug is Bug.KILLS_POOL:
            self.leave(process)
            self.pool_dies(process.cards[0], -9)
        else:
            codes = {Bug.SHOULD_NOW_PASS: "XPASS", Bug.WRONGLY_NEGATED: "FAIL"}
            self.finish(process, codes.get(bug, "PASS"), (0,))

    def _fail(self, process, status, fault=None, harm=None, tells=None):
        """A command fails. What lit makes of that depends on the test."""
        process.harm, test = harm, process.test
        bug = test.bug if test else None
        if bug is Bug.FAILS_OR_SKIPS and fault is _NO_DEVICE:
            self.finish(process, "PASS", (0,), hides_failures=True)
            return
        # `2>&1 |` hides what the runtime prints as it aborts.
        if fault is not None and not (test and test.hides_stderr and status < 0):
            seen = events.FaultSeen(process.cards[0].key, process.id, fault)
            self.report(process.cards[0], seen, from_pool=test is not None, tells=tells)
        is_negated = bug in (Bug.NEGATED, Bug.WRONGLY_NEGATED)
        code = "XFAIL" if bug in XFAILED else "PASS" if is_negated else "FAIL"
        self.finish(process, "FULL" if not test and fault is _NO_MEMORY else code, (status,))

    def finish(self, process, code, statuses, hides_failures=False):
        if process.ended < inf:
            return
        self.leave(process)
        if process.test is None:
            good = "ONLY_OPENED" if self.scenario.probe is Probe.ONLY_OPENS else "HEALTHY"
            outcome = ProbeOutcome[{"PASS": good, "FULL": "FULL"}.get(code, "UNHEALTHY")]
            event = events.ProbeEnded(process.id, outcome, statuses[0])
            self.report(process.card, event, from_pool=False)
            return
        programs = "opt" if process.test.bug in ON_CPU else "runner"
        result = Result(code, failed=code in ("FAIL", "XPASS", "TIMEOUT"))
        ended = events.AttemptEnded(process.id, result, statuses, hides_failures, programs)
        self.report(process.cards[0], ended)

    def leave(self, process):
        process.ended = min(process.ended, self.now)
        self._living.pop(process.id, None)
        for card in process.cards:
            if process in card.users:
                card.users.remove(process)

    def kill(self, process, command):
        if process.ended < inf:
            return
        resets = process.test.bug is Bug.RESETS_WHEN_KILLED and process in process.card.users
        if not command.timed_out:
            self._fail(process, -9, harm="it was aborted")
        else:
            is_orphan = process.test.bug is Bug.LEAVES_AN_ORPHAN
            self.finish(process, "PASS" if is_orphan else "TIMEOUT", (0, -9))
        if resets:
            self.reset(process.card.key, process, culprit=process)

    def reset(self, key, victim, *, culprit=None, aborts=True, is_neighbours=False):
        """`key` may name a GPU that is not in the run. Without `aborts`, we cannot even open it."""
        scenario = self.scenario
        until = self.now + scenario.window_seconds
        trouble = Trouble(
            self.now, until, key, victim, culprit, aborts, is_neighbours=is_neighbours
        )
        self.troubles.append(trouble)
        self._closed_by[key.node] = trouble
        if not aborts:
            return
        cards = [card for card in self.cards.values() if card.key.node == key.node]
        if scenario.resets_are_counted:
            hive = tuple(range(scenario.gpus)) if scenario.is_hive and key in self.cards else ()
            event = events.ResetWitnessed(key.node, hive or (key.gpu,))
            delay = self._rng.uniform(0.1, 0.3)
            self.at(self.now + delay, self._deliver, cards[0], event, None, trouble)
        fault = None if scenario.resets_are_mute else Fault(FaultClass.RESET, "hang", key.gpu)
        for card in cards:
            if scenario.resets_reach_node or card.key == key:
                self._abort_users(card, trouble, fault)

    def _abort_users(self, card, trouble, fault):
        scenario = self.scenario
        has_runtime = scenario.config is not Config.IGNORES_GPU
        if card.pool is not None and card.is_loading and has_runtime and card.load.ended < inf:
            card.load.harm = trouble
            self.pool_dies(card, -6, fault, trouble)
        for process in [process for process in self._living.values() if card in process.cards]:
            lead = process.cards[0]
            if process.awaits is not None and has_runtime:
                lead.wide_pools = {
                    k: v for k, v in lead.wide_pools.items() if v is not process.awaits
                }
                self._fail(process, -6, fault, trouble, trouble)
            elif scenario.resets_kill_workers and has_runtime and process.test is not None:
                process.harm = trouble
                self.leave(process)
                if fault is not None:
                    self.report(lead, events.FaultSeen(lead.key, None, fault), tells=trouble)
                self.report(lead, events.AttemptLost(process.id, -6))
            elif process in card.users:
                self._fail(process, -6, fault, process.harm or trouble, trouble)
