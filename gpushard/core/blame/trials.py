"""Whose fault was it: rule 3. What follows a test is the test's.

A suspect runs until it has finished five times in a row or used 60 s, and once in company. Its
first result that counts is its verdict, held until then, unless a repeat times out. From its third
fault on it is guilty if it faults alone, or beside a third partner. Faults that another run may
have caused count as one in all, and never convict. `dispatch/suspects.py` places each trial.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import AttemptState, Phase, Role
from gpushard.core.blame.controls import Controls
from gpushard.core.blame.incidents import Incidents, IncidentState
from gpushard.core.blame.ledger import Ruling
from gpushard.core.tally import Tally
from gpushard.core.work.queue import Queue
from gpushard.core.work.slots import Slots
from gpushard.model.decisions import Blame, Cleared, Convicted, Overruling, Suspected
from gpushard.model.gpus import GpuKey
from gpushard.model.plan import Plan
from gpushard.model.suite import TestId


class Trial(Struct, eq=False):
    """Only `Trials` writes to it."""

    test: TestId
    earlier_faults: int = 0
    faults: list[tuple[IncidentState, set[GpuKey]]] = []
    """Each with those of its cards that may have faulted."""
    shared_faults: int = 0
    faulted_after: float = 0.0
    """How long it had run at its latest fault."""
    partners: set[TestId] = set()
    """Those beside which it has faulted."""
    doubts: set[GpuKey] = set()
    """The cards on which it failed as a control. They are on trial with it."""
    runs: list[AttemptState] = []
    """Those that it has finished since it last faulted."""
    has_passed: bool = False
    verdict: Ruling | None = None

    @property
    def fault_count(self) -> int:
        return self.earlier_faults + len(self.faults) - max(0, self.shared_faults - 1)

    @property
    def avoid(self) -> set[GpuKey]:
        """The cards where it last met trouble. A repeat that fails may not reach the hang."""
        failed_on = {card for run in self.runs if run.failed for card in run.cards}
        return self.doubts or failed_on or {card for _, cards in self.faults[-1:] for card in cards}

    @property
    def has_met_one_card(self) -> bool:
        """Whether a single card could explain all of its faults."""
        return bool(set.intersection(*(cards for _, cards in self.faults)))

    @property
    def has_repeated(self) -> bool:
        """Once is enough if guilty tests explain all of its faults."""
        is_explained = self.faults and all(i.blame is Blame.TEST for i, _ in self.faults)
        return bool(self.runs) if is_explained and not self.earlier_faults else _suffice(self.runs)

    @property
    def has_had_company(self) -> bool:
        """A partner may miss it on the GPU, so it gets as many tries as it had repeats."""
        if any(r.has_shared_gpu or (r.crowd > 1 and not r.has_opened_gpu) for r in self.runs):
            return True
        return _suffice(self.runs[len(self.runs) // 2 :]) and len(self.runs) > 1


def _suffice(runs: Sequence[AttemptState]) -> bool:
    return len(runs) >= limits.TRIAL_RUNS or sum(r.seconds for r in runs) >= limits.TRIAL_SECONDS


class Trials:
    def __init__(
        self,
        agenda: Agenda,
        queue: Queue,
        slots: Slots,
        controls: Controls,
        incidents: Incidents,
        tally: Tally,
    ) -> None:
        self._agenda, self._queue, self._slots = agenda, queue, slots
        self._controls, self._incidents, self._tally = controls, incidents, tally
        self._all: dict[TestId, Trial] = {}
        self._open: dict[TestId, Trial] = {}

    def take_plan(self, plan: Plan) -> None:
        for test, faults in plan.earlier.faults.items():
            self._all[test] = Trial(test, faults)
            if test in plan.earlier.on_trial:
                self._reopen(test)

    @property
    def open(self) -> Collection[Trial]:
        return self._open.values()

    def of(self, test: TestId) -> Trial | None:
        return self._open.get(test)

    def avoiding(self, card: GpuKey) -> list[Trial]:
        """Not those of wide tests, which may need the very card that they would avoid."""
        return [t for t in self.open if card in t.avoid and self._queue.width(t.test) == 1]

    def need_isolation(self) -> bool:
        """After a second incident, ordinary work and suspects with fewer faults wait."""
        incidents = {i for t in self.open for i, _ in t.faults if i.blame is Blame.UNKNOWN}
        return len(incidents) > 1 or any(trial.fault_count > 1 for trial in self.open)

    def have_passed_elsewhere(self, incident: IncidentState, card: GpuKey) -> bool:
        suspects = [t for t in self._all.values() if any(i is incident for i, _ in t.faults)]
        return all(
            trial.test not in self._open and any(card not in run.cards for run in trial.runs)
            for trial in suspects
        )

    def accuse(
        self,
        attempt: AttemptState,
        incident: IncidentState,
        cards: set[GpuKey],
        company: Sequence[AttemptState],
        *,
        is_shared: bool,
    ) -> None:
        self._agenda.emit(Suspected(incident.id, attempt.test, attempt.id))
        self._controls.distrust(attempt.test, attempt.pool)
        if self._tally.is_beyond_trial(attempt.test):
            return
        trial = self._reopen(attempt.test)
        trial.faults.append((incident, cards))
        trial.shared_faults += is_shared
        trial.faulted_after = attempt.seconds
        if (
            trial.fault_count < limits.FAULTS_TO_CONVICT
            or is_shared
            or attempt.role is Role.CONTROL
        ):
            return  # A control also runs on cards that are out of service.
        # A partner starts after its suspect, and what it meets there is not held against it.
        was_hit = attempt.looks_reset or attempt.phase.is_ending  # It had not ended by itself.
        if len(company) == 1 and attempt.id < company[0].id and was_hit:
            trial.partners.add(company[0].test)
            self._controls.distrust(company[0].test, attempt.pool)
        needed = limits.FAULTS_TO_CONVICT + (trial.has_met_one_card and trial.has_passed)
        if len(trial.partners) >= limits.PARTNERS_TO_CONVICT:
            self._convict(trial, attempt, f"{len(trial.partners)} times beside one other test")
        elif not company and trial.fault_count >= needed:
            self._convict(trial, attempt, "the last time alone")

    def _convict(self, trial: Trial, attempt: AttemptState, how: str) -> None:
        del self._open[trial.test]
        self._controls.withdraw(trial.test)
        for incident, _ in trial.faults:
            self._incidents.blame_test(incident)
        reason = f"This test hangs the GPU. It was running at {trial.fault_count} faults, {how}. "
        if trial.has_met_one_card and not trial.earlier_faults:
            reason += "No second GPU was at hand, and a bad GPU can look the same. "
        self._agenda.emit(Convicted(trial.test))
        reason += "See incidents.txt in the run directory."
        self._tally.finalize(attempt, Overruling("FAIL", reason))

    def doubt(self, control: AttemptState) -> None:
        """A control has failed or faulted. Its trial on another card tells which is to blame."""
        if not self._tally.has_failed(control.test):
            self._reopen(control.test).doubts.add(control.pool)

    def lose_sight_of(self, attempt: AttemptState) -> None:
        """Its pool stopped answering, so it may have faulted unheard."""
        self._reopen(attempt.test)

    def drop_doubts(self, trial: Trial) -> None:
        """No card is left on which the control could show a difference."""
        trial.doubts = set()
        if not trial.fault_count:
            self.close(trial)

    def abandon(self, trial: Trial) -> None:
        """Too few cards are left for it. It stays a suspect, with no result."""
        del self._open[trial.test]
        if self._tally.is_left(trial.test):
            self._queue.put(trial.test)

    def _reopen(self, test: TestId) -> Trial:
        trial = self._open[test] = self._all.setdefault(test, Trial(test))
        trial.runs = []
        self._queue.remove(test)
        return trial

    def note_finish(self, trial: Trial, ruling: Ruling) -> None:
        attempt = ruling.attempt
        trial.runs.append(attempt)
        trial.has_passed = True
        if attempt.role is Role.TEST or (trial.verdict and attempt.phase is Phase.EXPIRED):
            trial.verdict = ruling

    def is_over(self, trial: Trial) -> bool:
        if trial.verdict and (trial.verdict.outcome or trial.verdict.attempt.failed):
            return True  # No repeat could make the build any redder.
        if not trial.has_repeated:
            return False
        is_allowed = (
            self._slots.allows_company and self._queue.placement(trial.test).crowd_limit > 1
        )
        return trial.has_had_company or not (trial.fault_count and is_allowed)

    def close(self, trial: Trial) -> set[GpuKey]:
        """Returns the cards on which it failed as a control, now that it has passed on another."""
        del self._open[trial.test]
        if trial.fault_count:
            self._agenda.emit(Cleared(trial.test))
        if trial.verdict is not None:
            self._tally.finalize(trial.verdict.attempt, trial.verdict.overruling)
        doubts, trial.doubts, trial.verdict = trial.doubts, set(), None
        if not (doubts and all(run.is_plain for run in trial.runs)):
            return set()
        self._controls.restore(trial.test)
        return {card for card in doubts if all(run.pool.node == card.node for run in trial.runs)}
