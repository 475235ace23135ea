"""The end of a run: its reports, what the machine remembers of it, and its last lines."""

import os
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from gpushard.model.decisions import RESET_KINDS, Blame, Health, Stopped, Verdict
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.settings import Settings
from gpushard.node.interface import Node
from gpushard.reports import marks
from gpushard.reports.terminal import incident_story, run_lines, tool_lines
from gpushard.reports.terminal.console import STDERR, STDOUT, Console
from gpushard.reports.terminal.next_step import next_step
from gpushard.reports.timing import time_spent
from gpushard.store.cards import CardIncident, CardOutcome
from gpushard.store.digest import digest
from gpushard.store.programs import record_programs
from gpushard.store.run_dir import RUNS_DIRECTORY
from gpushard.store.run_log import Incident, RunLog
from gpushard.supervisor.learning import remember_durations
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


def say_last_lines(log: RunLog, run_dir: Path, stopped: Stopped, console: Console) -> None:
    for line in tool_lines.uncalled_tools(log):
        console.say(line)
    if run_lines.ends_in_silence(log, stopped):
        return
    tellers = [time_spent.console_lines, tool_lines.learnt, run_lines.counts]
    tellers.append(incident_story.closing_lines)
    if run_lines.is_at_a_desk(log):
        if stopped.verdict is Verdict.PASSED:
            console.say(f"{run_lines.in_brief(log)}; run directory: {run_dir}")
            console.say(run_lines.verdict(log, stopped))
            return
        tellers = [lambda log: [run_lines.in_brief(log)]]
    for tell in (*tellers, marks.closing_lines):
        for line in tell(log):
            console.say(line)
    console.say(f"run directory: {run_dir}")
    if step := next_step(log, run_dir, os.environ.get("GPUSHARD_OPTS", "")):
        console.say(step, masked=False)
    is_infrastructure = stopped.verdict is Verdict.INFRASTRUCTURE
    if is_infrastructure:
        # Only now may a CI job see the runtime's words, which make it try another node.
        here = [i for i in log.incidents if i.start is log.starts[-1] and i.kind in RESET_KINDS]
        if here:
            console.say(f"the runtime said: {here[-1].evidence}", masked=False)
    stream = STDERR if stopped.exit_code == 2 else STDOUT
    console.say(run_lines.verdict(log, stopped), stream=stream, masked=not is_infrastructure)
