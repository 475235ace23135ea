"""Holds the core to its invariants, against the world's ground truth.

A wrong outcome is an error unless `excuses.py` covers that very test, card or load.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from gpushard.model import commands, decisions, events
from gpushard.model.decisions import Health, StopReason
from tests.simulation import excuses
from tests.simulation.excuses import CHANCE, NO_TRACE, NO_VERDICT
from tests.simulation.hardware import Trouble
from tests.simulation.scenario import (
    BAD_CARDS,
    HANGERS,
    INNOCENT,
    INTERMITTENT,
    ON_CPU,
    Bug,
    Defect,
    Mishap,
    Probe,
)
from tests.simulation.world import World

_MAY_PASS = (*INNOCENT, *INTERMITTENT, Bug.FAULTS_FIRST_TRY, Bug.HANGS_EVERY_OTHER_TIME)
_LONG_TEST = 59.0


class Referee:
    def __init__(self, scenario, trace=False):
        self.scenario = scenario
        self._trace = trace
        self.finals = {}
        """For each test, whether it failed."""
        self.convicted = {}
        """For each guilty test, when it was named."""
        self.health = {}
        self.excuses = []
        """Each is an excuse and the wrong outcome that it covers."""
        self.incidents = 0
        self.executions = 0
        self._running = {}
        self._slots = set()
        self._results = {}
        self._suspicions = defaultdict(list)
        self._losses = Counter()
        self._good = set()
        self._to_run = {n for n, test in enumerate(scenario.tests) if test.width == 1}
        """Those that might yet give a control."""
        self._witnesses = set()
        """Tests that have passed plainly on a GPU, and that pass again on a sound one."""
        self._failed_controls = set()

    def play(self, **options):
        world = World(self.scenario, self._observe, **options)
        world.run()
        self._judge_the_end(world)
        return world

    def _observe(self, world, record):
        if self._trace and not isinstance(record, events.Tick):
            print(f"{world.now:9.3f} {'Plan' if type(record).__name__ == 'Plan' else record}")
        match record:
            case commands.StartAttempt():
                self._started(world, record)
            case commands.GrantSlot():
                self._granted(record)
            case events.AttemptEnded() | events.AttemptLost():
                self._ended(world, record)
            case events.PoolExited() | commands.StopPool():
                self._running = {a: c for a, c in self._running.items() if c.gpu != record.gpu}
            case decisions.LoadCounted():
                self._load_counted(world, world.cards[record.gpu].load)
            case decisions.Voided():
                voided = world.processes[record.attempt]
                self._to_run |= set() if voided.is_extra or voided.cards[1:] else {record.test}
                self._losses[record.test] += record.reason is decisions.VoidReason.WORKER_LOST
            case decisions.Finalized():
                self._finalized(world, record)
            case decisions.Suspected():
                self._suspected(world, record)
            case decisions.Convicted():
                self.convicted[record.test] = world.now
            case decisions.IncidentOpened():
                self.incidents += 1
            case decisions.HealthChanged():
                self._health_changed(world, record)

    def _on(self, card):
        return [other for other in self._running.values() if card in _cards_of(other)]

    def _started(self, world, command):
        scenario, cards = self.scenario, _cards_of(command)
        running = self._running.values()
        assert all(other.test != command.test for other in running), "a test runs twice at once"
        assert len(cards) == scenario.tests[command.test].width, "a test has the wrong cards"
        is_paused = world.neighbour and world.neighbour.told.is_their_turn and not command.gpu.node
        assert command.control or not is_paused, "a start in another run's turn"
        self._running[command.attempt] = command
        self.executions += 1
        self._to_run -= set() if command.control else {command.test}
        if command.control:
            assert command.test in self._good, "a control or a repeat that has not passed"
            assert command.fresh, "a control with an old %t"
        else:
            assert command.test not in self.finals, "a finished test runs again"
        for card in cards:
            health, beside = self.health.get(card), self._on(card)
            assert health not in (Health.QUARANTINED, Health.RETIRED), (
                "a start on a GPU that is gone"
            )
            is_a_check = command.control and len(cards) == 1
            assert health is Health.IN_SERVICE or is_a_check, "a start on a GPU that is out"
            assert sum(not c.control for c in beside) <= scenario.workers, "workers are overbooked"
            # One check counts against no limit, and one that was cancelled may still be ending.
            assert len(beside) <= scenario.workers + 2, "workers are overbooked by repeats"
        if group := scenario.tests[command.test].group:
            members = sum(scenario.tests[other.test].group == group for other in running)
            assert members <= scenario.group_limits[group], "a group is overbooked"

    def _granted(self, grant):
        self._slots.add(grant.attempt)
        slots = self.scenario.slots
        for card in _cards_of(self._running[grant.attempt]):
            holders = [c for c in self._on(card) if c.attempt in self._slots]
            assert sum(not c.control for c in holders) <= slots, "slots are overbooked"
            assert len(holders) <= slots + 2, "slots are overbooked by repeats"

    def _ended(self, world, event):
        command, process = self._running.pop(event.attempt, None), world.processes[event.attempt]
        result = getattr(event, "result", None)
        self._results[event.attempt] = result
        if command is None or result is None:
            return
        if not result.failed:
            self._good.add(command.test)
        elif command.control and process.harm is None:
            self._failed_controls.add(command.test)
        is_plain = result.code == "PASS" and not any(event.statuses) and not event.hides_failures
        is_known = process.is_seen or not self.scenario.sees_open_files
        if is_plain and is_known and process.test.bug not in (*ON_CPU, Bug.PASSES_ONCE):
            self._witnesses.update([command.test] * (not command.control and not command.peers))

    def _excuse(self, excuse, outcome):
        self.excuses.append((excuse, outcome))

    def _load_counted(self, world, load):
        if not load.harm:
            return
        if excuses.left_no_trace(world, load):
            self._excuse(NO_TRACE, "a load in an outage counted")
        else:
            assert excuses.fools_the_probe(self.scenario, load.harm), "a spoiled load counted"
            self._excuse(NO_VERDICT, "a load on a dead GPU counted")

    def _suspected(self, world, suspicion):
        process = world.processes[suspicion.attempt]
        self._suspicions[suspicion.test].append(process)
        may_seem_to = not self.scenario.sees_open_files or not any(
            other.is_seen for other in world.processes.values()
        )
        is_on_cpu = process.test.bug in ON_CPU and process.harm == "it was aborted"
        assert may_seem_to or not is_on_cpu or self._is_unheard(world), "a CPU test is a suspect"

    def _is_unheard(self, world):
        """The only news of an open GPU may have been lost with its pool."""
        return not self._witnesses

    def _finalized(self, world, final):
        test, process = final.test, world.processes[final.attempt]
        is_guilty, bug = test in self.convicted, self.scenario.tests[test].bug
        assert test not in self.finals or (is_guilty and not self.finals[test]), "a second result"
        if process.load is not None and process.load is process.wide_load:
            self._load_counted(world, process.load)
        failed = self.finals[test] = bool(final.overruling) or self._results[final.attempt].failed
        if is_guilty:
            if bug not in (*HANGERS, *INTERMITTENT, Bug.HANGS_EVERY_OTHER_TIME):
                self._judge_conviction(world, process, bug)
            return
        is_own = isinstance(process.harm, Trouble) and process.harm.culprit is process
        if not failed and bug not in _MAY_PASS:
            outcome = "a broken test passed"
        elif failed and bug in INNOCENT and not self._does_not_fit(world, process):
            outcome = "an innocent test failed"
        elif not failed and process.harm and not is_own:
            outcome = "a spoiled pass counted"
        else:
            return
        excuse = self._excuse_for(world, process)
        assert excuse, f"{outcome}: {bug.name}, {_words(process.harm)}"
        self._excuse(excuse, outcome)

    def _judge_every_other_time(self, world, number, test):
        """Its pass may yet be overturned, so it is judged at the end. A long one gets one run."""
        if self.finals[number] or test.cpu_seconds + test.gpu_seconds > _LONG_TEST:
            return
        its = [p for p in world.processes.values() if p.number == number and p.harm]
        excuse = next(filter(None, (self._excuse_for(world, process) for process in its)), None)
        assert excuse, "a test that hangs every other time passed"
        self._excuse(excuse, "a broken test passed")

    def _does_not_fit(self, world, process):
        """A big test rightly fails if it has found too little memory on two cards, or on all."""
        if process.harm is not Defect.LITTLE_MEMORY:
            return False
        attempts = [p for p in world.processes.values() if p.number == process.number]
        attempts = [p for p in attempts if p.harm in (Defect.LITTLE_MEMORY, Defect.FULL)]
        short = {p.card.key for p in attempts}
        others = {key for key in world.cards if self.health.get(key) is Health.IN_SERVICE} - short
        places = {tuple(p.cards) for p in attempts}
        return len(places) > 1 or all(
            count < process.test.width for count in Counter(key.node for key in others).values()
        )

    def _excuse_for(self, world, process):
        harm = process.harm
        if process.load is not None:
            return NO_TRACE if isinstance(harm, Trouble) else NO_VERDICT  # As for the load itself.
        if excuses.left_no_trace(world, process):
            return NO_TRACE
        if self._had_no_check(world, process, harm) and not self._could_have_waited(process):
            return NO_VERDICT
        if self._results.get(process.id) is None and self._losses[process.number] >= 2:
            return CHANCE
        return None

    def _could_have_waited(self, process):
        """A good result must not count unchecked while other tests might yet give a control."""
        is_good = self.finals.get(process.number) is False and process.load is None
        others = self._to_run - self.finals.keys()
        return is_good and self.scenario.sees_open_files and not self._witnesses and bool(others)

    def _had_no_check(self, world, process, harm):
        """The probe cannot see what is wrong, and too few tests have passed to show it."""
        scenario, node = self.scenario, process.card.key.node
        if process.test.bug is Bug.FILLS_GPU and harm is Defect.SILENT:
            return True  # Beside it every check runs out of memory.
        if not excuses.fools_the_probe(scenario, harm):
            return False
        has_neighbour = harm is not Mishap.DISK_FULL and any(
            card.defect is None and self.health.get(key) is Health.IN_SERVICE
            for key, card in world.cards.items()
            if key.node not in world.full_disks and key.node == node
        )
        witnesses = self._witnesses - self.convicted.keys() - {process.number}
        return len(witnesses) < (1 if has_neighbour else 3)

    def _judge_conviction(self, world, process, bug):
        if bug is Bug.RESETS_WHEN_KILLED:
            return
        faults = self._suspicions[process.number]
        assert len(faults) >= 3, "a conviction before the third fault"
        # From its third fault on: each beside another guilty test, or by another chance.
        causes = {
            trouble.culprit.number if trouble.culprit else trouble
            for trouble in world.troubles
            for p in faults[2:]
            if p.had_company
            and not trouble.is_neighbours
            and p.began <= trouble.at <= p.ended + 0.5
        }
        if excuses.chance_at(world, process) or len(causes) >= 3:
            self._excuse(CHANCE, "a test was wrongly convicted")
        else:
            is_blind = self._had_no_check(world, process, process.card.defect)
            assert is_blind, f"a test was wrongly convicted: {_words(process.harm)}"
            self._excuse(NO_VERDICT, "a test was wrongly convicted")

    def _health_changed(self, world, change):
        self.health[change.gpu] = change.health
        card = world.cards[change.gpu]
        if change.health in (Health.QUARANTINED, Health.RETIRED):
            self._running = {a: c for a, c in self._running.items() if c.gpu != change.gpu}
        if change.health is Health.QUARANTINED and card.defect not in BAD_CARDS:
            is_unlucky = excuses.looks_like_a_bad_card(world, card, self.convicted)
            assert is_unlucky, f"a sound GPU was quarantined: {change.reason[:40]}"
            self._excuse(CHANCE, "a sound GPU was quarantined")

    def _judge_the_end(self, world):
        scenario, stopped = self.scenario, world.stopped
        if stopped.exit_code == 0:
            assert len(self.finals) == len(scenario.tests), "green with results missing"
            assert not any(self.finals.values()), "green with a failure"
            for number, test in enumerate(scenario.tests):
                if test.bug is Bug.HANGS_EVERY_OTHER_TIME:
                    self._judge_every_other_time(world, number, test)
        elif stopped.exit_code == 2:
            assert len(world.digests) > 1, "a sound config was refused"
        elif stopped.reason is not StopReason.SIGNAL and any(self.finals.values()):
            assert stopped.exit_code == 1, "a failure must win"
        if stopped.reason is StopReason.NO_GPU_LEFT:
            self._judge_giving_up(world)
            if "GPUs on one node" in stopped.cause:
                self._judge_stranding(world)
        if stopped.reason is StopReason.MAX_INCIDENTS:
            assert self._trouble_count(world, None) > 5, "too many incidents were counted"
        self._judge_resets(world)

    def _trouble_count(self, world, node):
        """Of all that could look like a fault."""
        scenario = self.scenario
        count = sum(node in (None, t.key.node) for t in world.troubles if not t.is_neighbours)
        count += sum(
            process.test is not None and process.test.bug is Bug.WEDGES
            for process in world.processes.values()
        )
        return count + len(scenario.defects) + len(scenario.mishaps)

    def _judge_stranding(self, world):
        gone = (Health.QUARANTINED, Health.RETIRED)
        left = Counter(key.node for key in world.cards if self.health.get(key) not in gone)
        widths = (test.width for n, test in enumerate(self.scenario.tests) if n not in self.finals)
        assert min(widths) > max(left.values()), "a test was left that had its cards"

    def _judge_giving_up(self, world):
        is_stranded = "GPUs on one node" in world.stopped.cause
        for key, card in world.cards.items():
            node = key.node
            if is_stranded and self.health.get(key) is not Health.RETIRED:
                continue
            is_useless = (
                card.defect in (*BAD_CARDS, Defect.FULL) or key.gpu in self.scenario.reserved
            )
            if is_useless or node in world.lost_nodes | world.full_disks:
                continue
            if self.health.get(key) is Health.QUARANTINED or self._trouble_count(world, node) >= 20:
                continue  # Judged already; or the contract's limit.
            hangs = [
                t for t in world.resets if t.victim and t.victim.is_extra and t.key.node == node
            ]
            if len(hangs) >= 8 or len(self._failed_controls) >= 3:
                self._excuse(CHANCE, "a sound node was given up")
                continue
            shut_out = [p for p in world.processes.values() if p.test and p.test.bug not in ON_CPU]
            is_blind = self.scenario.probe is Probe.ONLY_OPENS and not self._witnesses
            is_short = card.defect is Defect.LITTLE_MEMORY
            assert is_short or (is_blind and shut_out), "gave up with a good GPU left"

    def _judge_resets(self, world):
        scenario = self.scenario
        has_mishaps = scenario.mishaps or scenario.neighbour
        if has_mishaps or not all(_is_traceable(scenario, t) for t in world.resets):
            return
        buggy = [test for test in scenario.tests if test.bug not in INNOCENT]
        # Several tests may hang a card before the news of the first can arrive.
        times = [-1, *(trouble.at for trouble in world.resets)]
        resets = sum(later - earlier > 0.25 for earlier, later in pairwise(times))
        if len(buggy) == 1 and buggy[0].bug in HANGERS and not scenario.defects:
            assert resets <= 3, "one test cost more than 3 resets"
        if len(scenario.defects) == 1 and not buggy and scenario.gpus > 1 and not self.excuses:
            is_named = not scenario.resets_are_mute or (
                scenario.resets_are_counted and not scenario.is_hive
            )
            if scenario.defects[0][2] is Defect.HANGS or is_named:
                assert resets <= 4, (
                    f"one GPU cost more than 4 resets: {scenario.defects[0][2].name}"
                )


def _cards_of(start):
    peers = start.peers.gpus if start.peers else ()
    return {start.gpu, *(start.gpu._replace(gpu=gpu) for gpu in peers)}


def _is_traceable(scenario, trouble):
    return trouble.is_told or trouble.until - trouble.at > 1 + scenario.probe_seconds


def _words(harm):
    return "a reset or an outage" if isinstance(harm, Trouble) else harm
