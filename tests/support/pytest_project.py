"""A directory of pytest files, and running it under plain pytest or `gpushard pytest`."""

import itertools
import re
import subprocess
import sys
import textwrap
from collections import Counter
from xml.etree import ElementTree

from gpushard.simulator.pytest_suite import write_conftest
from tests.support.lits import cached, check
from tests.support.runner import BIN


def pytest_venv(name, *requirements, python=sys.executable):
    """The `pytest` of a venv that has no gpushard."""

    def install(venv):
        check(python, "-m", "venv", venv)
        check(venv / "bin/python", "-m", "pip", "install", *requirements)

    return cached(f"pytest-{name}", install) / "bin/pytest"


class Project:
    """With a node, its conftest has the fixture `gpu`, and runs have the node's probe."""

    def __init__(self, path, runner, node=None, *, pytest=BIN / "pytest", plugins=()):
        self.path, self.node, self.pytest = path, node, pytest
        self._runner, self._numbers = runner, itertools.count()
        self._plugins = plugins
        path.mkdir()
        self.write("pytest.ini", "[pytest]\n")
        if node:
            write_conftest(path, node)

    def write(self, name, text, mode="w"):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open(mode) as file:
            file.write(textwrap.dedent(text))

    def cases(self, text, name="test_a.py"):
        self.write(name, "import os, time, pytest\n" + textwrap.dedent(text))

    @property
    def variables(self):
        """Only the named plugins load, since the others would double the time of each start."""
        if self._plugins is None:
            return {"PYTHONHASHSEED": "0"}  # Which lines a real suite covers can follow set order.
        options = " ".join(f"-p {plugin}" for plugin in self._plugins)
        return {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": options}

    def start(self, *arguments, jobs=1, env=None, **options):
        # Ours go by the variable, which spares the start that asks pytest for its options.
        run_dir = self.path.parent / f"{self.path.name}-run-{next(self._numbers)}"
        ours = f"--pytest={self.pytest} --max-total-jobs=100 --jobs-per-gpu={jobs}"
        ours += f" --probe-command='{self.node.probe_command}'" if self.node else " --gpus=none"
        ours += f" --run-dir={run_dir}" * ("--resume" not in arguments)
        variables = {**self.variables, "GPUSHARD_OPTS": ours, **(env or {})}
        options = {"cwd": self.path, "node": self.node, **options}
        running = self._runner.start("pytest", *arguments, env=variables, **options)
        running.run_dir = running.run_dir or run_dir
        return running

    def run(self, *arguments, expect=0, **options):
        run = self.start(*arguments, **options).wait(180)
        assert run.status == expect, run
        assert "Traceback (most" not in run.stderr and "INTERNALERROR" not in run.stdout, run
        return run

    def plain(self, *arguments):
        environment = self._runner.environment(self.node, self.variables)
        command = [self.pytest, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, env=environment, capture_output=True, text=True
        )


def totals(output):
    """From pytest's last line: `{"passed": 3, "warning": 1}`."""
    line = re.findall(r"(?m)^=* ?(\d+ .*|no tests ran) in [\d.]+s", output)[-1]
    return {word: int(count) for count, word in re.findall(r"(\d+) ([a-z ]+)", line)}


def junit_outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return Counter(
        (case.get("classname"), case.get("name"), *(f"{c.tag} {c.get('type', '')}" for c in case))
        for case in cases
    )


def bad(run):
    """The run directory's verdicts that are not PASS, by the case's own name."""
    return {name.rpartition("::")[2]: code for name, code in run.verdicts.items() if code != "PASS"}
