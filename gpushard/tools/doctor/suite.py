"""The doctor's checks of the build tree: its lit, and that the pin reaches each suite's tests."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from gpushard.devices.interface import Devices
from gpushard.model.settings import Settings
from gpushard.reports.wording import counted, gpu_name
from gpushard.tools import sightings
from gpushard.tools.doctor.findings import Finding, Level, from_message
from gpushard.tools.session import GpuTrouble, Session

_ANSWER_SECONDS = 60.0
_SETS_A_MASK = re.compile(r"\b(?:HIP|ROCR|CUDA)_VISIBLE_DEVICES=")
_STOP_SETTING_IT = "remove what sets it from the suite's test format, preamble or shell start-up"


def check_lit(session: Session, settings: Settings) -> Iterator[Finding]:
    lit = settings.lit
    python = [*lit.interpreter, "-B"]
    status, output = session.call([*python, lit.script, "--version"], os.environ, _ANSWER_SECONDS)
    last_line = output.strip().rpartition("\n")[2][:300]
    if status != 0:
        text = f"{lit.script} does not start: {last_line or 'it says nothing'}"
        yield Finding(Level.BAD_INPUT, "lit", text, "rebuild it, or name another with --lit")
        return
    text = f"{last_line}: {lit.script}"
    if settings.build_dir and lit.tried_first:
        fix = "name the llvm-lit that belongs to this build with --lit"
        yield Finding(Level.WARNING, "lit", f"{text}, since the build tree has none", fix)
    else:
        yield Finding(Level.OK, "lit", text)
    if session.call([*python, "-c", "import psutil"], os.environ, _ANSWER_SECONDS)[0] == 0:
        yield Finding(Level.OK, "lit", f"{python[0]} has psutil")
    else:
        text = f"{python[0]} has no psutil: gpushard needs none, but plain lit's --timeout does"
        yield Finding(Level.WARNING, "lit", text, f"{python[0]} -m pip install psutil")


def check_suites(session: Session) -> Iterator[Finding]:
    manifest = session.manifest
    names = ", ".join(suite.name for suite in manifest.suites)
    yield Finding(Level.OK, "suite", f"{counted(len(manifest.tests), 'test')} in {names}")
    for warning in session.warnings:
        yield from_message(Level.WARNING, "suite", warning, "correct it in the suite")
    for suite in manifest.suites:
        for pattern, replacement in suite.substitutions:
            if _SETS_A_MASK.search(replacement):
                text = f"{pattern} of '{suite.name}' sets a GPU mask, which undoes the pin"
                yield Finding(Level.WARNING, "pin", text, "take the mask out of that substitution")


def check_pins(session: Session, devices: Devices, directory: Path) -> Iterator[Finding]:
    """The session's lit must be `scripts/substitute_lit.py`, whose tests write to `directory`."""
    cards = sightings.pci_addresses(devices)
    examples = {test.suite: number for number, test in enumerate(session.manifest.tests)}
    for (suite, test), pool in product(sorted(examples.items()), session.pools):
        session.submit([test], 1, only_on=pool)
        execution = session.next_result()
        assert execution is not None
        if execution.is_lost:
            raise GpuTrouble("its worker died")
        found = {seen.index: seen for seen in sightings.collect(directory)}
        where = f"a test of '{session.manifest.suites[suite].name}' on {gpu_name(pool)}"
        if (seen := found.get(pool.gpu)) is None:
            words = " ".join(execution.result.output.split())[-300:] or execution.result.code
            fix = "run one of its tests with plain lit, and mend what stops it"
            yield Finding(Level.BAD_INPUT, "pin", f"{where} starts no command: {words}", fix)
        else:
            yield _judge(seen, where, devices.environment(pool.gpu), cards[pool.gpu])


def _judge(
    seen: sightings.Sighting, where: str, pin: Mapping[str, str | None], cards: Sequence[str]
) -> Finding:
    if wrong := sightings.wrong_variable(seen, pin):
        return Finding(Level.BAD_INPUT, "pin", f"{where} loses its pin: {wrong}", _STOP_SETTING_IT)
    masks = " ".join(f"{k}={v}" for k, v in seen.variables.items() if k != "GPUSHARD_GPU")
    if seen.library is None:
        return Finding(Level.OK, "pin", f"{where} has {masks} (no runtime library to ask)")
    if wrong := sightings.wrong_cards(seen, cards):
        fix = "try --pin rocr; if `gpushard hardware-check` fails too, report its record"
        return Finding(Level.BAD_NODE, "pin", f"{where} has {masks}, but {wrong}", fix)
    return Finding(Level.OK, "pin", f"{where} has {masks}, and used {', '.join(seen.addresses)}")
