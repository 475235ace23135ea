"""Gives each attempt a warm worker, and turns what the workers say and suffer into events."""

import os
import signal
import time
from dataclasses import dataclass
from functools import partial
from itertools import count

from msgspec.structs import replace

from gpushard.devices.interface import Devices
from gpushard.model import commands, events
from gpushard.model.gpus import Fault, FaultClass
from gpushard.model.settings import NodeSetup
from gpushard.model.suite import Manifest, Result, TestId
from gpushard.node.interface import Emit
from gpushard.node.pool import Described, with_changes
from gpushard.node.pytest_pool import worker as messages
from gpushard.node.pytest_pool.spoilage import Spoilage
from gpushard.node.pytest_pool.worker import CaseRan, PytestWorker, WorkerLoaded
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop

_LOOK_SECONDS = 0.02
_SECONDS_TO_UNWIND = 3.0
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT)
_PROGRAMS = "pytest"


@dataclass
class _Held:
    """An outcome that waits for controls on its worker. The first of them is running."""

    ran: CaseRan
    controls: list[TestId]


class PytestPool:
    def __init__(
        self,
        order: commands.StartPool,
        pin: dict[str, str | None],
        setup: NodeSetup,
        devices: Devices,
        loop: Loop,
        family: Family,
        emit: Emit,
    ) -> None:
        assert order.workers is not None
        self._gpu, self._share = order.gpu, order.workers
        self._devices, self._loop, self._emit = devices, loop, emit
        self._new_worker = partial(
            PytestWorker,
            share=self._share,
            command=setup.lit,
            environment=with_changes(os.environ, self._share.variables | pin),
            setup={
                "is_pinned": bool(devices.selected),
                "markers": list(devices.fault_markers) if devices.selected else [],
            },
            loop=loop,
            family=family,
            on_message=self._received,
            on_exit=self._died,
        )
        self._workers: list[PytestWorker] = []
        self._waiting: list[commands.StartAttempt] = []
        self._first_load: WorkerLoaded | None = None
        self._manifests: list[Manifest] = []
        self._spoilage = Spoilage()
        self._held: dict[PytestWorker, _Held] = {}
        self._timed_out: set[PytestWorker] = set()
        self._unseen: set[PytestWorker] = set()
        """Those whose attempt has not been seen with the GPU open."""
        self._is_looking = self._is_closed = self._is_finishing = self._wants_warmth = False
        self._start_workers(self._share.count)

    def send(self, command: commands.Command) -> None:
        match command:
            case commands.FinishPool():
                self._finish()
            case _ if self._is_closed:
                pass
            case commands.StartAttempt():
                self._place(command)
            case commands.EndAttempt():
                self._end(command)
            case commands.SendManifest():
                for worker in self._witnesses():
                    worker.send("Describe")

    def flush(self) -> None:
        pass

    def close(self, *, kill: bool = True) -> None:
        self._is_closed = True
        for worker in list(self._workers):
            self._dismiss(worker)

    def kill(self, status: int = -signal.SIGKILL, output: str = "") -> None:
        """Unlike `close`, this is reported."""
        if not self._is_closed:
            self.close()
            self._emit(events.PoolExited(self._gpu, status, "", output))

    def renew(self, *, stays_cold: bool = False) -> None:
        """A fault spoils every process that has the GPU open, and any that is still loading."""
        if self._first_load is None or self._is_finishing:
            return
        self._wants_warmth = not stays_cold
        for worker in list(self._workers):
            worker.is_stale = True
            if worker.attempt is None:
                self._dismiss(worker)
        while self._waiting:
            self._withdraw(self._waiting.pop())

    def warm_up(self) -> None:
        """The card has passed a probe."""
        if self._wants_warmth and not (self._is_closed or self._is_finishing):
            self._wants_warmth = False
            self._start_workers(self._share.count - len(self._workers))

    def _start_workers(self, how_many: int) -> None:
        """The numbers past a pool's share are for checks, and no other pool has them."""
        share = self._share
        for _ in range(how_many):
            used = {worker.number for worker in self._workers}
            numbers = (
                share.first + n % share.count + n // share.count * share.total for n in count()
            )
            self._workers.append(self._new_worker(next(n for n in numbers if n not in used)))

    def _place(self, attempt: commands.StartAttempt) -> None:
        idle = [worker for worker in self._workers if worker.is_idle]
        idle.sort(key=lambda w: (w.batch is None or w.batch != attempt.batch, w.batch is not None))
        if idle:
            self._begin(idle[0], attempt)
            return
        self._waiting.append(attempt)
        self._emit(events.WorkerAwaited(attempt.attempt))
        self._start_workers(len(self._waiting) - sum(w.loaded is None for w in self._workers))

    def _begin(self, worker: PytestWorker, attempt: commands.StartAttempt) -> None:
        worker.attempt, worker.began = attempt, time.time()
        if not attempt.control:
            worker.batch = attempt.batch if attempt.next_test not in (None, attempt.test) else None
        next_test = attempt.test if attempt.control else attempt.next_test
        worker.run(attempt.test, next_test, is_control=attempt.control)
        if worker.holds_gpu:
            self._emit(events.GpuOpened(attempt.attempt))
        elif self._devices.device_files:
            self._unseen.add(worker)
            self._look_soon()

    def _look_soon(self) -> None:
        def look() -> None:
            self._is_looking = False
            self._look(at_once=False)
            if self._unseen:
                self._look_soon()

        if not self._is_looking:
            self._is_looking = True
            self._loop.call_later(_LOOK_SECONDS, look)

    def _look(self, *, at_once: bool) -> None:
        for worker in list(self._unseen):
            if worker.attempt and worker.uses_gpu(self._devices.device_files, at_once=at_once):
                self._unseen.remove(worker)
                self._emit(events.GpuOpened(worker.attempt.attempt))

    def _end(self, order: commands.EndAttempt) -> None:
        for attempt in [one for one in self._waiting if one.attempt == order.attempt]:
            self._waiting.remove(attempt)
            self._withdraw(attempt)
        self._look(at_once=True)
        for worker in [
            w for w in self._workers if w.attempt and w.attempt.attempt == order.attempt
        ]:
            if order.timed_out:
                worker.is_stale = True  # Its kernel may still be running.
                self._timed_out.add(worker)
                worker.time_out()
                self._loop.call_later(_SECONDS_TO_UNWIND, partial(self._cut_short, worker))
            else:
                self._cut_short(worker)

    def _cut_short(self, worker: PytestWorker) -> None:
        if worker in self._workers:
            self._died(worker, -signal.SIGKILL, is_our_doing=True)

    def _received(self, worker: PytestWorker, message: messages.WorkerMessage) -> None:
        match message:
            case CaseRan():
                self._case_ran(worker, message)
            case WorkerLoaded():
                self._loaded(worker, message)
            case Described():
                self._described(message.manifest)
            case messages.WorkerWarned():
                self._emit(events.NodeWarned(self._gpu.node, message.text))
            case messages.TearingDown():
                worker.tearing_down = message
            case messages.TornDown():
                self._torn_down(worker, reports=message.reports)
            case messages.WorkerFinished() if self._is_finishing:
                self._dismiss(worker)

    def _loaded(self, worker: PytestWorker, load: WorkerLoaded) -> None:
        worker.note_load(load)
        first = self._first_load
        if first is None:
            if all(other.loaded for other in self._workers):
                self._first_load = load
                digests = (each.loaded.digest for each in self._witnesses() if each.loaded)
                self._emit(events.PoolLoaded(self._gpu, " ".join(sorted(digests))))
        elif (load.digest, load.skips) != (first.digest, first.skips):
            self.kill()  # Only the core can tell whether an outage has shaped a load.
        else:
            self._offer(worker)

    def _witnesses(self) -> list[PytestWorker]:
        """One worker, or two that have collected different cases."""
        by_digest = {w.loaded.digest: w for w in reversed(self._workers) if w.loaded}
        return sorted(by_digest.values(), key=lambda worker: worker.number)[:2]

    def _described(self, manifest: Manifest) -> None:
        self._manifests.append(manifest)
        if len(self._manifests) < len(self._witnesses()):
            return
        manifests, self._manifests = self._manifests, []
        if len(manifests) == 1:
            self._emit(events.ManifestSent(self._gpu, manifest))
        else:
            self._emit(events.WorkersDiffer(self._gpu, manifests[0], manifests[1]))

    def _case_ran(self, worker: PytestWorker, ran: CaseRan) -> None:
        attempt = worker.attempt
        assert attempt is not None
        held = self._held.get(worker)
        # What a control meets, such as a closed GPU, says nothing of the case before it.
        if self._read_faults(ran.lines, None if held else attempt.attempt):
            worker.is_stale = True
        if held is not None:
            self._control_ran(worker, attempt, held, ran)
            return
        if attempt.control and ran.is_eventful and not ran.lines and not worker.is_new_to_it:
            self._dismiss(worker)  # Some cases pass only once in a process.
            self._withdraw(attempt)
            return
        controls = []
        if ran.is_eventful and not worker.is_stale:
            controls = self._spoilage.controls(worker, attempt.test, is_assertion=ran.is_assertion)
            if not controls and ran.result.code != "UNSUPPORTED":
                worker.is_stale = self._spoilage.note_failure(worker)
        elif ran.result.code == "PASS" and not (attempt.control or attempt.is_grouped):
            self._spoilage.note_pass(attempt.test, ran.result.elapsed or 0.0)
        if controls:
            self._held[worker] = _Held(ran, controls)
            worker.run(controls[0], controls[0], is_control=True)
        else:
            self._report(worker, attempt, ran)

    def _control_ran(
        self, worker: PytestWorker, attempt: commands.StartAttempt, held: _Held, control: CaseRan
    ) -> None:
        test = held.controls.pop(0)
        if control.is_eventful:
            self._spoilage.drop(test)
            self._dismiss(worker)
            self._withdraw(attempt)
        elif held.controls:
            worker.run(held.controls[0], held.controls[0], is_control=True)
        else:
            self._spoilage.clear(worker)
            self._report(worker, attempt, self._held.pop(worker).ran)

    def _report(self, worker: PytestWorker, attempt: commands.StartAttempt, ran: CaseRan) -> None:
        result = ran.result
        if worker in self._timed_out and result.failed:
            result = replace(result, code="TIMEOUT")
        worker.attempt = None
        self._unseen.discard(worker)
        # A pass with no status is never a control. A group's cases may need those before them.
        has_status = result.failed or (ran.has_begun and not attempt.is_grouped)
        self._emit(
            events.AttemptEnded(
                attempt.attempt,
                result,
                statuses=(int(result.failed), *ran.statuses) * has_status,
                hides_failures=ran.is_eventful and not result.failed,
                programs=_PROGRAMS,
                file_digest=ran.file_digest,
                fixture_seconds=ran.fixture_seconds,
            )
        )
        if worker.is_stale:
            self._dismiss(worker)
        elif worker.batch is None:
            self._offer(worker)

    def _offer(self, worker: PytestWorker) -> None:
        if self._waiting:
            attempt = self._waiting.pop(0)
            self._emit(events.WorkerCame(attempt.attempt))
            self._begin(worker, attempt)

    def _withdraw(self, attempt: commands.StartAttempt) -> None:
        self._emit(events.AttemptLost(attempt.attempt, -signal.SIGKILL, withdrawn=True))

    def _died(self, worker: PytestWorker, status: int, *, is_our_doing: bool = False) -> None:
        attempt, words = worker.attempt, worker.last_words()
        is_its_case = worker.tearing_down is None and worker not in self._held
        is_timeout = worker in self._timed_out
        worker.is_stale = True
        faults = self._read_faults(words.splitlines(), attempt.attempt if attempt else None)
        if worker.loaded is None:
            if worker in self._workers:  # Or its own fault line has just had it dismissed.
                self.kill(status, words)
            return
        how = "Timeout" if is_timeout else _how_it_ended(status, is_our_doing)
        output = f"{': '.join([how, *(fault.line for fault in faults[:1])])}\n\n{words}"
        if not (faults or is_our_doing or status in _KILLED_FROM_OUTSIDE):
            self._torn_down(worker, output=output)
        self._dismiss(worker)
        if attempt is None:
            return
        if not is_its_case:
            self._withdraw(attempt)
        elif status in _KILLED_FROM_OUTSIDE and not is_our_doing:
            self._emit(events.AttemptLost(attempt.attempt, status))
        else:
            code, seconds = "TIMEOUT" if is_timeout else "FAIL", time.time() - worker.began
            result = Result(code, True, output, seconds, worker.began)
            self._emit(events.AttemptEnded(attempt.attempt, result, (status,), programs=_PROGRAMS))

    def _torn_down(self, worker: PytestWorker, *, reports: str = "", output: str = "") -> None:
        begun, worker.tearing_down = worker.tearing_down, None
        if begun is not None and begun.test is not None and (reports or output):
            self._emit(events.TeardownFailed(self._gpu, begun.test, reports, output))

    def _read_faults(self, lines: list[str], attempt: events.AttemptId | None) -> list[Fault]:
        lines = lines if self._devices.selected else []
        faults = list(filter(None, map(self._devices.read_fault, dict.fromkeys(lines))))
        if faults:
            self._look(at_once=True)  # So that whoever hears of it knows who had the GPU open.
        for fault in faults:
            self._emit(events.FaultSeen(self._gpu, attempt, fault))
        if any(fault.category is FaultClass.RESOURCE for fault in faults):
            self.renew(stays_cold=True)  # Frameworks keep the memory that they have used.
        return faults

    def _finish(self) -> None:
        for worker in list(self._workers):
            if worker.is_idle:
                worker.send("Finish")
            else:
                self._dismiss(worker)
        self._is_finishing = True
        if not self._workers:
            self._emit(events.PoolFinished(self._gpu))

    def _dismiss(self, worker: PytestWorker) -> None:
        if worker not in self._workers:
            return
        worker.close()
        self._workers.remove(worker)
        self._held.pop(worker, None)
        self._timed_out.discard(worker)
        self._unseen.discard(worker)
        self._spoilage.clear(worker)
        if self._is_finishing and not self._workers:
            self._emit(events.PoolFinished(self._gpu))


def _how_it_ended(status: int, is_our_doing: bool) -> str:
    if is_our_doing:
        return "gpushard ended its worker"
    if status < 0:
        return f"Its worker crashed ({signal.strsignal(-status) or -status})"
    return f"Its worker exited with status {status}"
