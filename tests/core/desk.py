"""The core with a test at the controls: nothing ends until the test says so."""

from msgspec.structs import replace

from gpushard.core.scheduler import Scheduler
from gpushard.model import commands, decisions, events
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass, Gpu, GpuKey
from gpushard.model.plan import Earlier, EarlierPass, Plan
from gpushard.model.records import Capacity
from gpushard.model.settings import Policy
from gpushard.model.suite import Result, Test

NO_DEVICE = Fault(FaultClass.AMBIGUOUS, "no device", no_device=True)
NO_MEMORY = Fault(FaultClass.RESOURCE, "out of memory")
NO_PROBE = ProbeOutcome.ONLY_OPENED
ABORT = -6
FOREIGN_GPU = 7
"""Another job's."""
_STEP = 0.01


def hang(gpu):
    return Fault(FaultClass.RESET, "hang", gpu)


class Desk:
    """Pools load at once, kills are obeyed, and probes answer with `probes[gpu]`.

    Commands of the kind `slow` wait for `catches_up`, and a probe of None for `probe_ends`.
    `nodes` lists each node's GPUs, in place of `gpus`. Tests in `grouped` run one at a time.
    `passed`, `faults`, `cleared` and `voids` come from an earlier start of the run.
    `widths` says how many GPUs some tests need. With `spares`, a node begins on its first card.
    `plan` overrides fields of the plan.
    """

    def __init__(
        self,
        tests,
        gpus=1,
        jobs=1,
        *,
        nodes=(),
        probe=ProbeOutcome.HEALTHY,
        slow=(),
        grouped=(),
        passed=(),
        faults=(),
        cleared=(),
        voids=(),
        widths=(),
        spares=False,
        plan=(),
        **policy,
    ):
        ready, self.probes = {}, {}
        for node, indices in enumerate(nodes or [range(gpus)]):
            cards = [Gpu(index, f"GPU-{index}", "gfx942") for index in indices]
            later = tuple(indices[1:]) * spares
            ready[node] = events.NodeReady(node, "", cards, 64, 0, "", None, [], later)
            self.probes |= dict.fromkeys(indices, probe)
        self._core = Scheduler(Policy(**policy), ready)
        self.now, self.log, self.running, self.slow = 0.0, [], {}, slow
        self._answers, self._held = [], []
        self.wait(0.1)

        entries = [
            Test(0, (str(test),), timeout=100.0, group="g" if test in grouped else None)
            for test in range(tests)
        ]
        order = [test for test in range(tests) if test not in passed]
        keys = [GpuKey(n.node, gpu.index) for n in ready.values() for gpu in n.gpus]
        keys = keys if spares else [start.gpu for start in self.of(commands.StartPool)]
        shares = [Capacity(key, jobs, jobs) for key in keys]
        earlier = Earlier(
            faults=dict(faults),
            on_trial=frozenset(faults) - {*cleared},
            voids=voids,
            passes=[EarlierPass(test, 1.0, "run", True) for test in passed],
        )
        usual = Plan(entries, order, shares, len(shares) * jobs, {"g": 1}, earlier=earlier)
        self.send(replace(usual, widths=dict(widths), **dict(plan)))

    def send(self, event):
        self._feed(event)
        self.wait(_STEP)

    def wait(self, seconds):
        until = self.now + seconds
        while self._answers or self._core.wake_at <= until:
            if self.stopped:
                return
            if self._answers:
                self.now += _STEP / 10
                self._feed(self._answers.pop(0))
            else:
                self.now = max(self.now, self._core.wake_at)
                self._feed(events.Tick())
        self.now = max(self.now, until)

    def _feed(self, event):
        for action in self._core.handle(self.now, event):
            self.log.append(action)
            if isinstance(action, self.slow):
                self._held.append(action)
            else:
                self._obey(action)
        self._core.validate()

    def _obey(self, action):
        match action:
            case commands.StartPool():
                self._answers.append(events.PoolLoaded(action.gpu, "digest"))
            case commands.StartProbe() if outcome := self.probes[action.gpu.gpu]:
                self._answers.append(events.ProbeEnded(action.attempt, outcome))
            case commands.StartAttempt():
                self.running[action.test] = action
            case commands.EndAttempt():
                test = next(t for t, a in self.running.items() if a.attempt == action.attempt)
                code = "TIMEOUT" if action.timed_out else "FAIL"
                self._answers.append(self._ending(test, code, -9))
            case commands.StopPool():
                self._empty(action.gpu)

    def _empty(self, key):
        self.running = {test: start for test, start in self.running.items() if start.gpu != key}

    def _ending(self, test, code, status):
        result = Result(code, failed=code in ("FAIL", "TIMEOUT"), output=f"output of {test}")
        return events.AttemptEnded(self.running.pop(test).attempt, result, (status,), False, "run")

    def catches_up(self):
        """Obeys the oldest command that waits."""
        self._obey(self._held.pop(0))
        self.wait(0.1)

    def probe_ends(self, gpu, outcome, status=0):
        """Answers the card's latest probe."""
        self.send(events.ProbeEnded(self.probes_of(gpu)[-1].attempt, outcome, status))

    def resets(self, *gpus, node=0, wait=0):
        """The kernel counts one reset of these GPUs."""
        self.send(events.ResetWitnessed(node, gpus))
        self.wait(wait)

    def sees_neighbour(self, *gpus, is_their_turn=False):
        self.send(events.NeighboursSeen(0, gpus, is_their_turn))

    def opens(self, *tests):
        for test in tests:
            self.send(events.GpuOpened(self.running[test].attempt))

    def prints(self, test, fault):
        start = self.running[test]
        self.send(events.FaultSeen(start.gpu, start.attempt, fault))

    def ends(self, test, code="PASS", *, status=None, line=None, on_gpu=True):
        if on_gpu:
            self.opens(test)
        if line is not None:
            self.prints(test, line)
        self.send(self._ending(test, code, int(code != "PASS") if status is None else status))

    def aborts(self, test, **options):
        self.ends(test, "FAIL", status=ABORT, **options)

    def hangs(self, test):
        """Then waits until its card could be back."""
        self.opens(test)
        self.prints(test, hang(self.gpu_of(test)))
        self.wait(1)

    def loses_worker(self, test):
        self.send(events.AttemptLost(self.running.pop(test).attempt, -9))

    def loses_pool(self, gpu):
        self._empty(GpuKey(0, gpu))
        self.send(events.PoolExited(GpuKey(0, gpu), -9))

    def passes(self, *, until=lambda: False, but=(), most=200):
        """Passes whatever runs, apart from `but`, for as long as there is any."""
        for _ in range(most):
            self.wait(0.6)
            tests = [test for test in self.running if test not in but]
            if self.stopped or until() or not tests:
                return
            self.opens(*tests)
            self.ends(tests[0])
        raise AssertionError("the run does not end")

    def of(self, kind):
        return [action for action in self.log if isinstance(action, kind)]

    def gpu_of(self, test):
        return self.running[test].gpu.gpu

    def gpus_of(self, test):
        peers = self.running[test].peers
        return (self.gpu_of(test), *(peers.gpus if peers else ()))

    def on(self, gpu):
        return [test for test in self.running if gpu in self.gpus_of(test)]

    def probes_of(self, gpu):
        return [start for start in self.of(commands.StartProbe) if start.gpu.gpu == gpu]

    def runs(self, test):
        return sum(start.test == test for start in self.of(commands.StartAttempt))

    @property
    def finals(self):
        return {final.test: final for final in self.of(decisions.Finalized)}

    @property
    def stopped(self):
        return self.log[-1] if self.log and isinstance(self.log[-1], decisions.Stopped) else None

    def health(self, gpu):
        changes = [c for c in self.of(decisions.HealthChanged) if c.gpu.gpu == gpu]
        return changes[-1].health.value


def controls(desk):
    return [start.test for start in desk.of(commands.StartAttempt) if start.control]


def reasons(desk):
    return [void.reason for void in desk.of(decisions.Voided)]


def suspects(desk):
    return [suspicion.test for suspicion in desk.of(decisions.Suspected)]


def convicted(desk):
    return [conviction.test for conviction in desk.of(decisions.Convicted)]
