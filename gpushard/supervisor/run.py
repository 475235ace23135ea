"""The one loop of a run: wait, journal, ask the core, carry out.

    nodes ready -> pools loaded -> manifest -> lit's selection -> plan -> tests -> stop

The core starts the pools and ends the run. The steps between, up to its plan, are taken here.
"""

import os
import signal
from collections import deque
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpushard.core.capacity import allot
from gpushard.core.scheduler import Scheduler
from gpushard.model import commands, decisions, events
from gpushard.model.decisions import StopReason
from gpushard.model.errors import GpushardError, InfrastructureError, InputError
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan
from gpushard.model.settings import Settings
from gpushard.node.interface import Node
from gpushard.processes.family import Family
from gpushard.processes.lit_process import PoolProcess
from gpushard.processes.loop import Loop
from gpushard.reports.lit.reporter import Reporter
from gpushard.reports.terminal import run_lines
from gpushard.reports.terminal.console import Console
from gpushard.reports.terminal.narrator import Narrator
from gpushard.supervisor import resume
from gpushard.supervisor.agreement import Agreement, workers_differ
from gpushard.supervisor.nodes import start_nodes, with_test_name, worker_shares
from gpushard.supervisor.planning import Planner
from gpushard.supervisor.provenance import describe_start
from gpushard.supervisor.recorder import Recorder
from gpushard.supervisor.signals import Signals
from gpushard.supervisor.teacher import Teacher

if TYPE_CHECKING:
    from gpushard.supervisor.shutdown import Shutdown


