"""gpushard's own lines at the start and the end of a run, and while it is quiet."""

from collections import Counter
from collections.abc import Mapping, Sequence

from gpushard.model.decisions import Health, Stopped, Verdict
from gpushard.model.events import NodeReady, WideTestsFound
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.records import Capacity
from gpushard.reports.lit import lit_arguments
from gpushard.reports.wording import counted, gpu_name, printable_line
from gpushard.store.run_log import RunLog

_MOST_TESTS_AT_A_DESK = 50
_SELECTING_PREFIXES = ("LIT_OPTS", "LIT_FILTER", "LIT_NUM_", "LIT_RUN_", "LIT_XFAIL", "LIT_UNSUPP")


def pool_name(nodes: Mapping[int, NodeReady], gpu: GpuKey) -> str:
    """Unlike the reports, gives the node's number: two launchers may reach one host."""
    name = gpu_name(gpu)
    return name if len(nodes) == 1 else f"{name} of node {gpu.node} ({nodes[gpu.node].host})"


def pools(nodes: Mapping[int, NodeReady], capacities: Sequence[Capacity]) -> list[str]:
    lines = []
    for node in nodes.values():
        shares = [capacity for capacity in capacities if capacity.gpu.node == node.node]
        jobs = _span([share.workers for share in shares]) + " job(s)"
        if any(share.slots != share.workers for share in shares):
            jobs += f" and {_span([share.slots for share in shares])} GPU slot(s)"
        indices = " ".join(str(gpu.index) for gpu in node.gpus)
        gpus = f"GPU{'s' * (len(node.gpus) > 1)} {indices} ({node.gpus[0].arch})" if indices else ""
        if shares[0].gpu.gpu == UNPINNED:
            line = f"{gpus or 'no GPU'}: one unpinned pool of {jobs}"
        else:
            line = f"{gpus}: {jobs}{' each' * (len(shares) > 1)}"
        lines.append(line if len(nodes) == 1 else f"node {node.node} ({node.host}), {line}")
    return lines


def _span(numbers: list[int]) -> str:
    low, high = min(numbers), max(numbers)
    return str(low) if low == high else f"{low} to {high}"


def inherited_filters(variables: Mapping[str, str]) -> list[str]:
    return [
        f"inherited from the environment: {name}={value}"
        for name, value in variables.items()
        if value and name.startswith(_SELECTING_PREFIXES)
    ]


def opening(log: RunLog, notes: Sequence[str]) -> list[str]:
    start, plan = log.starts[-1], log.plan
    assert plan is not None
    if is_quiet(log) or is_at_a_desk(log):
        return []
    found, lit = len(plan.manifest.tests), start.record.settings.lit
    lines = [
        f"{lit.name} {plan.manifest.lit_release}: {lit.program}",
        *pools(start.nodes, plan.capacities),
        *(f"note: {note}" for note in notes),
        f"{found} test{'s' * (found != 1)} found, {len(plan.selected)} selected{_left_out(log)}",
    ]
    widths = Counter(plan.widths[test] for test in plan.selected if test in plan.widths)
    for width, count in sorted(widths.items()):
        lines.append(f"{count} of them need{'s' * (count == 1)} {width} GPUs")
    if len(log.starts) > 1:
        changed = f", {len(plan.reopened)} of them again because their file has changed"
        lines.append(
            f"resuming: {len(log.finals)} results kept, {len(log.unfinished())} to run"
            + changed * bool(plan.reopened)
        )
        if not log.unfinished():
            lines.append("warning: this run had finished; to test a new build, start a new one")
    return lines


def _left_out(log: RunLog) -> str:
    assert log.plan is not None
    counts = {
        "in the skip file": log.plan.skip_count,
        "in other partitions": len(log.plan.elsewhere),
    }
    return "".join(f", {count} {where}" for where, count in counts.items() if count)


