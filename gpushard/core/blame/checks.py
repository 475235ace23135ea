"""Is this card good now: runs probes and controls, and keeps the time of the latest good ones.

A check is the probe and a control, whichever of the two exist. It vouches for all that had ended
when it began. Any plain pass of a test that uses the GPU serves as a control.
"""

from collections.abc import Collection, Mapping
from math import inf

from msgspec import Struct

from gpushard.core import limits
from gpushard.core.agenda import Agenda
from gpushard.core.attempt import ON_GPU, AttemptState, Kind, Role
from gpushard.core.blame.controls import Controls
from gpushard.core.work.slots import Slots
from gpushard.model.decisions import Noted
from gpushard.model.events import ProbeOutcome
from gpushard.model.gpus import GpuKey
from gpushard.model.settings import Policy
from gpushard.model.suite import TestId

_NO_PROBE = (
    "there is no health probe, since no GPU runtime library was found, so only tests that have "
    "passed can show a GPU to be bad; set ROCM_PATH, or give --probe-command"
)


class _CheckState(Struct):
    probed_at: float
    """When the latest probe began, if it was good. Infinite where there is no GPU to check."""
    passed_at: dict[Kind, float] = {}
    """When the latest plain pass of each kind began."""
    steps: dict[Role, AttemptState] = {}
    kind: Kind = ON_GPU
    """Of its latest control."""
    asked_at: float = -inf
    """When its tests last stalled."""
    not_before: float = 0.0
    expected_by: float = 0.0
    """When the latest step should have answered, if all is well."""
    awaits_turn: bool = False
    """A step is wanted, and the card is exclusive and taken."""


