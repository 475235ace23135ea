"""Tests that need several GPUs."""

import pytest

from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.scenario import Defect
from tests.support.drill import QUICK_RESETS, failures, incidents, quarantined
from tests.support.pytest_project import Project, totals

TWO_GPUS = """
    if len(simulated_hip.init()) == 2:
        config.available_features.add("two-gpus")
"""
PAIRS = "--multi-gpu", "2:peer/"


@pytest.fixture
def make_drill(make_drill):
    return lambda gpus, **options: make_drill(
        gpus, **{"config": TWO_GPUS, "probe": True, "resets": QUICK_RESETS, **options}
    )


def add_peers(drill, count, *commands):
    return drill.add_many(count, *commands, prefix="peer/p", header="REQUIRES: two-gpus")


def seen(drill, prefix):
    return {use.visible for use in drill.record.uses if use.label.startswith(prefix)}


@pytest.mark.parametrize(
    "options", [["--pin=hip"], ["--pin=rocr", "--gpu-tool=mlir-runner"]], ids=["hip", "rocr"]
)
@pytest.mark.slow
def test_it_sees_two_cards_of_one_hive_and_holds_a_slot_on_each(make_drill, options):
    drill = make_drill([FakeGpu(hive_id=hive) for hive in (7, 9, 7, 9)], jobs=1)
    add_peers(drill, 4, "mlir-runner peer/ --hold 0.2")
    drill.add_many(6, "mlir-runner one --hold 0.2")
    run = drill.run(*PAIRS, "--multi-gpu", "4:nothing", "--max-total-jobs=8", *options)
    assert run.summary["counts"] == {"PASS": 10}
    assert "pattern 'nothing' matches no test" in run.stdout and "not run:" not in run.stdout
    assert seen(drill, "peer/") <= {(0, 2), (1, 3)} and {*map(len, seen(drill, "one"))} == {1}
    uses = drill.record.uses
    for use in uses:
        beside = [other for other in uses if other.start <= use.start < other.end]
        assert all(sum(card in other.visible for other in beside) == 1 for card in use.visible)


@pytest.mark.slow
def test_sets_are_formed_from_the_rest_once_a_card_is_quarantined(make_drill):
    drill = make_drill(3)
    drill.add_many(3, prefix="a")
    add_peers(drill, 4, "%gpu --device 1")
    drill.node.break_gpu(1, Defect.HANGS, from_use=2)
    run = drill.run(*PAIRS)
    assert run.summary["counts"] == {"PASS": 7} and quarantined(run) == [1]
    assert {*incidents(run)} == {(1, "gpu")}


@pytest.mark.slow
def test_one_that_hangs_its_second_card_is_named_and_reproduced(make_drill, gpushard):
    drill = make_drill(2)
    drill.add_many(2, prefix="a")
    name = drill.add("peer/x", "%gpu --device 1 --hang", header="REQUIRES: two-gpus")
    run = drill.run(*PAIRS, expect=1)
    assert failures(run) == {name: "FAIL"} and not quarantined(run)
    assert len(drill.record.resets) == 3 and f"gpushard repro {run.run_dir}\n" in run.stdout
    assert "--multi-gpu=2:peer/" in (run.run_dir / "incidents.txt").read_text()
    again = gpushard("repro", run.run_dir, node=drill.node, cwd=drill.suite.path.parent)
    assert again.status == 1 and len(drill.record.resets) == 4, again


@pytest.mark.slow
def test_with_too_few_cards_the_others_finish_and_a_larger_node_resumes(make_drill):
    drill = make_drill(2)
    drill.add("one")
    add_peers(drill, 2)
    assert "asks for 2 GPUs" in drill.start(*PAIRS, "--gpus", 0, "--dry-run").wait().stdout
    run = drill.run(*PAIRS, "--gpus", 0, expect=75)
    assert run.summary["counts"] == {"PASS": 1} and "2 tests need 2 GPUs" in run.stdout
    assert "p000.test on 2 GPUs" in drill.refused("--resume", run.run_dir).stderr
    assert drill.resume(run, *PAIRS).summary["counts"] == {"PASS": 3}


def test_after_a_resume_it_is_still_no_control(make_drill):
    drill = make_drill(2)
    drill.add_many(3, "%gpu --device 1", prefix="peer/p")
    drill.add("z", "false")
    run = drill.run(*PAIRS, "--no-fail-fast", expect=1)
    name = drill.add("z", "%gpu --fail")
    run = drill.resume(run, *PAIRS, "--recovery-timeout=10", expect=1)
    assert failures(run) == {name: "FAIL"} and not quarantined(run)
    assert drill.record.runs_per_label()["peer/p000"] == 1


@pytest.mark.parametrize(
    ("mishap", "words"),
    [("lit_config.fatal('no peers')", "no peers"), ("config.excludes = ['p000.test']", "not have")],
)
def test_a_config_that_fails_it_under_two_cards_is_never_green(make_drill, mishap, words):
    drill = make_drill(2, config=f"if len(simulated_hip.init()) == 2: {mishap}")
    drill.add("one")
    drill.add("peer/p000")
    run = drill.run("--multi-gpu", "2:peer/", "--no-fail-fast", expect=1)
    assert list(failures(run).values()) == ["UNRESOLVED"] and words in run.stdout


@pytest.mark.parametrize("rule", ["peer", "0:peer", "2:", "2:(peer"])
def test_a_bad_rule_is_refused(make_suite, gpushard, rule):
    run = gpushard.run(make_suite(), "--multi-gpu", rule)
    assert run.status == 2 and "--multi-gpu" in run.stderr, run


def test_pytests_mark(make_node, gpushard, tmp_path):
    project = Project(tmp_path / "project", gpushard, make_node(2))
    project.cases("""
        COUNT = len(os.environ["HIP_VISIBLE_DEVICES"].split(","))
        @pytest.fixture(scope="session")
        def group():
            yield
            open("torn-down", "w").close()
        @pytest.mark.parametrize("n", range(COUNT))
        def test_a(gpu, n): assert COUNT == 1
        @pytest.mark.gpus(2)
        @pytest.mark.skipif(COUNT < 2, reason="one GPU")
        @pytest.mark.parametrize("n", range(COUNT))
        def test_b(gpu, group, n): gpu()
    """)
    run = project.run("--strict-markers")
    assert totals(run.stdout) == {"passed": 2} and (project.path / "torn-down").exists()
    assert (
        "not run: 1 test found only when 2 GPUs are visible, such as 'test_a.py::test_b[1]'"
        in run.stdout
    )
    assert [use.visible for use in project.node.record().uses] == [(0, 1)]
    project.cases("@pytest.mark.gpus('all')\ndef test_a(): pass")
    assert "give a count" in project.run(expect=4).stderr
