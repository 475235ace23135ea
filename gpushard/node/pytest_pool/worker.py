"""One pytest worker, as the node sees it: its process, its messages and what it leaves behind."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, json

from gpushard.inside_lit import tree
from gpushard.inside_lit.gpu_lookout import open_devices
from gpushard.model.commands import StartAttempt, WorkerShare
from gpushard.model.settings import LitCommand
from gpushard.model.suite import Result, TestId
from gpushard.node.pool import Described
from gpushard.processes.family import Family
from gpushard.processes.lit_process import LitProcess
from gpushard.processes.loop import Loop

_TIMEOUT_SIGNAL = signal.SIGRTMIN + 7
_OWN_FRAMES = re.compile(r'^  File ".*/(?:_pytest|pluggy|inside_pytest)/.*\n', re.MULTILINE)
_KEPT_BYTES = 256 << 10
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.1


class WorkerLoaded(Struct, tag=True):
    pid: int
    digest: str
    skips: str


class WorkerWarned(Struct, tag=True):
    text: str


class CaseRan(Struct, tag=True):
    result: Result
    has_begun: bool
    is_eventful: bool
    """It failed, also in an earlier try or as expected, or skipped something as it ran."""
    is_assertion: bool
    statuses: list[int]
    lines: list[str]
    """Those that hold a fault marker."""
    fixture_seconds: tuple[float, float]
    file_digest: str


class TearingDown(Struct, tag=True):
    """Before the next case, shared fixtures go. `test` is the case that answers for them."""

    test: TestId | None


class TornDown(Struct, tag=True):
    reports: str


class WorkerFinished(Struct, tag=True):
    pass


WorkerMessage = (
    WorkerLoaded | WorkerWarned | Described | CaseRan | TearingDown | TornDown | WorkerFinished
)
_decoder = json.Decoder(WorkerMessage)


class PytestWorker:
    def __init__(
        self,
        number: int,
        share: WorkerShare,
        command: LitCommand,
        environment: Mapping[str, str],
        setup: Mapping[str, object],
        loop: Loop,
        family: Family,
        on_message: Callable[["PytestWorker", WorkerMessage], None],
        on_exit: Callable[["PytestWorker", int], None],
    ) -> None:
        self.number = number
        self.loaded: WorkerLoaded | None = None
        self.attempt: StartAttempt | None = None
        self.began = 0.0
        self.batch: int | None = None
        """Of its last case, if more of that batch was to come."""
        self.is_stale = False
        """It goes once its case has ended."""
        self.tearing_down: TearingDown | None = None
        self.holds_gpu = False
        """The process itself has the GPU open, which it then has for every later case."""
        self.is_new_to_it = True
        """It had not run its latest case before."""
        self._cases: set[TestId] = set()
        self._look_at, self._pause = 0.0, _SHORTEST_PAUSE
        self._directory = Path(tempfile.mkdtemp(prefix="worker-", dir=family.scratch))
        name, output = f"gw{number}", self._directory / "uncaptured"
        variables = {
            "PYTEST_XDIST_WORKER": name,
            "PYTEST_XDIST_WORKER_COUNT": str(share.total),
            "PYTEST_XDIST_TESTRUNUID": share.input["testrunuid"],
        }
        # A worker that replaces another must not empty its directory.
        own_temp = f"{share.basetemp}/popen-{name}"
        own_temp += self._directory.name.removeprefix("worker") * os.path.exists(own_temp)
        own = {
            "input": {**share.input, "workerid": name, "workercount": share.total},
            "basetemp": own_temp if share.basetemp else None,
            "directory": str(self._directory),
            "output": str(output),
            "timeout_signal": _TIMEOUT_SIGNAL,
        }
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        streams = {"stdout": descriptor, "stderr": descriptor}
        environment = {**environment, **variables}
        self._process = LitProcess(loop, family, command, "worker", environment, **streams)
        self._process.begin(
            {**setup, **own},
            lambda line: on_message(self, _decoder.decode(line)),
            lambda status: on_exit(self, status),
        )

    @property
    def is_idle(self) -> bool:
        return self.loaded is not None and self.attempt is None

    def note_load(self, load: WorkerLoaded) -> None:
        self.loaded = load
        self._process.runs_tests_in(load.pid, has_workers=False)

    def send(self, kind: str, **fields: object) -> None:
        self._process.writer.send({"type": kind, **fields})
        self._process.writer.flush()

    def run(self, test: TestId, next_test: TestId | None, *, is_control: bool) -> None:
        self.is_new_to_it = test not in self._cases
        self._cases.add(test)
        self.send("RunCase", test=test, next_test=next_test, is_control=is_control)

    def time_out(self) -> None:
        """It prints its stack, and fails its case if Python gets to run."""
        if self.loaded is not None and self.loaded.pid in tree.descendants(self._process.pid):
            tree.kill(self.loaded.pid, _TIMEOUT_SIGNAL)

    def last_words(self) -> str:
        """What pytest had captured, and then what went past it, such as a crash's stack."""
        texts = []
        with contextlib.suppress(OSError):
            for path in sorted(self._directory.iterdir()):
                with path.open("rb") as file:
                    file.seek(max(0, os.fstat(file.fileno()).st_size - _KEPT_BYTES))
                    texts.append(file.read(_KEPT_BYTES).decode(errors="replace").strip("\n"))
        return _OWN_FRAMES.sub("", "".join(f"{text}\n" for text in texts if text))

    def uses_gpu(self, device_files: Sequence[str], *, at_once: bool) -> bool:
        """Each look that finds nothing makes the next one later, since looks cost time."""
        now = time.monotonic()
        if self.holds_gpu or not (at_once or now >= self._look_at):
            return self.holds_gpu
        users = [pid for pid in tree.descendants(self._process.pid) if _has_open(pid, device_files)]
        self.holds_gpu = self.loaded is not None and self.loaded.pid in users
        self._pause = _SHORTEST_PAUSE if users else min(self._pause * 1.1, _LONGEST_PAUSE)
        self._look_at = now + self._pause - _SHORTEST_PAUSE
        return bool(users)

    def close(self) -> None:
        self._process.close(kill=True)
        shutil.rmtree(self._directory, ignore_errors=True)


def _has_open(pid: int, device_files: Sequence[str]) -> bool:
    return bool(open_devices(pid, tuple(device_files)))
