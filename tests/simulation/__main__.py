"""`python -m tests.simulation`: many seeds, one seed with its trace, or the flaky-hang rates."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from multiprocessing import get_context

import click

from tests.simulation.referee import Referee
from tests.simulation.scenario import Bug, Scenario, SimulatedTest, lone_scenario, random_scenario


@click.group()
def main():
    pass


@main.command()
@click.argument("seed", type=int)
@click.option("--lone", is_flag=True, help="With no spare cards, wide tests or neighbour.")
def replay(seed, lone):
    """Prints every event and decision of one seed."""
    scenario = lone_scenario(seed) if lone else random_scenario(seed)
    print(replace(scenario, tests=len(scenario.tests)))
    print({n: test.bug.name for n, test in enumerate(scenario.tests) if test.bug is not Bug.NONE})
    print({n: test.width for n, test in enumerate(scenario.tests) if test.width > 1})
    Referee(scenario, trace=True).play()


@main.command()
@click.argument("count", type=int)
@click.option("--first", type=int, default=0)
@click.option("--jobs", type=int, help="Processes.  [default: one a CPU]")
def seeds(count, first, jobs):
    """Runs COUNT seeds, and tallies their exit codes, each excuse and any broken invariant."""
    tally, broken = Counter(), defaultdict(list)
    with get_context("fork").Pool(jobs) as pool:
        for seed, outcomes, error in pool.imap(_play, range(first, first + count), 50):
            tally.update(outcomes)
            if error:
                broken[error].append(seed)
                click.echo(f"seed {seed}: {error}", err=True)
    for outcome, number in sorted(tally.items()):
        print(f"{number:8} {outcome}")
    for message, failing in sorted(broken.items(), key=lambda item: -len(item[1])):
        print(f"{len(failing):8} BROKEN: {message}; seeds {failing[:5]}")
    raise SystemExit(bool(broken))


def _play(seed):
    referee = Referee(random_scenario(seed))
    try:
        exit_code = referee.play().stopped.exit_code
    except Exception as error:
        return seed, (), f"{type(error).__name__}: {error}"
    outcomes = {f"exit {exit_code}", *["with an incident"] * (referee.incidents > 0)}
    for excuse, outcome in referee.excuses:
        outcomes |= {f"excused: {excuse}", f"excused: {excuse}: {outcome}"}
        if exit_code == 0 and outcome == "a broken test passed":
            outcomes.add(f"excused: {excuse}: {outcome}, and the run was green")
    return seed, outcomes, None


@main.command()
@click.option("--runs", type=int, default=1000)
def flaky(runs):
    """How often a run is green although one of its 40 short tests has hung the GPU."""
    for gpus in (1, 4):
        for chance in (0.1, 0.5, 0.9):
            worlds = [Referee(_one_flaky(seed, gpus, chance)).play() for seed in range(runs)]
            hung = [world for world in worlds if world.resets]
            green = sum(world.stopped.exit_code == 0 for world in hung)
            print(
                f"{gpus} GPU(s), hangs {chance:.0%}: hung in {len(hung)} runs, "
                f"of which {green / len(hung):.1%} exit 0"
            )


def _one_flaky(seed, gpus, chance):
    rng = random.Random(seed)
    tests = [SimulatedTest(rng.uniform(0.5, 5), rng.uniform(0.2, 2)) for _ in range(40)]
    culprit = rng.choice(tests)
    culprit.bug, culprit.hang_chance = Bug.HANGS_SOMETIMES, chance
    return Scenario(seed + 10**9, tests, gpus=gpus)


if __name__ == "__main__":
    main()
