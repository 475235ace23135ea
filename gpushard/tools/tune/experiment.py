"""Chooses the counts and the sample, warms up, and then times the counts in turn."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpushard.core.capacity import allot
from gpushard.core.skipping import find_skipped
from gpushard.model.errors import InfrastructureError, InputError
from gpushard.model.suite import TestId
from gpushard.processes.clock import clock
from gpushard.reports.wording import counted, duration
from gpushard.store.skip_file import read_skip_file
from gpushard.tools.session import OutOfTime, Session
from gpushard.tools.tune.analysis import Sample
from gpushard.tools.tune.passes import Pass, ran_out_of_memory

_MIN_SAMPLE = 32
_TESTS_PER_WORKER = 2


@dataclass(frozen=True)
class Design:
    counts: Sequence[int]
    sample: int | None
    repeats: int
    max_seconds: float


class Experiment:
    def __init__(self, session: Session, design: Design) -> None:
        self.samples: list[Sample] = []
        self.tests: list[TestId] = []
        self.notes: list[str] = []
        self.lost: InfrastructureError | None = None
        """Why it ended early, if a GPU did not come back."""
        self._session = session
        self._design = design
        self._counts = self._affordable_counts()

    def run(self) -> None:
        session, design = self._session, self._design
        session.deadline = clock.now() + design.max_seconds
        try:
            self._draw_sample()
        except OutOfTime:
            raise InputError("--max-time ran out while lit loaded the suite; raise it") from None
        try:
            self._screen()
            for jobs in self._counts[1:]:
                self._measure(jobs, 0)
            for number in range(1, design.repeats + 1):
                # Each round starts one count further on, so that no count always follows another.
                turn = (number - 1) % max(len(self._counts), 1)
                for jobs in self._counts[turn:] + self._counts[:turn]:
                    self._measure(jobs, number)
        except OutOfTime:
            self.notes.append(f"--max-time ({duration(design.max_seconds)}) ended the measurement")
        except InfrastructureError as error:
            self.lost = error

    def _affordable_counts(self) -> list[int]:
        """A run would cap the others, so to recommend one would mean nothing."""
        session, settings = self._session, self._session.settings

        def fits(jobs: int) -> bool:
            wanted = replace(settings, jobs=replace(settings.jobs, per_gpu=jobs))
            return all(
                share.slots == jobs for share in allot(wanted, {0: session.ready}).capacities
            )

        counts = sorted(set(self._design.counts))
        cap = settings.jobs.max_total or session.ready.cpus
        if over := ", ".join(str(jobs) for jobs in counts if not fits(jobs)):
            note = f"not tried: {over}, over the cap of {cap} jobs in all; see --max-total-jobs"
            if not fits(counts[0]):
                raise InputError(note)
            self.notes.append(note)
        return list(filter(fits, counts))

    def _draw_sample(self) -> None:
        session, skip_file = self._session, self._session.settings.skip_file
        entries = read_skip_file(Path(skip_file)) if skip_file else []
        session.load(session.pools)
        session.say_warnings()
        tests = sorted(set(session.select()) - find_skipped(session.manifest, entries).tests)
        if not tests:
            raise InputError(f"{skip_file or 'the filter'} leaves no test to run; shorten it")
        workers = sum(session.workers(self._counts[-1]).values())
        size = self._design.sample or max(_MIN_SAMPLE, _TESTS_PER_WORKER * workers)
        self.tests = random.Random(0).sample(tests, min(size, len(tests)))

    def _screen(self) -> None:
        """The first warm-up. It keeps the tests that work, longest first."""
        session = self._session
        session.say(f"warming up with {counted(len(self.tests), 'test')}")
        screening = Pass(session, self.tests, self._counts[0], is_screening=True)
        self._record(screening.run(0))
        if not self._counts:
            return
        good = [
            execution
            for execution in screening.timed
            if not (execution.result.failed or ran_out_of_memory(execution))
            and execution.result.code != "UNSUPPORTED"
        ]
        if not good:
            raise InputError("no test of the sample passes; see why with `gpushard run`")
        if dropped := len(self.tests) - len(good):
            self.notes.append(f"left out: {counted(dropped, 'test')} that did not pass at first")
        self.tests = [execution.test for execution in sorted(good, key=lambda t: t.began - t.ended)]
        if unfilled := [jobs for jobs in self._counts[1:] if jobs * len(session.pools) > len(good)]:
            self._counts = self._counts[: -len(unfilled)]
            self.notes.append(
                f"not tried: {', '.join(map(str, unfilled))}, "
                f"which {counted(len(good), 'test')} cannot keep busy; see --sample"
            )

    def _measure(self, jobs: int, round_number: int) -> None:
        if jobs not in self._counts:
            return
        if self.samples[-1].incidents or self.samples[-1].failures:
            self._session.say("waiting until the GPUs check out")
        self._session.await_recovery()
        self._record(Pass(self._session, self.tests, jobs, is_screening=False).run(round_number))

    def _record(self, sample: Sample) -> None:
        self.samples.append(sample)
        jobs = sample.jobs_per_gpu
        stage = f"round {sample.round} of {self._design.repeats}" if sample.round else "warm-up"
        rate = f", {sample.tests_per_second:.3g} tests/s" if sample.tests_per_second else ""
        self._session.say(f"{stage}, {jobs} a GPU: {duration(sample.seconds)}{rate}")
        if sample.has_fault:
            self._counts = [count for count in self._counts if count < jobs]
            self.notes.append(f"stopped climbing at {jobs}: {sample.evidence}")
