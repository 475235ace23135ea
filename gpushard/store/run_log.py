"""A run as its journal tells it: the fold that reports, `--resume` and the tools all read.

It holds no test output, which stays in the journal and is read back a test at a time.
"""

from collections import Counter
from pathlib import Path
from sys import intern

from msgspec import Struct, field
from msgspec.structs import replace

from gpushard.model import commands, decisions, events
from gpushard.model.decisions import Blame, Health, IncidentKind
from gpushard.model.errors import InputError
from gpushard.model.gpus import UNPINNED, Gpu, GpuKey
from gpushard.model.marks import FailureMark, SuspectMark
from gpushard.model.programs import Lesson, Programs, apply_lesson
from gpushard.model.records import Planned, Recalled, Record, RunStarted
from gpushard.model.suite import Result, TestId
from gpushard.store.journal import FILE_NAME, JournalReader


class Start(Struct, eq=False):
    """One process's share of the run. Every time below is in seconds since `record.unix_time`."""

    record: RunStarted
    nodes: dict[int, events.NodeReady] = {}
    plan: Planned | None = None
    planned_at: float = 0.0
    attempts: dict[events.AttemptId, "Attempt"] = {}
    running: dict[events.AttemptId, "Attempt"] = {}
    voided: list["Attempt"] = []
    reruns: Counter[decisions.VoidReason] = field(default_factory=Counter)
    """How many attempts were void outside any incident."""
    health: dict[GpuKey, decisions.HealthChanged] = {}
    outages: dict[GpuKey, list["Outage"]] = {}
    warnings: list[str] = []
    pool_logs: list[tuple[GpuKey, int]] = []
    """The offset of each record that holds text from a pool."""
    probes: dict[events.AttemptId, GpuKey] = {}
    probe_logs: list[tuple[GpuKey, int]] = []
    lessons: list[Lesson] = []
    """What `--gpu-tool auto` learnt, and did not remember."""
    stopped: decisions.Stopped | None = None
    last_seconds: float = 0.0

    def gpu(self, node: int, index: int | None) -> Gpu | None:
        gpus = self.nodes[node].gpus if node in self.nodes else []
        return next((gpu for gpu in gpus if gpu.index == index), None)

    def health_of(self, gpu: GpuKey) -> decisions.HealthChanged | None:
        """Under `--pin none`, one pool stands for all of the node's GPUs."""
        return self.health.get(gpu) or self.health.get(GpuKey(gpu.node, UNPINNED))

    def host(self, node: int) -> str:
        """A node that was lost before it spoke has only its number."""
        return self.nodes[node].host if node in self.nodes else f"node {node}"


class Outage(Struct, eq=False):
    """A stretch in which a GPU was recovering, quarantined or retired."""

    start: Start
    gpu: GpuKey
    health: Health
    incident: "Incident | None"
    began: float
    ended: float | None = None

    @property
    def seconds(self) -> float:
        return (self.start.last_seconds if self.ended is None else self.ended) - self.began


