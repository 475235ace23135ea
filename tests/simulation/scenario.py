"""A random suite, random hardware and random misfortunes, all from one seed."""

import random
from dataclasses import dataclass, field
from enum import Enum

Bug = Enum(
    "Bug",
    "NONE CPU_ONLY UNSUPPORTED EXPECTED_FAILURE NEGATED PASSES_ONCE BIG FILLS_GPU "
    "FAILS FAILS_ON_CPU CRASHES SHOULD_NOW_PASS WRONGLY_NEGATED FAILS_OR_SKIPS FAULTS_FIRST_TRY "
    "ALWAYS_OUT_OF_MEMORY HANGS HANGS_UNDER_XFAIL WEDGES HANGS_EVERY_OTHER_TIME "
    "HANGS_SOMETIMES HANGS_ONCE HANGS_IN_COMPANY ENDLESS LEAVES_AN_ORPHAN RESETS_WHEN_KILLED "
    "KILLS_WORKER KILLS_WORKER_ONCE KILLS_POOL",
)
Defect = Enum("Defect", "HANGS VANISHES SILENT WRONG_RESULTS SHAKY FEW_USERS LITTLE_MEMORY FULL")
Mishap = Enum(
    "Mishap",
    "HANG FOREIGN_RESET OUTAGE FALSE_ALARM DISK_FULL POOL_DIES POOL_FREEZES NODE_LOST SIGNAL",
)
Config = Enum("Config", "IGNORES_GPU NEEDS_GPU ADDS_FEATURE")
Probe = Enum("Probe", "ONLY_OPENS REAL FOOLED")
"""A fooled probe uses the GPU, and still passes on a card that fails real work."""

HARMLESS = (Bug.CPU_ONLY, Bug.CPU_ONLY, Bug.UNSUPPORTED, Bug.EXPECTED_FAILURE, Bug.NEGATED, Bug.BIG)
INNOCENT = (Bug.NONE, Bug.KILLS_WORKER_ONCE, Bug.PASSES_ONCE, Bug.FILLS_GPU, *HARMLESS)
HANGERS = (Bug.HANGS, Bug.HANGS_UNDER_XFAIL, Bug.WEDGES)
INTERMITTENT = (Bug.HANGS_SOMETIMES, Bug.HANGS_ONCE, Bug.HANGS_IN_COMPANY)
XFAILED = (Bug.EXPECTED_FAILURE, Bug.SHOULD_NOW_PASS, Bug.HANGS_UNDER_XFAIL)
ON_CPU = (Bug.CPU_ONLY, Bug.FAILS_ON_CPU)
BAD_CARDS = (Defect.HANGS, Defect.VANISHES, Defect.SILENT, Defect.WRONG_RESULTS, Defect.SHAKY)
SHAKY_EVERY = 12


@dataclass
class SimulatedTest:
    cpu_seconds: float
    gpu_seconds: float
    bug: Bug = Bug.NONE
    hang_chance: float = 0.0
    group: str | None = None
    hides_stderr: bool = False
    requires_gpu: bool = False
    """It has `REQUIRES: gpu`."""
    width: int = 1


@dataclass
class NeighbourHabits:
    gpus: tuple[int, ...]
    arrives: float = 0.0
    hangs: int = 0
    pace: float = 1.0
    seconds_to_pause: float = 0.5
    stays: bool = True


@dataclass
class Scenario:
    seed: int
    tests: list[SimulatedTest]
    nodes: int = 1
    gpus: int = 1
    slots: int = 8
    workers: int = 8
    gpu_tool: bool = False
    config: Config = Config.NEEDS_GPU
    load_seconds: float = 0.3
    probe: Probe = Probe.REAL
    probe_seconds: float = 0.3
    sees_open_files: bool = True
    vanished_gpus_open: bool = False
    """A vanished GPU keeps its device file, and only the runtime finds that it is gone."""
    resets_reach_node: bool = True
    resets_are_mute: bool = False
    resets_are_counted: bool = True
    is_hive: bool = False
    is_exclusive: bool = False
    resets_kill_workers: bool = False
    window_seconds: float = 2.0
    timeout: float | None = None
    stall_timeout: float = 60.0
    max_failures: int | None = 1
    max_time: float | None = None
    order: list[int] | None = None
    kept_apart: dict = field(default_factory=dict)
    group_limits: dict[str, int] = field(default_factory=dict)
    defects: list[tuple[float, tuple[int, int], Defect]] = field(default_factory=list)
    mishaps: list[tuple[float, tuple[int, int], Mishap]] = field(default_factory=list)
    has_spares: bool = False
    reserved: tuple[int, ...] = ()
    """Spare GPUs that another run takes before we come to them."""
    neighbour: NeighbourHabits | None = None


