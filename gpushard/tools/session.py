"""The core and this machine's node, driven by a tool: load a suite once, then run chosen tests.

The core keeps every deadline and slot and sees to the GPUs, as in a run. But each result is final
at once, and nothing is recorded.
"""

import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from gpushard.core.capacity import allot, pools_of
from gpushard.core.scheduler import Scheduler
from gpushard.model import commands, decisions, events
from gpushard.model.decisions import Health, IncidentKind, IncidentOpened
from gpushard.model.errors import InfrastructureError, InputError
from gpushard.model.gpus import UNPINNED, Fault, GpuKey
from gpushard.model.plan import Plan
from gpushard.model.records import Capacity
from gpushard.model.settings import NodeSetup, Policy, Settings
from gpushard.model.suite import Manifest, Result, TestId
from gpushard.node.local import LocalNode
from gpushard.processes.channels import LineReader, Transcript
from gpushard.processes.clock import clock
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.reports.lit.lit_refusal import explain_refusal
from gpushard.reports.lit.reporter import Reporter
from gpushard.reports.terminal.console import STDOUT, Console
from gpushard.reports.wording import gpu_name
from gpushard.supervisor.agreement import Agreement
from gpushard.supervisor.nodes import with_test_name
from gpushard.supervisor.signals import Signals
from gpushard.supervisor.teacher import Teacher

FAILURES_TO_GIVE_UP = 3
"""A run waits long for a GPU that fails its checks from the start. A tool's user should not."""

GONE = (Health.QUARANTINED, Health.RETIRED)
_WAY_OUT = "see `dmesg`, or try another GPU"


class GpuTrouble(Exception):
    """The core has opened an incident. The text is the evidence."""


class OutOfTime(Exception):
    """The session's `deadline` has passed."""


class _Signalled(BaseException):
    pass


@dataclass
class Execution:
    """One attempt at a test. Times are `clock.now()`."""

    gpu: GpuKey
    test: TestId
    began: float
    ended: float = inf
    faults: list[Fault] = field(default_factory=list)
    result: Result = field(default=Result("UNRESOLVED", failed=True))
    statuses: tuple[int, ...] = ()
    is_lost: bool = True
    """Its worker died before lit had a result."""


class ProbeRun(NamedTuple):
    gpu: GpuKey
    began: float
    answer: events.ProbeEnded | None = None


News = Execution | ProbeRun | events.FaultSeen | decisions.Decision


def in_session(
    settings: Settings,
    work: Callable[["Session"], int],
    *,
    shard_cores: int | None = None,
    stream: int = STDOUT,
) -> int:
    """Returns the exit status of `work`, or of a signal. A process can do this only once."""
    session = Session(settings, stream)
    try:
        session.open(shard_cores or len(os.sched_getaffinity(0)))
        return work(session)
    except _Signalled as signalled:
        number: int = signalled.args[0]
        session.say(f"interrupted: {signal.Signals(number).name}")
        return 128 + number
    finally:
        session.close()


