"""A GoogleTest case that hangs the GPU or crashes fails under its own name, and alone."""

import re
import subprocess

import pytest

from tests.support import googletest
from tests.support.drill import PATIENCE_S, QUICK_RESETS
from tests.support.lits import LIT_VERSIONS, lit_executable, require_debian_package

TWO_SHARDS = googletest.CONFIG + "import lit.util\nlit.util.usable_core_count = lambda: 2\n"
"""Enough for the programs here. The shards take the cases in turn."""
UNSHARDED = "--lit-args=--no-gtest-sharding"
slow = pytest.mark.slow


def drill_of(make_drill, cases, gpus=1, resets=QUICK_RESETS):
    drill = make_drill(gpus, probe=True, jobs=1, config=TWO_SHARDS, resets=resets)
    googletest.add_executable(drill.suite, "UnitTests", cases)
    return drill


def run_to_the_end(drill, *options, expect=1):
    run = drill.start("--no-fail-fast", *options).wait(PATIENCE_S)
    assert run.status == expect, run
    assert "Traceback" not in run.stdout + run.stderr, run
    return run


def verdicts(run):
    return {name.rpartition("/")[2]: code for name, code in run.verdicts.items()}


def outputs(run):
    return {test["name"].rpartition("/")[2]: test["output"] for test in run.results["tests"]}


@pytest.mark.parametrize(
    "version", [None, *(pytest.param(version, marks=slow) for version in LIT_VERSIONS[:2])]
)
def test_the_case_that_hangs_is_named_and_the_others_have_their_results(make_drill, version):
    cases = {"A": "", "DISABLED_Off": "--hang", "B": "", "Hangs": "--hang", "C": ""}
    drill = drill_of(make_drill, {**cases, "Wrong": "--fail", "D": "", "E": ""}, gpus=2)
    lit = ("--lit", lit_executable(version)) if version else ()
    run = run_to_the_end(drill, *lit)

    assert verdicts(run) == {**dict.fromkeys("ABCDE", "PASS"), "Hangs": "FAIL", "Wrong": "FAIL"}
    assert run.summary["not_run"] == 0
    assert len(drill.record.resets) == 3
    case = "suite :: ./UnitTests/Gpu/Hangs"
    assert f"Failed Tests (2):\n  {case}\n  suite :: ./UnitTests/Gpu/Wrong\n" in run.stdout
    assert run.stdout.endswith(f"; {case} hangs the GPU\n")
    assert {incident["culprit"] for incident in run.summary["incidents"]} == {case}
    assert outputs(run)["Hangs"].startswith("This test hangs the GPU.")
    assert "hangs the GPU" not in outputs(run)["Wrong"]
    assert "hangs the GPU" in run.junit.find(".//testcase[@name='Hangs']/failure").text
    page = (run.run_dir / "report.html").read_text()
    tagged = re.findall(r'class="name">([^<]+)</span><span class="facts">faults a healthy', page)
    assert tagged == [case]

    config = drill.suite.path / "lit.cfg.py"
    config.write_text(config.read_text().replace("lambda: 2", "lambda: 3"))  # Another machine.
    again = run_to_the_end(drill, *lit, "--skip-file", run.run_dir / "quarantined-tests.txt")
    assert verdicts(again) == {**dict.fromkeys("ABCDE", "PASS"), "Wrong": "FAIL"}
    assert (again.summary["skipped"], len(drill.record.resets)) == (1, 3)


def test_a_second_case_that_hangs_is_not_lost(make_drill):
    drill = drill_of(make_drill, {"A": "", "First": "--hang", "B": "", "Second": "--hang", "C": ""})
    run = run_to_the_end(drill, UNSHARDED)

    assert verdicts(run) == {
        **dict.fromkeys("ABC", "PASS"),
        "First": "FAIL",
        "Second": "UNRESOLVED",
    }
    assert "may crash or hang the GPU too" in outputs(run)["Second"]


@slow
def test_cases_that_three_hangs_kept_from_running_are_counted(make_drill):
    drill = drill_of(make_drill, {**dict.fromkeys("ABC", "--hang"), "Last": ""})
    run = run_to_the_end(drill, UNSHARDED)

    assert verdicts(run) == {"A": "UNRESOLVED", "B": "UNRESOLVED", "C": "FAIL"}
    assert run.summary["not_run"] == 1