def random_scenario(seed):
    """`lone_scenario` on a node as people share it, and with wide tests."""
    scenario, rng = lone_scenario(seed), random.Random(f"sharing {seed}")
    scenario.has_spares = True
    if rng.random() < 0.3:
        share = rng.choice((0.1, 0.3, 1))
        widths = [n for n in (2, 2, 3, 4) if n <= scenario.gpus + (rng.random() < 0.1)]
        for test in scenario.tests if widths else ():
            test.width = rng.choice(widths) if rng.random() < share else 1
    if rng.random() < 0.2:
        scenario.neighbour = NeighbourHabits(
            gpus=tuple(sorted(rng.sample(range(scenario.gpus + 1), rng.choice((1, 1, 2))))),
            arrives=rng.choice((0, 1)) * rng.uniform(0, 10),
            hangs=rng.choice((0, 3, 3, 15)),
            pace=rng.choice((0.3, 1, 5)),
            seconds_to_pause=rng.choice((0.1, 2, 30)),
            stays=rng.random() < 0.5,
        )
    if rng.random() < 0.03:
        scenario.reserved = (rng.randrange(1, 4),)
    return scenario


def lone_scenario(seed):
    rng = random.Random(seed)
    scale = rng.choice((0.05, 1, 1, 10))
    tests = [_random_test(rng, scale) for _ in range(rng.choice((1, 3, 6, 10, 10, 20, 40)))]
    slots, gpu_tool = rng.choice((1, 2, 4, 8)), rng.random() < 0.2
    scenario = Scenario(
        seed,
        tests,
        nodes=rng.choice((1, 1, 1, 2)),
        gpus=rng.choice((1, 1, 2, 3, 4)),
        slots=slots,
        workers=slots * (3 if gpu_tool else 1),
        gpu_tool=gpu_tool,
        config=rng.choice(list(Config)),
        load_seconds=rng.choice((0.3, 0.3, 4.0)),
        probe=rng.choice((Probe.ONLY_OPENS, Probe.REAL, Probe.REAL, Probe.FOOLED)),
        probe_seconds=rng.choice((0.05, 0.3, 1.0, 4.0)),
        sees_open_files=rng.random() < 0.9,
        vanished_gpus_open=rng.random() < 0.3,
        resets_reach_node=rng.random() < 0.7,
        resets_are_mute=rng.random() < 0.2,
        resets_are_counted=rng.random() < 0.5,
        is_hive=rng.random() < 0.3,
        resets_kill_workers=rng.random() < 0.1,
        window_seconds=rng.choice((0.0, 0.0, 0.5, 0.5, 2.0, 2.0, 3.0, 3.0, 8.0, 30.0)),
        timeout=rng.choice((None, None, 600.0, 50.0 * scale)),
        max_failures=rng.choice((1, 1, None, 3)),
        max_time=rng.choice((None,) * 19 + (20.0 * scale,)),
        group_limits={"big": rng.choice((1, 2))},
    )
    _plant_bugs(rng, scenario, scale)
    horizon = 1 + sum(t.cpu_seconds + t.gpu_seconds for t in tests) / (slots * scenario.gpus)

    def when_and_where():
        gpu = (rng.randrange(scenario.nodes), rng.randrange(scenario.gpus))
        return rng.choice((0, 1, 1, 1)) * rng.uniform(0, horizon + scenario.load_seconds), gpu

    for _ in range(rng.choice((0, 0, 0, 1, 1, 2))):
        scenario.defects.append((*when_and_where(), rng.choice(list(Defect))))
    for _ in range(rng.choice((0, 0, 1, 1, 2))):
        scenario.mishaps.append((*when_and_where(), rng.choice([Mishap.HANG, *Mishap])))
    return scenario


def _random_test(rng, scale):
    seconds = scale * min(rng.lognormvariate(0, 1), 12)
    share = rng.uniform(0.1, 0.9)
    return SimulatedTest(
        cpu_seconds=seconds * share,
        gpu_seconds=seconds * (1 - share),
        bug=rng.choice(HARMLESS) if rng.random() < 0.25 else Bug.NONE,
        hang_chance=rng.choice((0.1, 0.5, 0.9)),
        group="big" if rng.random() < 0.05 else None,
        hides_stderr=rng.random() < 0.05,
        requires_gpu=rng.random() < 0.5,
    )


_OF_A_COMMIT = (Bug.HANGS, Bug.FAILS, Bug.CRASHES, *INTERMITTENT)


def _plant_bugs(rng, scenario, scale):
    bugs = [bug for bug in Bug if bug is not Bug.NONE and bug not in HARMLESS]
    if rng.random() < 0.1:  # One bad commit breaks many tests, or all.
        bug, share = rng.choice(_OF_A_COMMIT), rng.choice((0.1, 0.5, 1))
        for test in scenario.tests:
            test.bug = bug if rng.random() < share else test.bug
    for _ in range(rng.choice((0, 0, 1, 1, 2))):
        test = rng.choice(scenario.tests)
        test.bug = rng.choice(bugs)
        if test.bug is Bug.FILLS_GPU:
            test.gpu_seconds = min(200.0, 30 * scale)
