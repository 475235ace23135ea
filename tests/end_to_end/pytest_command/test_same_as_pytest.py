"""`gpushard pytest` beside plain pytest."""

import json
import re

import pytest

from tests.support.lits import other_python
from tests.support.pytest_project import junit_outcomes, pytest_venv, totals

EVERY_OUTCOME = '''
    """
    >>> os.sep
    '/'
    """
    import unittest, warnings

    class Careful(UserWarning): pass

    @pytest.fixture
    def broken(): raise OSError("no setup")

    @pytest.fixture
    def leaky():
        yield
        raise OSError("no teardown")

    @pytest.mark.parametrize("word", ["a/b", "x::y", "<é> ]]>", "[1]"])
    def test_passes(word, tmp_path, record_property):
        record_property("thing", object)
        assert not list(tmp_path.iterdir())

    def test_fails(): print("said"); assert [1] == [2]
    def test_errs(broken): pass
    def test_leaks(leaky): pass
    def test_warns(): warnings.warn("mind", Careful)
    def test_skips(): pytest.skip("later")
    @pytest.mark.skipif(True, reason="never")
    def test_skipped(): pass
    @pytest.mark.xfail
    def test_xfails(): 1 / 0
    @pytest.mark.xfail
    def test_xpasses(): pass
    @pytest.mark.xfail(strict=True)
    def test_strict(): pass

    class TestOld(unittest.TestCase):
        def test_parts(self):
            for n in range(2):
                with self.subTest(n=n): self.assertEqual(n, 0)
'''
OLD = ("pytest==7.0.1", "pytest-cov<5", "pytest-timeout")


@pytest.fixture(
    params=[
        "ours",
        pytest.param("7 on Python 3.8", marks=pytest.mark.slow),
        pytest.param("8", marks=pytest.mark.slow),
    ]
)
def release(request):
    if request.param == "ours":
        return {}
    if request.param == "8":
        return {"pytest": pytest_venv("8", "pytest==8.3.5", "pytest-cov")}
    return {"pytest": pytest_venv("7", *OLD, python=other_python("3.8"))}


def test_every_outcome_and_name_is_pytests(make_project, release):
    project = make_project(**release)
    project.write(
        "sub/test_a.py", EVERY_OUTCOME.replace("import unittest", "import os, pytest, unittest")
    )
    project.cases("pytest.skip('not here', allow_module_level=True)", "test_absent.py")
    project.write("pytest.ini", "junit_family = xunit1\n", "a")  # It has properties.
    project.cases("def test_left_out(): pass", "test_b.py")
    arguments = "-k", "not left_out", "--doctest-modules", "-ra", "--durations=1", "-vv"
    plain = project.plain(*arguments, "--junitxml=plain.xml")
    run = project.run(*arguments, "--junitxml=ours.xml", jobs=2, expect=plain.returncode)
    assert totals(run.stdout) == totals(plain.stdout)
    theirs = junit_outcomes(project.path / "plain.xml")
    assert junit_outcomes(project.path / "ours.xml") == theirs

    def lines(output):
        # Not a subtest's line of progress, which plain pytest loses to its own capture.
        kept = r"(?:collected |(?:^SUB|\b)FAILED|ERROR |SKIPPED|X[A-Z]+ |E  |said|.*Careful: ).*"
        return sorted(
            re.findall(
                rf"(?m){kept}$", re.sub(r"(?m) *\[ *\d+%\]$|^collecting \.\.\. ", "", output)
            )
        )

    assert lines(run.stdout) == lines(plain.stdout) and "slowest 1 durations" in run.stdout
    own_names = {case[:2] for case in junit_outcomes(run.run_dir / "junit.xml")}
    assert own_names == {case[:2] for case in theirs} - {("", "test_absent")}
    assert run.verdicts["sub/test_a.py::test_passes[a/b]"] == "PASS"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-k", "typo", "test_a.py"], "1 deselected"),
        (["test_a.py::test_typo"], "not found"),
        (["--no-such-option"], "unrecognized arguments"),
        (["--collect-only", "-q", "test_a.py"], "test_a.py::test_a\n"),
        ([], "1 error during collection"),
        (["--continue-on-collection-errors"], "1 passed, 1 error"),
    ],
)
def test_the_exit_code_is_pytests(make_project, arguments, words):
    project = make_project()
    project.cases("def test_a(): pass")
    project.cases("import no_such_module", "test_b.py")
    run = project.run(*arguments, expect=project.plain(*arguments).returncode)
    assert words in run.stdout + run.stderr, run
    assert run.run_dir.exists() == (run.status == 1)


@pytest.mark.slow
def test_it_stops_at_a_failure_and_remembers_it(make_project):
    project = make_project()
    project.cases("@pytest.mark.parametrize('n', range(6))\ndef test_a(n): assert n not in (2, 4)")
    run = project.run("-x", expect=1)
    assert totals(run.stdout) == {"failed": 1, "passed": 2} and "stopping after 1" in run.stdout
    assert list(project.run("--lf", expect=1).verdicts) == ["test_a.py::test_a[2]"]
    first = project.run("--ff", "--maxfail=2", "-v", expect=1)
    assert re.findall(r"test_a\[(\d)\] [PF]", first.stdout) == [*"20134"]


@pytest.mark.slow
def test_it_stops_at_a_failure_while_another_gpu_is_busy(make_project):
    project = make_project(2)
    project.cases("def test_slow():\n    open('began', 'w').close()\n    time.sleep(600)")
    wait = "while not os.path.exists('began'): time.sleep(0.02)"
    project.cases(f"def test_ok(): pass\ndef test_bad():\n    {wait}\n    assert 0", "test_b.py")
    assert totals(project.run("-x", expect=1).stdout) == {"failed": 1, "passed": 1}


