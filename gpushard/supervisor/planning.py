"""From the manifest and lit's selection to the core's plan."""

import os
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpushard.core import estimates, ordering, partition
from gpushard.core.batching import batches_of
from gpushard.core.capacity import allot
from gpushard.core.skipping import Skips, find_skipped
from gpushard.core.spreading import spread
from gpushard.model.errors import InputError
from gpushard.model.events import NodeReady
from gpushard.model.gpus import PinMode
from gpushard.model.plan import Plan
from gpushard.model.records import Planned, RunStarted
from gpushard.model.settings import Settings
from gpushard.model.suite import Manifest, TestId
from gpushard.model.widths import find_widths
from gpushard.reports.lit import lit_arguments
from gpushard.reports.lit.reporter import Selected
from gpushard.reports.terminal import run_lines
from gpushard.reports.terminal.console import Console
from gpushard.store.durations import load_durations
from gpushard.store.history_file import given_record, read_history_file
from gpushard.store.run_log import RunLog
from gpushard.store.skip_file import read_skip_file
from gpushard.store.state_dir import Warn
from gpushard.supervisor import resume
from gpushard.supervisor.last_failures import LastFailures
from gpushard.supervisor.past import Past
from gpushard.supervisor.provenance import find_commit
from gpushard.supervisor.recorder import Recorder

_SELECT_BY_LOCAL_TIMES = ("--max-tests", "--num-shards", "--filter-failed")


