"""`python -m tests.store.formats.generate` stores a run and a state directory in `version-N`.

Do this once for each new format version. What is stored for an earlier one never changes.
"""

import shutil
import tempfile
from pathlib import Path

from gpushard.node.machine import cpu_model, host_name
from gpushard.simulator.node import SimulatedNode
from gpushard.simulator.scenario import ResetStyle
from gpushard.store.digest import digest
from gpushard.store.journal import VERSION
from gpushard.store.retention import Retention
from gpushard.store.run_log import RunLog
from gpushard.store.run_record import RECORD_NAME, add_runs
from tests.support.runner import BIN, Runner
from tests.support.suites import Suite


def eventful_run(runner, node, suite):
    """Two starts: the first fails in several ways, and the second takes up a mended test."""
    suite.add("a-passes")
    suite.add("expected", "%gpu --fail", header="XFAIL: *")
    suite.add("fails", "%gpu --fail")
    suite.add("hangs", "%gpu --hang")
    suite.add("kills-its-worker", "sh -c 'kill -9 $PPID'")
    suite.add("mended", "false")
    suite.add("skipped")
    suite.add("slow", "sleep 60")
    suite.add("unsupported", header="REQUIRES: absent")
    options = [
        *("--lit-args=-v --timeout=3 --order=lexical", "--jobs-per-gpu=1", "--partition=1/1"),
        *("--gpu-tool=auto", "--probe-command", node.probe_command),
        *("--skip-file", suite.write("skip.txt", suite.name_of("skipped"))),
    ]
    runner.run(suite, *options)  # So that the failures are marked.
    first = runner.run(suite, *options)
    suite.add("mended")
    second = runner.run(suite, *options, "--resume", first.run_dir)
    assert (first.status, second.status) == (1, 1), second
    assert runner("quarantine", "add", 1, "--reason=its fan rattles", node=node).status == 0
    return second.run_dir


def main(out):
    assert not out.exists(), f"{out} is stored already"
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        runner = Runner(scratch)
        with SimulatedNode(scratch / "node", 2, resets=ResetStyle(window_s=0.1)) as node:
            run_dir = eventful_run(runner, node, Suite(scratch / "suite", node))
        of_this_machine = {
            directory: "/ci",
            str(BIN): "/opt/gpushard/bin",
            f'"{host_name()}"': '"ci-1"',
            f'"{cpu_model()}"': '"a CPU"',
        }
        files = {run_dir / "journal.jsonl": out / "run/journal.jsonl"}
        for path in runner.state_dir.rglob("*.json"):
            files[path] = out / "state" / path.relative_to(runner.state_dir)
        for source, target in files.items():
            text = source.read_text()
            for ours, neutral in of_this_machine.items():
                text = text.replace(ours, neutral)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
        run = digest(RunLog.load(out / "run"), Path("/ci/run"))
        add_runs(out / "state" / RECORD_NAME, [run], Retention())
        rebuilt = shutil.copytree(out / "run", scratch / "rebuilt")
        assert runner("report", rebuilt).status == 0
        for name in ("summary.json", "results.json"):
            shutil.copy(rebuilt / name, out / "run")


if __name__ == "__main__":
    main(Path(__file__).with_name(f"version-{VERSION}"))
