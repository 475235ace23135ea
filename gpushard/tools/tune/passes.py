"""One pass over the sample, with every slot of every GPU kept busy."""

import signal
from collections import deque
from collections.abc import Sequence

from gpushard.model.gpus import FaultClass
from gpushard.model.suite import TestId
from gpushard.processes.clock import clock
from gpushard.tools.session import Execution, GpuTrouble, Session
from gpushard.tools.tune.analysis import Sample, throughput


def ran_out_of_memory(execution: Execution) -> bool:
    return any(fault.category is FaultClass.RESOURCE for fault in execution.faults)


def _is_victim(execution: Execution) -> bool:
    """Whether an incident explains its failure: it printed the reset, or the core ended it."""
    return bool(execution.faults) or -signal.SIGKILL in execution.statuses


class Pass:
    def __init__(
        self, session: Session, tests: Sequence[TestId], jobs: int, *, is_screening: bool
    ) -> None:
        """Screening finds out which tests pass at all, so it holds no failure against `jobs`."""
        self.timed: list[Execution] = []
        self._session = session
        self._tests = tests
        self._jobs = jobs
        self._is_screening = is_screening
        self._unfinished = set(tests)
        self._finished: deque[TestId] = deque()
        self._fillers: list[Execution] = []
        self._bad: list[Execution] = []
        self._incident = ""

    def run(self, round_number: int) -> Sample:
        """After a fault nothing starts, and what runs is left to end: a kill can reset a GPU."""
        session, began = self._session, clock.now()
        session.submit(self._tests, self._jobs)
        while self._take_result():
            if self._unfinished and not (self._bad or self._incident):
                if round_number:
                    self._add_fillers()
            elif session.queued:
                session.pause()
        seconds = clock.now() - began
        try:
            session.look_back()
        except GpuTrouble as trouble:
            self._incident = self._incident or str(trouble)
        bad, incident = self._bad, self._incident
        timed, fillers = ([(t.began, t.ended) for t in ts] for ts in (self.timed, self._fillers))
        is_whole = not (bad or incident)
        memory_errors = sum(map(ran_out_of_memory, bad))
        return Sample(
            jobs_per_gpu=self._jobs,
            round=round_number,
            seconds=seconds,
            test_seconds=tuple(round(end - start, 4) for start, end in sorted(timed) if is_whole),
            tests_per_second=throughput(timed, fillers) if is_whole and round_number else None,
            memory_errors=memory_errors,
            failures=len(bad) - memory_errors,
            incidents=int(bool(incident)),
            evidence=incident or (self._describe(bad[0]) if bad else ""),
        )

    def _take_result(self) -> bool:
        """Waits for a result or an incident. False once no test is left."""
        try:
            execution = self._session.next_result()
        except GpuTrouble as trouble:
            self._note_incident(str(trouble))
            return True
        if execution is None:
            return False
        (self.timed if execution.test in self._unfinished else self._fillers).append(execution)
        self._unfinished.discard(execution.test)
        self._finished.append(execution.test)
        if execution.is_lost:
            self._note_incident(f"the worker of {self._session.manifest.name(execution.test)} died")
        elif self._is_fault(execution) and not (self._incident and _is_victim(execution)):
            self._bad.append(execution)
        return True

    def _note_incident(self, evidence: str) -> None:
        names = [
            self._session.manifest.name(other.test) for other in self._session.running.values()
        ]
        running = f"; running: {', '.join(names[:8])}{', ...' * (len(names) > 8)}" * bool(names)
        self._incident = self._incident or evidence + running

    def _is_fault(self, execution: Execution) -> bool:
        if self._is_screening:
            return self._jobs > 1 and execution.result.failed and ran_out_of_memory(execution)
        return execution.result.failed or ran_out_of_memory(execution)

    def _describe(self, execution: Execution) -> str:
        what = execution.faults[0].line if execution.faults else execution.result.code
        return f"{self._session.manifest.name(execution.test)}: {what}"

    def _add_fillers(self) -> None:
        """Once every timed test has started, those that have finished keep the slots busy."""
        session = self._session
        if self._unfinished.isdisjoint(session.queued):
            workers = sum(session.workers(self._jobs).values())
            while self._finished and len(session.running) < workers:
                session.submit([self._finished.popleft()], self._jobs)
