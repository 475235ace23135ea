"""Nightly runs of one suite, with the real core on the virtual clock, and what they leave."""

import random
from array import array
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpushard.core.spreading import spread
from gpushard.model import events
from gpushard.model.decisions import Blame
from gpushard.model.marks import RunName
from gpushard.model.past import TestName
from gpushard.model.plan import Plan
from gpushard.store.digest import digest
from tests.reports.journals import Script
from tests.simulation.scenario import Bug, Mishap, Scenario, SimulatedTest
from tests.simulation.world import World

SUITE = "A"
NOISE = 0.2
_FIRST_NIGHT = 1_780_000_000.0
_JOBS = 8


@dataclass
class Troubles:
    """Each count is of nights. Chance hangs come at a random time, or in a random test."""

    hangs_by_time: int = 0
    hangs_by_test: int = 0
    hanger: int = 0
    shaky_card: int = 0
    flaky_tests: int = 0
    flaky_nights: int = 8
    slower_for: int = 0


EVERYTHING = Troubles(hanger=5, shaky_card=8, flaky_tests=3, slower_for=30)
CHANCE = [Troubles(**{kind: n}) for kind in ("hangs_by_time", "hangs_by_test") for n in (2, 5, 12)]


class Nights:
    """`hanger`, `shaky_card`, `flaky` and `slower` are what a history of `troubles` must find."""

    def __init__(self, durations, seed, troubles, *, gpus=4, count=100, uses_history=True):
        self._rng = rng = random.Random(seed)
        self._seed, self._gpus, self._count, self._uses_history = seed, gpus, count, uses_history
        self._paths = sorted(durations)
        self._seconds = [max(0.05, durations[path]) for path in self._paths]
        self._hanger, self._slower, *self._flaky = rng.sample(
            range(len(durations)), 2 + troubles.flaky_tests
        )
        self._card = rng.randrange(gpus)
        self._slower_from = count - troubles.slower_for
        self._nights = {
            name: rng.sample(range(count), getattr(troubles, name))
            for name in ("hangs_by_time", "hangs_by_test", "hanger", "shaky_card")
        } | {test: rng.sample(range(count), troubles.flaky_nights) for test in self._flaky}
        self.hanger, self.slower = self._name(self._hanger), self._name(self._slower)
        self.flaky = sorted(map(self._name, self._flaky))
        self.shaky_card = f"GPU-5eed00000000a{self._card:03}"

    def play(self, directory: Path, *, every_night=True):
        """Returns the runs. Without `every_night`, a quiet one is another with new durations."""
        runs, groups, quiet = [], [], None
        for night in range(self._count):
            seconds = [each * self._rng.lognormvariate(0, NOISE) for each in self._seconds]
            seconds[self._slower] *= 3 if night >= self._slower_from else 1
            today = [what for what, nights in self._nights.items() if night in nights]
            name = RunName(_FIRST_NIGHT + 86_400 * night, "ci-7", f"{night + 1:07x}" * 5, "")
            if today or every_night or quiet is None:
                run = self._run(directory / f"night-{night:03}", name, seconds, today, groups)
                quiet = quiet if today else run
            else:
                results = replace(quiet.results[0], seconds=array("f", seconds).tobytes())
                run = replace(
                    quiet, name=name, starts=[str(night)], ended=name.began, results=[results]
                )
            runs.append(run)
            unexplained = (each for each in run.incidents if each.blame is Blame.UNKNOWN)
            groups += [{self._paths.index(s.test.path) for s in i.suspects} for i in unexplained]
        return runs

    def _run(self, directory, name, seconds, today, groups):
        scenario = self._scenario(seconds, today, groups)
        script = Script(directory, name.began).start(self._gpus)
        script.plan(self._paths, slots=_JOBS, suites=[SUITE], commit=name.commit)

        def note(world, record):
            if not isinstance(record, Plan | events.Tick):
                script.now = world.now
                script.add(record)

        World(scenario, note, validates=False).run()
        script.close()
        return digest(script.log, directory)

    def _scenario(self, seconds, today, groups):
        rng, workers = self._rng, self._gpus * _JOBS
        tests = [SimulatedTest(0.0, each) for each in seconds]
        scenario = Scenario(rng.getrandbits(32), tests, gpus=self._gpus, max_failures=None)
        if self._uses_history:
            order = sorted(range(len(tests)), key=self._seconds.__getitem__, reverse=True)
            expected = dict(enumerate(self._seconds))
            scenario.order, scenario.kept_apart = spread(order, groups[::-1], expected, workers)
        for what in today:
            if what in ("hanger", "hangs_by_test"):
                (
                    tests[self._hanger] if what == "hanger" else rng.choice(tests)
                ).bug = Bug.HANGS_ONCE
            elif what in ("shaky_card", "hangs_by_time"):
                card = self._card if what == "shaky_card" else rng.randrange(self._gpus)
                when = rng.uniform(1, 0.9 * sum(seconds) / workers)
                scenario.mishaps.append((when, (0, card), Mishap.HANG))
            else:
                tests[what].bug = Bug.FAILS
        return scenario

    def _name(self, test):
        return TestName(SUITE, self._paths[test])


def accused(trends):
    """By kind."""
    return {
        "suspects": [one.test for one in trends.suspects],
        "flaky": sorted(one.track.test for one in trends.flaky),
        "broken": [one.track.test for one in trends.broken],
        "slower": [one.track.test for one in trends.slower],
        "cards": [card.id for card in trends.cards if card.is_shaky],
    }
