"""The one change that would shorten a finished run most, judged by the run's own durations.

Each candidate is priced, and one that would save little is not worth the reader's time. Prices are
upper limits, because tests slow each other down in ways that one run cannot show.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import chain

from gpushard.inside_lit.gpu_tools.utilities import UTILITIES
from gpushard.model.decisions import Health
from gpushard.model.gpus import UNPINNED
from gpushard.model.settings import DEFAULT_JOBS_PER_GPU
from gpushard.reports.lit import lit_arguments
from gpushard.reports.timing.workload import Workload
from gpushard.reports.wording import counted, duration, pool_name
from gpushard.store.run_log import Attempt, RunLog

_LEAST_SHARE = 0.1
_LEAST_SECONDS = 1.0
_SECONDS_TO_BE_SEEN = 0.1
_LEAST_SECONDS_TO_EXPERIMENT = 60.0

Priced = Iterator[tuple[float, str]]
"""Seconds saved, and the change."""


def best_change(log: RunLog, work: Workload, seconds: float, lost_seconds: float) -> str | None:
    if len(work.attempts) < 2:
        return None
    candidates = chain(
        _order(work),
        _longest_test(log, work),
        _job_cap(work),
        _gpu_tools(work),
        _parallelism_group(work),
        _incidents(log, work, lost_seconds),
    )
    saved, change = max(candidates, default=(0.0, ""))
    if saved >= max(_LEAST_SECONDS, _LEAST_SHARE * seconds):
        return f"{change}; that would save up to {duration(saved)}"
    return _experiment(work, seconds)


def _order(work: Workload) -> Priced:
    if lit_arguments.has(work.start.record, "--order", "--shuffle"):
        change = "drop lit's --order, so that the longest tests start first"
    elif work.plan.expected_from_history < 0.9 * len(work.attempts):
        change = (
            "start the longest tests first, which needs this run's durations: "
            "keep the state directory, or pass its results.json as --history"
        )
    else:
        return
    as_run = _finish_time(work.durations, work.workers)
    longest_first = _finish_time(sorted(work.durations, reverse=True), work.workers)
    yield as_run - max(longest_first, work.bound_seconds), change


def _finish_time(durations: Sequence[float], workers: int) -> float:
    free_at = [0.0] * workers
    for seconds in durations:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def _longest_test(log: RunLog, work: Workload) -> Priced:
    longest, second = heapq.nlargest(2, work.durations)
    floor = max(second, work.slot_work / work.slots, sum(work.durations) / work.workers)
    attempt = work.attempts[work.durations.index(longest)]
    is_stuck = attempt.code == "TIMEOUT" or attempt.is_suspect or attempt.test in log.convicted
    verb = "fix" if is_stuck or attempt.failed else "split"
    yield longest - floor, f"{verb} {log.name(attempt.test)}, which took {duration(longest)}"


def _job_cap(work: Workload) -> Priced:
    jobs = work.start.record.settings.jobs
    if jobs.follow_lit or (jobs.total and not jobs.per_gpu) or not _has_gpus(work):
        return
    wanted = (jobs.per_gpu or DEFAULT_JOBS_PER_GPU) * len(work.plan.capacities)
    if not work.on_demand and work.slots >= wanted:
        return
    floor = max(work.slot_work / max(wanted, work.slots), work.longest_seconds)
    saved = sum(work.durations) / work.workers - floor
    held = f"the run to {counted(work.workers, 'job')}"
    if jobs.max_total:
        yield saved, f"raise --max-total-jobs, which held {held}"
    else:
        yield saved, f"add CPUs, which held {held}, or raise --max-total-jobs if they were idle"


def _gpu_tools(work: Workload) -> Priced:
    settings, whole = work.start.record.settings, sum(work.durations)
    if work.on_demand or settings.jobs.follow_lit or not any(a.used_gpu for a in work.attempts):
        return
    idle = sum(map(_seconds_off_the_gpu, work.attempts)) * (not settings.lit.is_pytest)
    workers = sum(settings.jobs.max_total or node.cpus for node in work.start.nodes.values())
    floor = max((work.slot_work - idle) / work.slots, whole / workers, work.longest_seconds)
    facts = f"{idle / (whole or 1):.0%} of the tests' time held a GPU slot without using the GPU"
    yield work.bound_seconds - floor, f"pass --gpu-tool auto, since {facts}"


def _seconds_off_the_gpu(attempt: Attempt) -> float:
    """A test of one program gains nothing, however late that opens the GPU."""
    if attempt.used_gpu:
        return attempt.seconds_before_gpu * (len({*attempt.programs.split()} - UTILITIES) > 1)
    return attempt.seconds * (attempt.seconds > _SECONDS_TO_BE_SEEN)


def _parallelism_group(work: Workload) -> Priced:
    manifest = work.plan.manifest
    if not manifest.group_limits:
        return
    by_group: dict[str | None, float] = {}
    for attempt, seconds in zip(work.attempts, work.durations, strict=True):
        group = manifest.tests[attempt.test].group
        by_group[group] = by_group.get(group, 0.0) + seconds
    for name, limit in manifest.group_limits.items():
        saved = by_group.get(name, 0.0) / max(1, limit) - work.bound_seconds
        yield saved, f"raise the limit of {limit} on lit's parallelism group {name}"


def _incidents(log: RunLog, work: Workload, lost_seconds: float) -> Priced:
    """A one-off fault has no change to go with it."""
    out = [key for key, change in work.start.health.items() if change.health is Health.QUARANTINED]
    if out:
        which = pool_name(work.start, out[0]) if len(out) == 1 else f"{len(out)} GPUs"
        yield lost_seconds, f"have {which} repaired, which the run quarantined"
    elif log.convicted:
        yield lost_seconds, "fix the tests in quarantined-tests.txt, or pass it as --skip-file"


def _experiment(work: Workload, seconds: float) -> str | None:
    """Where full slots are the limit and CPUs are spare, only a trial can give a price."""
    cpus = sum(node.cpus for node in work.start.nodes.values())
    if (
        seconds < _LEAST_SECONDS_TO_EXPERIMENT
        or work.slot_work / work.slots < 0.8 * seconds
        or work.longest_seconds > 0.5 * seconds
        or cpus < 1.5 * work.slots
        or not _has_gpus(work)
    ):
        return None
    facts = f"{counted(work.slots, 'slot')} were the limit on {cpus} CPUs"
    return f"{facts}; `gpushard tune` measures whether the GPUs can take more --jobs-per-gpu"


def _has_gpus(work: Workload) -> bool:
    return all(capacity.gpu.gpu != UNPINNED for capacity in work.plan.capacities)
