"""Where the time went: run time over the lower bound, slot use, and the cost of incidents.

The figures are those of the last start that ran a test, since earlier ones had other GPUs.
"""

from typing import NamedTuple

from gpushard.model.gpus import GpuKey
from gpushard.reports.timing.advice import best_change
from gpushard.reports.timing.workload import Workload
from gpushard.reports.wording import counted, duration, pool_name, printable_line
from gpushard.store.run_log import RunLog, Start

_GPUS_NAMED = 8


class TimeSpent(NamedTuple):
    start: Start
    seconds: float
    """From the plan to the end, as lit's `Testing Time` counts it."""
    bound_seconds: float
    bound_cause: str
    slot_use: dict[GpuKey, float]
    """From 0 to 1."""
    lost_seconds: float
    """Slot time that incidents and their trials took, over the number of slots."""
    advice: str | None

    @property
    def over_bound(self) -> float:
        return self.seconds / self.bound_seconds


def time_spent(log: RunLog) -> TimeSpent | None:
    """None if no test ran."""
    start = next((start for start in reversed(log.starts) if start.attempts), None)
    if start is None or start.plan is None:
        return None
    work = Workload(start, start.plan)
    seconds = start.last_seconds - start.planned_at
    if min(seconds, work.bound_seconds) <= 0:
        return None
    cause = f"total work over {counted(work.slots, 'slot')}"
    lost = _lost_seconds(log, work)
    return TimeSpent(
        start,
        seconds,
        work.bound_seconds,
        "the longest test" if work.longest_seconds == work.bound_seconds else cause,
        _slot_use(work, seconds),
        lost,
        None if log.unfinished() else best_change(log, work, seconds, lost),
    )


def console_lines(log: RunLog) -> list[str]:
    """One to three lines; none if no test ran."""
    spent = time_spent(log)
    if spent is None:
        return []
    lost = f"; {duration(spent.lost_seconds)} lost to incidents" if spent.lost_seconds else ""
    if log.unfinished():  # The bound of a part of the work says nothing.
        return [f"time: {duration(spent.seconds)} until the run stopped{lost}"]
    first = (
        f"time: {duration(spent.seconds)}, {spent.over_bound:.2f} times the bound of "
        f"{duration(spent.bound_seconds)} ({spent.bound_cause}){lost}"
    )
    uses = _slot_use_text(spent)
    lines = [f"{first}; {uses}"] if len(spent.slot_use) == 1 else [first, uses]
    if spent.advice:
        lines.append(f"to go faster: {spent.advice}")
    return [printable_line(line) for line in lines]


def _slot_use_text(spent: TimeSpent) -> str:
    use = spent.slot_use
    if len(use) == 1:
        return f"slot use {max(use.values()):.0%}"
    if len(use) <= _GPUS_NAMED:
        each = (f"{pool_name(spent.start, key)} {share:.0%}" for key, share in use.items())
        return f"slot use: {', '.join(each)}"
    least = min(use, key=use.__getitem__)
    return (
        f"slot use: from {use[least]:.0%} ({pool_name(spent.start, least)}) "
        f"to {max(use.values()):.0%} over {len(use)} GPUs"
    )


def _slot_use(work: Workload, seconds: float) -> dict[GpuKey, float]:
    slots = {capacity.gpu: capacity.slots for capacity in work.plan.capacities if capacity.slots}
    busy = dict.fromkeys(slots, 0.0)
    for attempt, whole in zip(work.attempts, work.durations, strict=True):
        for card in busy.keys() & attempt.cards:
            busy[card] += attempt.slot_seconds if work.on_demand else whole
    return {key: min(1.0, busy[key] / (slots[key] * seconds)) for key in slots}


def _lost_seconds(log: RunLog, work: Workload) -> float:
    slots = {capacity.gpu: capacity.slots for capacity in work.plan.capacities}
    repeats = (a for a in work.start.attempts.values() if a.serves_a_trial and not a.incident)
    lost = sum(map(work.slot_seconds, repeats), 0.0)
    for incident in (i for i in log.incidents if i.start is work.start):
        for attempt in incident.voided:
            # What follows the fault is in the outage. A check holds no slot.
            before_fault = max(0.0, incident.opened - attempt.began)
            lost += 0.0 if attempt.is_check else min(work.slot_seconds(attempt), before_fault)
        for outage in incident.outages:
            before_plan = max(0.0, work.start.planned_at - outage.began)
            lost += max(0.0, outage.seconds - before_plan) * slots.get(outage.gpu, 0)
    return lost / work.slots
