"""Reduces a run's journal to what is kept of it for comparing runs."""

import os
import sys
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ceil, sqrt
from pathlib import Path

import msgspec

from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.marks import RunName
from gpushard.model.past import (
    FAILED,
    PASSED,
    RETRIED,
    UNSUPPORTED,
    CardWork,
    PastIncident,
    PastRun,
    PastSuspect,
    SuiteResults,
    TestName,
)
from gpushard.model.suite import Manifest, TestId
from gpushard.store.run_log import Attempt, Incident, RunLog, Start

_NO_VERDICT = ("UNSUPPORTED", "EXCLUDED", "SKIPPED")
_NOT_OF_THE_CONFIG = ("LIT_", "FILECHECK_", "PYTEST_", "ROCM_PATH")
_RUNS_OF_A_SUSPECT = 6
"""A suspect runs this often in its trial, so a second fault is likelier to find it running."""


def digest(log: RunLog, run_dir: Path) -> PastRun:
    plan = log.plan
    place = os.fsencode(os.path.realpath(run_dir)).decode(errors="replace")
    first = min(log.starts, key=lambda start: start.record.unix_time).record
    busiest = max(log.starts, key=lambda start: len(start.attempts))
    results = list(_results(log, _slots(busiest)))
    cards = _cards(log)
    pools = busiest.plan.capacities if busiest.plan else []
    crowd = ceil(len(busiest.plan.selected) / len(pools)) if busiest.plan and pools else 0
    return PastRun(
        name=RunName(first.unix_time, first.host, plan.commit if plan else None, place),
        starts=[f"{start.record.unix_time!r} {start.record.host}" for start in log.starts],
        ended=max(start.record.unix_time + start.last_seconds for start in log.starts),
        arch=plan.arch if plan else None,
        cards=cards,
        incidents=_incidents(log),
        sizes=dict.fromkeys((s.name for s in plan.manifest.suites) if plan else (), 0)
        | {each.suite: len(each.paths) for each in results},
        jobs_per_gpu=min(_slots(busiest), crowd),
        record=log.planned_start.record,
        results=results,
        programs=log.programs,
    )


def name_in_suite(manifest: Manifest, test: TestId) -> TestName:
    entry = manifest.tests[test]
    return TestName(manifest.suites[entry.suite].name, "/".join(entry.path))


def chance_of_presence(share_of_time: float, suspects: int, tests: int) -> float:
    """Faults may come with time, which favours long tests, or with each test that starts."""
    return min(1.0, max(share_of_time, suspects / max(tests, 1)))


def _slots(start: Start) -> int:
    return max((pool.slots for pool in start.plan.capacities), default=0) if start.plan else 0


def _results(log: RunLog, slots: int) -> Iterator[SuiteResults]:
    if log.plan is None or "--no-execute" in log.plan.manifest.verdict_options:
        return
    manifest = log.plan.manifest
    rows: dict[str, dict[str, tuple[int, float]]] = defaultdict(dict)
    programs: dict[str, set[str]] = defaultdict(set)
    comparable = {start for start in log.starts if _slots(start) == slots}
    for test, final in log.finals.items():
        entry = manifest.tests[test]
        suite = manifest.suites[entry.suite].name
        parts = [(entry.path, final.code, final.failed, final.attempt.own_seconds)]
        if entry.is_shard:  # Its name follows the core count, and its cases' names do not.
            programs[suite].add("/".join(entry.path[:-2]))
            cases = log.result(final).cases
            found = (
                (c.path, c.result.code, c.result.failed, c.result.elapsed) for c in cases or ()
            )
            parts = parts if cases is None else [(*row[:3], row[3] or 0.0) for row in found]
        for path, code, failed, seconds in parts:
            verdict = _verdict(code, failed)
            counts = verdict == PASSED and final.attempt.start in comparable
            rows[suite][sys.intern("/".join(path))] = verdict, max(seconds, 0.0) * counts
    for suite, by_path in rows.items():
        paths = sorted(by_path)
        verdicts, durations = zip(*map(by_path.__getitem__, paths), strict=True)
        yield SuiteResults(
            suite,
            _config(log, manifest, suite),
            verdicts.count(FAILED),
            sorted(programs[suite]),
            bytes(verdicts),
            array("f", durations).tobytes(),
            paths,
        )


