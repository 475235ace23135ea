"""A fault costs one case."""

import signal

import pytest

from gpushard.simulator.scenario import Defect
from tests.support.drill import GREPPED_WORDS, incidents, quarantined
from tests.support.pytest_project import bad, junit_outcomes, totals

SOUND = """
    @pytest.mark.parametrize("n", range({}))
    def test_sound(gpu, n): gpu()
"""


def test_a_crash_fails_its_case_with_the_runtimes_line_and_the_stack(make_project):
    project = make_project(1)
    project.cases(
        """
        def test_crashes(gpu):
            try: gpu("--memory-fault")
            finally: os.abort()
        def test_exits(): pytest.exit("enough")
        def test_fails(gpu): gpu("--fail")
        def test_sound(gpu): gpu()
    """
    )
    run = project.run(expect=1)
    assert bad(run) == dict.fromkeys(("test_crashes", "test_exits", "test_fails"), "FAIL"), run
    assert "Its worker crashed (Aborted): Memory access fault by GPU" in run.stdout
    assert 'test_a.py", line 5 in test_crashes' in run.stdout and "enough" in run.stdout
    assert incidents(run) == [] and project.node.record().runs_per_label()["test_fails"] == 1


@pytest.mark.parametrize("spoiler", [0, 2])
@pytest.mark.slow
def test_a_case_that_spoils_its_process_fails_alone(make_project, spoiler):
    project = make_project()
    project.cases(f"""
        spoiled = []
        @pytest.mark.parametrize("n", range(10))
        def test_a(n):
            if spoiled and n % 2: pytest.skip("no GPU today")
            if spoiled: raise RuntimeError("something else")
            if n in ({spoiler}, 5):
                spoiled.append(n)
                assert False
    """)
    assert bad(project.run(expect=1)) == {f"test_a[{spoiler}]": "FAIL", "test_a[5]": "FAIL"}


def test_failures_get_no_second_try_and_few_controls(make_project):
    project = make_project()
    project.cases("""
        @pytest.mark.parametrize("n", range(20))
        def test_a(n):
            with open("runs", "a+") as runs:
                print(n, os.getpid(), file=runs)
                runs.seek(0)
                assert n % 2 == 0 or runs.read().split()[::2].count(str(n)) > 1
    """)
    assert len(bad(project.run(expect=1))) == 10
    words = (project.path / "runs").read_text().split()
    assert len(words[::2]) <= 25 and len(set(words[1::2])) == 1


@pytest.mark.parametrize(
    "resets",
    [
        {},
        pytest.param({"rocm7": True}, marks=pytest.mark.slow),
        pytest.param({"mute": True}, marks=pytest.mark.slow),
    ],
)
def test_a_hang_voids_what_it_spoiled_also_a_skip_or_an_xfail(make_project, resets):
    project = make_project(1, resets)
    project.cases("""
        import subprocess
        PROGRAM = os.environ["GPUSHARD_SYSROOT"] + "/bin/mlir-runner"
        def use(*words):
            subprocess.run([PROGRAM, *words, "--tries", "1", "--barrier", "3"], check=True)

        def test_hangs(): use("hangs", "--hang", "--hold", "0.2")
        def test_skips():
            try: use("skips", "--endless")
            except Exception: pytest.skip("no GPU")
        @pytest.mark.xfail
        def test_xfails(): use("xfails", "--endless")
    """)
    run = project.run(jobs=3)
    assert totals(run.stdout) == {"passed": 2, "xpassed": 1} and incidents(run) == [(0, "unknown")]
    assert not GREPPED_WORDS.search(run.stdout)


def test_a_case_that_hangs_the_card_is_named_and_can_be_skipped(make_project):
    project = make_project(2)
    project.write(
        "conftest.py", "simulated_hip.init()  # So the reset aborts the reporter too.\n", "a"
    )
    project.cases(SOUND.format(4) + "    def test_hangs(gpu): gpu('--hang')\n")
    run = project.run("--junitxml=j.xml", expect=1)
    assert totals(run.stdout) == {"failed": 1, "passed": 4} and quarantined(run) == [], run
    assert run.summary["quarantined_tests"] == ["test_a.py::test_hangs"]
    assert "This test hangs the GPU" in run.stdout and run.stdout.count("session starts") == 1
    assert junit_outcomes(project.path / "j.xml").total() == 5
    skipped = project.run("--skip-file", run.run_dir / "quarantined-tests.txt")
    assert totals(skipped.stdout) == {"passed": 4, "deselected": 1}


@pytest.mark.slow
def test_a_case_that_passed_and_is_then_convicted_counts_once(make_project):
    project = make_project(2)
    project.cases("""
        pytestmark = pytest.mark.usefixtures("runtime")
        def test_first(gpu):
            gpu(*["--hang"] * os.path.exists("ran"))
            open("ran", "w").close()
        @pytest.mark.parametrize("n", range(4))
        def test_sound(gpu, n): gpu("--hold", 0.3)
        def test_last(gpu): time.sleep(2); gpu("--fail")
    """)
    run = project.run("--junitxml=j.xml", expect=1)
    assert run.summary["quarantined_tests"] == ["test_a.py::test_first"], run
    assert totals(run.stdout) == {"failed": 2, "passed": 4}
    assert junit_outcomes(project.path / "j.xml").total() == 6


@pytest.mark.slow
def test_a_bad_card_is_quarantined(make_project):
    project = make_project(2)
    project.cases(SOUND.format(24))
    project.node.break_gpu(0, Defect.WRONG_RESULTS, spares_probes=True)
    run = project.run()
    assert (quarantined(run), totals(run.stdout)) == ([0], {"passed": 24})


@pytest.mark.slow
def test_the_suites_own_timeout_does_not_fail_a_case_behind_a_wedge(make_project):
    project = make_project(1, plugins=["pytest_timeout"])
    project.write("pytest.ini", "timeout = 3\ntimeout_method = thread\n", "a")
    project.cases("""
        def test_innocent(gpu): gpu("--hold", 1.5)
        def test_wedges(gpu): time.sleep(0.5); gpu("--wedge")
    """)
    run = project.run("--stall-timeout", 10, jobs=2, expect=1)
    assert list(bad(run)) == ["test_wedges"] and incidents(run), run


@pytest.mark.slow
def test_a_case_that_needs_the_whole_memory_gets_it(make_project):
    project = make_project(1)
    project.node.set_free_memory(0, 100)
    project.cases("def test_a(gpu): gpu('--memory', 80, '--hold', 1)\ntest_b = test_a")
    assert totals(project.run(jobs=2).stdout) == {"passed": 2}


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_an_interrupted_run_resumes(make_project, number):
    project = make_project(1)
    project.cases(SOUND.format(2) + "    def test_waits(gpu): gpu('--until', 'gate')\n")
    running = project.start()
    project.node.wait_for(lambda record: any(use.label == "test_waits" for use in record.running))
    running.signal(number)
    first = running.wait()
    assert first.status == (143 if number == signal.SIGTERM else -9), first
    (project.path / "gate").touch()
    run = project.run("--resume", first.run_dir)
    assert totals(run.stdout) == {"passed": 3}
    assert project.node.record().runs_per_label()["test_sound[0]"] == 1