@slow
@pytest.mark.parametrize(
    ("name", "bug", "resets"),
    [
        pytest.param("Survives", "--hang", {}, id="program-survives"),
        pytest.param("Hangs", "--hang", {"mute": True, "window_s": 1}, id="mute"),
        pytest.param(
            "Hangs", "--hang", {"mute": True, "counted": False, "window_s": 3}, id="uncounted"
        ),
        pytest.param("Wedges", "--wedge", {}, id="wedge"),
    ],
)
def test_other_kinds_of_hang_fail_no_innocent_case(make_drill, name, bug, resets):
    drill = drill_of(make_drill, {"A": "", name: bug, "B": "", "C": ""}, resets=resets)
    run = run_to_the_end(drill, UNSHARDED, "--stall-timeout=2")

    assert verdicts(run) == {**dict.fromkeys("ABC", "PASS"), name: "FAIL"}
    assert outputs(run)[name].startswith("This test hangs the GPU.")


@pytest.mark.parametrize("last", ["", "--hang"])
@pytest.mark.slow
def test_a_case_that_was_only_a_victim_passes(make_drill, last):
    drill = drill_of(make_drill, {"A": "", "Victim": "--endless --tries 1", "Last": last})
    running = drill.start(UNSHARDED)
    drill.wait_until_running("Victim")
    drill.node.reset(0)
    run = running.wait(PATIENCE_S)

    assert run.status == bool(last), run
    assert verdicts(run) == {"A": "PASS", "Victim": "PASS", "Last": "FAIL" if last else "PASS"}


def test_the_cases_after_a_crash_run_in_a_new_process(make_drill):
    cases = {"A": "", "Faults": "--memory-fault", "Wrong": "--fail", "Traps": "--trap", "B": ""}
    drill = drill_of(make_drill, {**cases, "SkipsItself": "--fail"})
    run = run_to_the_end(drill, UNSHARDED)

    failed = dict.fromkeys(("Faults", "Wrong", "Traps"), "FAIL")
    assert verdicts(run) == {"A": "PASS", "B": "PASS", **failed}
    assert (run.summary["counts"]["SKIPPED"], run.summary["not_run"]) == (1, 0)
    assert "Memory access fault" in outputs(run)["Faults"]
    assert set(drill.record.runs_per_label().values()) == {1}


REAL_PROGRAM = r"""
#include <gtest/gtest.h>
#include <cstdlib>
#include <string>

// As the runtime does, it aborts the whole program on a fault.
void launch(std::string words) { if (std::system((GPU " " + words).c_str())) std::abort(); }

TEST(Plain, Passes) { launch("passes"); std::printf("no line break"); }
TEST(Plain, DISABLED_Off) { FAIL(); }
TEST(DISABLED_Suite, Off) { FAIL(); }
TEST(Plain, Skips) { GTEST_SKIP(); }
TEST(Plain, Crashes) { std::abort(); }
TEST(Plain, Exits) { std::exit(0); }
TEST(LateDeathTest, RunsFirst) { EXPECT_DEATH(std::abort(), ""); }

struct Sized : testing::TestWithParam<int> {};
TEST_P(Sized, Runs) {
  launch(GetParam() == 1 ? "culprit --hang" : "sized");
  EXPECT_NE(GetParam(), 5);
}
INSTANTIATE_TEST_SUITE_P(All, Sized, testing::Range(0, 7));

template <class T> struct Typed : testing::Test {};
using Types = testing::Types<int, float>;
TYPED_TEST_SUITE(Typed, Types);
TYPED_TEST(Typed, Passes) {}
"""


@slow
def test_a_real_googletest_program(make_drill):
    require_debian_package("g++", "libgtest-dev")
    drill = make_drill(2, probe=True, jobs=1, config=TWO_SHARDS, resets=QUICK_RESETS)
    source = drill.suite.write("unit.cpp", REAL_PROGRAM)
    build = ["g++", f'-DGPU="{drill.node.program}"', source, "-lgtest", "-lgtest_main"]
    subprocess.run([*build, "-o", source.with_name("UnitTests")], check=True)
    run = run_to_the_end(drill)

    passed = ["Plain/Passes", "LateDeathTest/RunsFirst", "Typed/0/Passes", "Typed/1/Passes"]
    passed += [f"All/Sized/Runs/{size}" for size in (0, 2, 3, 4, 6)]
    failed = ["Plain/Crashes", "Plain/Exits", "All/Sized/Runs/1", "All/Sized/Runs/5"]
    assert run.verdicts == {
        f"suite :: ./UnitTests/{name}": "FAIL" if name in failed else "PASS"
        for name in passed + failed
    }
    assert (run.summary["counts"]["SKIPPED"], run.summary["not_run"]) == (1, 0)
    assert "; suite :: ./UnitTests/All/Sized/Runs/1 hangs the GPU\n" in run.stdout

    again = run_to_the_end(drill, "--skip-file", run.run_dir / "quarantined-tests.txt")
    assert run.verdicts.keys() - again.verdicts.keys() == {run.summary["incidents"][0]["culprit"]}
    assert not again.summary["incidents"]
