"""Chooses the tests to run again, and finds those that ran beside them. Pure."""

from gpushard.model.suite import Manifest, TestId
from gpushard.store.run_log import Attempt, RunLog


def in_doubt(log: RunLog) -> list[str]:
    """Failures and suspects, and what was still running if the run was killed."""
    failures = [test for test, final in log.finals.items() if final.failed]
    suspects = [test for incident in log.incidents for test in incident.suspects]
    cut_off = [a.test for a in log.starts[-1].running.values() if not a.control]
    return [log.name(test) for test in dict.fromkeys([*failures, *suspects, *cut_off])]


def ids_by_name(manifest: Manifest) -> dict[str, TestId]:
    return {manifest.name(test): test for test in range(len(manifest.tests))}


def neighbours(log: RunLog, name: str) -> list[str]:
    """The tests that shared its GPU when it went wrong, and no more than ran there at once."""
    assert log.plan is not None
    test = ids_by_name(log.plan.manifest).get(name, -1)
    moments = [(i.suspects[test], i.opened) for i in log.incidents if test in i.suspects]
    attempts = [a for start in log.starts for a in start.attempts.values() if a.test == test]
    if attempts and not moments:
        last = log.finals[test].attempt if test in log.finals else attempts[-1]
        moments = [(last, last.until)]
    company = max((_beside(*moment) for moment in moments), key=len, default=[])
    return [log.name(other) for other in company]


def _beside(attempt: Attempt, moment: float) -> list[TestId]:
    def shared_seconds(other: Attempt) -> float:
        return min(other.until, attempt.until) - max(other.began, attempt.began)

    start = attempt.start
    others = [
        other
        for other in start.attempts.values()
        if {*other.cards} & {*attempt.cards}
        and other.test != attempt.test
        and shared_seconds(other) > 0
    ]
    others.sort(key=lambda o: (o.began <= moment <= o.until, shared_seconds(o)), reverse=True)
    capacities = start.plan.capacities if start.plan else []
    slots = next((share.slots for share in capacities if share.gpu == attempt.gpu), 1)
    return list(dict.fromkeys(other.test for other in others))[: max(slots - 1, 0)]
