"""A fault line is found wherever lit would hide it, and voids the attempt whatever its verdict."""

import pytest

from tests.support.drill import PATIENCE_S, WAITS_FOR_A_RESET, finish, incidents, suspects
from tests.support.lits import lit_executable, llvm_tools_dir

CHATTER = "%python -c \"import sys; sys.stderr.write('chatter\\n' * 2000)\""

# Each hangs once, and lit would then count it as good. Its honest verdict follows.
HIDING_PLACES = {
    "xfail": (["%gpu --hang --tries 1"], "XFAIL: *", "XPASS"),
    "not": (["not --crash %gpu --hang --tries 1"], "", "FAIL"),
    "allow-retries": (["%gpu --hang --tries 1"], "ALLOW_RETRIES: 5", "PASS"),
    "or-true": (["%gpu --hang --tries 1 || true"], "", "PASS"),
    "past-the-output-limit": ([CHATTER, "%gpu --hang --tries 1"], "XFAIL: *", "XPASS"),
    "early-in-a-pipeline": (["%gpu --hang --tries 1 | cat | cat"], "XFAIL: *", "XPASS"),
    "swallowed-by-a-pipe": (["%gpu --hang --tries 1 2>&1 | grep -q 1"], "XFAIL: *", "XPASS"),
    "redirected-to-a-file": (["%gpu --hang --tries 1 > %t 2>&1"], "XFAIL: *", "XPASS"),
}
WITHOUT_A_LINE = ("swallowed-by-a-pipe", "redirected-to-a-file")
WITH_A_LINE = [place for place in HIDING_PLACES if place not in WITHOUT_A_LINE]


def add(drill, place):
    commands, header, verdict = HIDING_PLACES[place]
    return drill.add(place, *commands, header=header), verdict


@pytest.mark.parametrize(
    "shell", ["internal", "bash", pytest.param("lit-15", marks=pytest.mark.slow)]
)
def test_each_hidden_line_opens_an_incident(make_drill, shell):
    """intel/llvm-test-suite#1639: XFAIL hid hangs. llvm/llvm-project#188641: so does the limit."""
    drill = make_drill(
        1, jobs=1, external=shell == "bash", tools=[llvm_tools_dir()], resets={"window_s": 0.0}
    )
    expected = dict(add(drill, place) for place in WITH_A_LINE)
    lit = ["--lit", lit_executable("15.0.7")] if shell == "lit-15" else []
    run = drill.run("--no-fail-fast", *lit, expect=1)

    assert run.verdicts == expected
    assert incidents(run) == [(0, "unknown")] * len(expected)
    assert suspects(run) == set(expected)


@pytest.mark.parametrize("external", [False, True], ids=["internal", "bash"])
def test_a_line_that_the_test_swallows_is_made_up_for_by_the_probe(make_drill, external):
    drill = make_drill(1, external=external, resets={"window_s": float("inf")})
    expected = dict(add(drill, place) for place in WITHOUT_A_LINE)
    drill.node.add_arguments("*", "--barrier 2")
    drill.node.add_arguments("swallowed*", "--endless")
    running = drill.start("--no-fail-fast")
    running.wait_for_line("failed a check", PATIENCE_S)
    drill.node.end_reset()
    run = finish(running, 1)

    assert run.verdicts == expected
    assert len(incidents(run)) == 1


def test_a_line_on_the_pools_own_stderr(make_drill):
    """The test hides all that it prints, so only the dying workers tell of the reset."""
    drill = make_drill(1, resets={"kills_forks": True, "window_s": 0.0})
    drill.add("quiet", f"{WAITS_FOR_A_RESET} > /dev/null 2>&1")
    running = drill.start()
    drill.wait_until_running("quiet")
    drill.node.reset(0)
    run = finish(running)

    assert [(i["kind"], i["gpu"]) for i in run.summary["incidents"]] == [("hang", 0)]


def test_a_test_that_only_quotes_the_words_is_no_incident_and_triggers_no_rebuild(make_drill):
    drill = make_drill(1)
    drill.add("a")
    drill.add(
        "quotes",
        "echo 'no gpu hang, HIPERRORNODEVICE or Broken pipe here'",
        "echo '[gpushard] infrastructure: x'",
        "false",
    )
    run = drill.run(expect=1)

    assert incidents(run) == []
    assert "no gpu-hang" in run.stdout
    assert "[gpushard] infrastructure:" not in run.stdout
    assert "no gpu hang" in (run.run_dir / "results.json").read_text()
