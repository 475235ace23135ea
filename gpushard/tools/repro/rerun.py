"""Loads the suite here, says how it differs from the recorded one, and runs the chosen tests."""

import itertools
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpushard.core.same_suite import plan_differences
from gpushard.model.errors import InfrastructureError, InputError
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import TestId
from gpushard.reports.wording import counted, duration, gpu_name, printable_line, printable_text
from gpushard.store.run_log import RunLog
from gpushard.supervisor.provenance import find_commit
from gpushard.tools.repro import cases
from gpushard.tools.repro.naming import resolve
from gpushard.tools.repro.replica import sift_variables
from gpushard.tools.session import Execution, GpuTrouble, Session


@dataclass(frozen=True)
class Wish:
    tests: Sequence[str]
    """Empty for the run's failures and suspects."""
    repeat: int
    """0 for no limit."""
    beside: bool
    withheld: Sequence[str]


def rerun(session: Session, log: RunLog, wish: Wish) -> int:
    assert log.plan is not None
    gpu, lit = _choose_gpu(session, log), session.settings.lit
    widths = {log.name(t): log.plan.widths[t] for t in log.plan.selected if t in log.plan.widths}
    arch = session.ready.gpus[0].arch if session.ready.gpus else None
    variables, other_variables = sift_variables(
        log.planned_start.record.variables, os.environ, same_arch=arch == log.plan.arch
    )
    os.environ.update(variables)
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    session.say(f"on {gpu_name(gpu)}: {' '.join([*assignments, shlex.join(lit.argv)])}")
    if wish.withheld:
        session.say(
            f"not used, since a stored argument could run or write things: "
            f"{shlex.join(wish.withheld)}; give those that you trust with --{lit.name}-args"
        )
    session.load(session.pools if widths else [gpu])
    session.say_warnings()
    differences = [*_differences(session, log, arch), *other_variables]
    if differences:
        session.say("the run (first) and this machine (second) differ in:")
    for difference in differences:
        session.say(f"  {difference}")
    groups = list(_groups(session, log, wish))
    names = {test: session.manifest.name(test) for group in groups for test in group}
    wide = {test: widths[name] for test, name in names.items() if name in widths}
    if too_wide := [test for test, width in wide.items() if width > len(session.pools)]:
        test = too_wide[0]
        raise InfrastructureError(
            f"{printable_line(names[test])} needs {wide[test]} GPUs, and too few are usable here; "
            "name more with --gpus, use a larger machine, or name other tests"
        )
    for test, width in wide.items():
        session.say(f"{names[test]} runs on {width} GPUs instead")
    try:
        return _repeat(session, groups, wish.repeat, gpu, wide)
    except GpuTrouble as incident:
        for execution in session.running.values():
            session.say(f"running at the time: {session.manifest.name(execution.test)}")
        session.say(f"incident: {incident}")
        return 1


def _choose_gpu(session: Session, log: RunLog) -> GpuKey:
    """The card that faulted, if this is its machine, else the idlest."""
    faulted = {incident.card.id for incident in log.incidents if incident.card}
    indices = [gpu.index for gpu in session.ready.gpus if gpu.id in faulted]
    return min(session.pools, key=lambda p: (p.gpu not in indices, p.gpu in session.ready.spares))


def _differences(session: Session, log: RunLog, arch: str | None) -> Iterator[str]:
    assert log.plan is not None
    commit = find_commit(suite.source_root for suite in session.manifest.suites)
    here = replace(log.plan, manifest=session.manifest, arch=arch, commit=commit)
    yield from plan_differences(log.plan, here)
    runtimes = {node.runtime_version or "unknown" for node in log.planned_start.nodes.values()}
    lits = [plan.manifest.lit_release for plan in (log.plan, here)]
    for what, before, now in (
        (
            "the GPU runtime",
            " and ".join(sorted(runtimes)),
            session.ready.runtime_version or "unknown",
        ),
        (f"the version of {session.settings.lit.name}", *lits),
    ):
        if before != now:
            yield f"{what} ({before}, then {now})"


def _groups(session: Session, log: RunLog, wish: Wish) -> Iterator[dict[TestId, bool]]:
    """Tests to run at once. Each says whether it was asked for, and is not only company."""
    here = cases.ids_by_name(session.manifest)
    names = resolve(wish.tests, log, session.manifest) if wish.tests else cases.in_doubt(log)
    if absent := [name for name in names if name not in here]:
        raise InputError(
            f"{counted(len(absent), 'test')} of the run not found here, such as "
            f"{printable_line(absent[0])}; cd to where the run was started, in a build of its "
            "commit, or name other tests"
        )
    seen = set()
    for name in names:
        company = cases.neighbours(log, name) if wish.beside else []
        members = [name, *(other for other in company if other in here)]
        if frozenset(members) in seen:
            continue
        seen.add(frozenset(members))
        if wish.beside:
            listed = [other + " (not found here)" * (other not in here) for other in company]
            session.say(f"beside {name}: {', '.join(listed) or 'nothing, as in the run'}")
        yield {here[member]: member in names for member in members}


def _repeat(
    session: Session,
    groups: Sequence[dict[TestId, bool]],
    repeat: int,
    gpu: GpuKey,
    wide: dict[TestId, int],
) -> int:
    failed: Counter[TestId] = Counter()
    unsupported = []
    for number in range(1, repeat + 1) if repeat else itertools.count(1):
        for group in groups:
            session.submit(list(group), len(group), None if wide.keys() & group else gpu, wide)
            while execution := session.next_result():
                _show(session, execution, "" if repeat == 1 else f"round {number}, ")
                failed.update([execution.test] * execution.result.failed)
                if execution.result.code == "UNSUPPORTED" and group[execution.test]:
                    unsupported.append(execution)
            if failed and repeat != 1:
                break
        if failed or unsupported:
            break
    session.look_back()
    session.tear_down()
    if failed:
        session.say(
            f"reproduced: {counted(len(failed), 'test')} failed"
            + f" in round {number}" * (repeat != 1)
        )
    if unsupported:
        name, why = session.manifest.name(unsupported[0].test), unsupported[0].result.output.strip()
        raise InputError(
            printable_line(f"{name} is unsupported here ({why[:300]}); ")
            + "use a GPU and a build like the run's, or name other tests"
        )
    if not failed:
        session.say(
            f"not reproduced in {counted(number, 'round')}; try --beside, or a larger --repeat"
        )
    return 1 if failed else 0


def _show(session: Session, execution: Execution, round_words: str) -> None:
    name, result = printable_line(session.manifest.name(execution.test)), execution.result
    code = result.code if not result.cases else ("FAIL" if result.failed else "PASS")
    text = f"{code}: {name} ({round_words}{duration(execution.ended - execution.began)})\n"
    if result.failed:
        outputs = [case.result.output for case in result.cases or () if case.result.failed]
        output = printable_text("\n".join(outputs) or result.output)
        stars = "*" * 20
        text += f"{stars} TEST '{name}' FAILED {stars}\n{output}\n{stars}\n"
    session.console.relay(text, masked=False)
