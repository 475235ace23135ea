"""What the machine remembers of a run: its results, durations, programs and cards."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from gpushard.model.decisions import Blame, Health
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.settings import Settings
from gpushard.node.interface import Node
from gpushard.reports.lit import lit_arguments
from gpushard.reports.terminal.console import Console
from gpushard.store.cards import CardIncident, CardOutcome
from gpushard.store.digest import digest
from gpushard.store.durations import Observation, make_room, record_durations
from gpushard.store.programs import record_programs
from gpushard.store.run_dir import RUNS_DIRECTORY
from gpushard.store.run_log import Incident, RunLog
from gpushard.store.state_dir import Warn
from gpushard.supervisor.nodes import remember_cards
from gpushard.supervisor.past import Past
from gpushard.supervisor.recorder import Recorder


def use_history(recorder: Recorder, past: Past, console: Console) -> None:
    """Journals what earlier runs say of this one, and adds it to them."""
    log = recorder.log
    if not (recorder.flush() and (log.finals or log.incidents)):
        return
    try:
        run = digest(log, recorder.run_dir)
        past.add(run)
        recalled = past.recall(run)
    except Exception as error:  # The reports and the exit code are still to come.
        console.warn(f"history is left out, because of a bug in gpushard: {error!r}")
        return
    if recalled is not None and (recalled.failures or recalled.suspects):
        recorder.add(log.starts[-1].last_seconds, recalled)  # It is no part of the testing time.


def prune(settings: Settings, console: Console) -> None:
    if settings.keep_runs is not None:
        from gpushard.store.pruning import prune_runs

        folder = Path(settings.cwd, settings.build_dir or "", RUNS_DIRECTORY)
        prune_runs(folder, settings.keep_runs, console.warn)


def remember(log: RunLog, run_dir: Path, console: Console, nodes: Sequence[Node]) -> None:
    remember_durations(log, console.warn)
    start = log.starts[-1]
    if log.programs:
        record_programs(log.programs, start.lessons, console.warn)
    for node in start.nodes.values():
        outcomes = []
        for gpu in node.gpus:
            change = start.health_of(GpuKey(node.node, gpu.index))
            its = [
                i for i in log.incidents if i.card and i.card.id == gpu.id and not i.may_be_anothers
            ]
            # A conviction may have explained those of earlier starts.
            told = (i for i in its if i.start is start or i.blame is Blame.TEST)
            incidents = [_card_incident(log, incident, run_dir) for incident in told]
            if change is None:
                continue
            is_out = change.health is Health.QUARANTINED and change.gpu.gpu != UNPINNED
            is_judged = any(i.start is start for i in its) or (is_out and change.incident is None)
            if change.health is not Health.IN_SERVICE and not is_judged:
                continue  # It has not served, so what is on record of it stands.
            reason = change.reason if is_out else None
            outcomes.append(CardOutcome(gpu.id, node.host, gpu.arch, reason, incidents))
        if outcomes and node.node < len(nodes):
            remember_cards(nodes[node.node], outcomes, console.warn)


def _card_incident(log: RunLog, incident: Incident, run_dir: Path) -> CardIncident:
    at = datetime.fromtimestamp(incident.start.record.unix_time + incident.opened, timezone.utc)
    return CardIncident(
        at=at.isoformat(timespec="milliseconds"),
        kind=incident.kind.value,
        blame=incident.blame.value,
        suspects=[log.name(test) for test in incident.suspects],
        run_dir=str(run_dir),
        culprit=next(iter(log.culprits(incident)), None),
    )


def remember_durations(log: RunLog, warn: Warn) -> None:
    """Only final results teach."""
    start = log.starts[-1]
    if start.plan is None or lit_arguments.has(start.record, "--no-execute"):
        return
    manifest = start.plan.manifest
    by_suite = defaultdict(list)
    for test, final in log.finals.items():
        if final.attempt.start is start:
            entry = manifest.tests[test]
            ran = final.code not in ("UNSUPPORTED", "EXCLUDED", "SKIPPED")
            # How long it took to hang says less than how long it took to pass.
            seconds = log.overturned.get(test, final.attempt).own_seconds
            by_suite[manifest.suites[entry.suite].name].append(
                Observation("/".join(entry.path), seconds, final.failed, ran)
            )
    for suite, seen in by_suite.items():
        if not record_durations(suite, start.plan.arch, seen, warn):
            return  # One warning is enough.
    make_room()
