"""Suites that others wrote, fetched with their packages, beside plain pytest."""

import json

import pytest

from tests.support.pytest_project import junit_outcomes, pytest_venv

pytestmark = pytest.mark.slow

SUITES = {
    "numpy": (
        5000,
        ["numpy.ma", "numpy.polynomial", "numpy.fft", "numpy.matrixlib", "numpy.linalg"],
    ),
    "networkx": (1000, ["--doctest-modules", "networkx.classes", "networkx.readwrite"]),
}


@pytest.mark.parametrize("package", SUITES)
def test_every_case_and_every_covered_line_is_as_under_pytest(make_project, package):
    least, modules = SUITES[package]
    venv = pytest_venv("real", "pytest", "pytest-cov", "hypothesis", "numpy", "networkx")
    project = make_project(2, pytest=venv, plugins=None)
    (directory,) = venv.parents[1].glob(f"lib/*/site-packages/{package}")
    arguments = "--pyargs", *modules, "-m", "not slow", f"--cov={directory}"

    def reports(name):
        return f"--junitxml={name}.xml", f"--cov-report=json:{name}.json"

    def outcomes(name):
        files = json.loads((project.path / f"{name}.json").read_bytes())["files"]
        covered = {
            (file, line) for file, facts in files.items() for line in facts["executed_lines"]
        }
        return junit_outcomes(project.path / f"{name}.xml"), covered

    plain = project.plain(*arguments, *reports("plain"))
    run = project.start(*arguments, *reports("ours")).wait(900)
    assert run.status == plain.returncode, run
    (cases, lines), (their_cases, their_lines) = outcomes("ours"), outcomes("plain")
    assert cases == their_cases and cases.total() >= least
    assert lines == their_lines
