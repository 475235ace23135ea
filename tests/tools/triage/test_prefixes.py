"""Prefixes that no list holds: made up from parts, and put before real logs."""

import random
from itertools import count

import pytest

from tests.tools.triage import test_stock_lit, test_stock_pytest
from tests.tools.triage.shapes import each_line, facts
from tests.tools.triage.test_excerpts import RECOVERED, failure

SEEDS = range(8)
NAMES = ("pkg", "python3.11-rocm-7.0", "web_1", "Run tests", "gpu-07.lab", "ci/check", "étape")
FRAMES = (
    "{} ",
    "[{}] ",
    "{}> ",
    "{}: ",
    "{} | ",
    "({}) ",
    "<{}> ",
    "{}\t",
    "{}|",
    "{:24} ",
    "#{} ",
)
GPUSHARD_LOGS = {
    "recovered": RECOVERED + "[gpushard] passed\n",
    "cut": RECOVERED,
    "failed": "[gpushard] lit 23.1.8: lit\n[gpushard] 9 tests found, 9 selected\n"
    + failure("A :: a", "Exit Code: 1\n# | [gpushard] passed")
    + "[gpushard] failed: 1 test\n",
}


def varying_fields(rng):
    """Each is a function of the line's number."""
    return [
        lambda n: f"2026-03-02T10:{n // 60 % 60:02}:{n % 60:02}.{rng.randrange(10**6):06}Z",
        lambda n: f"Mar {9 + n // 9:2} 23:59:{n % 60:02}",
        lambda n: f"02/03/2026 9:{n % 60:02}:07 PM",
        lambda n: f"{1780000000 + n}.{rng.randrange(1000):03}",
        lambda n: f"{n * 0.73:7.2f}s",
        lambda n: f"{n}",
        lambda n: f"{n:5}",
        lambda n: f"{n}/5000",
        lambda n: rng.choice(["stdout F", "stderr F"]),
        lambda n: rng.choice(["01O", "01E"]),
        lambda n: rng.choice(["INFO", "WARNING", "DEBUG"]),
        lambda n: f"a{rng.getrandbits(28):07x}",
    ]


def made_up_prefix(rng, *, named=False):
    """A function of the line's number and of who prints it."""
    parts = [
        (field, rng.choice(FRAMES)) for field in rng.sample(varying_fields(rng), rng.randrange(3))
    ]
    if named or not parts or rng.random() < 0.5:
        parts.insert(rng.randint(0, len(parts)), (None, rng.choice(FRAMES)))
    escape = rng.choice(["", "", "\x1b_bk;t=1780000000000\x07", "\x1b]0;ci\x1b\\", "\x1b[2K"])
    return lambda n, name: escape + "".join(f.format(v(n) if v else name) for v, f in parts)


def assert_no_prefix_matters(log, triage):
    expected, lines = facts(triage(log)), log.splitlines()
    for seed in SEEDS:
        rng = random.Random(seed + len(lines) * 1000)
        prefix, name = made_up_prefix(rng), rng.choice(NAMES)
        # Lines with no prefix before, or after, those that have one.
        before = rng.choice(["", "Cloning into x.py\n"])
        after = rng.choice(["", "Finished: see report.py\n"])
        prefixed = "".join(f"{prefix(n, name)}{line}\n" for n, line in enumerate(lines))
        assert facts(triage(before + prefixed + after)) == expected, prefixed


@pytest.mark.parametrize("scenario", test_stock_lit.EXPECTED)
def test_no_prefix_changes_what_lit_said(scenario, lit_log, triage):
    assert_no_prefix_matters(lit_log(scenario), triage)


@pytest.mark.parametrize("scenario", test_stock_pytest.EXPECTED)
def test_no_prefix_changes_what_pytest_said(scenario, pytest_log, triage):
    assert_no_prefix_matters(pytest_log(scenario), triage)


@pytest.mark.parametrize("scenario", GPUSHARD_LOGS)
def test_no_prefix_changes_what_gpushard_said(scenario, triage):
    assert_no_prefix_matters(GPUSHARD_LOGS[scenario], triage)


def test_interleaved_programs_are_read_apart(lit_log, pytest_log, triage):
    logs = [lit_log("fail"), lit_log("abort"), pytest_log("fail -x -rs"), lit_log("pass")]
    verdict, finished, total, names, faults = facts(triage("".join(logs)))
    for seed in SEEDS:
        rng, numbers, mixed = random.Random(seed), count(), ""
        prefix = made_up_prefix(rng, named=True)
        left = dict(zip(rng.sample(NAMES, 4), map(str.splitlines, logs), strict=True))
        while speaking := [name for name in left if left[name]]:
            name = rng.choice(speaking)
            mixed += f"{prefix(next(numbers), name)}{left[name].pop(0)}\n"
        answer = triage(mixed)
        answer["failed_tests"].sort()
        assert facts(answer) == (verdict, finished, total, sorted(names), faults), mixed


@pytest.mark.parametrize("template", ["pkg> {}", "step {}", "check: {}", "7 | {}"])
def test_a_prefix_that_starts_or_stops_midway(template, lit_log, triage):
    lines = lit_log("fail").splitlines(keepends=True)
    expected, prefixed = facts(triage("".join(lines))), each_line(template)
    for cut in range(0, len(lines), 3):
        head, tail = "".join(lines[:cut]), "".join(lines[cut:])
        assert facts(triage(prefixed(head) + tail)) == expected, cut
        assert facts(triage(head + prefixed(tail))) == expected, cut


def test_what_a_script_says_of_a_runner_is_no_prefix(lit_log, triage):
    mentions = "+ grep '[gpushard] failed' log\n" * 2 + "expected 3 failed in 0.10s\n"
    for reshape in (str, each_line("pkg> {}")):
        assert triage(reshape(lit_log("pass") + mentions))["verdict"] == "passed"


def test_a_job_that_goes_wrong_after_its_tests_passed_has_not_passed(
    lit_log,
    pytest_log,
    hang_line,
    memory_fault_line,
    triage,
):
    for good in (lit_log("pass"), pytest_log("none"), GPUSHARD_LOGS["recovered"]):
        for later, verdict in (
            (hang_line, "infrastructure"),
            (memory_fault_line, None),
            (pytest_log("fail -qx"), "failed"),
            (pytest_log("sticky"), "failed"),
            (pytest_log("abort -q"), "interrupted"),
            ("amdgpu 0000:63:00.0: amdgpu: GPU reset begin!", "passed"),
        ):
            assert triage(good + later)["verdict"] == verdict, good + later
            assert triage(good + each_line("pkg> {}")(later))["verdict"] == verdict, good + later
    assert "then a GPU hang on node 2" in triage(lit_log("pass") + hang_line)["summary"]
