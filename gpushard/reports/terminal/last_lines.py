"""What gpushard says after lit's summary, down to the verdict."""

import os
from pathlib import Path

from gpushard.model.decisions import RESET_KINDS, Stopped, Verdict
from gpushard.reports import marks
from gpushard.reports.terminal import incident_story, run_lines, tool_lines
from gpushard.reports.terminal.console import STDERR, STDOUT, Console
from gpushard.reports.terminal.next_step import next_step
from gpushard.reports.timing import time_spent
from gpushard.store.run_log import RunLog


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
