"""What a run teaches the next one about its tests. Only final results teach."""

from collections import defaultdict

from gpushard.reports.lit import lit_arguments
from gpushard.store.durations import Observation, make_room, record_durations
from gpushard.store.run_log import RunLog
from gpushard.store.state_dir import Warn


def remember_durations(log: RunLog, warn: Warn) -> None:
    start = log.starts[-1]
    if start.plan is None or lit_arguments.has(start.record, "--no-execute"):
        return
    manifest = start.plan.manifest
    by_suite = defaultdict(list)
    for test, final in log.finals.items():
        if final.attempt.start is start:
            entry = manifest.tests[test]
            ran = final.code not in ("UNSUPPORTED", "EXCLUDED", "SKIPPED")
            # How long it took to hang says less than how long it took to pass.
            seconds = log.overturned.get(test, final.attempt).own_seconds
            by_suite[manifest.suites[entry.suite].name].append(
                Observation("/".join(entry.path), seconds, final.failed, ran)
            )
    for suite, seen in by_suite.items():
        if not record_durations(suite, start.plan.arch, seen, warn):
            return  # One warning is enough.
    make_room()