class Supervisor:
    def __init__(self, settings: Settings, console: Console, loop: Loop, family: Family) -> None:
        self._settings = settings
        self._console = console
        self._planner = Planner(settings, console)
        self._loop, self._family = loop, family
        self._inbox: deque[events.Event] = deque()
        self._deferred: deque[events.AttemptEnded] = deque()
        self._signals = Signals(self._loop, console, self._inbox.appendleft)
        self._recorder = Recorder(settings)
        self._log = self._recorder.log
        self._narrator = Narrator(self._log, console)
        self._agreement = Agreement(
            self._send, lambda gpu: run_lines.pool_name(self._log.starts[-1].nodes, gpu)
        )
        self._teacher = Teacher(self._send, self._announce)
        self._nodes: list[Node] = []
        self._unheard: set[int] = set()
        self._scheduler: Scheduler | None = None
        self._shares: dict[GpuKey, commands.WorkerShare] = {}
        self._plan: Plan | None = None
        self._refusal: events.PoolExited | None = None
        self._has_probe_run = False

    def run(self, ahead: PoolProcess | None) -> int:
        self._reporter = Reporter(
            self._settings.lit,
            self._loop,
            self._family,
            self._console,
            lambda test: self._log.result(self._log.finals[test]),
            is_resumed=self._settings.resume,
        )
        try:
            self._begin(ahead)
            self._turn()
            shutdown = self._shutdown()
            while self._log.stopped is None:
                self._turn()
            shutdown.tear_down(self._inbox)
        finally:
            self._narrator.close_view()
            for node in self._nodes:
                node.close()
            if self._log.stopped is None:
                self._shutdown().leave()
        return shutdown.finish(self._log.stopped, self._refusal)

    def _shutdown(self) -> "Shutdown":
        from gpushard.supervisor.shutdown import Shutdown  # While the first pool loads.

        outputs = self._recorder, self._planner.past, self._reporter, self._console
        return Shutdown(*outputs, self._nodes, self._loop, self._family, self._signals)

    def _begin(self, ahead: PoolProcess | None) -> None:
        cores = self._planner.shard_cores(self._log)
        self._recorder.add(0.0, describe_start(self._settings, cores))
        for line in run_lines.inherited_filters(os.environ):
            self._narrator.note(line)
        with self._signals.may_interrupt():  # A stuck driver can hold the search for GPUs.
            self._nodes += start_nodes(
                self._settings,
                cores,
                self._loop,
                self._family,
                self._inbox.append,
                ahead,
            )
        self._unheard = set(range(len(self._nodes)))

    def _turn(self) -> None:
        now = self._recorder.now()
        wake_at = self._narrator.tend(now)
        if self._scheduler is not None:
            wake_at = min(wake_at, self._scheduler.wake_at)
        elif self._reporter.configured is None and self._settings.lit.is_pytest:
            self._refuse_a_stuck_conftest(now)
        self._loop.wait(0 if self._inbox else wake_at - now)
        self._family.reap()
        try:
            while self._inbox and self._log.stopped is None:
                self._receive(self._inbox.popleft())
            while self._deferred and not (self._agreement.is_in_doubt or self._log.stopped):
                self._receive(self._deferred.popleft())
            if self._log.stopped is None:
                self._follow_the_reporter()
            if self._scheduler is not None and self._recorder.now() >= self._scheduler.wake_at:
                self._decide(events.Tick())
            self._flush()
        except GpushardError as error:
            self._receive(events.Halted(str(error), error.exit_code))

    def _refuse_a_stuck_conftest(self, now: float) -> None:
        if now > (
            seconds := self._settings.policy.recovery_timeout + self._settings.policy.stall_timeout
        ):
            cause = f"pytest's first conftests did not load in {seconds:g} s; is a GPU stuck?"
            self._inbox.append(events.Halted(cause, InfrastructureError.exit_code))

    def _flush(self) -> None:
        """Nothing is done or shown before the journal has it."""
        if self._recorder.flush():
            for node in self._nodes:
                node.flush()
            self._reporter.flush()
        elif self._log.stopped is None:
            cause = f"{self._recorder.failure}; free some space, then --resume"
            self._receive(events.Halted(cause, InfrastructureError.exit_code))

    def _receive(self, event: events.Event) -> None:
        if isinstance(event, events.ManifestSent):  # The plan will put it in the journal.
            if self._agreement.receive(event):
                self._reporter.describe(event.manifest)
            return
        if isinstance(event, events.NodeWaiting):
            self._narrator.tell(event)
            return
        if isinstance(event, events.WideTestsFound):
            if warning := run_lines.unplanned_tests(self._log, event):
                self._receive(events.NodeWarned(event.node, warning))
            return
        if isinstance(event, events.WorkersDiffer):
            raise workers_differ(event)
        if isinstance(event, events.AttemptEnded) and self._agreement.is_in_doubt:
            self._deferred.append(event)  # Or a short run could pass before it is refused.
            return
        self._recorder.add(self._recorder.now(), event)
        if isinstance(event, events.PoolLoaded):
            self._agreement.hold(event)
        else:
            self._narrator.tell(event)
        if isinstance(event, events.ProbeEnded):
            self._refuse_a_probe_that_cannot_start(event)
        elif isinstance(event, events.ProgramsWatched):
            self._teacher.watched(event)
        if self._scheduler is None:
            self._gather_nodes(event)
        else:
            if isinstance(event, events.PoolExited):
                self._agreement.forget(event.gpu)
            self._decide(event)

    def _refuse_a_probe_that_cannot_start(self, probe: events.ProbeEnded) -> None:
        """A mistyped command would otherwise condemn every card."""
        if not probe.could_not_start:
            self._has_probe_run = True
        elif self._settings.probe_command and not self._has_probe_run:
            said = probe.output.strip().rpartition("\n")[2] or f"status {probe.status}"
            raise InputError(f"cannot run the --probe-command ({said}); correct it")

    def _gather_nodes(self, event: events.Event) -> None:
        """The core begins once every node has said which GPUs it has."""
        match event:
            case events.NodeReady():
                self._unheard.discard(event.node)
            case events.NodeRefused() | events.Halted():
                self._recorder.overrule(StopReason.HALTED, event.cause, event.exit_code)
            case events.NodeLost():
                self._recorder.overrule(
                    StopReason.HALTED, event.cause, InfrastructureError.exit_code
                )
            case events.Signalled():
                name = signal.Signals(event.signal).name
                self._recorder.overrule(StopReason.SIGNAL, name, 128 + event.signal)
        self._start_core()

    def _start_core(self) -> None:
        """Under pytest the reporter goes first, as xdist's controller does."""
        is_ready = self._reporter.configured is not None or not self._settings.lit.is_pytest
        if is_ready and not self._unheard and self._log.stopped is None:
            nodes = self._log.starts[-1].nodes
            if (configured := self._reporter.configured) is not None:
                self._shares = worker_shares(allot(self._settings, nodes).capacities, configured)
            self._planner.check_nodes(nodes)
            # An incident that has failed one start must not be forgiven by the next.
            is_strict = any(s.record.settings.policy.fail_on_incident for s in self._log.starts)
            policy = replace(self._settings.policy, fail_on_incident=is_strict)
            self._scheduler = Scheduler(
                policy, nodes, self._settings.gpus.pin, len(self._log.incidents)
            )

    def _follow_the_reporter(self) -> None:
        manifest, selected = self._agreement.manifest, self._reporter.selected
        exited, name = self._reporter.exited, self._settings.lit.name
        if exited is None and self._scheduler is None:
            self._start_core()
        if exited is not None and self._plan is not None and not exited.error:
            cause = f"the {name} that shows results ended early; finish the run with --resume"
            self._receive(events.Halted(cause, InfrastructureError.exit_code))
        elif exited is not None:
            cause = exited.error or f"{name} selected no test; check its filters"
            self._receive(events.Halted(cause, exited.status))
        elif self._plan is None and manifest is not None and selected is not None:
            plan = self._plan = self._planner.plan(self._recorder, manifest, selected)
            self._recorder.keep()
            assert self._log.plan is not None
            if tests := self._log.plan.selected:
                self._reporter.begin(tests, plan.total_workers, list(self._log.finals))
            nodes, known = self._log.starts[-1].nodes, self._log.programs
            self._teacher.begin(self._settings, manifest, nodes, known, self._console.warn)
            self._narrator.open_view(self._planner.expected_seconds)
            self._decide(plan)

    def _decide(self, event: events.Event | Plan) -> None:
        assert self._scheduler is not None
        now = self._recorder.now()
        for action in self._scheduler.handle(now, event):
            if isinstance(action, decisions.Finalized):
                action = resume.with_file_digest(self._log, action)
            self._recorder.add(now, action)
            if isinstance(action, commands.Command):
                self._send(action)
            elif isinstance(action, decisions.Finalized):
                self._reporter.show(action.test)
            elif isinstance(action, decisions.LoadCounted):
                self._narrator.tell(self._agreement.count(action.gpu))
            elif isinstance(action, decisions.LitRefused):
                self._refusal = action.exit
            else:
                self._narrator.tell(action)

    def _announce(self, decision: decisions.Decision) -> None:
        self._recorder.add(self._recorder.now(), decision)
        self._narrator.tell(decision)

    def _send(self, command: commands.Command) -> None:
        if isinstance(command, commands.StartPool):
            command = replace(command, workers=self._shares.get(command.gpu))
        elif isinstance(command, commands.StartAttempt) and self._log.plan:
            cases = self._log.plan.skipped_cases.get(command.test, ())
            command = replace(command, skipped_cases=cases)
        self._nodes[command.gpu.node].send(with_test_name(command, self._agreement.manifest))
        if isinstance(command, commands.StopPool):
            self._agreement.forget(command.gpu)