class Planner:
    def __init__(self, settings: Settings, console: Console) -> None:
        """Reads the user's files, so that a bad one is refused before anything starts."""
        self._settings = settings
        self._console = console
        self._skip_entries = read_skip_file(Path(settings.skip_file)) if settings.skip_file else []
        self._failures = LastFailures(settings)
        history = Path(settings.history_file) if settings.history_file else None
        self._given_history = read_history_file(history, console.warn) if history else {}
        self.past = Past(given_record(history) if history else None, console.warn)
        self.expected_seconds: dict[TestId, float] = {}

    def shard_cores(self, log: RunLog) -> int:
        """GoogleTest shards are named after this, so every start and part must use the same."""
        cores = partition.SHARD_CORES if self._settings.partition else len(os.sched_getaffinity(0))
        return next((s.record.shard_cores for s in log.starts if s.plan is not None), cores)

    def check_nodes(self, nodes: Mapping[int, NodeReady]) -> None:
        hosts = {node.gpus[0].arch if node.gpus else "no GPU": node.host for node in nodes.values()}
        if len(hosts) > 1:
            found = ", ".join(f"{arch} on {host}" for arch, host in hosts.items())
            raise InputError(f"the nodes differ in architecture ({found}); choose one with --arch")
        cards = Counter((node.host, gpu.id) for node in nodes.values() for gpu in node.gpus)
        if shared := [f"{card} on {host}" for (host, card), count in cards.items() if count > 1]:
            self._console.warn(f"two launchers reach {shared[0]}; name each machine only once")

    def plan(self, recorder: Recorder, manifest: Manifest, selected: Selected) -> Plan:
        log, settings = recorder.log, self._settings
        nodes = log.starts[-1].nodes
        allotment = allot(settings, nodes, selected.workers)
        arch = next((gpu.arch for node in nodes.values() for gpu in node.gpus), None)
        chosen = self._failures.among(log, manifest, selected.tests, self._console.warn)
        skips, asked = self.match_names(manifest, self._console.warn)
        if skips.tests.issuperset(chosen):
            raise InputError(f"{settings.skip_file} leaves no test to run; shorten it")
        skipped = skips.tests.intersection(chosen) - log.finals.keys()  # Results stand.
        wanted = [test for test in chosen if test not in skipped]
        elsewhere = self._elsewhere(log, manifest, wanted)
        tests = [test for test in wanted if test not in elsewhere]

        is_unpinned = settings.gpus.pin is PinMode.NONE
        seen = min(len(node.gpus) for node in nodes.values()) if is_unpinned else 1
        widths = {test: width for test, width in asked.items() if width > seen}
        remembered = self._remembered(manifest, tests, arch)
        known = remembered.filled_from(estimates.from_build_tree(manifest, tests))
        self.expected_seconds = estimates.with_guesses(manifest, tests, known.seconds)
        # Order cannot shorten a run of one job, and without a GPU lit's own order is expected.
        is_plain = allotment.total_workers == 1 or arch is None
        stands_in_for_lit = settings.jobs.follow_lit and not self._given_history
        learns_order = False
        if manifest.is_pytest:
            # Its batches are sorted instead. Wide tests are in none, and need workers of their own.
            order = (
                tests if selected.order_is_stated else sorted(tests, key=lambda t: t not in widths)
            )
        elif selected.order_is_stated or (
            is_plain and (stands_in_for_lit or not remembered.seconds)
        ):
            order = tests
        elif known.seconds:
            fail_fast = settings.policy.fail_fast
            stops_early = selected.max_failures if fail_fast is None else fail_fast
            urgent = known.failed if stops_early else ()
            order = ordering.longest_first(
                tests, self.expected_seconds, urgent, allotment.total_workers
            )
        else:
            order, learns_order = ordering.families_in_turn(manifest, tests), True

        planned = Planned(
            manifest=manifest,
            selected=tests,
            capacities=allotment.capacities,
            arch=arch,
            commit=find_commit(suite.source_root for suite in manifest.suites),
            skipped=tuple(sorted(skipped)),
            elsewhere=tuple(sorted(elsewhere)),
            total_workers=allotment.total_workers,
            expected_from_history=len(known.seconds),
            widths=asked,
            skipped_cases={test: skips.cases[test] for test in tests if test in skips.cases},
        )
        recorder.add(recorder.now(), resume.continue_plan(log, planned))
        for line in run_lines.opening(log, allotment.notes):
            self._console.say(line)
        left = [test for test in order if test not in log.finals]
        groups = self.past.suspect_groups(log, manifest) if arch and len(left) > 1 else []
        queue, kept_apart = spread(left, groups, self.expected_seconds, allotment.total_workers)
        is_free = (
            manifest.is_pytest and not selected.order_is_stated and allotment.total_workers > 1
        )
        seconds = self.expected_seconds if is_free else {}
        in_batches = [test for test in left if test not in widths] if manifest.is_pytest else []
        earlier = resume.earlier_work(log, widths)
        return Plan(
            tests=manifest.tests,
            order=queue,
            capacities=allotment.capacities,
            total_workers=allotment.total_workers,
            group_limits=manifest.group_limits,
            slots_on_demand=bool(settings.gpu_tools),
            max_failures=selected.max_failures,
            max_time=selected.max_time,
            ignore_failures=selected.ignore_failures,
            earlier=earlier,
            kept_apart=kept_apart,
            batches=batches_of(manifest, in_batches, seconds, sorts=is_free),
            widths={test: widths[test] for test in (*left, *earlier.on_trial) if test in widths},
            expected_seconds=seconds,
            learns_order=learns_order,
        )

    def match_names(self, manifest: Manifest, warn: Warn) -> tuple[Skips, dict[TestId, int]]:
        """What `--skip-file` leaves out, and the tests that need several GPUs."""
        skips = find_skipped(manifest, self._skip_entries)
        if unknown := skips.unknown:
            warn(
                f"{len(unknown)} name(s) in {self._settings.skip_file} match no test, such as "
                f"'{unknown[0][:200]}'; write each as {self._settings.lit.name} prints it"
            )
        widths, unmatched = find_widths(manifest, self._settings.multi_gpu)
        for pattern in unmatched:
            warn(f"--multi-gpu's pattern '{pattern}' matches no test; check it")
        return skips, widths

    def _elsewhere(self, log: RunLog, manifest: Manifest, tests: list[TestId]) -> set[TestId]:
        """The other parts' tests. Nothing that this machine remembers may have a say."""
        part = self._settings.partition
        if part is None:
            return set()
        _refuse_local_selection(log.starts[-1].record)
        for start in log.starts:
            if start.plan is not None and start.record.settings.partition == part:
                return set(start.plan.elsewhere)  # A resumed part may have lost its --history.
        known = estimates.look_up(manifest, tests, self._given_history)
        seconds = estimates.with_guesses(manifest, tests, known.seconds)
        return set(tests) - partition.part_of(tests, *part, seconds)

    def _remembered(
        self, manifest: Manifest, tests: list[TestId], arch: str | None
    ) -> estimates.Known:
        if len(tests) < 2:
            return estimates.Known()  # There is no order to choose, and start-up time counts.
        suites = {manifest.suites[manifest.tests[test].suite].name for test in tests}
        stored = load_durations(suites, arch, cache(self._console.warn))
        given = estimates.look_up(manifest, tests, self._given_history)
        if self._given_history and not given.seconds:
            self._console.warn(
                f"{self._settings.history_file} knows none of the selected tests; "
                "give --history a file from this suite"
            )
        return given.filled_from(estimates.look_up(manifest, tests, stored))


def _refuse_local_selection(record: RunStarted) -> None:
    """These pick tests by the build tree's own timing file, which differs from part to part."""
    # Without `--filter`, which would pass for `--filter-failed` cut short.
    arguments = lit_arguments.without(lit_arguments.effective(record), {"--filter": True})
    for option in _SELECT_BY_LOCAL_TIMES:
        is_inherited = option == "--num-shards" and record.variables.get("LIT_NUM_SHARDS")
        if is_inherited or lit_arguments.without(arguments, {option: False}) != arguments:
            raise InputError(
                f"--partition cannot split what lit's {option} selects, which may differ on each "
                "machine; leave one of them out, or select with --filter"
            )
