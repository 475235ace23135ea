"""Files that are broken, huge, or no test log at all."""

import gzip
import io
import random
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpushard.tools.triage import read_log
from gpushard.tools.triage.evidence import MOST_RUNS
from gpushard.tools.triage.render import as_json, as_text

PASSED = "-- Testing: 1 tests, 1 workers --\nPASS: A :: a (1 of 1)\nTesting Time: 1s\n  Passed: 1\n"
FAILED = "-- Testing: 1 tests, 1 workers --\nFAIL: A :: b (1 of 1)\n"
CHUNK = 1 << 20


def gpushard_triage(*arguments, **options):
    command = [sys.executable, "-m", "gpushard", "triage", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, **options)


def test_a_file_and_a_pipe(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(FAILED.encode()))
    from_file = gpushard_triage(tmp_path / "log.gz")
    assert (from_file.returncode, from_file.stdout[:22]) == (0, b"failed: 1 test failed.")
    assert gpushard_triage("-", input=FAILED.encode()).stdout == from_file.stdout


def test_an_unreadable_log_is_one_message(tmp_path):
    result = gpushard_triage(tmp_path, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"cannot read the log {tmp_path}: Is a directory" in result.stderr


@pytest.mark.parametrize(
    "log",
    [b"", b"All Tests Passed\n  Passed: 3\n", random.Random(1).randbytes(50_000), b"\x1f\x8bno"],
    ids=["empty", "prose", "noise", "bad gzip"],
)
def test_not_a_test_log(log, triage):
    answer = triage(log)
    assert (answer["verdict"], answer["total"], answer["runs"]) == (None, None, 0)
    assert "not a test log" in answer["summary"]


def test_a_truncated_gzip_is_read_as_far_as_it_goes(triage):
    noise = random.Random(1).randbytes(20_000).hex()
    failed, passed = (
        triage(gzip.compress((log + noise).encode())[:-999]) for log in (FAILED, PASSED)
    )
    assert (failed["verdict"], failed["cut"]) == ("failed", True)
    assert (passed["verdict"], passed["finished"], passed["cut"]) == (None, 1, True)


@pytest.mark.parametrize("offset", [-200, -40, -5, 0, 300])
def test_a_fault_deep_in_a_long_line(offset, hang_line, triage):
    answer = triage("x" * (CHUNK + offset) + hang_line + "y" * CHUNK + "\n" + FAILED)
    assert ([f["node"] for f in answer["faults"]], answer["failed_tests"]) == ([2], ["A :: b"])


def test_line_numbers_survive_a_crlf_split_between_chunks(hang_line, explain):
    assert "line 3 " in explain("x" * (CHUNK - 1) + f"\r\n\r\n{hang_line}\r\n")


def test_a_long_line_is_never_held():
    stream = io.BytesIO(b"x" * (24 * CHUNK) + b"\n" + FAILED.encode())
    tracemalloc.start()
    try:
        evidence = read_log(stream)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(evidence.failures) == ["A :: b"]
    assert peak < 12 * CHUNK


def test_a_run_past_the_limit_still_decides(triage):
    interrupted = "-- Testing: 1 tests, 1 workers --\n"
    answer = triage(PASSED * MOST_RUNS + interrupted + PASSED * MOST_RUNS)
    assert (answer["verdict"], answer["runs"]) == ("interrupted", 2 * MOST_RUNS + 1)


def test_names_cannot_drive_the_terminal(explain):
    text = explain("FAIL: A :: \x1b]0;title\x07[bold]\x9b2J\u202eé (1 of 1)\n")
    assert "[bold]" in text
    assert "é" in text
    assert text.replace("\n", "").isprintable()


LINES = [
    *(PASSED + FAILED).splitlines(),
    *("*" * 20, "**** TEST 'A :: b' FAILED ****", "Exit Code: -6", "Failed Tests (1):", "A :: c"),
    *("Total Discovered Tests: 0", "Skipped: 1", "BrokenPipeError", "1 error(s) in tests"),
    *("[gpushard] incident 1: x", "[gpushard] passed", "[gpushard] error: x", "Testing: 0.."),
    *("[run_e2e_multigpu] 2 shard(s), 1", "script returned exit code 250", "Output truncated."),
    "HW Exception by GPU node-2 (Agent handle: 0x1) reason :ECC",
    *("== test session starts ==", "collected 2 items", "a.py .F [100%]", "== FAILURES =="),
    *("__ test_a __", "FAILED a.py::test_a", "[gw0] node down: x", "Fatal Python error: Aborted"),
    *("a.py::test_a", "== 2 passed in 0.01s ==", "1 error in 0.01s", "[gpushard] pytest 9.2.0: x"),
]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(["", "[GPU 1] ", "# | "]), st.sampled_from(LINES))))
def test_lines_in_any_order_get_an_answer_and_no_unearned_pass(lines):
    log = "\n".join(prefix + line for prefix, line in lines)
    evidence = read_log(io.BytesIO(log.encode()))
    assert as_json(evidence)
    if as_text(evidence).startswith("passed"):
        assert "Passed: 1" in log or "2 passed" in log or "[gpushard] passed" in log