class Attempt(Struct, eq=False):
    start: Start
    id: events.AttemptId
    test: TestId
    gpu: GpuKey
    control: bool
    began: float
    peers: tuple[int, ...] = ()
    """A wide test's further GPUs."""
    ended: float | None = None
    serves_a_trial: bool = False
    """A control that holds a slot, as a suspect's repeat or its partner does."""
    is_suspect: bool = False
    used_gpu: bool = False
    """One of its processes was seen with the GPU open."""
    seconds_before_gpu: float = 0.0
    """How long other programs ran before that one could start its work."""
    slot_since: float | None = None
    """When it took the GPU slot that it holds now."""
    slot_seconds: float = 0.0
    slot_spans: tuple[tuple[float, float], ...] = ()
    """When it held a slot, under `--gpu-tool` only: otherwise it holds one throughout."""
    called_a_tool: bool = False
    """It gave a slot back before it ended, which only a `--gpu-tool` does."""
    waiting_since: float | None = None
    waited_seconds: float = 0.0
    """Time spent waiting for a GPU slot, or for a worker."""
    fixture_seconds: float = 0.0
    ending_offset: int | None = None
    """Where its `AttemptEnded` is in the journal. None if lit gave no result."""
    code: str = ""
    failed: bool = False
    programs: str = ""
    file_digest: str = ""
    cases_not_run: int = 0
    suspect_case: tuple[str, ...] = ()
    voided: decisions.Voided | None = None
    incident: "Incident | None" = None
    """The one that made it void."""

    @property
    def cards(self) -> list[GpuKey]:
        return [self.gpu, *(GpuKey(self.gpu.node, peer) for peer in self.peers)]

    @property
    def is_check(self) -> bool:
        return self.control and not self.serves_a_trial

    @property
    def until(self) -> float:
        """When it ended, or else as far as the journal goes."""
        return self.start.last_seconds if self.ended is None else self.ended

    @property
    def seconds(self) -> float:
        """How long it worked, without any wait for a slot."""
        return self.until - self.began - self.waited_seconds

    @property
    def own_seconds(self) -> float:
        """Without the shared fixtures that it happened to build."""
        return max(0.0, self.seconds - self.fixture_seconds)


class Final(Struct):
    attempt: Attempt
    overruling: decisions.Overruling | None
    is_plain_pass: bool

    @property
    def code(self) -> str:
        return self.overruling.code if self.overruling else self.attempt.code

    @property
    def failed(self) -> bool:
        return self.overruling is not None or self.attempt.failed


class Incident(Struct, eq=False):
    start: Start
    id: decisions.IncidentId
    kind: IncidentKind
    node: int
    gpu: int | None
    evidence: str
    opened: float
    blame: Blame = Blame.UNKNOWN
    is_shared: bool = False
    running: list[Attempt] = []
    """What was running on the node when it opened."""
    suspects: dict[TestId, Attempt] = {}
    voided: list[Attempt] = []
    outages: list[Outage] = []
    resets: list[tuple[float, str]] = []
    steps: list[tuple[float, decisions.CheckConcluded | decisions.HealthChanged]] = []

    @property
    def host(self) -> str:
        return self.start.host(self.node)

    @property
    def may_be_anothers(self) -> bool:
        """Another run may have caused it, and nothing here is shown to have."""
        return self.is_shared and self.blame is Blame.UNKNOWN

    @property
    def card(self) -> Gpu | None:
        return self.start.gpu(self.node, self.gpu)


