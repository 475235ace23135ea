"""The log of incidents: which cards each one names, and what explains it."""

from msgspec import Struct

from gpushard.core.agenda import Agenda
from gpushard.model.decisions import (
    Blame,
    Blamed,
    IncidentId,
    IncidentKind,
    IncidentLocated,
    IncidentOpened,
    IncidentQuoted,
    IncidentShared,
)
from gpushard.model.gpus import UNPINNED, GpuKey


class IncidentState(Struct, eq=False):
    """Only `Incidents` writes to it."""

    id: IncidentId
    kind: IncidentKind
    node: int
    is_named: bool
    """A line, a reset counter or a deadline said which GPU it was, in the run or not."""
    cards: set[GpuKey] = set()
    blame: Blame = Blame.UNKNOWN
    is_shared: bool = False
    """Another run may have caused it."""
    unquoted_evidence: str | None = None
    """What opened it, until a line of the runtime's has been seen."""


class Incidents:
    def __init__(self, agenda: Agenda, earlier: int) -> None:
        self._agenda = agenda
        self._earlier = earlier
        self._log: list[IncidentState] = []

    @property
    def total(self) -> int:
        return self._earlier + len(self._log)

    def unexplained(self) -> list[IncidentState]:
        """Those of this start that no guilty test, quarantined card or other job explains."""
        ours = (i for i in self._log if not i.is_shared and (i.cards or not i.is_named))
        return [incident for incident in ours if incident.blame is Blame.UNKNOWN]

    def naming(self, card: GpuKey) -> list[IncidentState]:
        return [incident for incident in self.unexplained() if card in incident.cards]

    def open(
        self,
        kind: IncidentKind,
        node: int,
        evidence: str,
        card: GpuKey | None = None,
        index: int | None = None,
        *,
        is_named: bool,
    ) -> IncidentState:
        """`index` is the GPU that a line named, which an unpinned pool's `card` does not tell."""
        incident = IncidentState(self.total + 1, kind, node, is_named, {card} if card else set())
        incident.unquoted_evidence = None if kind is IncidentKind.STALL else evidence
        self._log.append(incident)
        self._agenda.emit(IncidentOpened(incident.id, kind, node, _index(card, index), evidence))
        return incident

    def name(self, incident: IncidentState, card: GpuKey | None, index: int | None) -> None:
        """A line has the last word over failed checks. With no card, it was another job's."""
        if not (incident.is_named and incident.cards):
            incident.is_named = True
            self._locate(incident, {card} if card else set(), index)
        elif card is not None:
            incident.cards.add(card)

    def quote(self, incident: IncidentState, kind: IncidentKind, line: str) -> None:
        """Which sign of a reset reaches us first is chance, and the line says most."""
        if incident.unquoted_evidence not in (None, line):
            self._agenda.emit(IncidentQuoted(incident.id, kind, line))
        incident.unquoted_evidence = None

    def share(self, incident: IncidentState) -> None:
        if not incident.is_shared:
            incident.is_shared = True
            self._agenda.emit(IncidentShared(incident.id))

    def add_failure(self, incident: IncidentState, card: GpuKey) -> None:
        if not incident.is_named:
            self._locate(incident, incident.cards | {card})

    def blame_test(self, incident: IncidentState) -> None:
        if incident.blame is not Blame.TEST:
            incident.blame = Blame.TEST
            self._agenda.emit(Blamed(incident.id, Blame.TEST))

    def blame_card(self, card: GpuKey, reason: str) -> IncidentState:
        """Returns the latest incident that the card explains, which may be a new one."""
        its = [i for i in self.naming(card) if len(i.cards) == 1 or not i.is_named] or [
            self.open(IncidentKind.FAILED_CHECK, card.node, reason, card, is_named=True)
        ]
        for incident in its:
            self._locate(incident, {card})
            incident.blame = Blame.GPU
            self._agenda.emit(Blamed(incident.id, Blame.GPU))
        return its[-1]

    def _locate(
        self, incident: IncidentState, cards: set[GpuKey], index: int | None = None
    ) -> None:
        before, after = (min(c) if len(c) == 1 else None for c in (incident.cards, cards))
        incident.cards = cards
        if _index(before, None) != _index(after, index):
            self._agenda.emit(IncidentLocated(incident.id, _index(after, index)))


def _index(card: GpuKey | None, named: int | None) -> int | None:
    return None if card is None else named if card.gpu == UNPINNED else card.gpu
