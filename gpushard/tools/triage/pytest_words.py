"""Puts into words what only pytest's logs show: a dead process, crashed workers, sticky errors."""

from collections import Counter
from collections.abc import Iterator

from gpushard.reports.wording import counted
from gpushard.tools.triage.evidence import Evidence, LoggedRun
from gpushard.tools.triage.phrases import fault_name, listed

RUN_WITH_GPUSHARD = (
    "Run `gpushard pytest ARGS` with the same arguments: a crash, a hang or a sticky error\n"
    "then costs one case, and names it."
)


def in_which_case(run: LoggedRun) -> str:
    return f", in {run.pytest.case}" if run.pytest and run.pytest.case else ""


def death(run: LoggedRun, after: str) -> str | None:
    """What ended pytest's process, where it said so."""
    if not (run.pytest and run.pytest.death):
        return None
    if run.pytest.death == "timeout":
        return f"pytest-timeout ended pytest{after}{in_which_case(run)}."
    return f"pytest died of {run.pytest.death}{after}{in_which_case(run)}."


def hit_by_reset(evidence: Evidence) -> list[str]:
    """The cases that crashed or failed when a GPU did, or found no GPU afterwards."""
    if not any(fault.on_the_device and not fault.incident for fault in evidence.faults):
        return []
    return [
        name
        for name, failure in evidence.failures.items()
        if failure.by_pytest
        and (fault := failure.fault)
        and not fault.incident
        and (fault.on_the_device or fault.kind == "runtime-error")
    ]


def spoilers(evidence: Evidence) -> Counter[str]:
    """The cases that spoiled their process, each with how many failed after it."""
    return Counter(f.follows for f in evidence.failures.values() if f.follows)


def fallout(evidence: Evidence) -> Iterator[str]:
    if len(hit := hit_by_reset(evidence)) > 1:
        fault = next(fault for fault in evidence.faults if fault.on_the_device)
        yield (
            f"{counted(len(hit), 'case')} crashed or failed in the {fault_name(fault)}, "
            f"though one of them may have caused it: {listed(hit)}."
        )
    for name, followers in spoilers(evidence).items():
        yield f"{counted(followers, 'later case')} in the same process as {name}: a sticky error."


def caveats(evidence: Evidence) -> Iterator[str]:
    runs = [run for run in evidence.runs if run.pytest and not run.by_gpushard]
    aborts = sum(run.pytest.aborts for run in runs if run.pytest and not run.last_fault)
    if aborts and not any(fault.on_the_device for fault in evidence.faults):
        crashes = [failure for failure in evidence.failures.values() if failure.crashed]
        if not (crashes and all(failure.fault for failure in crashes)):
            yield "pytest's capture hides the GPU runtime's line at an abort; -s shows it."
        if aborts > 1 and len(crashes) > 1:
            yield "Several workers aborted. If they did so together, suspect a GPU reset."
    if any(run.pytest and run.pytest.all_skipped for run in evidence.runs):
        yield "Every case of a run was skipped, so it tested nothing. Did it see a GPU?"