def _verdict(code: str, failed: bool) -> int:
    if failed:
        return FAILED
    return UNSUPPORTED if code in _NO_VERDICT else RETRIED if code == "FLAKYPASS" else PASSED


def _config(log: RunLog, manifest: Manifest, suite: str) -> tuple[int, ...]:
    variables = {
        name: value
        for name, value in log.planned_start.record.variables.items()
        if not (name.startswith(_NOT_OF_THE_CONFIG) or name.endswith("_VISIBLE_DEVICES"))
    }
    facts: list[object] = [*manifest.parameters.items(), *variables.items()]
    facts += (option for option in manifest.verdict_options if option != "--ignore-fail")
    for each in (each for each in manifest.suites if each.name == suite):
        facts += [*each.features, *each.substitutions]
    return tuple(sorted({zlib.crc32(msgspec.json.encode(fact)) for fact in facts}))


def _cards(log: RunLog) -> list[CardWork]:
    cards: dict[str, CardWork] = {}
    for start in log.starts:
        busy = _busy_seconds(start.attempts.values())
        for node in start.nodes.values():
            for gpu in node.gpus:
                keys = GpuKey(node.node, gpu.index), GpuKey(node.node, UNPINNED)
                seconds = sum(busy[start, key] for key in keys)
                seconds += cards[gpu.id].seconds if gpu.id in cards else 0.0
                cards[gpu.id] = CardWork(gpu.id, node.host, gpu.arch, round(seconds, 3))
    return list(cards.values())


def _busy_seconds(attempts: Iterable[Attempt]) -> dict[tuple[Start, GpuKey], float]:
    """For how long each pool ran some of them."""
    busy: dict[tuple[Start, GpuKey], float] = defaultdict(float)
    reached: dict[tuple[Start, GpuKey], float] = defaultdict(float)
    for attempt in sorted(attempts, key=lambda attempt: attempt.began):
        for card in attempt.cards:
            pool, until = (attempt.start, card), attempt.until
            if until > reached[pool]:
                busy[pool] += until - max(attempt.began, reached[pool])
                reached[pool] = until
    return busy


def _incidents(log: RunLog) -> list[PastIncident]:
    if not log.incidents:
        return []
    finals = [final.attempt for final in log.finals.values() if final.code not in _NO_VERDICT]
    on_gpu = {
        attempt.programs for attempt in finals if attempt.used_gpu or log.faults[attempt.test]
    }
    users = [attempt for attempt in finals if attempt.programs in on_gpu] or finals
    busy = sum(_busy_seconds(users).values())
    work = sum(attempt.slot_seconds for attempt in users)
    earlier: Counter[TestId] = Counter()
    past = []
    for incident in (incident for incident in log.incidents if not incident.may_be_anothers):
        suspects = list(_suspects(log, incident, sqrt(busy * work), len(users), earlier))
        earlier.update(incident.suspects.keys())
        card = incident.card.id if incident.card else None
        at = incident.start.record.unix_time + incident.opened
        past.append(PastIncident(at, incident.kind, card, incident.blame, suspects))
    return past


def _suspects(
    log: RunLog, incident: Incident, whole_seconds: float, tests: int, earlier: Counter[TestId]
) -> Iterator[PastSuspect]:
    attempts: Sequence[Attempt] = list(incident.suspects.values())
    cards = len({attempt.gpu for attempt in attempts})
    for attempt in attempts:
        assert log.plan is not None
        final = log.finals.get(attempt.test)
        # A hang may have made this attempt long, so the one that counted is the better measure.
        seconds = (final.attempt if final else attempt).slot_seconds
        # Halfway between a card that faults by the hour, and one that faults by its load.
        share = sqrt(cards * len(attempts)) * seconds / whole_seconds if whole_seconds else 1.0
        chance = chance_of_presence(share, len(attempts), tests)
        chance *= _RUNS_OF_A_SUSPECT if earlier[attempt.test] else 1
        yield PastSuspect(name_in_suite(log.plan.manifest, attempt.test), min(1.0, chance))
