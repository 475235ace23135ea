"""What a resumed run takes over from its earlier starts."""

from collections.abc import Container
from functools import cache

from msgspec.structs import replace

from gpushard.core.same_suite import plan_differences
from gpushard.inside_lit.manifest import file_digest
from gpushard.model.decisions import Finalized, StopReason
from gpushard.model.errors import InputError
from gpushard.model.plan import Earlier, EarlierPass
from gpushard.model.records import Planned
from gpushard.model.suite import TestId
from gpushard.store.run_log import RunLog


def continue_plan(log: RunLog, plan: Planned) -> Planned:
    """Refuses another suite, and reopens each test whose file has changed."""
    if log.plan is None:
        return plan
    differences = plan_differences(log.plan, plan)
    if not differences and {*log.plan.elsewhere} != {*plan.elsewhere}:
        part = log.planned_start.record.settings.partition
        differences = [f"the partition (first {'/'.join(map(str, part)) if part else 'none'})"]
    if differences:
        raise InputError(
            "cannot resume, because the first start and this second one differ in "
            f"{', and in '.join(differences)}; give the same options and build, or start a new run"
        )
    digest_of = cache(file_digest)
    reopened = [
        test
        for test, final in log.finals.items()
        if final.attempt.file_digest not in ("", digest_of(plan.manifest.source_file(test)))
    ]
    return replace(plan, reopened=tuple(reopened))


def with_file_digest(log: RunLog, final: Finalized) -> Finalized:
    """Without one, a later start could not tell that a test which kills its worker is mended."""
    if log.plan is None or log.starts[-1].attempts[final.attempt].file_digest:
        return final
    return replace(final, file_digest=file_digest(log.plan.manifest.source_file(final.test)))


def earlier_work(log: RunLog, wide_tests: Container[TestId]) -> Earlier:
    """To be asked once the journal has the new plan."""
    assert log.plan is not None
    voided = (attempt for start in log.starts for attempt in start.voided if not attempt.control)
    reopened = set(log.plan.reopened)
    on_trial = _open_trials(log)
    return Earlier(
        started=frozenset(a.test for start in log.starts for a in start.attempts.values()),
        faults={
            t: count for t, count in log.faults.items() if t in on_trial or t not in log.finals
        },
        on_trial=on_trial,
        voids=[(a.test, a.voided.reason) for a in voided if a.voided and a.test not in reopened],
        passes=[
            EarlierPass(test, final.attempt.seconds, final.attempt.programs, final.attempt.used_gpu)
            for test, final in log.finals.items()
            if final.is_plain_pass and test not in wide_tests
        ],
        failures=sum(final.failed for final in log.finals.values()),
        incident_stops=sum(
            start.stopped is not None and start.stopped.reason is StopReason.MAX_INCIDENTS
            for start in log.starts
        ),
    )


def _open_trials(log: RunLog) -> frozenset[TestId]:
    """A node that was given up explains its controls' faults, but a suspect may have broken it."""
    assert log.plan is not None
    tests = log.on_trial.intersection(log.plan.selected)
    ran = [start for start in log.starts if start.attempts]
    if ran and ran[-1].stopped is not None and ran[-1].stopped.reason is StopReason.NO_GPU_LEFT:
        tests -= log.finals.keys()
    return frozenset(t for t in tests if t not in log.finals or not log.finals[t].failed)
