import json
import signal

import pytest


def test_the_demo_recovers_from_its_hang_and_keeps_only_its_reports(tmp_path, gpushard):
    run = gpushard("demo", env={"HIP_VISIBLE_DEVICES": "7", "LIT_FILTER": "nothing"})
    assert run.status == 0, run
    assert "simulated" in run.stdout.splitlines()[0]
    assert "gpu hang" not in run.stdout.lower()
    assert " again: gpushard repro " in run.stdout, run
    assert str(gpushard.temp_dir) not in run.stdout, run
    (summary_path,) = tmp_path.glob("gpushard-runs/demo-*/summary.json")
    summary = json.loads(summary_path.read_text())
    assert summary["counts"] == {"PASS": 48}
    assert [incident["gpu"] for incident in summary["incidents"]] == [1]
    assert not gpushard.state_dir.exists()
    assert not list(gpushard.temp_dir.iterdir())
    gpushard.assert_no_survivors()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_demo_leaves_nothing_behind(gpushard, number):
    running = gpushard.start("demo")
    running.wait_for_line("^PASS: ")
    running.signal(number, group=number == signal.SIGINT)
    run = running.wait()
    assert run.status == 128 + number, run
    assert "Traceback" not in run.stderr
    assert not list(gpushard.temp_dir.iterdir())
    gpushard.assert_no_survivors()
