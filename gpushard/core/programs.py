"""When `--gpu-tool auto` takes a program for a tool, or for harmless.

One sighting on the GPU makes a tool, for good. Never having been seen there counts only after
enough looks, in several tests.
"""

from collections import Counter

from gpushard.model.decisions import Noted, ProgramsLearnt
from gpushard.model.events import ProgramsWatched
from gpushard.model.programs import Programs, apply_lesson

_LOOKS_TO_TRUST = 30
_LEAST_LOOKS_A_TEST, _MOST_LOOKS_A_TEST = 3, 10
"""A program that is seen less often is too short-lived for its use of the GPU to show."""


class ProgramLearner:
    def __init__(self, known: Programs) -> None:
        self._known = {suite: dict(programs) for suite, programs in known.items()}
        self._looks: Counter[tuple[str, str]] = Counter()

    def learn(self, seen: ProgramsWatched) -> list[ProgramsLearnt | Noted]:
        known = self._known.get(seen.suite, {})
        news: dict[str, bool | None] = {}
        notes = []
        for name, looks in seen.looks.items():
            if looks >= _LEAST_LOOKS_A_TEST:
                self._looks[seen.suite, name] += min(looks, _MOST_LOOKS_A_TEST)
            if name not in known and self._looks[seen.suite, name] >= _LOOKS_TO_TRUST:
                news[name] = False
        for name in seen.doubted:
            if known.get(name) is False:
                news[name] = None
                del self._looks[seen.suite, name]
                notes.append(
                    f"{name} was thought harmless, but something in its test opened the GPU; "
                    "it holds a slot again while it is watched"
                )
        for name in (*seen.on_gpu, *seen.surprises):
            if not known.get(name):
                news[name] = True
            if not known.get(name) and (name in known or name in seen.surprises):
                notes.append(
                    f"{name} was thought harmless, but has opened the GPU; "
                    "it is a GPU tool from now on"
                )
        if not news:
            return []
        apply_lesson(self._known, {seen.suite: news})
        return [ProgramsLearnt({seen.suite: news}), *map(Noted, notes)]
