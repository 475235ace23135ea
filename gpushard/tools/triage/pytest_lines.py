"""The lines that pytest 7 and later, pytest-xdist, pytest-timeout and faulthandler print."""

import re

# Every line that a pattern below can match holds one of these, or DURATION.
PYTEST_MARKERS = (
    *(".py", "%]", "=\n", "_\n", "!\n", " item", "gw", "FAILED", "ERROR", "E   "),
    *("+ Timeout +", "Fatal Python"),
)
DURATION = re.compile(r" in \d+\.\d\ds")

HEADER = re.compile(r"=+ test session starts =+$")
COLLECTED = re.compile(r"(?:collecting \.\.\. )?collected (\d{1,9}) items?((?: / \d{1,9} \w+)*)$")
COLLECTED_BY_WORKERS = re.compile(r"(?:\d+ workers?|gw\d+) \[(\d{1,9})(?: items?)?\]")

_OUTCOME = r"(?P<outcome>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
_NODE_ID = r"(?P<name>[^\s:]+\.\w+::[^\s\[]+(?:\[.*?\](?:@\S+)?)?)"
_PROGRESS = r"\[ *\d+(?:%|/\d+)\]"
_FILE = r"(?:(?P<file>\S+\.\w+) )?"
_MARKS = r"(?P<marks>[.sFExXR,uy-]*?)"
_FATAL = r"Fatal Python error: (?P<signal>.*)"
_TIMEOUT = r"\++ Timeout \++$"
_DOWN = r"\[(?P<worker>gw\d+)\] node down: "

PERCENT = re.compile(r"\[ *(\d{1,3})%\]")
# One character a result, up to the end of the line or to what broke into it.
DOTS = re.compile(
    rf"(?:gw\d.*\] *)?{_FILE}{_MARKS}"
    rf"(?: +{_PROGRESS}$|$|(?=Fatal Python|HW Exc|Memory access|\[gw\d|\++ Timeout))"
)
CASE = re.compile(rf"{_NODE_ID}(?: <- \S+)?(?: {_OUTCOME}\b| |$)")
OUTCOME_ALONE = re.compile(rf"{_OUTCOME}(?: +{_PROGRESS})?$")
WORKER_RESULT = re.compile(rf"\[(?P<worker>gw\d+)\](?: {_PROGRESS})? {_OUTCOME} {_NODE_ID}(?: |$)")
NODE_DOWN = re.compile(_DOWN)
FATAL = re.compile(_FATAL)
TIMEOUT = re.compile(_TIMEOUT)
FRAME = re.compile(r'File "(?P<file>[^"]+)", line \d+,? in (?P<function>\S+)$')

SECTION = re.compile(
    r"=+ (FAILURES|ERRORS|X?PASSES|XFAILURES|warnings summary|short test summary info) =+$"
)
HEADLINE = re.compile(r"_+ (?!_ )(?:ERROR (at setup of|at teardown of|collecting) )?(.+?) _+$")
WORKER_OF_REPORT = re.compile(r"\[(gw\d+)\] \w+ -- Python ")
LOCATION = re.compile(r"(\S+\.py):\d+:")
# An argument's value, or source that has lost its indentation.
QUOTED_CODE = re.compile(r"\w+ += |@|(?:def|if|with|raise|assert) ")
ERROR_TEXT = re.compile(r"E {3,}(.+)")
CRASHED = re.compile(r"""worker '(gw\d+)' crashed while(?: running ['"](.+)['"]$)?""")
LISTED = re.compile(r"(FAILED|ERROR) ([^\[]+?(?:\[.*?\](?:@\S+)?)?)(?: - (.*))?$")
LISTED_SUBTEST = re.compile(rf"SUBFAIL(?:ED)?\b.*? {_NODE_ID}(?: - |$)")
STOP = re.compile(
    r"!+ (?:[\w.]+\.)?(KeyboardInterrupt|(?:Interrupted:|Exit:|stopping after) .*?) !+$"
    r"|=+ (xdist: .*?) =+$|(INTERNALERROR)>"
)
CANNOT_START = re.compile(r"ImportError while loading conftest .*|ERROR: usage: .*\[file_or_dir\]")

_COUNTED = r"\d{1,9} (?:x?passed|x?failed|skipped|deselected|errors?|warnings?)"
SUMMARY = re.compile(
    rf"(?P<frame>=+ )?(?P<counts>(?:no tests ran|{_COUNTED})(?:, \d{{1,9}} [a-z ]+?)*"
    rf"|(?P<only_collected>(?:no|[\d/]+) tests? collected).*?)"
    rf"{DURATION.pattern}(?: \(.*\))?(?: =+)?$"
)
COUNT = re.compile(r"(\d+) (\w+)")

_OPENINGS = (
    *(HEADER, SECTION, SUMMARY, CANNOT_START, WORKER_RESULT),
    re.compile(rf"{_NODE_ID} {_OUTCOME}\b"),
    re.compile(rf"{_FILE}[.sFExX]+(?: +{_PROGRESS}$|{_TIMEOUT})"),
    re.compile(rf"{_MARKS}{_DOWN}|!+ (?:KeyboardInterrupt|_pytest\S+ .*) !+$"),
)


def opens_a_run(text: str) -> bool:
    """Whether only pytest prints such a line. With -q, or in a cut log, there is no header."""
    return any(pattern.match(text) for pattern in _OPENINGS)


def counts_in(text: str) -> dict[str, int]:
    return {word.removesuffix("s"): int(number) for number, word in COUNT.findall(text)}