class Session:
    ready: events.NodeReady
    pools: list[GpuKey]
    """Those that the core was last started on, and before that all of the node's."""
    manifest: Manifest

    def __init__(self, settings: Settings, stream: int) -> None:
        self.settings = settings
        self.console = Console()
        self.deadline = inf
        self.queued: set[TestId] = set()
        self.running: dict[events.AttemptId, Execution] = {}
        self.probes: dict[events.AttemptId, ProbeRun] = {}
        self.warnings: dict[str, None] = {}
        """The node's and the suite's."""
        self._core_warnings: dict[str, None] = {}
        self._stream = stream
        self._inbox: deque[events.Event] = deque()
        self._news: deque[News] = deque()
        self._health: dict[GpuKey, decisions.HealthChanged] = {}
        self._last_words: dict[GpuKey, str] = {}
        self._loop = Loop()
        self._signals = Signals(self._loop, self.console, self._inbox.appendleft)
        self._family = Family(self._loop)
        self._agreement = Agreement(self._send, gpu_name)
        self._teacher = Teacher(self._send, self._news.append)
        self._node: LocalNode | None = None
        self._core: Scheduler | None = None
        self._starts_pools = False
        self._waiting = ""
        self._workers: commands.WorkerShare | None = None
        self._unfinished: set[GpuKey] = set()

    def open(self, shard_cores: int) -> None:
        s = self.settings
        setup = NodeSetup(0, s.lit, s.cwd, s.gpus, s.probe_command, s.gpu_tools, shard_cores)
        with self._signals.may_interrupt():  # A stuck driver can hold the search for GPUs.
            self._node = LocalNode(setup, self._loop, self._family, self._inbox.append)
        while self._inbox or not hasattr(self, "ready"):
            self._turn(inf)
        self._node.watch_resets()

    def close(self) -> None:
        """Also ends the tests that are still running."""
        if self._node is not None:
            self._node.close()
        for survivor in self._family.close():
            self.say(f"warning: {survivor}")
        signal.setitimer(signal.ITIMER_REAL, 0)  # Python drops its handler as it exits.

    def say(self, text: str) -> None:
        self.console.say(text, stream=self._stream, masked=False)

    def say_warnings(self) -> None:
        warnings = (f"warning: {text}" for text in self.warnings | self._core_warnings)
        for text in (*self.ready.notes, *warnings):
            self.say(text)

    def start_core(self, pools: Sequence[GpuKey], policy: Policy, *, with_pools: bool) -> None:
        """Without pools it only probes."""
        self.pools, self._starts_pools, self._health = list(pools), with_pools, {}
        indices = {pool.gpu for pool in pools}
        gpus = [gpu for gpu in self.ready.gpus if indices & {gpu.index, UNPINNED}]
        nodes = {0: replace(self.ready, gpus=gpus, spares=())}
        self._core = Scheduler(replace(policy, recovers=False), nodes, self.settings.gpus.pin)

    def stop_core(self) -> None:
        """For one that only probes. Another may then start, which will use the same ids."""
        for attempt, probe in list(self.probes.items()):
            self._send(commands.EndProbe(probe.gpu, attempt))
        for stale in [event for event in self._inbox if hasattr(event, "attempt")]:
            self._inbox.remove(stale)
        self._news.clear()
        self._core = None

    def load(self, pools: Sequence[GpuKey], policy: Policy | None = None) -> None:
        """Has lit load its configs in each of these pools, and sets `manifest`."""
        if self.settings.lit.is_pytest:
            self._configure_pytest()
        self.start_core(pools, policy or self.settings.policy, with_pools=True)
        failed: list[GpuKey] = []
        while self._agreement.manifest is None or not self._all_in_service():
            match news := self.next_news():
                case ProbeRun(answer=events.ProbeEnded(could_not_start=True) as answer):
                    words = probe_words(answer)
                    raise InputError(f"cannot run the --probe-command ({words}); correct it")
                case decisions.CheckConcluded(passed=False):
                    failed.append(gpu := news.gpu)
                    if failed.count(gpu) >= FAILURES_TO_GIVE_UP or self._health[gpu].health in GONE:
                        why = self._explain(gpu, news.detail)
                        raise InfrastructureError(f"{gpu_name(gpu)} is unusable: {why}; {_WAY_OUT}")
        self.manifest = self._agreement.manifest
        self._teacher.begin(self.settings, self.manifest, [0], {}, self.warnings.setdefault)

    def _configure_pytest(self) -> None:
        reporter = self._reporter()
        while reporter.configured is None and reporter.exited is None:
            reporter.flush()
            self.next_news(clock.now() + 0.1)
        if reporter.configured is None:
            self.console.relay(
                "".join(t for _, t in reporter.exited.texts) if reporter.exited else ""
            )
            error = reporter.exited and reporter.exited.error
            raise InputError(error or "pytest ran no test; see its text above")
        self._workers = reporter.configured.share(0, 1, 1)

    def tear_down(self) -> None:
        """Lets pytest's workers end their sessions."""
        self._unfinished = set(self.pools if self._workers else ())
        for pool in list(self._unfinished):
            self._send(commands.FinishPool(pool))
        until = clock.now() + self.settings.policy.recovery_timeout
        while self._unfinished and clock.now() < until:
            self._turn(until)

    def _reporter(self) -> Reporter:
        return Reporter(
            self.settings.lit, self._loop, self._family, self.console, lambda _: Result("", False)
        )

    def select(self) -> list[TestId]:
        """The tests that lit's own filters leave."""
        reporter = self._reporter()
        try:
            reporter.describe(self.manifest)
            while reporter.selected is None and reporter.exited is None:
                reporter.flush()
                self.next_news(clock.now() + 0.1)
        finally:
            reporter.close()
        if reporter.exited is not None and reporter.exited.status:
            raise InputError(reporter.exited.error or "lit selected no test; check its filters")
        return reporter.selected.tests if reporter.selected else []

    def submit(
        self,
        tests: Sequence[TestId],
        jobs: int,
        only_on: GpuKey | None = None,
        widths: Mapping[TestId, int] | None = None,
    ) -> None:
        """Queues the tests, each with a fresh `%t`. From now on a GPU has `jobs` slots."""
        workers = self.workers(jobs)
        capacities = [
            Capacity(pool, workers[pool], jobs) if only_on in (None, pool) else Capacity(pool, 0, 0)
            for pool in self.pools
        ]
        everything, groups = self.manifest.tests, self.manifest.group_limits
        self.queued.update(tests)
        parts = everything, tests, capacities, sum(c.workers for c in capacities), groups
        on_demand = bool(self.settings.gpu_tools)
        self._decide(Plan(*parts, on_demand, is_rerun=True, widths=widths or {}))

    def workers(self, jobs: int) -> dict[GpuKey, int]:
        """How many tests each pool runs at once: under `--gpu-tool`, as many as in a run."""
        if not (jobs and self.settings.gpu_tools):
            return dict.fromkeys(self.pools, jobs)
        wanted = replace(self.settings, jobs=replace(self.settings.jobs, per_gpu=jobs))
        shares = allot(wanted, {0: self.ready}).capacities
        return {share.gpu: max(jobs, share.workers) for share in shares if share.gpu in self.pools}

    def pause(self) -> None:
        """Withdraws the tests that have not started, and has each GPU probed."""
        self.queued.clear()
        self.submit((), 0)

    def next_result(self) -> Execution | None:
        """None once no test is left. After a `GpuTrouble` it can be asked again."""
        while self._news or self.running or self.queued:
            if not (self._news or self.running):
                self._all_in_service()
            match news := self.next_news():
                case Execution():
                    return news
                case IncidentOpened():
                    raise self._trouble(news)
                case ProbeRun() if self._is_only_quiet(news):
                    name = gpu_name(news.gpu)
                    self.say(f"{name} is quiet, but its probe finds nothing wrong; still waiting")
        return None

    def look_back(self) -> None:
        """Raises `GpuTrouble` for a reset that the last tests did not tell of."""
        asked_at, waiting = clock.now(), set(self.pools if self.ready.gpus else ())
        self.pause()
        while self._news or any(self._health[gpu].health is Health.IN_SERVICE for gpu in waiting):
            match news := self.next_news():
                case IncidentOpened():
                    raise self._trouble(news)
                case ProbeRun() if news.began >= asked_at:
                    waiting.discard(news.gpu)

    def await_recovery(self) -> None:
        while self._news or not self._all_in_service():
            self.next_news()

    def call(
        self, command: Sequence[str], environment: Mapping[str, str], seconds: float
    ) -> tuple[int | None, str]:
        """A program's status and output. The status is None if it had to be killed."""
        transcript, (ours, theirs) = Transcript(), os.pipe()
        reader = LineReader(self._loop, ours, transcript.add, line_limit=1 << 16)
        child = self._family.start(command, environment, stdout=theirs, stderr=theirs)
        until = clock.now() + seconds
        try:
            while child.status is None and clock.now() < until:
                self._turn(until)
            reader.drain()
        finally:
            child.end()
            reader.close()
        return child.status, transcript.take()

    def next_news(self, until: float = inf) -> News | None:
        """One thing that has happened. It may return None early, so callers ask in a loop."""
        if not self._news:
            self._turn(until)
        return self._news.popleft() if self._news else None

    def _all_in_service(self) -> bool:
        """Raises if a GPU never will be."""
        for gpu, change in self._health.items():
            if change.health in GONE:
                why = self._explain(gpu, change.reason)
                raise InfrastructureError(f"{gpu_name(gpu)} did not come back: {why}; {_WAY_OUT}")
        return sum(c.health is Health.IN_SERVICE for c in self._health.values()) == len(self.pools)

    def _explain(self, gpu: GpuKey, detail: str) -> str:
        return f"{detail} ({self._last_words[gpu]})" if gpu in self._last_words else detail

    def _trouble(self, incident: IncidentOpened) -> GpuTrouble:
        gpu = GpuKey(0, UNPINNED if incident.gpu is None else incident.gpu)
        if incident.kind is IncidentKind.STALL:
            words = "finishes no test, and its probe does not answer"
            return GpuTrouble(f"{gpu_name(gpu)} {words}: {incident.evidence}")
        if incident.kind in (IncidentKind.FAILED_CHECK, IncidentKind.POOL_LOST):
            return GpuTrouble(f"{gpu_name(gpu)}: {self._explain(gpu, incident.evidence)}")
        return GpuTrouble(incident.evidence)

    def _is_only_quiet(self, probe: ProbeRun) -> bool:
        starts = [test.began for test in self.running.values() if test.gpu == probe.gpu]
        is_quiet = max(starts, default=inf) + self.settings.policy.stall_timeout <= probe.began
        return is_quiet and probe.gpu not in self._last_words

    def _turn(self, until: float) -> None:
        """Takes one event at most, so that a tool sees the state in which its news arose."""
        assert self._node is not None
        wake_at = self._core.wake_at if self._core else inf
        if not self._inbox:
            self._node.flush()
            seconds = min(until, wake_at, self.deadline) - clock.now()
            self._loop.wait(0 if self._inbox else min(seconds, 1.0))
            self._family.reap()
        if self._inbox:
            self._receive(self._inbox.popleft())
        elif clock.now() >= wake_at:
            self._decide(events.Tick())
        if clock.now() >= self.deadline:
            raise OutOfTime

    def _receive(self, event: events.Event) -> None:
        match event:
            case events.Signalled():
                raise _Signalled(event.signal)
            case events.NodeRefused():
                is_input = event.exit_code == InputError.exit_code
                raise (InputError if is_input else InfrastructureError)(event.cause)
            case events.NodeReady():
                self.ready, self.pools = event, pools_of(event, self.settings.gpus.pin)
            case events.NodeWaiting() if event.text != self._waiting:
                self._waiting = event.text
                self.say(event.text)
            case events.NodeWarned():
                self.warnings[event.text] = None
            case events.ManifestSent():
                self._agreement.receive(event)
            case events.ProgramsWatched():
                self._teacher.watched(event)
            case events.PoolFinished():
                self._unfinished.discard(event.gpu)
            case events.PoolLoaded():
                self._agreement.hold(event)
            case events.PoolExited():
                self._agreement.forget(event.gpu)
            case events.FaultSeen():
                self._news.append(event)
                if event.attempt in self.running:
                    self.running[event.attempt].faults.append(event.fault)
                else:
                    self._last_words[event.gpu] = event.fault.line
            case events.AttemptEnded() if test := self.running.get(event.attempt):
                test.result, test.statuses, test.is_lost = event.result, event.statuses, False
            case events.ProbeEnded() if probe := self.probes.pop(event.attempt, None):
                self._news.append(probe._replace(answer=event))
                self._last_words[probe.gpu] = probe_words(event)
                if has_passed(event):
                    del self._last_words[probe.gpu]
        self._decide(event)

    def _decide(self, event: events.Event | Plan) -> None:
        now = clock.now()
        for action in self._core.handle(now, event) if self._core else ():
            match action:
                case commands.StartAttempt():
                    self.queued.discard(action.test)
                    self.running[action.attempt] = Execution(action.gpu, action.test, now)
                case commands.StartProbe():
                    self.probes[action.attempt] = ProbeRun(action.gpu, now)
                case decisions.Finalized():
                    self._news.append(_finish(self.running.pop(action.attempt), action, now))
                case decisions.HealthChanged():
                    self._health[action.gpu] = action
                case decisions.LoadCounted():
                    self._agreement.count(action.gpu)
                case decisions.Warned() | decisions.Noted():
                    self._core_warnings[action.text] = None
                case decisions.LitRefused(exit=refusal):
                    text, cause = explain_refusal(refusal.stderr, refusal.status, self.settings.lit)
                    self.console.relay(refusal.stdout + text, self._stream, masked=False)
                    raise InputError(cause)
            if isinstance(action, commands.Command):
                self._send(action)
            else:
                self._news.append(action)

    def _send(self, command: commands.Command) -> None:
        assert self._node is not None
        if isinstance(command, commands.EndProbe):
            self.probes.pop(command.attempt, None)
        elif isinstance(command, commands.StopPool):
            self._agreement.forget(command.gpu)
        elif isinstance(command, commands.StartPool):
            command = replace(command, workers=self._workers)
        if self._starts_pools or isinstance(command, commands.StartProbe | commands.EndProbe):
            self._node.send(with_test_name(command, self._agreement.manifest))


def _finish(test: Execution, final: decisions.Finalized, now: float) -> Execution:
    test.ended = now
    if overruling := final.overruling:
        output = f"{overruling.reason}\n\n{test.result.output}"
        test.result = Result(overruling.code, failed=True, output=output)
    return test


def has_passed(answer: events.ProbeEnded) -> bool:
    return answer.outcome in (events.ProbeOutcome.HEALTHY, events.ProbeOutcome.ONLY_OPENED)


def probe_words(answer: events.ProbeEnded) -> str:
    """Its last line, which is its verdict."""
    return answer.output.strip().rpartition("\n")[2][-300:] or f"exit status {answer.status}"
