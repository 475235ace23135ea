"""Lines that a runner is known to begin. Whatever stands before one is the log's prefix."""

import re

from gpushard.tools.triage import pytest_lines

_LABEL = (
    r"(?:(?:Une|E)xpectedly )?(?:Passed|Failed)(?: With Retry| After Update)?"
    r"|Skipped|Unsupported|Excluded|Unresolved|Timed Out"
)
_CODE = r"X?PASS|X?FAIL|FLAKYPASS|UNSUPPORTED|SKIPPED|EXCLUDED|FIXED|TIMEOUT|UNRESOLVED"
_OUTCOME = r"(?:PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
_FILE = r"[\w./-]{1,200}\.py"
_MARKS = r"[.sFExXR]"

# A run prints one of each, so two that differ in their prefixes may be of two programs.
_HEADERS = r"-- Testing: \d+(?: of \d+)? tests, |=+ test session starts =+$"
_ENDINGS = rf"Testing Time: [\d.]+s$|{pytest_lines.SUMMARY.pattern}"
_OTHERS = (
    rf"(?:{_CODE}): (?=.*? :: ).*\(\d+ of \d+[\w, ]*\)$",
    r"\*{4,20} TEST '.*' FAILED \*{4,20}$|(?<!\*)\*{20}$|Exit Code: -?\d+$",
    rf"(?:{_LABEL})(?: Tests \(\d+\):| *: +\d+ \([\d.]+%\))$|Total Discovered Tests: \d+$",
    r"[\w.-]{1,40}: \S+:\d+: fatal: |error: (?:did not discover|filter did not match) any tests",
    r"\[(?:gpushard|run_e2e_multigpu)\] ",
    r"(?:collecting \.\.\. )?collected \d+ items?(?: / \d+ \w+)*$|\d+ workers? \[\d+ items?\]",
    r"={3,200} [A-Za-z ]+ =+$|_{3,200} \S.* _{3,}$|!{3,200} .* !{3,}$",
    rf"(?:{_FILE} )?{_MARKS}{{1,400}} +\[ *\d+%\]$|{_FILE} {_MARKS}+$",
    rf"{_FILE}::.* {_OUTCOME}\b|(?:FAILED|ERROR) {_FILE}::[^\s\[]+(?:\[.*\])?(?: - |$)",
    rf"{_MARKS}{{0,400}}\[gw\d+\] (?:\[ *\d+%\] |{_OUTCOME} |node down: |\w+ -- Python )",
    r'File "[^"]+", line \d+,? in \S+$|ImportError while loading conftest ',
)
ANCHOR = re.compile(
    r"(?<![A-Za-z_])(?!(?<=\d)\d)"
    rf"(?:{'|'.join(_OTHERS)}|(?P<header>{_HEADERS})|(?P<ending>{_ENDINGS}))"
)
ONCE_A_RUN = ("header", "ending")

QUOTATION = re.compile(
    r"""(?<!\S)E {3}|\b(?:RUN|CHECK[\w-]*):|(?:^|[\s(=])(?:"[^"]*|'[^']*)$|\.py(?:::| \.)"""
)
"""What stands before an anchor that a test, or pytest's report of it, only quotes."""
