"""Finds what a good result may hide: a failure that nobody saw, or a skip at run time."""

from __future__ import annotations

import re
from typing import Any

from .wire import Message

# lit's own shell shows us every status, unless it leaves the work to the real `not`.
_REAL_NOT = re.compile(r"--crash\b|/not['\"]?\s")
_INNER_SHELL = re.compile(r"\b(?:ba|da|z)?sh['\"]?\s+(?:-\S+\s+)*-\w*c\b")
_NEGATION = re.compile(r"(?:^|[\s|;&/({'\"])(?:not|!)\s|\|\|")
_QUOTED = re.compile(r"""\\.|'[^'\n]*'|"(?:\\.|[^"\\`$\n]|\$(?!\())*\"""")
# Every `if`, loop and group has a semicolon. A lone `&` leaves a command in the background.
_DROPS_A_STATUS = re.compile(r";|`|[$<>]\(|(?<![&|<>])&(?![&>])")
_SKIPS = ("UNSUPPORTED", "SKIPPED")


def may_swallow_a_failure(script: str, *, is_bash: bool, pipefail: bool) -> bool:
    """Whether a command of these RUN lines could fail and leave no status for us to see."""
    if _REAL_NOT.search(script):
        return True
    if _INNER_SHELL.search(script):
        syntax, pipefail = script, False
    elif is_bash:
        syntax = _QUOTED.sub("_", script)
    else:
        return False
    return bool(
        _NEGATION.search(script)
        or _DROPS_A_STATUS.search(syntax)
        or ("|" in syntax and not pipefail)
    )


def excused_itself(test: Any, result: Message, *, ran_commands: bool) -> bool:
    """Whether the test or a case of it skipped itself as it ran, or a case failed as expected."""
    parts = [case["result"] for case in result.get("cases", ())]
    parts += result.get("micro_results", {}).values()
    if any(part["code"] in (*_SKIPS, "XFAIL") for part in parts):
        return True
    return result["code"] in _SKIPS and (ran_commands or not _is_ruled_out_by_lit(test))


def _is_ruled_out_by_lit(test: Any) -> bool:
    return bool(
        test.config.unsupported
        or test.getMissingRequiredFeatures()
        or test.getUnsupportedFeatures()
        or not test.isWithinFeatureLimits()
    )
