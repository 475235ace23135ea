"""The core with a test at the controls: nothing ends until the test says so."""

from gpushard.core.scheduler import Scheduler
from gpushard.model import commands, decisions, events
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import Fault, FaultClass, Gpu, GpuKey
from gpushard.model.plan import Earlier, Plan
from gpushard.model.records import Capacity
from gpushard.model.settings import Policy
from gpushard.model.suite import Result, Test

NO_DEVICE = Fault(FaultClass.AMBIGUOUS, "no device", no_device=True)
NO_MEMORY = Fault(FaultClass.RESOURCE, "out of memory")
NO_PROBE = ProbeOutcome.ONLY_OPENED
_STEP = 0.01


class Desk:
    """Pools load at once, kills are obeyed, and probes answer with `probes[gpu]` unless None."""

    def __init__(self, tests, gpus=1, jobs=1, *, probe=ProbeOutcome.HEALTHY, plan=(), **policy):
        cards = [Gpu(index, f"GPU-{index}", "gfx942") for index in range(gpus)]
        node = events.NodeReady(0, "", cards, 64, 0, "", None, [])
        self._core = Scheduler(Policy(**policy), {0: node})
        self.now, self.log, self.running = 0.0, [], {}
        self.probes = dict.fromkeys(range(gpus), probe)
        self._answers = []
        self.wait(0.1)
        shares = [Capacity(GpuKey(0, index), jobs, jobs) for index in range(gpus)]
        entries = [Test(0, (str(number),), timeout=100.0) for number in range(tests)]
        options = {"earlier": Earlier(), **dict(plan)}
        self.send(Plan(entries, range(tests), shares, gpus * jobs, **options))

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
                    self.running = {t: a for t, a in self.running.items() if a.gpu != action.gpu}
        self._core.validate()

    def _ending(self, test, code, status):
        result = Result(code, failed=code in ("FAIL", "TIMEOUT"), output=f"output of {test}")
        return events.AttemptEnded(self.running.pop(test).attempt, result, (status,), False, "run")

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

    def hangs(self, test):
        """Then waits until its card could be back."""
        self.opens(test)
        self.prints(test, Fault(FaultClass.RESET, "hang", self.running[test].gpu.gpu))
        self.wait(1)

    def loses_worker(self, test):
        self.send(events.AttemptLost(self.running.pop(test).attempt, -9))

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
