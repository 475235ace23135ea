"""`python overturn.py LIT WHEN LIT_ARG...` has a real reporter overturn the first of three passes.

It is a program because a `Family` reaps every child of its process.
"""

import sys
from pathlib import Path

from gpushard.model.decisions import Convicted, Overruling, StopReason
from gpushard.model.settings import LitCommand
from gpushard.model.suite import Case
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.reports.lit.reporter import Reporter
from gpushard.reports.terminal.console import Console
from tests.reports.journals import Script, result


def main(lit, when, *arguments):
    script = Script(Path("run")).start().plan(["a", "b", "c"])
    log, loop, console = script.log, Loop(), Console()
    family = Family(loop)
    command = LitCommand((str(Path(lit).with_name("python")),), lit, arguments, ("suite",))
    reporter = Reporter(command, loop, family, console, lambda test: log.result(log.finals[test]))

    def wait_until(condition):
        script.flush()
        while not condition():
            reporter.flush()
            loop.wait(0.05)
            family.reap()

    def catch_up():
        wait_until(lambda: reporter._shown == len(reporter._script))

    def restart():
        process = reporter._process
        process._child.end()
        wait_until(lambda: reporter._process is not process)

    reporter.describe(log.plan.manifest)
    wait_until(lambda: reporter.selected)
    cases = [Case(("a", name), result(elapsed=0.5)) for name in ("one", "two")]
    script.run(0, result(elapsed=1.0, cases=cases))
    reporter.begin([0, 1, 2], 1, [0] if when == "resumed" else [])
    if when != "resumed":
        reporter.show(0)
    script.run(1)
    reporter.show(1)
    if when != "at-once":
        catch_up()
    script.add(Convicted(0))
    script.finish(script.begin(0, control=True), overruling=Overruling("FAIL", "It hangs."))
    reporter.show(0)
    if when == "restarted":
        restart()
        catch_up()
        restart()
    script.run(2)
    reporter.show(2)
    reporter.end(StopReason.COMPLETE)
    wait_until(lambda: reporter.exited)
    for stream, text in reporter.exited.texts:
        console.relay(text, stream)
    reporter.close()
    family.close()
    return reporter.exited.status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
