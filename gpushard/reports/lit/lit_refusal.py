"""Boils what lit printed, as it refused to run, down to the cause and the way out."""

import re

from gpushard.model.settings import LitCommand

_OWN_MESSAGE = re.compile(r"^\[gpushard\] error: (.*)", re.M)
_BAD_ARGUMENT = re.compile(r"^lit: error: (.*)", re.M)
_RAISED = re.compile(
    r"(?:unable to parse config file '?(.*?)'?, traceback: )?Traceback \(most recent (.*)", re.S
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+).*\n(?:    .*\n)*', re.M)


def explain_refusal(stderr: str, status: int, lit: LitCommand) -> tuple[str, str]:
    """What is left of lit's text to show, and gpushard's one line."""
    text, cause = _explain(stderr, status, lit)
    return text, "; ".join([cause, *which_lit(stderr, lit)])


def which_lit(stderr: str, lit: LitCommand) -> list[str]:
    """A config among the sources raises under any lit but its build's."""
    if not (lit.tried_first and _RAISED.search(stderr)):
        return []
    return [
        f"this is {lit.script}, since no lit was found {lit.tried_first}",
        "if the config needs its build's lit, give --build-dir or --lit",
    ]


def _explain(stderr: str, status: int, lit: LitCommand) -> tuple[str, str]:
    if lit.is_pytest:
        return stderr, f"a worker ended with status {status} as it collected; see its text above"
    if own := _OWN_MESSAGE.search(stderr):
        return "", own[1]
    if argument := _BAD_ARGUMENT.search(stderr):
        return "", f"lit refuses its arguments ({argument[1]}); check --lit-args and LIT_OPTS"
    if (raised := _RAISED.search(stderr)) and (frames := list(_FRAME.finditer(raised[2]))):
        last = frames[-1]
        exception = " ".join(raised[2][last.end() :].split())
        earlier = stderr[: stderr.rfind("\n", 0, raised.start()) + 1]
        who = f"the lit config {raised[1]}" if raised[1] else "lit's search for tests"
        cause = f"{who} raised {exception} (at {last[1]}:{last[2]})"
        return earlier, f"{cause}; fix the config, or what it needs"
    if "did not discover any tests" in stderr:
        return "", (
            "lit found no tests; name a directory at or below a lit.cfg.py or lit.site.cfg.py, "
            "and check that the tests are built, or use `gpushard pytest` for a pytest suite"
        )
    if status < 0:
        return stderr, f"lit died of signal {-status} as it loaded its configs; run it by itself"
    return stderr, f"lit exited with status {status} before it ran a test; fix what it says above"
