"""What pytest says of each case is what the reports say."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.lits import cached, lit_executable
from tests.support.runner import BIN

OUTCOMES = """
    import os, pytest

    @pytest.fixture
    def bad_setup():
        raise RuntimeError("no setup")

    @pytest.fixture
    def bad_teardown():
        yield
        raise RuntimeError("no teardown")

    class TestGroup:
        @pytest.mark.parametrize("text", ["a/b", "<c::d>"])
        def test_text(self, text): pass

    def test_fails():
        print("said before failing")
        assert 1 + 1 == 3

    def test_skips(): pytest.skip("not today")
    def test_setup(bad_setup): pass

    def test_subtest_skips(subtests):
        with subtests.test(): pytest.skip("only this part")

    def test_teardown(bad_teardown): pass

    @pytest.mark.xfail
    def test_xfail(): assert False

    @pytest.mark.xfail
    def test_xpass(): pass

    @pytest.mark.xfail(strict=True)
    def test_strict(): pass

    def test_surroundings(from_conftest, pytestconfig):
        assert os.environ["USERS_OWN"] == "kept"
        assert os.environ["PYTHONPATH"] == "/users/own"
        assert os.getcwd() == str(pytestconfig.rootpath) == from_conftest
        assert pytestconfig.option.capture == "sys"
