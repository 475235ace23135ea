"""A Jenkins job on the stand-in controller: a project in git, simulated nodes, and its builds."""

import json
import re
import select
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import psutil

from gpushard.simulator.kfd import FakeGpu
from tests.reports.journals import check_junit
from tests.support.suites import Suite
from tests.support.survivors import describe, processes_under
from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]

_BUILD_SCRIPT = """\
#!/bin/sh -e
mkdir -p build/bin build/mlir
cp "$GPUSHARD_SYSROOT/bin/mlir-runner" build/bin
cp -R tests/. build/mlir/test
echo "config.substitutions += [('%runner', '\\"$PWD/build/bin/mlir-runner\\"'), ('%data', '$2')]" \\
    >> build/mlir/test/lit.cfg.py
"""


@dataclass(repr=False)
class Build:
    directory: Path
    result: str
    error: str | None
    description: str | None
    nodes: list[str]
    """In the order in which they were taken."""
    junit: list[str]

    def __repr__(self):
        return f"{self.result} on {self.nodes}\n{self.console}"

    @property
    def console(self):
        path = self.directory / "console.txt"
        return path.read_text() if path.exists() else ""

    @property
    def runs(self):
        return sorted(path.name for path in self.directory.glob("archive/gpushard-runs/*"))

    def artifact(self, run, name):
        return self.directory / "archive/gpushard-runs" / run / name

    def summary(self, run):
        return json.loads(self.artifact(run, "summary.json").read_bytes())

    @property
    def published(self):
        """The names of the test cases that Jenkins was given, with any repeats."""
        roots = [ElementTree.fromstring(report) for report in self.junit]
        for root in roots:
            check_junit(root)
        return sorted(case.get("name") for root in roots for case in root.iter("testcase"))


class Job:
    """Add tests to `suite` and nodes with `add_node`, then `build`."""

    def __init__(self, controller, directory, make_node, runner):
        self._controller = controller
        self._directory = directory
        self._make_node = make_node
        self._runner = runner
        self._nodes = []
        self._results = []
        self._running = None
        self._repository = directory / "project"
        self.suite = Suite(self._repository / "tests")
        self.suite.write("../ci/build.sh", _BUILD_SCRIPT).chmod(0o755)

    def add_node(self, name, arch="gfx1100", gpus=1, **variables):
        node = self._make_node([FakeGpu(arch=arch)] * gpus)
        # Nodes share no state, so only Jenkins can carry anything between them.
        variables["GPUSHARD_STATE_DIR"] = self.state_dir(name)
        self._nodes.append(
            {
                "name": name,
                "labels": [name, arch],
                "workspace": str(self.workspace(name)),
                "env": self._runner.environment(node, variables),
            }
        )
        return node

    def state_dir(self, name):
        return self._directory / "state" / name

    def workspace(self, name):
        return self._directory / "agents" / name / f"job on {name}"

    def build(self, pipeline=None, **options):
        self.start(pipeline, **options)
        return self.wait()

    def build_on_a_node(self, steps, label="gfx1100", **options):
        """A scripted pipeline that has built the project before the given steps."""
        return self.build(on_a_node(steps, label), **options)

    def start(self, pipeline=None, *, absent_steps=(), **params):
        """The default is our Jenkinsfile, with only its gfx1100 row."""
        if not self._results:
            self._commit()
        self._running = self._directory / "builds" / str(len(self._results) + 1)
        self._running.mkdir(parents=True)
        request = {
            "directory": str(self._running),
            "pipeline": pipeline or (ROOT / "jenkins/Jenkinsfile").read_text(),
            "library": (ROOT / "jenkins/vars/gpushard.groovy").read_text(),
            "repository": str(self._repository),
            "params": {"ONLY_ARCH": "gfx1100", **params},
            "nodes": self._nodes,
            "earlier_results": self._results,
            "absent_steps": absent_steps,
        }
        print(json.dumps(request), file=self._controller.stdin, flush=True)

    def wait(self, timeout_s=180):
        assert select.select([self._controller.stdout], [], [], timeout_s)[0], "the build goes on"
        directory, self._running = self._running, None
        build = Build(directory, **json.loads(self._controller.stdout.readline()))
        self._results.append(build.result)
        return build

    def interrupt(self, *causes, soft_kill_s=5):
        """Ends the running scripts as Jenkins does: SIGTERM to each tree, children first.

        A cause is "aborted", "agent-lost", or "wrapper-lost", for which `sh` returns -1.
        Jenkins waits for each process to go, for `soft_kill_s` in all.
        """
        for cause in causes:
            (self._running / cause).touch()
        for tree in psutil.Process(self._controller.pid).children():
            _terminate_children_first(tree, time.monotonic() + soft_kill_s)

    def close(self):
        if self._running:
            self.interrupt("aborted")
            self.wait()
        is_clean = wait_until(lambda: not processes_under([self._directory]), 3)
        assert is_clean, describe(processes_under([self._directory]))

    def _commit(self):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Add tests"]):
            git = ["git", "-C", self._repository, *words]
            subprocess.run(git, env=self._runner.environment(), check=True, capture_output=True)


def on_a_node(steps, label="gfx1100"):
    return f"node('{label}') {{ deleteDir(); checkout scm; sh 'ci/build.sh a fixed'\n{steps}\n}}\n"


def example(heading):
    """The first Groovy under that heading of the manual."""
    section = (ROOT / "docs/jenkins.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(r"```groovy\n(.*?)```", section, re.DOTALL)[1]


def _terminate_children_first(process, deadline):
    with suppress(psutil.NoSuchProcess):
        for child in process.children():
            _terminate_children_first(child, deadline)
        process.terminate()
        wait_until(lambda: not process.is_running(), deadline - time.monotonic())