class RunLog:
    def __init__(self, reader: JournalReader) -> None:
        self.reader = reader
        self.starts: list[Start] = []
        self.plan: Planned | None = None
        """The latest plan. Every start has the same tests under the same ids."""
        self.finals: dict[TestId, Final] = {}
        """In the order in which the tests first got one."""
        self.overturned: dict[TestId, Attempt] = {}
        """The pass of each test that was convicted after it."""
        self.on_trial: set[TestId] = set()
        self.incidents: list[Incident] = []
        self.convicted: list[TestId] = []
        self.faults: Counter[TestId] = Counter()
        """How often each test was a suspect. Faults beside another run count as one."""
        self.failed_teardowns: list[events.TeardownFailed] = []
        self.failure_marks: dict[str, FailureMark] = {}
        self.suspect_marks: dict[str, SuspectMark] = {}
        self.programs: Programs = {}
        self._open_incidents: dict[decisions.IncidentId, Incident] = {}

    @classmethod
    def load(cls, run_dir: Path) -> "RunLog":
        log = cls(JournalReader(run_dir / FILE_NAME))
        for offset, seconds, record in log.reader.entries():
            try:
                log.apply(offset, seconds, record)
            except LookupError:
                raise InputError(
                    f"{log.reader.path} contradicts itself, as if lines were missing; "
                    "fetch it again, or start a new run"
                ) from None
        return log

    @property
    def stopped(self) -> decisions.Stopped | None:
        """None while the run goes on, and if it was killed."""
        return self.starts[-1].stopped if self.starts else None

    @property
    def planned_start(self) -> Start:
        """The start that made `plan`, or the last if none did."""
        return next((start for start in reversed(self.starts) if start.plan), self.starts[-1])

    def name(self, test: TestId) -> str:
        assert self.plan is not None
        return self.plan.manifest.name(test)

    def incident(self, number: decisions.IncidentId) -> Incident:
        """The incident that a record of the latest start means."""
        return self._open_incidents[number]

    def unfinished(self) -> list[TestId]:
        return [test for test in self.plan.selected if test not in self.finals] if self.plan else []

    def not_run(self) -> int:
        """The tests with no result, and the cases of finished tests whose turn never came."""
        return len(self.unfinished()) + sum(f.attempt.cases_not_run for f in self.finals.values())

    def guilty_case(self, test: TestId) -> tuple[str, ...]:
        """The path of the case for which a GoogleTest shard was convicted, if that is known."""
        final = self.finals.get(test)
        return final.attempt.suspect_case if final and test in self.convicted else ()

    def culprit_name(self, test: TestId) -> str:
        """Of a GoogleTest shard, that of the guilty case: shards differ from machine to machine."""
        assert self.plan is not None
        manifest = self.plan.manifest
        entry = manifest.tests[test]
        return manifest.full_name(entry.suite, self.guilty_case(test) or entry.path)

    def culprits(self, incident: Incident) -> list[str]:
        """A test is also blamed, with no conviction, if ending it at its timeout reset the card."""
        suspects = list(incident.suspects) if incident.blame is Blame.TEST else []
        guilty = [test for test in suspects if test in self.convicted]
        return list(map(self.culprit_name, guilty or suspects[:1]))

    def void_attempts(self) -> list[Attempt]:
        """Those that belong in a test's history. A control's does only if it was a suspect."""
        return [a for start in self.starts for a in start.voided if a.is_suspect or not a.control]

    def lit_result(self, attempt: Attempt) -> Result | None:
        if attempt.ending_offset is None:
            return None
        ending = self.reader.record_at(attempt.ending_offset)
        assert isinstance(ending, events.AttemptEnded)
        return ending.result

    def result(self, final: Final) -> Result:
        """The test's result with its output, as every report shows it."""
        attempt = final.attempt
        result = self.lit_result(attempt) or Result(
            "UNRESOLVED",
            failed=True,
            elapsed=attempt.seconds,
            start=attempt.start.record.unix_time + attempt.began,
        )
        if final.overruling is None:
            return result
        return _overruled(result, final.overruling, self.guilty_case(attempt.test))

    def apply(self, offset: int, seconds: float, record: Record) -> None:
        if isinstance(record, RunStarted):
            self.starts.append(Start(record))
            self._open_incidents = {}
            return
        start = self.starts[-1]
        # As the journal stores it, so that rebuilt reports equal the run's own.
        start.last_seconds = seconds = round(seconds, 4)
        if not self._apply_to_attempts(start, offset, seconds, record):
            self._apply_to_start(start, offset, seconds, record)
            self._apply_to_incidents(start, seconds, record)

    def _apply_to_attempts(self, start: Start, offset: int, now: float, record: Record) -> bool:
        match record:
            case commands.StartAttempt():
                attempt = Attempt(
                    start, record.attempt, record.test, record.gpu, record.control, now
                )
                attempt.peers = record.peers.gpus if record.peers else ()
                if record.control and self.on_trial:
                    # The journal gives no role, but only checks run on a GPU that is out.
                    change = start.health.get(record.gpu)
                    attempt.serves_a_trial = bool(change and change.health is Health.IN_SERVICE)
                start.attempts[attempt.id] = start.running[attempt.id] = attempt
            case commands.GrantSlot():
                attempt = start.attempts[record.attempt]
                _close_spans(attempt, now)
                attempt.slot_since = now
            case events.AttemptEnded():
                if ended := _end(start, record.attempt, now):
                    ended.ending_offset = offset
                    ended.code, ended.failed = intern(record.result.code), record.result.failed
                    ended.programs, ended.file_digest = intern(record.programs), record.file_digest
                    ended.cases_not_run = record.result.cases_not_run
                    ended.suspect_case = record.result.suspect_case
                    ended.fixture_seconds = sum(record.fixture_seconds) or 0.0
            case events.WorkerCame() if record.attempt in start.running:
                attempt = start.running[record.attempt]
                attempt.waited_seconds = now - attempt.began
            case decisions.Finalized():
                attempt = start.attempts[record.attempt]
                attempt.file_digest = attempt.file_digest or record.file_digest
                if record.test in self.finals:
                    self.overturned[record.test] = self.finals[record.test].attempt
                self.finals[record.test] = Final(attempt, record.overruling, record.is_plain_pass)
                self.on_trial.discard(record.test)
            case events.GpuOpened() if record.attempt in start.attempts:
                attempt = start.attempts[record.attempt]
                attempt.used_gpu = True
                if record.lead_seconds is not None:
                    attempt.seconds_before_gpu = max(0, now - record.lead_seconds - attempt.began)
            case events.SlotWanted() if record.attempt in start.running:
                start.running[record.attempt].waiting_since = now
            case events.SlotReleased() if record.attempt in start.running:
                _close_spans(start.running[record.attempt], now)
                start.running[record.attempt].called_a_tool = True
            case events.AttemptLost():
                _end(start, record.attempt, now)
            case decisions.Voided():
                _end(start, record.attempt, now)
                attempt = start.attempts[record.attempt]
                if attempt.voided is None:
                    start.voided.append(attempt)
                attempt.voided = record
                if record.incident is not None:
                    attempt.incident = self.incident(record.incident)
                    attempt.incident.voided.append(attempt)
                else:
                    start.reruns[record.reason] += 1
            case _:
                return False
        return True

    def _apply_to_start(self, start: Start, offset: int, now: float, record: Record) -> None:
        match record:
            case events.NodeReady():
                start.nodes[record.node] = record
            case Planned():
                self.plan = start.plan = record
                start.planned_at = now
                for test in record.reopened:
                    del self.finals[test]
                    del self.faults[test]
                    self.overturned.pop(test, None)
                    self.on_trial.discard(test)
                self.failed_teardowns = [t for t in self.failed_teardowns if t.test in self.finals]
                # A crash may have come between a conviction and its result.
                self.convicted = [
                    t for t in self.convicted if t in self.finals and self.finals[t].failed
                ]
            case events.PoolLoaded() | events.PoolPrinted() | events.PoolExited() if (
                record.stdout or record.stderr
            ):
                start.pool_logs.append((record.gpu, offset))
            case commands.StartProbe():
                start.probes[record.attempt] = record.gpu
            case events.ProbeEnded() if record.output:
                start.probe_logs.append((start.probes[record.attempt], offset))
            case decisions.HealthChanged():
                start.health[record.gpu] = record
                self._track_outage(start, now, record)
            case events.NodeWarned() | decisions.Warned() | decisions.Noted():
                start.warnings.append(record.text)
            case decisions.Stopped():
                start.stopped = record
            case events.TeardownFailed():
                self.failed_teardowns.append(record)
            case decisions.ProgramsLearnt():
                apply_lesson(self.programs, record.programs)
                start.lessons += [record.programs] * (not record.is_remembered)
            case Recalled():
                self.failure_marks |= record.failures
                self.suspect_marks |= {mark.test: mark for mark in record.suspects}
        match record:
            case events.PoolExited() | commands.StopPool():
                _end_all(start, now, record.gpu)
            case decisions.HealthChanged(health=Health.RETIRED):
                _end_all(start, now, record.gpu)
            case decisions.Stopped():
                _end_all(start, now, None)

    def _track_outage(self, start: Start, now: float, record: decisions.HealthChanged) -> None:
        outages = start.outages.setdefault(record.gpu, [])
        incident = self.incident(record.incident) if record.incident else None
        if outages and outages[-1].ended is None:
            outages[-1].ended = now
            incident = incident or outages[-1].incident
        if record.health not in (Health.STARTING, Health.IN_SERVICE):
            outages.append(Outage(start, record.gpu, record.health, incident, now))
            if incident:
                incident.outages.append(outages[-1])

    def _apply_to_incidents(self, start: Start, now: float, record: Record) -> None:
        incidents = self._open_incidents
        match record:
            case decisions.IncidentOpened():
                number = len(self.incidents) + 1
                incident = Incident(
                    start, number, record.kind, record.node, record.gpu, record.evidence, now
                )
                incident.running = [a for a in start.running.values() if a.gpu.node == record.node]
                incidents[record.incident] = incident
                self.incidents.append(incident)
            case decisions.IncidentLocated():
                incidents[record.incident].gpu = record.gpu
            case decisions.IncidentQuoted():
                incident = incidents[record.incident]
                incident.kind, incident.evidence = record.kind, record.line
                incident.resets = incident.resets or [(now, record.line)]
            case decisions.IncidentShared():
                incidents[record.incident].is_shared = True
            case decisions.ResetCounted():
                incidents[record.incident].resets.append((now, record.line))
            case decisions.Suspected():
                incidents[record.incident].suspects[record.test] = start.attempts[record.attempt]
                start.attempts[record.attempt].is_suspect = True
                is_new = not (incidents[record.incident].is_shared and self.faults[record.test])
                self.faults[record.test] += is_new
                self.on_trial.add(record.test)
            case decisions.Cleared():
                self.on_trial.discard(record.test)
            case decisions.Blamed():
                incidents[record.incident].blame = record.blame
            case decisions.Convicted():
                self.convicted.append(record.test)
                for incident in self.incidents:  # Also those of earlier starts.
                    if record.test in incident.suspects:
                        incident.blame = Blame.TEST
            case decisions.CheckConcluded() | decisions.HealthChanged() if record.incident:
                incidents[record.incident].steps.append((now, record))