@pytest.mark.slow
def test_a_shared_fixture_that_fails_to_tear_down_fails_the_run(make_project, release):
    project = make_project(**release)
    project.cases("""
        @pytest.fixture(scope="module")
        def module():
            yield
            raise OSError("of the module")

        @pytest.fixture(scope="session")
        def session():
            yield
            raise OSError("of the session")

        def test_a(module): pass
        def test_b(module): pass
    """)
    project.cases("from test_a import session\ndef test_c(session): pass", "test_c.py")
    assert totals(project.run(expect=1).stdout) == totals(project.plain().stdout)
    run = project.run("test_c.py", expect=1)
    assert run.summary["verdict"] == "failed" and "ERROR at teardown of test_c" in run.stdout


@pytest.mark.slow
def test_coverage_is_whole_although_a_worker_crashes(make_project, release):
    project = make_project(plugins=["pytest_cov.plugin"], **release)
    project.write("lib.py", "".join(f"def f{n}():\n    return {n}\n" for n in range(8)))
    project.cases("""
        import lib
        @pytest.mark.parametrize("n", range(7))
        def test_a(n):
            getattr(lib, f"f{n}")()
        def test_crashes(): os.abort()
    """)
    arguments = "--cov=lib", "--cov-branch", "--cov-report=json", "-o", "pythonpath=."

    def covered():
        return json.loads((project.path / "coverage.json").read_text())["files"]["lib.py"]

    project.plain(*arguments, "-k", "test_a and not crashes")
    theirs = covered()
    (project.path / "coverage.json").unlink()
    run = project.run(*arguments, jobs=2, expect=1)
    assert covered() == theirs and theirs["missing_lines"] == [16], run
    run = project.run(*arguments, "-k", "not crashes", "--cov-fail-under=99", expect=1)
    assert "Required test coverage" in run.stdout and not list(project.path.glob(".coverage.*"))


@pytest.mark.slow
def test_the_usual_plugins_work_together(make_project):
    project = make_project(plugins=None)
    project.write("pytest.ini", "addopts = -n auto --strict-markers\ntimeout = 60\n", "a")
    project.write("conftest.py", "def pytest_configure_node(node): node.workerinput['key'] = 7\n")
    project.cases("""
        import hypothesis, hypothesis.strategies
        tries = []

        @pytest.mark.flaky(reruns=2)
        def test_flaky():
            tries.append(1)
            assert len(tries) == 2

        @hypothesis.given(hypothesis.strategies.integers())
        def test_property(n): assert n < 10

        @pytest.mark.timeout(0.5)
        def test_slow(): time.sleep(60)

        def test_identity(worker_id, request, tmp_path_factory):
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"] == "gw0"
            assert os.environ["PYTEST_XDIST_WORKER_COUNT"] == "1"
            assert request.config.workerinput["key"] == 7
            assert tmp_path_factory.getbasetemp().name.startswith("popen-gw0")
    """)
    run = project.run(expect=1)
    assert totals(run.stdout) == {"failed": 2, "passed": 2, "rerun": 1}, run
    assert "note: pytest's -n auto is overridden" in run.stdout and "n=10" in run.stdout
    assert sorted(run.verdicts.values()) == ["FAIL", "FLAKYPASS", "PASS", "TIMEOUT"]
    assert re.search(r"def test_slow.*\n.*\nE +Failed: Timeout", run.stdout)


def test_what_a_suite_expects_of_xdist_holds_without_it(make_project):
    project = make_project()
    project.write(
        "conftest.py",
        """
        import os
        def pytest_configure(config):
            if not hasattr(config, "workerinput"): os.environ["SEED"] = "7"
        """,
    )
    project.cases("""
        @pytest.mark.parametrize("n", range(4))
        def test_a(n, worker_id): open(worker_id + os.environ["SEED"], "w").close()
        def test_fork():
            if not (pid := os.fork()): raise SystemExit
            os.waitpid(pid, 0)
    """)
    run = project.run("-n", 0, "--dist", "loadfile", jobs=2)
    assert "-n 0 is overridden" in run.stdout and len(list(project.path.glob("gw?7"))) == 1


@pytest.mark.slow
def test_stepwise_never_passes_over_a_failure(make_project):
    project = make_project()
    project.cases("""
        def test_a(): pass
        def test_b(): time.sleep(0.3); assert False
        def test_c(): assert False
    """)
    assert totals(project.run("--sw", jobs=3, expect=1).stdout) == {"passed": 1, "failed": 1}
    assert list(project.run("--sw", jobs=3, expect=1).verdicts) == ["test_a.py::test_b"]


def test_our_options_stand_anywhere_and_a_shared_name_stays_pytests(make_project):
    project = make_project(2)
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--arch')\n", "a")
    project.cases("""
        def test_a(request):
            print("on", os.environ["HIP_VISIBLE_DEVICES"], request.config.option.arch)
    """)
    run = project.run("--gpus", 1, "-s", "--arch", "mine", "test_a.py", "--fail-on-incident")
    assert "on 1 mine\n" in run.stdout, run


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--pdb"], 4, "under plain pytest"),
        (["--pytest", "no-such"], 2, "no program 'no-such'"),
        (["--pytest", "false"], 2, "honours PYTHONPATH"),
        (["--version"], 0, "pytest "),
        (["--help"], 0, "--jobs-per-gpu"),
    ],
)
def test_what_cannot_work_says_so(make_project, arguments, status, words):
    run = make_project().run(*arguments, expect=status)
    assert words in run.stdout + run.stderr, run
