"""The machine's record of its cards: their incidents across runs, and which are out of service."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpushard.model.decisions import Blame
from gpushard.store.state_dir import StateFile, Warn

MAX_CARDS = 256
MAX_INCIDENTS = 20
MAX_SUSPECTS = 8
_MAX_TEXT = 300


class CardIncident(Struct, frozen=True):
    at: str
    """UTC, in ISO 8601."""
    kind: str
    blame: str
    suspects: list[str]
    run_dir: str
    culprit: str | None = None

    @property
    def has_a_culprit(self) -> bool:
        return self.blame == Blame.TEST.value


class CardOutcome(Struct, frozen=True):
    """How a card fared in one run."""

    id: str
    host: str
    arch: str
    quarantined: str | None
    """The reason, if it was out of service when the run ended."""
    incidents: list[CardIncident]


class Card(Struct, frozen=True):
    id: str
    host: str
    arch: str
    kept_out: str | None = None
    """The reason for which a person took it out of service."""
    quarantined: str | None = None
    """The reason for which the last run that used it gave up on it."""
    incidents: list[CardIncident] = []
    """The newest, oldest first."""
    incident_count: int = 0
    """Those listed, and older ones that no guilty test explains."""

    @property
    def own_incidents(self) -> list[CardIncident]:
        """What a guilty test did counts against no card."""
        return [incident for incident in self.incidents if not incident.has_a_culprit]

    @property
    def own_count(self) -> int:
        return self.incident_count - len(self.incidents) + len(self.own_incidents)


class CardBook(Struct, frozen=True):
    cards: list[Card] = []
    """Those with anything to tell, the one that changed longest ago first."""

    @property
    def kept_out(self) -> dict[str, str]:
        return {card.id: card.kept_out for card in self.cards if card.kept_out is not None}

    @property
    def quarantined_by_last_run(self) -> dict[str, str]:
        return {card.id: card.quarantined for card in self.cards if card.quarantined is not None}

    def find(self, card_id: str) -> Card | None:
        return next((card for card in self.cards if card.id == card_id), None)


_FILE = StateFile("cards.json", CardBook, version=1, limit_mb=100)


def load_cards(warn: Warn) -> CardBook:
    return _FILE.load(warn)


def record_run(gpus: Sequence[CardOutcome], warn: Warn) -> None:
    """An incident that is already on record, as after `--resume`, is not added again."""

    def change(cards: CardBook) -> CardBook:
        return _with(cards, [_after_run(cards.find(gpu.id), gpu) for gpu in gpus])

    _FILE.update(change, warn)


def keep_out(new: Sequence[Card], reason: str, warn: Warn) -> bool:
    """Says whether that is on disk. A card that is on record keeps its history."""

    def change(cards: CardBook) -> CardBook:
        return _with(cards, [replace(cards.find(c.id) or c, kept_out=_clip(reason)) for c in new])

    return _FILE.update(change, warn)


def release(card_ids: Sequence[str], warn: Warn) -> bool:
    """Says whether that is on disk. The cards' incidents stay."""

    def change(cards: CardBook) -> CardBook:
        named = (card for card in cards.cards if card.id in card_ids)
        return _with(cards, [replace(card, kept_out=None, quarantined=None) for card in named])

    return _FILE.update(change, warn)


def _after_run(card: Card | None, outcome: CardOutcome) -> Card:
    card = card or Card(outcome.id, outcome.host, outcome.arch)
    told = list(map(_bounded, outcome.incidents))
    explained = {one.at for one in told if one.has_a_culprit}
    listed = [one for one in card.incidents if one.at not in explained]
    listed += [one for one in told if one not in listed]
    # A guilty test's incidents are the first to make room.
    ranked = sorted(listed, key=lambda one: (not one.has_a_culprit, one.at))
    kept = sorted(ranked[-MAX_INCIDENTS:], key=lambda one: one.at)
    count = card.incident_count - len(card.incidents) + len(kept)
    count += sum(not one.has_a_culprit for one in ranked[:-MAX_INCIDENTS])
    reason = None if outcome.quarantined is None else _clip(outcome.quarantined)
    updated = replace(card, quarantined=reason, incidents=kept, incident_count=count)
    # A new host name alone is no news: each container has its own.
    return card if updated == card else replace(updated, host=outcome.host)


def _with(cards: CardBook, updated: Sequence[Card]) -> CardBook:
    changed = {card.id: card for card in updated if card != cards.find(card.id)}
    merged = [*(card for card in cards.cards if card.id not in changed), *changed.values()]
    automatic = [
        card.id
        for card in merged
        if card.kept_out is None and (card.incidents or card.quarantined is not None)
    ]
    newest = set(automatic[-MAX_CARDS:])
    # What a person decided is never forgotten to make room.
    return CardBook([card for card in merged if card.kept_out is not None or card.id in newest])


def _bounded(incident: CardIncident) -> CardIncident:
    suspects = [_clip(name) for name in incident.suspects[:MAX_SUSPECTS]]
    if len(incident.suspects) > MAX_SUSPECTS:
        suspects.append(f"and {len(incident.suspects) - MAX_SUSPECTS} more")
    culprit = incident.culprit and _clip(incident.culprit)
    return replace(incident, suspects=suspects, culprit=culprit, run_dir=_clip(incident.run_dir))


def _clip(text: str) -> str:
    # A file name can hold lone surrogates, and JSON cannot.
    whole = text.encode(errors="replace").decode()
    return whole if len(whole) <= _MAX_TEXT else f"...{whole[3 - _MAX_TEXT :]}"