def _overruled(result: Result, overruling: decisions.Overruling, guilty: tuple[str, ...]) -> Result:
    """Its cases stand for it only if one of them is guilty."""
    cases = [
        replace(case, result=_overruled(case.result, overruling, ()))
        if case.path == guilty
        else case
        for case in result.cases or ()
    ]
    output = f"{overruling.reason}\n\n{result.output}"
    result = replace(result, cases=cases if guilty else None, reports="")
    return replace(result, code=overruling.code, failed=True, output=output)


def _close_spans(attempt: Attempt, now: float) -> None:
    if attempt.slot_since is not None:
        attempt.slot_seconds += now - attempt.slot_since
        if attempt.start.record.settings.gpu_tools:
            attempt.slot_spans += ((attempt.slot_since, now),)
    if attempt.waiting_since is not None:
        attempt.waited_seconds += now - attempt.waiting_since
    attempt.slot_since = attempt.waiting_since = None


def _end(start: Start, attempt_id: events.AttemptId, now: float) -> Attempt | None:
    attempt = start.running.pop(attempt_id, None)
    if attempt is not None:
        _close_spans(attempt, now)
        attempt.ended = now
    return attempt


def _end_all(start: Start, now: float, gpu: GpuKey | None) -> None:
    for attempt in list(start.running.values()):
        if gpu is None or attempt.gpu == gpu:
            _end(start, attempt.id, now)
