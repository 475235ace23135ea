"""When a run stops, and its verdict."""

from gpushard.core.dispatch.wide import most_cards
from gpushard.core.owners import Owners
from gpushard.model.decisions import Stopped, StopReason, Verdict
from gpushard.model.errors import InfrastructureError
from gpushard.model.plan import Plan

_OUT_OF_TIME = 124
_INFRASTRUCTURE = InfrastructureError.exit_code

Why = tuple[StopReason, str, int]
"""The reason, its words, and the exit code that it alone calls for."""


def reason_to_stop(core: Owners, plan: Plan | None, planned_at: float) -> Why | None:
    if plan is not None and core.policy.recovers:
        if core.tally.has_too_many_failures():
            return StopReason.MAX_FAILURES, "", 0
        is_over = core.tally.left == sum(_stranded(core).values()) or core.has_too_many_incidents()
        is_over = is_over and not (core.trials.open or core.faults.may_yet_accuse())
        if is_over and not any(map(core.cards.is_undecided, core.cards)):
            return _after_the_last_trial(core, plan)
        if plan.max_time and core.agenda.has_come(planned_at + plan.max_time):
            if not core.tally.left and not core.trials.open:
                return _after_the_last_trial(core, plan)
            return StopReason.MAX_TIME, f"--max-time of {plan.max_time:g} s ran out", _OUT_OF_TIME
    cause = core.cards.why_none_is_left()
    return (StopReason.NO_GPU_LEFT, cause, _INFRASTRUCTURE) if cause else None


def _after_the_last_trial(core: Owners, plan: Plan) -> Why:
    stops = plan.earlier.incident_stops + core.has_too_many_incidents()
    words = f"more than {core.policy.max_incidents} incidents have no explanation (--max-incidents)"
    if stops > 1:
        return StopReason.MAX_INCIDENTS, f"again {words}, so the fault follows the suite", 1
    if core.has_too_many_incidents():
        advice = "--resume" if core.tally.left else "run the suite"
        return StopReason.MAX_INCIDENTS, f"{words}; {advice} on another node", _INFRASTRUCTURE
    if stranded := _stranded(core):
        count, widest = sum(stranded.values()), max(stranded)
        tests = "1 test needs" if count == 1 else f"{count} tests need"
        need = f"{'up to ' * (len(stranded) > 1)}{widest} GPUs"
        advice = f"--resume on a node that has them, with --gpus free:{widest} if it is shared"
        cause = f"{tests} {need} on one node, and too few are usable; {advice}"
        return StopReason.NO_GPU_LEFT, cause, _INFRASTRUCTURE
    return StopReason.COMPLETE, "", 0


def _stranded(core: Owners) -> dict[int, int]:
    """With no card at all, what took the last is the cause."""
    most = most_cards(core) if core.queue.has_wide_tests else 0
    return core.tally.left_wider_than(most) if most else {}


def conclude(
    reason: StopReason, cause: str, exit_code: int, *, failures: int, incidents: int
) -> Stopped:
    """`failures` and `incidents` count only those that the user has not chosen to overlook."""
    if reason is StopReason.SIGNAL:
        return Stopped(reason, Verdict.INTERRUPTED, exit_code, cause)
    if reason is StopReason.HALTED and exit_code != _INFRASTRUCTURE:
        return Stopped(reason, Verdict.INTERRUPTED, exit_code, cause)
    if failures:
        words = f"{failures} test{'s' * (failures > 1)} failed"
        return Stopped(reason, Verdict.FAILED, 1, f"{words}, and {cause}" if cause else words)
    if reason is StopReason.MAX_TIME:
        return Stopped(reason, Verdict.INTERRUPTED, exit_code, cause)
    if exit_code:
        verdict = Verdict.INFRASTRUCTURE if exit_code == _INFRASTRUCTURE else Verdict.FAILED
        return Stopped(reason, verdict, exit_code, cause)
    if incidents:
        return Stopped(reason, Verdict.FAILED, 1, "there was an incident (--fail-on-incident)")
    return Stopped(reason, Verdict.PASSED, 0)
