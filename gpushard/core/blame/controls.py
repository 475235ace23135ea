"""Controls: short tests that have passed plainly and use the GPU, and so can try a card.

A test uses the GPU if it was seen with the device open. Until some test has been seen so, the look
may be blind here, and a control is a test that runs the same programs as the one in doubt.
"""

from collections import Counter, defaultdict

from gpushard.core import limits
from gpushard.core.attempt import ON_GPU, AttemptState, Kind
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan
from gpushard.model.suite import TestId

_KEPT_PER_KIND = 16
_GUESSES = 3


class Controls:
    def __init__(self) -> None:
        self._is_blind = True
        self._seconds: dict[Kind, dict[TestId, float]] = defaultdict(dict)
        self._passes: Counter[Kind] = Counter()
        self._faulted_on: dict[TestId, list[GpuKey]] = {}
        self._failed_on: dict[TestId, set[GpuKey]] = {}

    def note_open(self) -> None:
        self._is_blind = False

    def may_use_gpu(self, attempt: AttemptState) -> bool:
        return attempt.has_opened_gpu or self._is_blind

    def kinds_for(self, attempt: AttemptState | None) -> list[Kind]:
        """The kinds of test that must pass to speak for the card on which this attempt ran."""
        if not self._is_blind:
            return [ON_GPU]
        programs = attempt.ending.programs if attempt else ""
        met_the_gpu = attempt and (attempt.lines or attempt.ending.hides_failures)
        if programs and (met_the_gpu or programs in self._passes):
            return [programs]
        return [kind for kind, _ in self._passes.most_common(_GUESSES)]

    def take_plan(self, plan: Plan) -> None:
        for earlier in plan.earlier.passes:
            self.offer(*earlier)

    def offer(self, test: TestId, seconds: float, programs: str, opened_gpu: bool) -> bool:
        """Says whether controls of its kind are still scarce, so that some card may want it."""
        self._is_blind &= not opened_gpu
        kind = ON_GPU if opened_gpu else programs
        self._passes[kind] += 1
        self._seconds[kind][test] = seconds
        if len(self._seconds[kind]) > 2 * _KEPT_PER_KIND:
            self._seconds[kind] = dict(self._best_first(kind)[:_KEPT_PER_KIND])
        return self._passes[kind] <= _KEPT_PER_KIND

    def exist_for(self, attempt: AttemptState | None = None) -> bool:
        return any(kind in self._passes for kind in self.kinds_for(attempt))

    def are_all_long(self) -> bool:
        kept = (self._seconds[kind].values() for kind in self.kinds_for(None))
        return all(seconds > limits.PATIENCE_SECONDS for kind in kept for seconds in kind)

    def partners(self) -> list[TestId]:
        return [test for kind in self.kinds_for(None) for test, _ in self._best_first(kind)]

    def usable(self, kind: Kind, card: GpuKey) -> list[tuple[TestId, float]]:
        """With their durations, best first. None has failed on that card."""
        controls = self._best_first(kind)
        if len(controls) == 1 and len(set(self._faulted_on.get(controls[0][0], ()))) > 1:
            return []  # Trouble has followed the only one from card to card.
        return [control for control in controls if card not in self._failed_on.get(control[0], ())]

    def _best_first(self, kind: Kind) -> list[tuple[TestId, float]]:
        def rank(control: tuple[TestId, float]) -> tuple[int, float]:
            test, seconds = control
            return len(self._faulted_on.get(test, ())) + len(self._failed_on.get(test, ())), seconds

        return sorted(self._seconds[kind].items(), key=rank)

    def distrust(self, test: TestId, card: GpuKey) -> None:
        """It has faulted. That may be the card's doing, so the others merely go first."""
        self._faulted_on.setdefault(test, []).append(card)

    def drop(self, test: TestId, card: GpuKey) -> None:
        """It has failed there, and some tests pass only once."""
        self._failed_on.setdefault(test, set()).add(card)

    def restore(self, test: TestId) -> None:
        """It has passed a trial."""
        self._failed_on.pop(test, None)
        self._faulted_on[test] = self._faulted_on.get(test, [])[-1:]

    def withdraw(self, test: TestId) -> None:
        for kept in self._seconds.values():
            kept.pop(test, None)
