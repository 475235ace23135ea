"""`python -m tests.simulation`: many seeds, one seed with its trace, or the flaky-hang rates."""

import random
from collections import Counter, defaultdict
from dataclasses import replace

import click

from tests.simulation.referee import Referee
from tests.simulation.scenario import Bug, Scenario, SimulatedTest, random_scenario


@click.group()
def main():
    pass


@main.command()
@click.argument("seed", type=int)
def replay(seed):
    """Prints every event and decision of one seed."""
    scenario = random_scenario(seed)
    print(replace(scenario, tests=len(scenario.tests)))
    print({n: test.bug.name for n, test in enumerate(scenario.tests) if test.bug is not Bug.NONE})
    Referee(scenario, trace=True).play()


@main.command()
@click.argument("count", type=int)
@click.option("--first", type=int, default=0)
def seeds(count, first):
    """Runs COUNT seeds, and tallies their exit codes, each excuse and any broken invariant."""
    tally, broken = Counter(), defaultdict(list)
    for seed in range(first, first + count):
        referee = Referee(random_scenario(seed))
        try:
            exit_code = referee.play().stopped.exit_code
        except Exception as error:
            broken[f"{type(error).__name__}: {error}"].append(seed)
            continue
        tally[f"exit {exit_code}"] += 1
        tally["with an incident"] += referee.incidents > 0
        tally.update({f"excused: {excuse}" for excuse, _ in referee.excuses})
        tally.update(
            f"excused: {excuse}: {outcome}" + " (exit 0)" * (exit_code == 0)
            for excuse, outcome in set(referee.excuses)
        )
    for outcome, number in sorted(tally.items()):
        print(f"{number:8} {outcome}")
    for message, failing in sorted(broken.items(), key=lambda item: -len(item[1])):
        print(f"{len(failing):8} BROKEN: {message}; seeds {failing[:5]}")
    raise SystemExit(bool(broken))


@main.command()
@click.option("--runs", type=int, default=2000)
def flaky(runs):
    """How often a run is green although one of its 100 tests hangs the GPU some of the time."""
    for gpus in (1, 4):
        for chance in (0.1, 0.5, 0.9):
            worlds = [Referee(_one_flaky(seed, gpus, chance)).play() for seed in range(runs)]
            green = [world for world in worlds if world.stopped.exit_code == 0]
            strict = sum(not world.resets for world in green)
            print(
                f"{gpus} GPU(s), hangs {chance:.0%}: exit 0 in {len(green) / runs:.1%}, "
                f"{strict / runs:.1%} with no hang at all"
            )


def _one_flaky(seed, gpus, chance):
    rng = random.Random(seed)
    tests = [SimulatedTest(rng.uniform(0.5, 5), rng.uniform(0.2, 2)) for _ in range(100)]
    culprit = rng.choice(tests)
    culprit.bug, culprit.hang_chance = Bug.HANGS_SOMETIMES, chance
    return Scenario(seed, tests, gpus=gpus)


main()
