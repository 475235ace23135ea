"""The work that one start of a run did, and the slots and workers that it had for it."""

from gpushard.model.records import Planned
from gpushard.store.run_log import Attempt, Start


class Workload:
    def __init__(self, start: Start, plan: Planned) -> None:
        self.start = start
        self.plan = plan
        self.on_demand = bool(start.record.settings.gpu_tools)
        self.attempts = [a for a in start.attempts.values() if not (a.control or a.voided)]
        """Those that count, in the order in which they began."""
        self.durations = [attempt.seconds for attempt in self.attempts]
        self.workers = plan.total_workers or max(1, sum(c.workers for c in plan.capacities))
        self.slots = min(self.workers, max(1, sum(c.slots for c in plan.capacities)))
        self.longest_seconds = max(self.durations, default=0.0)
        self.slot_work = sum(map(self.slot_seconds, self.attempts))

    @property
    def bound_seconds(self) -> float:
        """No order of these tests on these slots could end sooner."""
        return max(self.slot_work / self.slots, self.longest_seconds)

    def slot_seconds(self, attempt: Attempt) -> float:
        seconds = attempt.slot_seconds if self.on_demand else attempt.seconds
        return seconds * (1 + len(attempt.peers))
