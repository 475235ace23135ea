"""Puts the evidence into words: what happened, cause and fallout, and what to do next."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from gpushard.model.gpus import FaultClass
from gpushard.reports.wording import counted
from gpushard.tools.triage import pytest_words
from gpushard.tools.triage.evidence import (
    MOST_FAILURES,
    Evidence,
    LoggedFault,
    LoggedRun,
    Sign,
    SkipCause,
)
from gpushard.tools.triage.phrases import (
    fault_name,
    how_far,
    listed,
    run_name,
    status_name,
    why_failed,
)
from gpushard.tools.triage.verdict import (
    ended_from_outside,
    fatal_fault,
    lacks_end,
    lacks_start,
    log_progress,
    log_verdict,
    missing_shards,
    run_progress,
    run_verdict,
    signal_of,
    whole_summary,
)

_KERNEL_LOG = "`dmesg -T` on that machine"


class Story(NamedTuple):
    headline: str
    """One sentence on the run that decides the verdict."""
    next_steps: list[str]


def story(evidence: Evidence) -> Story:
    verdict = log_verdict(evidence)
    run = next((run for run in evidence.runs if run_verdict(run) == verdict), None)
    if verdict == "passed":
        return _passed(evidence)
    if verdict == "failed":
        return _failed(evidence, run)
    if run is None:
        return _no_deciding_run(evidence)
    if run.last_word:
        return _gpushard_ending(run)
    return _unfinished(evidence, run)


def _passed(evidence: Evidence) -> Story:
    headline = f"{counted(log_progress(evidence).finished or 0, 'test')} finished and none failed."
    if evidence.failures:
        headline = "gpushard was told to ignore the failures."
    elif not log_progress(evidence).finished:
        headline = "gpushard says that the run passed."
    steps = []
    if incidents := [fault for fault in evidence.faults if fault.incident]:
        headline += f" gpushard recovered from {counted(len(incidents), 'incident')}."
        steps.append("If the same GPU or suspect recurs in other runs, look into that one.")
    elif any(fault.on_the_device for fault in evidence.faults):
        steps.append("Run again to be sure: a GPU fault can make an expected failure look right.")
    if evidence.statuses:
        steps.append(
            f"Look at the other steps: one ended with {status_name(evidence.statuses[0])}."
        )
    elif any(sign in evidence.signs for sign in (Sign.WATCHDOG, Sign.CANCELLED)):
        steps.append("Look at the other steps: the job ran out of time or was cancelled.")
    return Story(headline, steps)


def _failed(evidence: Evidence, run: LoggedRun | None) -> Story:
    failures = evidence.failures
    headline = f"{counted(len(failures), 'test')} failed." if failures else "Tests failed."
    if run and run.last_word and not failures:
        return _gpushard_ending(run)
    if run and run.directory:
        return Story(headline, [f"Run the failures again: {_command('repro', run)}"])
    witnesses = [f.fault for f in failures.values() if f.fault and f.fault.on_the_device]
    steps = []
    if witnesses and not (run and run.by_gpushard):
        share = "" if len(witnesses) == len(failures) else f"{len(witnesses):,} of them "
        headline = f"{headline[:-1]}, {share}during a {fault_name(witnesses[0])}."
        steps.append(
            "Run each test that saw the fault alone. One that faults again is the cause;\n"
            "one that passes was probably a bystander."
        )
    if spoilers := pytest_words.spoilers(evidence):
        headline += f" {spoilers.total():,} of them only followed {listed(list(spoilers))}."
    died = (r for r in evidence.runs if fatal_fault(r) or (r.pytest and r.pytest.death))
    if aborted := next(died, None):
        headline += f" {_unfinished(evidence, aborted).headline}"
    if len(witnesses) < len(failures) or not steps:
        alone = "pytest NODE_ID" if run and run.pytest else "lit -v PATH"
        steps.append(f"Read the output of the first failure, then run it alone: {alone}")
    crashed = any(failure.crashed for failure in failures.values())
    if run and run.pytest and not run.by_gpushard and (witnesses or spoilers or aborted or crashed):
        steps.append(pytest_words.RUN_WITH_GPUSHARD)
    if any(failure.code == "TIMEOUT" for failure in failures.values()):
        steps.append(f"A GPU can hang with no message: look for a reset in {_KERNEL_LOG}.")
    return Story(headline, steps)


def _gpushard_ending(run: LoggedRun) -> Story:
    resume = _resume_command(run)
    steps = {
        "infrastructure": f"With the same options, finish the run on another machine: {resume}",
        "interrupted": f"With the same options, finish the run: {resume}",
        "failed": f"Run the failures and suspects again: {_command('repro', run)}",
    }
    if run.last_word == "infrastructure" and not (run.directory or run.total):
        step = "Run on another machine, and check this one: gpushard doctor"
    else:
        step = steps.get(run.last_word or "", "Correct the command line or config, and run again.")
    return Story(f"gpushard stopped: {run.reason or run.last_word}", [step])


def _command(words: str, run: LoggedRun) -> str:
    return f"gpushard {words} {shlex.quote(run.directory) if run.directory else 'RUN_DIR'}"


def _resume_command(run: LoggedRun) -> str:
    return _command("pytest --resume" if run.pytest else "run --resume", run)


def _unfinished(evidence: Evidence, run: LoggedRun) -> Story:
    who = run_name(run)
    after = f" after {how_far(run_progress(run))}" if run.total or run.counter else ""
    again = "Run the suite again."
    if run.by_gpushard:
        again = f"With the same options, finish the run: {_resume_command(run)}"
    if fault := fatal_fault(run):
        return _ended_by_fault(run, fault, after)
    if death := pytest_words.death(run, after):
        steps = [f"Look for a GPU reset in {_KERNEL_LOG}.", pytest_words.RUN_WITH_GPUSHARD]
        return Story(death, steps)
    if run.error and run.pytest:
        return Story(f"{who} ran no test: {run.error}", ["Correct the arguments or conftest.py."])
    if run.error:
        what = "reported an error" if run.summary else "ran no test"
        return Story(f"{who} {what}: {run.error}", ["Correct the lit config or the test paths."])
    if run.stop is SkipCause.MAX_TIME:
        return Story(f"{who} ran out of --max-time{after}.", ["Raise --max-time, and run again."])
    if run.stop or (run.summary and run.summary.skipped):
        return Story(f"{who} was interrupted{after}.", [again])
    if run.summary and not run.by_gpushard:
        runner, quiet = ("pytest", "-qq") if run.pytest else ("lit", "-q")
        cause = f"the log is cut, or {runner} ran with {quiet}"
        steps = [f"Go by {runner}'s exit status, or get the whole log."]
        return Story(f"The summary does not count every test: {cause}.", steps)
    if case := pytest_words.in_which_case(run):
        after += f" ({case.removeprefix(', ')})"
    if Sign.WATCHDOG in evidence.signs:
        return Story(f"The CI system's time limit ended {who}{after}.", _after_watchdog(run))
    if Sign.CANCELLED in evidence.signs:
        return Story(f"The job was cancelled, which ended {who}{after}.", [again])
    if run.broken_pipes or ended_from_outside(evidence, run):
        signal = next(filter(None, map(signal_of, evidence.statuses)), None)
        headline = (
            f"{who} died{f' of {signal}' if signal else ''}{after}; the log does not say why."
        )
        return Story(headline, [f"Look for a GPU reset or an OOM kill in {_KERNEL_LOG}.", again])
    headline = f"The log ends{after} with no verdict: it is cut, or {who} was killed or still runs."
    return Story(
        headline, [f"Get the whole log. If this is all of it: {again[0].lower()}{again[1:]}"]
    )


def _ended_by_fault(run: LoggedRun, fault: LoggedFault, after: str) -> Story:
    if run.error:
        return Story(
            f"{run_name(run)} ran no test: a {fault_name(fault)} stopped its config from loading.",
            ["Run on another machine, and check this one: gpushard doctor"],
        )
    command = "gpushard pytest ARGS" if run.pytest else "gpushard run"
    where = "on another machine" if fault.category is FaultClass.DEVICE else f"with `{command}`"
    why = (
        "this GPU reported a hardware error"
        if fault.category is FaultClass.DEVICE
        else "it survives a hang and names the suspects"
    )
    return Story(
        f"A {fault_name(fault)} aborted {run_name(run)}{after}{pytest_words.in_which_case(run)}.",
        [
            f"Run the suite again {where}: {why}.",
            f"Look for the driver's account in {_KERNEL_LOG}.",
        ],
    )


def _after_watchdog(run: LoggedRun | None = None) -> list[str]:
    owner = "pytest-timeout" if run and run.pytest else "lit"
    return [
        f"Set {owner}'s --timeout below that limit, so that it names a test that never ends.",
        f"A GPU can hang with no message: look for a reset in {_KERNEL_LOG}.",
    ]


def _no_deciding_run(evidence: Evidence) -> Story:
    whole_log = ["Get the whole console log of the step that runs the tests."]
    if missing := missing_shards(evidence):
        return Story(f"{counted(missing, 'shard')} of the driver printed no result.", whole_log)
    if evidence.shards_failed:
        return Story("The driver reports a failed shard, but its output shows no cause.", whole_log)
    if late := evidence.late_fault:
        steps = [f"Look at the step that printed line {late.line:,}, and at {_KERNEL_LOG}."]
        return Story(f"The tests ended, and then a {fault_name(late)} hit another step.", steps)
    if evidence.runs:
        return Story("The log is too damaged or too long to show what decided it.", whole_log)
    if fault := next((fault for fault in evidence.faults if fault.on_the_device), None):
        steps = [f"Look for the driver's account in {_KERNEL_LOG}."]
        return Story(f"The log shows a {fault_name(fault)}, but no test run.", steps)
    if Sign.WATCHDOG in evidence.signs:
        headline = "The CI system's time limit ended the step. The log shows no test run."
        return Story(headline, _after_watchdog())
    return Story("This is not a test log: it shows no run of lit, pytest or gpushard.", whole_log)


def is_fallout(evidence: Evidence, fault: LoggedFault) -> bool:
    """While a GPU resets, calls fail in ways that say nothing of their own."""
    return fault.kind == "runtime-error" and any(
        cause.on_the_device and cause.line < fault.line for cause in evidence.faults
    )


def culprit(evidence: Evidence) -> str | None:
    """What the log shows of who caused the first fault of a GPU that gpushard did not examine."""
    fault = next((f for f in evidence.faults if f.on_the_device and not f.incident), None)
    if fault is None:
        return None
    if fault.witnesses:
        return (
            f"Unknown. The fault shows in the output of {listed(fault.witnesses)}.\n"
            "That makes a witness: every process on the machine's GPUs reports it."
        )
    unnamed = "Unknown: the log does not name the culprit."
    if not any(run.results_shown and not run.pytest for run in evidence.runs):
        return unnamed
    return f"{unnamed}\nlit names a test only when it ends, so the last one listed is not it."


def fallout(evidence: Evidence) -> Iterator[str]:
    """What looks like an error of its own, but follows from the cause."""
    verdict = log_verdict(evidence)
    died = [run for run in evidence.runs if not run.summary and not run.by_gpushard]
    if any(run.broken_pipes for run in died):
        yield "BrokenPipeError (broken pipes): lit's workers outlived their parent."
    if aborted := next(filter(fatal_fault, died), None):
        runner = "pytest" if aborted.pytest else "lit"
        if aborted.pytest and aborted.pytest.death == "SIGABRT":
            yield '"Fatal Python error: Aborted": the GPU runtime aborted pytest.'
        for status in evidence.statuses:
            if signal_of(status) == "SIGABRT":
                yield f"Exit status {status} (SIGABRT): the GPU runtime aborted {runner}."
    yield from pytest_words.fallout(evidence)
    for fault in evidence.faults:
        if is_fallout(evidence, fault):
            yield f"Calls that failed after the GPU did: {fault.message}"
    if any(
        f.empty_filecheck and (f.fault or signal_of(f.status)) for f in evidence.failures.values()
    ):
        yield "FileCheck's empty input: the command before it had crashed."
    if evidence.shards_stopped:
        yield f"The driver stopped the shards on {listed(sorted(evidence.shards_stopped))}."
    if Sign.OTHER_BRANCH in evidence.signs and verdict in ("failed", "infrastructure"):
        checkout = Sign.CHECKOUT_INTERRUPTED in evidence.signs
        also = " and the checkout error" if checkout else ""
        yield f'"Failed in branch"{also}: Jenkins stopped the other parallel branches.'


def failure_lines(evidence: Evidence) -> Iterator[str]:
    for name, failure in evidence.failures.items():
        yield f"{name} ({why_failed(failure)})"


def caveats(evidence: Evidence) -> Iterator[str]:
    """What the log lacks, and what else would mislead."""
    if evidence.damaged:
        yield "The log is cut: its gzip data breaks off. This covers what could be read."
    if headless := next(filter(lacks_start, evidence.runs), None):
        shown = headless.results_shown
        partial = f"; it shows {counted(shown, 'result')} of the first {headless.counter:,}"
        unseen = partial if shown < headless.counter and not headless.summary else ""
        yield f"The log is cut at the start{unseen}."
    if Sign.TRUNCATED in evidence.signs:
        yield "The CI system says that it truncated the log."
    if any(lacks_end(evidence, run) for run in evidence.runs):
        yield "A run has no ending: the log is cut there, or the run was killed."
    if missing := missing_shards(evidence):
        yield f"No output from {counted(missing, 'shard')}, whose tests are in no count here."
    if len(evidence.failures) >= MOST_FAILURES:
        yield f"Only the first {MOST_FAILURES:,} failed tests are counted."
    if left_out := evidence.verdicts_left_out.total():
        yield f"The counts leave out {counted(left_out, 'run')}; the verdict does not."
    yield from pytest_words.caveats(evidence)
    summaries = filter(None, map(whole_summary, evidence.runs))
    if any(0 < summary.selected == summary.counts.get("Unsupported") for summary in summaries):
        yield "Every test of a run was unsupported, so it tested nothing. Did it see a GPU?"
    if evidence.shards_announced <= 1 and _may_be_a_retry(evidence.runs):
        yield "The last run passed, with as many tests as one that did not. It may be the retry."


def _may_be_a_retry(runs: list[LoggedRun]) -> bool:
    if not runs or run_verdict(runs[-1]) != "passed":
        return False
    last = runs[-1]
    return any(
        (run.tags, run.total) == (last.tags, last.total) and run_verdict(run) != "passed"
        for run in runs[:-1]
    )
