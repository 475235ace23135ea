"""Incidents that only the cards' record knows: from gpushard 0.1.0, or from a remote supervisor."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache

from gpushard.model.decisions import Blame, IncidentKind
from gpushard.model.marks import LAST_UNIX_TIME, RunName
from gpushard.model.past import CardWork, PastIncident, PastRun, PastSuspect, TestName
from gpushard.store.cards import Card, CardIncident, load_cards
from gpushard.store.digest import chance_of_presence
from gpushard.store.durations import load_durations
from gpushard.store.state_dir import Warn

_SAME_SECONDS = 0.002

_Durations = Callable[[str, str], dict[str, float]]


def runs_known_only_to_cards(recorded: Sequence[PastRun], warn: Warn) -> Iterator[PastRun]:
    """Each incident stands as a run of its own, with no results and no hours of work."""

    @cache
    def durations(suite: str, arch: str) -> dict[str, float]:
        return load_durations([suite], arch, warn)[suite].seconds

    for card in load_cards(warn).cards:
        known = [i.at for run in recorded for i in run.incidents if i.card == card.id]
        for incident in card.own_incidents:
            with contextlib.suppress(ValueError):  # A person may have edited the file.
                at = datetime.fromisoformat(incident.at).timestamp()
                if 0 <= at < LAST_UNIX_TIME and all(abs(at - t) > _SAME_SECONDS for t in known):
                    yield _as_run(card, incident, at, durations)


def _as_run(card: Card, incident: CardIncident, at: float, durations: _Durations) -> PastRun:
    named = (
        name if " :: " in name else f" :: {name}" for name in incident.suspects if "::" in name
    )
    names = [TestName(*name.split(" :: ", 1)) for name in named]
    suspects = []
    for name in names:
        seconds = durations(name.suite, card.arch)
        share = len(names) * seconds.get(name.path, 0.0) / (sum(seconds.values()) or 1.0)
        suspects.append(PastSuspect(name, chance_of_presence(share, len(names), len(seconds))))
    past = PastIncident(at, IncidentKind(incident.kind), card.id, Blame(incident.blame), suspects)
    return PastRun(
        name=RunName(at, card.host, None, incident.run_dir),
        starts=[f"{at!r} {card.id}"],
        ended=at,
        arch=card.arch,
        cards=[CardWork(card.id, card.host, card.arch, 0.0)],
        incidents=[past],
        sizes={name.suite: len(durations(name.suite, card.arch)) for name in names},
    )
