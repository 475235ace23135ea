"""From the core's `Stopped` to the exit code: lit's summary, the reports, and leaving nothing."""

import time
from collections import deque
from collections.abc import Callable

from gpushard.model.decisions import Stopped, StopReason, Verdict
from gpushard.model.errors import FailedOutsideTests, GpushardError, InfrastructureError, InputError
from gpushard.model.events import Event, PoolExited
from gpushard.model.settings import LitCommand
from gpushard.node.interface import Node
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.reports.files.write import write_reports
from gpushard.reports.lit.lit_refusal import explain_refusal, which_lit
from gpushard.reports.lit.reporter import Reporter
from gpushard.reports.terminal.console import STDERR, Console
from gpushard.reports.terminal.last_lines import say_last_lines
from gpushard.supervisor import remembering
from gpushard.supervisor.nodes import see_off
from gpushard.supervisor.past import Past
from gpushard.supervisor.pytest_teardown import tear_down
from gpushard.supervisor.recorder import Recorder
from gpushard.supervisor.signals import Signals

_REPORTER_SECONDS = 300.0
_SECONDS_AFTER_SIGNAL = 2.5


class Shutdown:
    def __init__(
        self,
        recorder: Recorder,
        past: Past,
        reporter: Reporter,
        console: Console,
        nodes: list[Node],
        loop: Loop,
        family: Family,
        signals: Signals,
    ) -> None:
        self._recorder, self._log = recorder, recorder.log
        self._past = past
        self._reporter = reporter
        self._console = console
        self._nodes = nodes
        self._loop, self._family, self._signals = loop, family, signals

    @property
    def _lit(self) -> LitCommand:
        return self._log.starts[-1].record.settings.lit

    def tear_down(self, inbox: deque[Event]) -> None:
        if self._lit.is_pytest:
            parts = self._nodes, inbox, self._loop, self._family
            tear_down(self._recorder, *parts, self._console.warn)

    def finish(self, stopped: Stopped, refusal: PoolExited | None) -> int:
        plan = self._log.starts[-1].plan
        never_began = plan is None and stopped.reason is StopReason.HALTED
        is_pytests = self._lit.is_pytest and stopped.verdict is not Verdict.INFRASTRUCTURE
        if never_began and (is_pytests or stopped.exit_code in (0, InputError.exit_code)):
            self.leave()
            self._recorder.discard()
            return self._explain_refusal(stopped, refusal)
        if plan is None and stopped.verdict is Verdict.INFRASTRUCTURE and self._log.finals:
            # The core has not heard of the failures of earlier starts, which win.
            stopped = self._recorder.overrule(stopped.reason, stopped.cause, stopped.exit_code)
        self._recorder.keep()
        has_summary = plan is not None and plan.selected
        if has_summary and self._recorder.flush():
            is_whole = not self._log.unfinished()
            self._reporter.end(stopped.reason, self._log.failed_teardowns, is_whole=is_whole)
            self._reporter.flush()
        # While the reporter works.
        remembering.use_history(self._recorder, self._past, self._console)
        trouble = self._write_reports()
        remembering.remember(self._log, self._recorder.run_dir, self._console, self._nodes)
        if has_summary and self._recorder.flush():
            trouble = self._await_summary() or trouble
        if trouble is not None and stopped.exit_code == 0:
            reason = StopReason.COMPLETE if trouble.exit_code == 1 else StopReason.HALTED
            stopped = self._recorder.overrule(reason, str(trouble), trouble.exit_code)
            self._write_reports()
        elif trouble is not None and self._recorder.failure is None:
            self._console.warn(str(trouble))
        self.leave()
        remembering.prune(self._log.starts[-1].record.settings, self._console)
        say_last_lines(self._log, self._recorder.run_dir, stopped, self._console)
        return stopped.exit_code

    def _write_reports(self) -> GpushardError | None:
        if not self._recorder.flush():
            return InfrastructureError(self._recorder.failure)
        try:
            write_reports(self._log, self._recorder.run_dir)
        except OSError as error:
            return InfrastructureError(
                f"cannot write the reports in {self._recorder.run_dir}: {error.strerror}; "
                "once that is mended, `gpushard report` writes them"
            )
        return None

    def _await_summary(self) -> GpushardError | None:
        self._wait_until(lambda: self._reporter.exited is not None)
        exited = self._reporter.exited
        if exited is None:
            return InfrastructureError(
                f"{self._lit.name} did not finish its summary and its own reports"
            )
        for stream, text in exited.texts:
            self._console.relay(text, stream)
        if exited.error:
            return InputError(f"{exited.error}; check {self._lit.name}'s report options")
        is_green = self._log.stopped is not None and self._log.stopped.exit_code == 0
        if exited.status == 1 and is_green and self._lit.is_pytest:
            return FailedOutsideTests(
                "every case passed, and pytest still fails; see its text above"
            )
        if exited.status and is_green:
            return InputError(
                f"{self._lit.name} exited with status {exited.status}; see its text above"
            )
        return None

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = self._recorder.now() + _REPORTER_SECONDS
        while not condition() and self._recorder.now() < deadline:
            self._reporter.flush()
            self._loop.wait(0.1)
            self._family.reap()
            came_at = self._signals.came_at
            if came_at is not None and time.monotonic() >= came_at + _SECONDS_AFTER_SIGNAL:
                return

    def leave(self) -> None:
        see_off(self._nodes, self._loop, self._console.warn)
        self._reporter.close()
        for survivor in self._family.close():
            self._console.warn(survivor)

    def _explain_refusal(self, stopped: Stopped, refusal: PoolExited | None) -> int:
        """lit's text is not masked here: no incident is behind it."""
        cause, is_lit = stopped.cause, self._log.starts[-1].record.settings.jobs.follow_lit
        if refusal is not None:
            stderr = refusal.stderr
            shorter, cause = explain_refusal(stderr, refusal.status, self._lit)
            self._console.relay(refusal.stdout, masked=False)
            as_it_is = stopped.exit_code == 0 or (is_lit and "[gpushard]" not in stderr)
            self._console.relay(stderr if as_it_is else shorter, STDERR, masked=False)
            if as_it_is and (refusal.status > 0 or stopped.exit_code == 0):
                if words := "; ".join(which_lit(stderr, self._lit)):
                    self._console.say(f"note: {words} in GPUSHARD_OPTS", stream=STDERR)
                return stopped.exit_code
        elif self._reporter.exited is not None:
            for stream, text in self._reporter.exited.texts:
                self._console.relay(text, stream)
            if self._lit.is_pytest and not self._reporter.exited.error:
                return stopped.exit_code  # pytest has said why.
        if stopped.exit_code:
            self._console.say(f"error: {cause}", stream=STDERR, masked=False)
        return stopped.exit_code