"""


def verdicts(run):
    return {name.removeprefix("py :: "): code for name, code in run.verdicts.items()}


@pytest.mark.slow
def test_each_outcome_is_reported_under_its_cases_name(project, gpushard):
    project.write("pytest.ini", "[pytest]\npython_files = check_*.py\naddopts = --capture=fd\n")
    project.write(
        "conftest.py",
        """
        import os, pytest
        collect_ignore = ["check_ignored.py"]

        @pytest.fixture
        def from_conftest():
            return os.path.dirname(__file__)
        """,
    )
    project.write("sub/pytest.ini", "[pytest]\n")  # Plain pytest, started above, ignores this.
    project.write("sub/check_all.py", OUTCOMES)
    project.write("check_broken.py", "import no_such_module\n")
    project.write("check_absent.py", "import pytest\npytest.importorskip('no_such_module')\n")
    project.write("check_empty.py", "")
    for name in ("check_ignored.py", "test_other_pattern.py", "build/check_built.py"):
        project.write(name, "def test_never(): assert False\n")
    env = {**project.env, "USERS_OWN": "kept", "PYTHONPATH": "/users/own"}

    # That lit's interpreter has neither gpushard nor pytest.
    run = gpushard.run(project, "--no-fail-fast", "--lit", lit_executable("15.0.7"), env=env)

    assert run.status == 1, run
    assert verdicts(run) == {
        "check_absent.py": "UNSUPPORTED",
        "check_broken.py": "UNRESOLVED",
        "check_empty.py": "UNSUPPORTED",
        "sub/check_all.py/TestGroup::test_text[a/b]": "PASS",
        "sub/check_all.py/TestGroup::test_text[<c::d>]": "PASS",
        "sub/check_all.py/test_fails": "FAIL",
        "sub/check_all.py/test_skips": "UNSUPPORTED",
        "sub/check_all.py/test_subtest_skips": "PASS",
        "sub/check_all.py/test_setup": "UNRESOLVED",
        "sub/check_all.py/test_teardown": "UNRESOLVED",
        "sub/check_all.py/test_xfail": "XFAIL",
        "sub/check_all.py/test_xpass": "PASS",
        "sub/check_all.py/test_strict": "XPASS",
        "sub/check_all.py/test_surroundings": "PASS",
    }
    assert "Failed Tests (1):\n  py :: sub/check_all.py/test_fails\n" in run.stdout
    assert "No module named 'no_such_module'" in run.stdout
    failure = run.junit.find(".//testcase[@name='test_fails']/failure").text
    assert "assert (1 + 1) == 3" in failure
    assert "said before failing" in failure


@pytest.mark.slow
def test_a_process_that_ends_early_or_badly_fails(project, gpushard):
    around = "import os, time\ndef test_a(): pass\ndef test_b(): {}\ndef test_c(): pass\n"
    project.write(
        "test_crash.py", around.format("os.write(2, b'last words'); os.kill(os.getpid(), 9)")
    )
    project.write("test_quits.py", around.format("os._exit(0)"))
    project.write("test_import.py", "import os\nos._exit(0)\n")
    project.write("test_exit.py", "import atexit, os\ndef test_a(): atexit.register(os._exit, 3)\n")

    run = gpushard.run(project, "--no-fail-fast", env=project.env)

    assert run.status == 1, run
    assert verdicts(run) == {
        "test_crash.py/test_a": "PASS",
        "test_crash.py/test_b": "FAIL",
        "test_crash.py/test_c": "PASS",
        "test_quits.py/test_a": "PASS",
        "test_quits.py/test_b": "FAIL",
        "test_quits.py/test_c": "PASS",
        "test_import.py": "FAIL",
        "test_exit.py/test_a": "PASS",
        "test_exit.py": "FAIL",
    }
    assert run.summary["not_run"] == 0
    assert "last words" in run.junit.find(".//testcase[@name='test_b']/failure").text


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ("", ["PASS", "FAIL", "FAIL", "FAIL", "PASS"]),
        ("-x", ["PASS", "FAIL"]),
        ("--maxfail=3", ["PASS", "FAIL", "FAIL", "FAIL"]),
    ],
)
@pytest.mark.slow
def test_cases_run_after_each_crash_until_too_many_fail(project, gpushard, options, codes):
    project.configure(repr(f"pytest {options}"))
    project.write(
        "test_all.py",
        """
        import os
        def test_0(): pass
        def test_1(): os._exit(1)
        def test_2(): os._exit(1)
        def test_3(): assert False
        def test_4(): pass
        """,
    )

    run = gpushard.run(project, env=project.env)

    assert run.status == 1, run
    assert verdicts(run) == {f"test_all.py/test_{n}": code for n, code in enumerate(codes)}
    left = 5 - len(codes)
    assert run.summary["not_run"] == left
    assert f"1 finished, {left} not run" in run.stdout
    reasons = [skip.get("message") for skip in run.junit.iter("skipped")]
    assert reasons == ["Not run: pytest ended before this case"] * left


def test_xdist_starts_no_workers(project, gpushard):
    project.write("pytest.ini", "[pytest]\naddopts = -p xdist.plugin -n auto --dist loadfile\n")
    project.write("test_a.py", "def test_a(worker_id): assert worker_id == 'master'\n")

    run = gpushard.run(project, env=project.env)

    assert (run.status, verdicts(run)) == (0, {"test_a.py/test_a": "PASS"}), run


@pytest.mark.slow
def test_a_timeout_names_the_case(project, gpushard):
    project.write(
        "test_slow.py",
        "import time\ndef test_a(): pass\ndef test_b(): time.sleep(99)\ndef test_c(): pass\n",
    )

    run = gpushard.run(project.path / "test_slow.py", "--lit-args=--timeout=6", env=project.env)

    assert run.status == 1, run
    assert verdicts(run) == {"test_slow.py/test_a": "PASS", "test_slow.py/test_b": "TIMEOUT"}
    assert run.summary["not_run"] == 1


def test_a_suite_that_pytest_cannot_load_is_refused(project, gpushard):
    project.write("test_a.py", "def test_a(): pass\n")
    project.write("conftest.py", "import no_such_module\n")
    broken = gpushard.run(project, env=project.env)
    missing = gpushard.run(project, "--lit", lit_executable("18.1.8"), env={"PATH": "/nowhere"})

    assert (broken.status, missing.status) == (2, 2)
    assert "No module named 'no_such_module'" in broken.stdout + broken.stderr
    assert "neither on PATH nor installed" in missing.stdout + missing.stderr
    assert "Traceback" not in missing.stdout + missing.stderr


def test_plain_lit_runs_the_same_config(project, stock_lit):
    project.configure(repr(f"{sys.executable} -m pytest -k 'not left_out'"))
    project.write("test_good.py", "def test_a(): pass\ndef test_left_out(): assert False\n")
    project.write("test_bad.py", "def test_a(): assert False\n")

    run = stock_lit(project, env=project.env)

    assert run.status == 1, run
    assert sorted(run.result_lines) == [
        ("FAIL", "py :: test_bad.py"),
        ("PASS", "py :: test_good.py"),
    ]


@pytest.fixture
def tabulate_source():
    def download(directory):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "tabulate"]
        subprocess.run([*pip, "--dest", directory, "tabulate==0.9.0"], check=True)
        shutil.unpack_archive(directory / "tabulate-0.9.0.tar.gz", directory)

    return cached("tabulate-0.9.0-source", download) / "tabulate-0.9.0"


@pytest.mark.slow
def test_a_real_project_gives_what_plain_pytest_gives(tabulate_source, project, gpushard):
    shutil.copytree(tabulate_source, project.path, dirs_exist_ok=True)
    arguments = ["--doctest-modules", "--ignore=benchmark.py"]
    project.configure(repr(["pytest", *arguments]))
    env = {**project.env, "PYTHONPATH": project.path}
    plain = gpushard(
        "-v", "--ignore=lit.cfg.py", *arguments, program=BIN / "pytest", cwd=project.path, env=env
    )
    codes = {"PASSED": "PASS", "FAILED": "FAIL", "SKIPPED": "UNSUPPORTED"}
    expected = {
        f"{file}/{case}": codes[word]
        for file, case, word in re.findall(r"^(\S+?)::(\S+) ([A-Z]+) ", plain.stdout, re.MULTILINE)
    }
    assert len(expected) == int(re.search(r"collected (\d+) items", plain.stdout)[1]) > 250

    run = gpushard.run(project, "--no-fail-fast", "--jobs-per-gpu=2", env=env)

    without_cases = {"tabulate/version.py": "UNSUPPORTED", "test/common.py": "UNSUPPORTED"}
    assert verdicts(run) == expected | without_cases
    assert run.status == plain.status
