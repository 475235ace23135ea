"""Joins the run directories of `--partition` runs into one.

The new journal holds each part's starts as they were, and then a start of its own, which runs
nothing: it has every part's nodes, the plan of the whole, and the verdict. So the result reads like
a run that was resumed, and every report and tool works on it.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpushard.core.parts import Part, check_fit, gaps, verdict_of, whole_plan
from gpushard.model.decisions import Health, HealthChanged, Stopped, Verdict
from gpushard.model.errors import InfrastructureError, InputError
from gpushard.model.events import NodeReady
from gpushard.model.gpus import GpuKey
from gpushard.model.records import Planned, Record, RunStarted
from gpushard.model.suite import Manifest
from gpushard.reports import marks
from gpushard.reports.files.write import write_reports
from gpushard.reports.lit import lit_arguments
from gpushard.reports.lit.lit_summary import lit_summary
from gpushard.reports.outcomes import testing_seconds
from gpushard.reports.terminal import incident_story, run_lines
from gpushard.reports.terminal.console import Console
from gpushard.store.journal import FILE_NAME, Journal, JournalReader
from gpushard.store.run_dir import RunDirectory, named_run
from gpushard.store.run_log import RunLog
from gpushard.supervisor.provenance import describe_start

_RECORDS_A_WRITE = 200


@dataclass(frozen=True)
class _Source:
    """What is kept of a part's fold, which is too large to keep for every part."""

    part: Part
    journal_bytes: int
    """How much of the journal was judged. A part that is still running has more by now."""
    record: RunStarted
    nodes: list[NodeReady]
    quarantined: list[HealthChanged]
    seconds: float


def merge(run_dirs: Sequence[Path], out: Path, console: Console) -> int:
    """Writes the whole run in `out` and returns its exit code. The parts are only read."""
    sources = _read_all(run_dirs, console)
    parts = [source.part for source in sources]
    stopped = verdict_of(parts)
    if os.path.exists(out / FILE_NAME):
        raise InputError(f"{out} already holds a run; name a new --run-dir")
    directory = RunDirectory(out, out)
    try:
        log = _write_journal(out / FILE_NAME, sources, stopped)
        write_reports(log, out)
    except OSError as error:
        directory.discard()
        raise InfrastructureError(
            f"cannot write the merged run in {out}: {error.strerror}; free some space"
        ) from None
    console.relay(lit_summary(log))
    for tell in (run_lines.counts, incident_story.closing_lines, marks.closing_lines):
        for line in tell(log):
            console.say(line)
    if gaps(parts):
        console.say(
            "run each missing part, --resume each unfinished one, and merge into a new --run-dir"
        )
    console.say(f"run directory: {out}")
    console.say(
        run_lines.verdict(log, stopped), masked=stopped.verdict is not Verdict.INFRASTRUCTURE
    )
    return stopped.exit_code


def _read_all(run_dirs: Sequence[Path], console: Console) -> list[_Source]:
    """A node that died leaves no run directory, so one that is absent stands for a missing part."""
    sources: list[_Source] = []
    manifests: list[Manifest] = []
    absent = []
    for path in run_dirs:
        source = _read(named_run(path), manifests)
        if source is None:
            absent.append(path)
        else:
            sources.append(source)
    sources.sort(key=lambda source: source.part.number)
    if sources:
        check_fit([source.part for source in sources])
    if absent and (not sources or len(run_dirs) > sources[0].part.count):
        raise InputError(f"{absent[0]} holds no run; name the run directory of each part")
    for path in absent:
        console.warn(f"{path} holds no run")
    return sources


def _read(directory: Path, manifests: list[Manifest]) -> _Source | None:
    try:
        (directory / FILE_NAME).stat()
    except FileNotFoundError:
        return None
    except OSError:
        pass  # The reader names the cause.
    log = RunLog.load(directory)
    log.reader.close()
    if not log.starts:
        return None
    start = log.planned_start
    if start.record.settings.partition is None:
        raise InputError(f"{directory} is a whole run; merge only runs made with --partition")
    failures = sum(final.failed for final in log.finals.values())
    part = Part(
        str(directory),
        *start.record.settings.partition,
        plan=log.plan and _sharing_manifests(log.plan, manifests),
        finished=frozenset(log.finals),
        failures=0 if _ignores_failures(start.record, log.stopped) else failures,
        stopped=log.stopped,
    )
    return _Source(
        part,
        log.reader.whole_bytes,
        start.record,
        list(start.nodes.values()),
        [change for change in start.health.values() if change.health is Health.QUARANTINED],
        testing_seconds(log),
    )


def _ignores_failures(record: RunStarted, stopped: Stopped | None) -> bool:
    if stopped is not None and stopped.exit_code in (0, 1):
        return stopped.exit_code == 0
    return lit_arguments.has(record, "--ignore-fail")


def _sharing_manifests(plan: Planned, manifests: list[Manifest]) -> Planned:
    """Each part lists every test of the suite. Equal lists are kept once."""
    for earlier in manifests:
        if earlier.tests == plan.manifest.tests:
            return replace(plan, manifest=replace(plan.manifest, tests=earlier.tests))
    manifests.append(plan.manifest)
    return plan


def _write_journal(path: Path, sources: Sequence[_Source], stopped: Stopped) -> RunLog:
    journal, log = Journal(path), RunLog(JournalReader(path))
    manifests: list[Manifest] = []
    try:
        journal.continue_from(0)
        for count, (seconds, record) in enumerate(_records(sources, stopped)):
            if isinstance(record, Planned):
                record = _sharing_manifests(record, manifests)
            log.apply(journal.append(seconds, record), seconds, record)
            if count % _RECORDS_A_WRITE == 0:
                journal.flush()
        journal.flush()
    finally:
        journal.close()
    return log


def _records(sources: Sequence[_Source], stopped: Stopped) -> Iterator[tuple[float, Record]]:
    # Reports account for the time of the last start, and the slowest part is the one to look at.
    for source in sorted(sources, key=lambda source: source.seconds):
        reader = JournalReader(Path(source.part.directory, FILE_NAME))
        for offset, seconds, record in reader.entries():
            if offset >= source.journal_bytes:
                break
            yield seconds, record
        reader.close()
    for record in _closing_start(sources, stopped):
        yield 0.0, record


def _closing_start(sources: Sequence[_Source], stopped: Stopped) -> Iterator[Record]:
    """It has a part's settings and variables, since they say how to run a test again."""
    model = next((source for source in sources if source.part.plan), sources[0]).record
    settings = replace(model.settings, partition=None, run_dir=None, resume=False)
    here = describe_start(settings, model.shard_cores)
    yield replace(model, settings=settings, unix_time=here.unix_time, versions=here.versions)
    # Parts that ran on the same GPUs of one machine share a node.
    numbers: dict[tuple[str, ...], int] = {}
    for source in sources:
        renumbered = {}
        for node in source.nodes:
            key = (node.host, *(gpu.id for gpu in node.gpus))
            if key not in numbers:
                numbers[key] = len(numbers)
                yield replace(node, node=numbers[key])
            renumbered[node.node] = numbers[key]
        for change in source.quarantined:
            gpu = GpuKey(renumbered[change.gpu.node], change.gpu.gpu)
            yield replace(change, gpu=gpu, incident=None)
    if plan := whole_plan([source.part for source in sources]):
        yield plan
    yield stopped
