"""The other commands and options, on a pytest run."""

import json
import subprocess

import pytest

from tests.support.cluster import launcher
from tests.support.evidence import commands_in_report
from tests.support.pytest_project import bad, totals

CASES = """
    @pytest.mark.parametrize("word", ["a", "b", "it's $(touch owned)"])
    def test_a(gpu, word): gpu(*["--fail"] * (len(word) > 1))
"""
WRONG = "sub/test_a.py::test_a[it's $(touch owned)]"
ELSEWHERE = {"GPUSHARD_STATE_DIR": "/nonexistent"}


@pytest.fixture
def project(make_project):
    project = make_project(1)
    project.cases(CASES, "sub/test_a.py")
    return project


@pytest.mark.slow
def test_a_failure_is_reproduced_remembered_and_run_again(project, gpushard):
    first = project.run("-k", "test_a", "--junitxml", "j.xml", "-p", "no:warnings", "sub", expect=1)
    here = {"cwd": project.path, "node": project.node, "env": project.variables}
    repro = gpushard("repro", first.run_dir, **here | {"env": project.variables | ELSEWHERE})
    assert repro.status == 1 and f"FAIL: {WRONG} " in repro.stdout, repro
    assert (
        "not used, since a stored argument could run or write things: -p no:warnings"
        in repro.stdout
    )

    second = project.run("--failed-from", first.run_dir, expect=1)
    assert list(second.verdicts) == [WRONG] and f"{WRONG} has been failing since" in second.stdout
    (broken,) = json.loads(gpushard("history", "--json").stdout)["broken"]
    (line,) = commands_in_report(first)
    assert broken["test"] == WRONG and broken["command"].endswith(line.partition("no:warnings")[2])
    environment = gpushard.environment(project.node, project.variables)
    pasted = subprocess.run(
        ["bash", "-c", line], cwd=project.path, env=environment, capture_output=True
    )
    assert totals(pasted.stdout.decode()) == {"failed": 1} and not list(project.path.rglob("owned"))
    assert "gpushard pytest" in (first.run_dir / "report.html").read_text()
    (project.path / "log").write_text(first.stdout)
    triage = json.loads(gpushard("triage", "--json", project.path / "log").stdout)
    assert (triage["verdict"], triage["finished"], triage["failed_tests"]) == ("failed", 3, [WRONG])


@pytest.mark.slow
def test_a_run_by_module_name_is_reproduced_once_the_user_gives_it(project, gpushard):
    project.write("sub/__init__.py", "")
    here = {"cwd": project.path, "node": project.node, "env": project.variables}
    run = project.run("--pyargs", "sub.test_a", env={"PYTHONPATH": "."}, expect=1)
    here["env"] |= {"PYTHONPATH": ".", **ELSEWHERE}
    repro = gpushard("repro", run.run_dir, "--pytest-args=--pyargs sub.test_a", **here)
    assert repro.status == 1 and "things: --pyargs sub.test_a; give" in repro.stdout, repro


def test_an_own_run_is_reproduced_with_its_pytest_and_its_arguments(project, gpushard):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--need')", "a")
    run = project.run("--need=it", "--junitxml=new/j.xml", project.path / "sub", expect=1)
    report = (project.path / "new/j.xml").read_text()
    here = {"cwd": project.path, "node": project.node, "env": project.variables | {"PATH": "/bin"}}
    repro = gpushard("repro", run.run_dir, f"{project.path}/{WRONG}", **here)
    assert repro.status == 1 and "--need=it" in repro.stdout.splitlines()[0], repro
    assert (project.path / "new/j.xml").read_text() == report


@pytest.mark.parametrize("option", ["--junitxml=", "--cov-report=html:"])
def test_a_report_path_is_refused_before_any_case(option, make_project):
    project = make_project(plugins=["pytest_cov"])
    project.cases("def test_a(): open('ran', 'w')")
    project.write("old.xml", "kept")
    run = project.run("--cov=.", "--junitxml=old.xml", f"{option}test_a.py/sub/x", expect=2)
    assert "error: pytest cannot write test_a.py/sub/x" in run.stderr, run
    assert not run.run_dir.exists() and not (project.path / "ran").exists()
    assert (project.path / "old.xml").read_text() == "kept"


def test_a_directory_for_a_report_is_blamed_on_the_arguments(make_project):
    run = make_project().run("--junitxml=.", expect=2)
    assert "must be a filename" in run.stderr and "refuses its arguments" in run.stderr, run


@pytest.mark.slow
def test_parts_merge(project, gpushard):
    parts = [project.start("--partition", f"{k}/2").wait() for k in (1, 2)]
    whole = gpushard("merge", *(part.run_dir for part in parts), "--run-dir", "whole")
    assert (whole.status, whole.summary["counts"]) == (1, {"PASS": 2, "FAIL": 1}), whole


@pytest.mark.slow
def test_nodes_behind_launchers_share_the_cases(project, make_node):
    project.cases(
        """
        @pytest.fixture(scope="session")
        def late():
            yield
            open(os.environ["PYTEST_XDIST_WORKER"], "w").close()
        @pytest.mark.parametrize("n", range(4))
        def test_b(late, n): time.sleep(0.5)
    """,
        "test_b.py",
    )
    run = project.run(launcher(project.node), launcher(make_node(1)), "test_b.py")
    assert bad(run) == {} and sorted(p.name for p in project.path.glob("gw*")) == ["gw0", "gw1"]


@pytest.mark.slow
def test_the_demo_recovers_from_its_hang(gpushard):
    demo = gpushard("demo", "--pytest", timeout_s=180)
    assert demo.status == 0 and totals(demo.stdout) == {"passed": 48}, demo
    assert "incident 1 (hang): GPU 1" in demo.stdout and "simulated" in demo.stdout
