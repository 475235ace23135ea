"""The one command that the end of a run offers, to be pasted where the run was started."""

import os
import shlex
from pathlib import Path

from gpushard.model.decisions import Blame, Verdict
from gpushard.reports.repro_line import shell_word
from gpushard.reports.wording import counted
from gpushard.store.run_log import RunLog

_ROUNDS = 10


def next_step(log: RunLog, run_dir: Path, inherited_options: str) -> str | None:
    """`inherited_options` is `GPUSHARD_OPTS`, which no journal records."""
    stopped, settings = log.stopped, log.starts[-1].record.settings
    assert stopped is not None
    is_within = run_dir.is_relative_to(settings.cwd)
    place = settings.run_dir or str(run_dir.relative_to(settings.cwd) if is_within else run_dir)
    is_cut_short = stopped.verdict in (Verdict.INFRASTRUCTURE, Verdict.INTERRUPTED)
    has_work_left = log.plan is None or log.unfinished() or log.on_trial
    if is_cut_short and stopped.exit_code != 2 and has_work_left:
        where = ", here or on another node" * (stopped.verdict is Verdict.INFRASTRUCTURE)
        return f"to finish the run{where}: {_resume(log, place, inherited_options)}"
    failures = sum(final.failed for final in log.finals.values())
    if failures:
        what = "the failed test" if failures == 1 else f"the {counted(failures, 'failed test')}"
        return f"to run {what} again: {_repro(log, place)}"
    if any(i.suspects and i.blame is Blame.UNKNOWN for i in log.incidents) and not is_cut_short:
        return f"to run the suspects again: {_repro(log, place)}"
    return None


def _resume(log: RunLog, place: str, inherited_options: str) -> str:
    record = log.starts[-1].record
    program, *words = record.command
    program = "gpushard" if program == "__main__.py" else program
    option = [] if record.settings.resume else [f"--resume={place}"]
    if record.settings.jobs.follow_lit:
        options = f"{inherited_options} {shlex.join(option)}".strip()
        return " ".join(map(shell_word, [f"GPUSHARD_OPTS={options}", program, *words]))
    end = words.index("--") if "--" in words else len(words)
    return " ".join(map(shell_word, [program, *words[:end], *option, *words[end:]]))


def _repro(log: RunLog, place: str) -> str:
    words = ["gpushard", "repro", os.path.join(".", place) if place.startswith("-") else place]
    attempts = (a for start in log.starts for a in start.attempts.values() if log.convicted)
    if any(a.test in log.convicted and a.code == "PASS" and not a.voided for a in attempts):
        words += ["--beside", f"--repeat={_ROUNDS}"]  # It does not always hang, or not alone.
    return " ".join(map(shell_word, words))