def heartbeat(log: RunLog, now: float) -> str:
    start = log.starts[-1]
    if start.plan is None:
        what = (
            "pytest to collect"
            if start.record.settings.lit.is_pytest
            else "lit to load its configs"
        )
        return f"waiting for {what} ({now:.0f} s)"
    line = f"{len(log.finals)} of {len(start.plan.selected)} finished, {len(start.running)} running"
    if oldest := next(iter(start.running.values()), None):
        where = pool_name(start.nodes, oldest.gpu)
        line += f"; longest: {log.name(oldest.test)}, {now - oldest.began:.0f} s on {where}"
    line += f"; {len(log.on_trial)} suspect(s) on trial" * bool(log.on_trial)
    out = sum(change.health is Health.RECOVERING for change in start.health.values())
    return line + f"; waiting for {out} GPU(s) to recover" * bool(out)


def counts(log: RunLog) -> list[str]:
    if log.plan is None:
        return []
    lines = [
        f"{len(log.plan.manifest.tests)} found, {len(log.plan.selected)} selected, "
        f"{len(log.finals)} finished, {log.not_run()} not run{_left_out(log)}"
    ]
    if _tested_nothing(log):
        lines.append(
            "warning: every test was unsupported, so nothing was tested; "
            "check that the suite sees a GPU and the features that the tests require"
        )
    return lines


def ends_in_silence(log: RunLog, stopped: Stopped) -> bool:
    """Under lit's `-q`, a run that went well ends with no line of ours."""
    went_well = stopped.verdict is Verdict.PASSED and not (log.incidents or log.unfinished())
    return is_quiet(log) and went_well and not _tested_nothing(log)


def unplanned_tests(log: RunLog, found: WideTestsFound) -> str | None:
    assert log.plan is not None
    if not (names := set(found.names).difference(map(log.name, log.plan.widths))):
        return None
    return (
        f"not run: {counted(len(names), 'test')} found only when {found.width} GPUs are visible, "
        f"such as '{printable_line(min(names))}'; let the suite list the same tests on one GPU"
    )


def is_at_a_desk(log: RunLog) -> bool:
    """A small run of `gpushard-lit`, in which nothing but tests has gone wrong so far."""
    plan, is_lit = log.plan, log.starts[-1].record.settings.jobs.follow_lit
    if not (is_lit and plan and len(log.starts) == 1) or plan.skip_count or plan.elsewhere:
        return False
    is_orderly = log.stopped is None or log.stopped.exit_code in (0, 1)
    is_well = is_orderly and not (log.incidents or _tested_nothing(log))
    return is_well and len(plan.selected) <= _MOST_TESTS_AT_A_DESK


def in_brief(log: RunLog) -> str:
    """What `opening` and `counts` say of a larger run."""
    start, plan = log.starts[-1], log.plan
    assert plan is not None
    used = sorted({card for attempt in start.attempts.values() for card in attempt.cards})
    where = ", ".join(pool_name(start.nodes, card) for card in used if card.gpu != UNPINNED)
    lit = f"lit {plan.manifest.lit_release} ({start.record.settings.lit.program})"
    tests = f"{len(log.finals)} of {counted(len(plan.manifest.tests), 'test')}"
    return f"{tests}{f' on {where}' * bool(where)}, by {lit}"


def is_quiet(log: RunLog) -> bool:
    return lit_arguments.has(log.starts[-1].record, "-q", "--quiet")


def _tested_nothing(log: RunLog) -> bool:
    return bool(log.finals) and all(final.code == "UNSUPPORTED" for final in log.finals.values())


def verdict(log: RunLog, stopped: Stopped) -> str:
    if stopped.exit_code == 2:
        return f"error: {stopped.cause}"
    if stopped.verdict is Verdict.PASSED:
        return "passed"
    culprits = list(dict.fromkeys(map(log.culprit_name, log.convicted)))
    guilt = "".join(f"; {printable_line(name)} hangs the GPU" for name in culprits[:1])
    if culprits[1:]:
        guilt += f", and so do the others in quarantined-tests.txt, {len(culprits)} in all"
    return f"{stopped.verdict.value}: {stopped.cause}{guilt * (stopped.verdict is Verdict.FAILED)}"