class Checks:
    def __init__(
        self,
        agenda: Agenda,
        policy: Policy,
        slots: Slots,
        controls: Controls,
        has_gpu: Mapping[GpuKey, bool],
        exclusive: Collection[GpuKey],
    ) -> None:
        self._exclusive = exclusive
        self._agenda, self._policy, self._slots, self._controls = agenda, policy, slots, controls
        self._cards = {card: _CheckState(-inf if has else inf) for card, has in has_gpu.items()}
        self._probe_seconds = inf
        self._without_probe: set[int] = set()

    def has_gpu(self, card: GpuKey) -> bool:
        return self._cards[card].probed_at < inf

    def has_probe(self, card: GpuKey) -> bool:
        """Whether the probe tries the card, and does not merely open it."""
        return card.node not in self._without_probe

    def is_exclusive(self, card: GpuKey) -> bool:
        """Its tests, probes and controls take turns, since the second would be refused."""
        return card in self._exclusive

    def keeps_tests_off(self, card: GpuKey) -> bool:
        return card in self._exclusive and (self._cards[card].awaits_turn or self._has_step(card))

    def give_up_turn(self, card: GpuKey) -> None:
        """A step that is still wanted asks again."""
        self._cards[card].awaits_turn = False

    def _has_step(self, card: GpuKey) -> bool:
        return any(step.ended == inf for step in self._cards[card].steps.values())

    def probed_at(self, card: GpuKey) -> float:
        return self._cards[card].probed_at

    def has_control(self, card: GpuKey, doubted: AttemptState | None = None) -> bool:
        return any(self._controls.usable(kind, card) for kind in self._controls.kinds_for(doubted))

    def has_passed(self, card: GpuKey, since: float, doubted: AttemptState | None = None) -> bool:
        """Whether tests that began since then have shown the card to work."""
        state, kinds = self._cards[card], self._controls.kinds_for(doubted)
        if state.probed_at == inf:
            return True
        has_any = any(state.passed_at.get(kind, -inf) >= since for kind in kinds)
        return has_any and not self._wanted(card, since, doubted)

    def _wanted(
        self, card: GpuKey, since: float, doubted: AttemptState | None
    ) -> list[tuple[Kind, TestId, float]]:
        return [
            (kind, test, seconds)
            for kind in self._controls.kinds_for(doubted)
            if self._cards[card].passed_at.get(kind, -inf) < since
            for test, seconds in self._controls.usable(kind, card)
        ]

    def rested_at(self, card: GpuKey) -> float:
        """When a pause after its latest good probe is over."""
        probed_at = self._cards[card].probed_at
        return (
            probed_at
            if probed_at == -inf
            else probed_at + self._probe_seconds + limits.LOAD_PROBE_SECONDS
        )

    def is_running(self, card: GpuKey) -> bool:
        return bool(self._cards[card].steps)

    def is_about_to_answer(self, card: GpuKey) -> bool:
        """A control that has ended waits for a probe, so no probe may wait for it."""
        return self._has_step(card) and not self.is_late(card)

    def runs_a_control(self, card: GpuKey) -> bool:
        return Role.CONTROL in self._cards[card].steps

    def is_late(self, card: GpuKey) -> bool:
        return self._agenda.has_come(self._cards[card].expected_by)

    def probe(self, card: GpuKey, since: float) -> None:
        """Sees to it that a probe begins at `since` or later."""
        state = self._cards[card]
        if state.probed_at < since and self._may_start(card, Role.PROBE):
            seconds = self._allow(state, self._probe_seconds)
            state.steps[Role.PROBE] = self._slots.start_probe(card, seconds)

    def control(self, card: GpuKey, since: float, doubted: AttemptState | None) -> bool:
        """The same for a control. True if it must wait for one that is running elsewhere."""
        state = self._cards[card]
        wanted = self._wanted(card, since, doubted) if since > -inf else []
        if not (wanted and self._may_start(card, Role.CONTROL)):
            return False
        for kind, test, usual in wanted:
            if self._slots.may_start(test):
                seconds = max(self._allow(state, usual), 3 * usual)
                state.steps[Role.CONTROL] = self._slots.start(Role.CONTROL, test, card, seconds)
                state.kind = kind
                return False
        return True

    def _may_start(self, card: GpuKey, role: Role) -> bool:
        state = self._cards[card]
        if role in state.steps or not self._agenda.has_come(state.not_before):
            return False
        if card in self._exclusive:
            slots = self._slots
            is_taken = slots.tests_on(card) or slots.is_ending_some(card) or self._has_step(card)
            state.awaits_turn = bool(is_taken)
        return not state.awaits_turn

    def _allow(self, state: _CheckState, usual_seconds: float) -> float:
        """The time limit of a step that begins now."""
        policy = self._policy
        expected = 3 * usual_seconds if usual_seconds < inf else limits.PATIENCE_SECONDS
        state.expected_by = self._agenda.now + expected + limits.LATE_SECONDS
        longest = max(limits.LEAST_CHECK_SECONDS, policy.stall_timeout / 2, 10 * usual_seconds)
        return min(longest, policy.recovery_timeout)

    def probe_passed(self, probe: AttemptState, outcome: ProbeOutcome) -> None:
        self._cards[probe.pool].probed_at = probe.began
        self._probe_seconds = probe.seconds
        if outcome is ProbeOutcome.ONLY_OPENED:
            self._agenda.say_once(Noted(_NO_PROBE))
            self._without_probe.add(probe.pool.node)

    def note_pass(self, attempt: AttemptState) -> None:
        for state in map(self._cards.__getitem__, attempt.cards):
            kind = state.kind if attempt.role is Role.CONTROL else attempt.kind
            state.passed_at[kind] = max(state.passed_at.get(kind, -inf), attempt.began)

    def step_ended(self, step: AttemptState) -> None:
        steps = self._cards[step.pool].steps
        if steps.get(step.role) is step:
            del steps[step.role]

    def start_over(self, card: GpuKey, pause: float) -> None:
        """Ends the card's steps, and forgets its probe."""
        state = self._cards[card]
        for step in state.steps.values():
            self._slots.kill(step)
        state.steps.clear()
        state.probed_at = inf if state.probed_at == inf else -inf
        self.resume(card)
        state.not_before = max(state.not_before, self._agenda.now + pause)
        self.expect(card)

    def expect(self, card: GpuKey) -> None:
        state = self._cards[card]
        state.expected_by = max(state.expected_by, self._agenda.now + limits.LATE_SECONDS)

    def ask(self, card: GpuKey) -> None:
        """A stall only asks for a check."""
        self._cards[card].asked_at = self._agenda.now
        self.resume(card)

    def asked_at(self, card: GpuKey) -> float:
        return self._cards[card].asked_at

    def suspend(self, card: GpuKey) -> None:
        self._cards[card].not_before = inf

    def resume(self, card: GpuKey) -> None:
        state = self._cards[card]
        if state.not_before == inf:
            state.not_before = 0.0
