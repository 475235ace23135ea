"""Whether some runs are parts of one whole, and what that whole comes to."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpushard.core.ending import conclude
from gpushard.core.same_suite import plan_differences
from gpushard.model.decisions import Stopped, StopReason, Verdict
from gpushard.model.errors import InfrastructureError, InputError
from gpushard.model.records import Planned
from gpushard.model.suite import TestId

_NAMED = 8
_SAME_SPLIT = "give every part the same tests, --history and --skip-file"


@dataclass(frozen=True)
class Part:
    directory: str
    number: int
    count: int
    plan: Planned | None
    """None if it ended before lit had selected its tests."""
    finished: frozenset[TestId]
    failures: int
    """Those that lit was not told to ignore."""
    stopped: Stopped | None

    def __str__(self) -> str:
        return f"part {self.number}/{self.count} ({self.directory})"


def check_fit(parts: Sequence[Part]) -> None:
    """Refuses a part that is repeated, or that belongs to another suite or another split."""
    by_number: dict[int, Part] = {}
    for part in parts:
        if part.count != parts[0].count:
            raise InputError(f"{parts[0]} and {part} are of different splits; merge one at a time")
        if (twin := by_number.setdefault(part.number, part)) is not part:
            raise InputError(
                f"part {part.number}/{part.count} is repeated, in {twin.directory} and "
                f"{part.directory}; name only the one that is to count"
            )
    planned = [(part, part.plan) for part in parts if part.plan is not None]
    # A part that knows its commit goes first, or two commits could each match a part without one.
    planned.sort(key=lambda pair: pair[1].commit is None)
    owners: dict[TestId, Part] = {}
    for part, plan in planned:
        first, first_plan = planned[0]
        if part is not first and (differences := _differences(first_plan, plan)):
            raise InputError(
                f"{first} (the first) and {part} (the second) are not of the same suite: they "
                f"differ in {', and in '.join(differences)}; use the same build and options"
            )
        for test in sorted(plan.selected):
            if (owner := owners.setdefault(test, part)) is not part:
                raise InputError(
                    f"{owner} and {part} were split differently, and both hold "
                    f"{plan.manifest.name(test)}; {_SAME_SPLIT}"
                )
    if len(planned) == parts[0].count:
        plan = planned[0][1]
        if orphans := [test for test in plan.elsewhere if test not in owners]:
            raise InputError(
                f"the parts were split differently, and none holds {len(orphans)} test(s), such "
                f"as {plan.manifest.name(orphans[0])}; {_SAME_SPLIT}"
            )


def whole_plan(parts: Sequence[Part]) -> Planned | None:
    """The plan of a run that has every part's tests, the missing parts' too."""
    plans = [part.plan for part in parts if part.plan is not None]
    if not plans:
        return None
    return replace(
        plans[0],
        selected=sorted((*plans[0].selected, *plans[0].elsewhere)),
        capacities=[],
        commit=next((plan.commit for plan in plans if plan.commit), None),
        elsewhere=(),
        reopened=(),
        expected_from_history=sum(plan.expected_from_history for plan in plans),
    )


def gaps(parts: Sequence[Part]) -> list[str]:
    """Each reason for which parts that fit are not yet the whole."""
    count, present = parts[0].count, {part.number for part in parts}
    missing = [f"{number}/{count}" for number in range(1, count + 1) if number not in present]
    found = [f"part {name} is missing" for name in missing[:_NAMED]]
    if len(missing) > _NAMED:
        found.append(f"{len(missing) - _NAMED} more parts are missing")
    return found + [f"{part} is unfinished: {why}" for part in parts if (why := _unfinished(part))]


def verdict_of(parts: Sequence[Part]) -> Stopped:
    """A failed test wins over a gap, as it wins over a dead node in a single run."""
    found = gaps(parts)
    failures = sum(part.failures for part in parts)
    for stopped in (part.stopped for part in parts if part.stopped and not failures):
        if (stopped.reason, stopped.verdict) == (StopReason.MAX_INCIDENTS, Verdict.FAILED):
            return stopped  # The fault follows the suite, though tests are left.
    # With no failed test, only --fail-on-incident makes a part fail.
    incidents = sum(p.stopped is not None and p.stopped.verdict is Verdict.FAILED for p in parts)
    return conclude(
        StopReason.HALTED if found else StopReason.COMPLETE,
        "; ".join(found),
        InfrastructureError.exit_code if found else 0,
        failures=failures,
        incidents=incidents,
    )


def _differences(first: Planned, second: Planned) -> list[str]:
    found = plan_differences(first, second)
    return found or ["the tests that --skip-file left out"] * (first.skipped != second.skipped)


def _unfinished(part: Part) -> str | None:
    if part.plan is None:
        state = "it started no test"
    elif left := len(set(part.plan.selected) - part.finished):
        state = f"{left} of its {len(part.plan.selected)} tests have no result"
    elif part.stopped is None or part.stopped.exit_code not in (0, 1):
        state = "it has every result and no verdict on them"
    else:
        return None
    ending = f"exit {part.stopped.exit_code}" if part.stopped else "killed, or still running"
    return f"{state} ({ending})"
