"""The work that the core is given, once lit has discovered and selected the tests."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from gpushard.model.decisions import VoidReason
from gpushard.model.records import Capacity
from gpushard.model.suite import Test, TestId


class EarlierPass(NamedTuple):
    test: TestId
    seconds: float
    programs: str
    opened_gpu: bool


class KeptApart(NamedTuple):
    """A suspect of an earlier run, which waits while one of `others` is on the card."""

    others: frozenset[TestId]
    last_rank: int
    """Once the queue has come this far, it waits only a moment more."""


class Batch(NamedTuple):
    """Cases of pytest's that share fixtures, in its order."""

    tests: Sequence[TestId]
    module: int
    is_group: bool = False
    """They must stay on one worker."""


class Earlier(Struct, frozen=True):
    """What earlier starts of a resumed run leave to this one."""

    started: frozenset[TestId] = frozenset()
    faults: Mapping[TestId, int] = {}
    """How often each test was a suspect."""
    on_trial: frozenset[TestId] = frozenset()
    voids: Sequence[tuple[TestId, VoidReason]] = ()
    passes: Sequence[EarlierPass] = ()
    failures: int = 0
    incident_stops: int = 0
    """How many of them `--max-incidents` stopped."""


class Plan(Struct, frozen=True):
    tests: Sequence[Test]
    """The whole manifest."""
    order: Sequence[TestId]
    """What is still to run, first to last."""
    capacities: Sequence[Capacity]
    total_workers: int
    """0 is a tool's pause: it empties the queue, and has every card probed."""
    group_limits: Mapping[str, int] = {}
    slots_on_demand: bool = False
    """Attempts ask for a GPU slot when they need one, and do not get it as they start."""
    max_failures: int | None = None
    max_time: float | None = None
    ignore_failures: bool = False
    is_rerun: bool = False
    """The tests have probably run in this tree before, so each needs a fresh `%t`."""
    earlier: Earlier = Earlier()
    batches: Sequence[Batch] = ()
    """They take the place of `order` for their tests."""
    expected_seconds: Mapping[TestId, float] = {}
    """Of every test in a batch, or of none."""
    kept_apart: Mapping[TestId, KeptApart] = {}
    widths: Mapping[TestId, int] = {}
    """For each wide test in `order` or on trial, how many GPUs it needs."""
    learns_order: bool = False
    """No duration is known, so tests may change places in `order` as the run shows some."""
