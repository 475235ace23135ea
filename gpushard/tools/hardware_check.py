"""`gpushard hardware-check`: tries gpushard on a real card, and prints a record for a bug report.

Every step only fills device memory and reads it back, so none provokes a hang.
"""

import os
import platform
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gpushard import __version__
from gpushard.devices.discovery import find_devices, survey
from gpushard.devices.interface import Devices
from gpushard.model.errors import InfrastructureError
from gpushard.model.events import ProbeOutcome
from gpushard.model.settings import Settings
from gpushard.reports.terminal.console import Console
from gpushard.reports.wording import counted, gpu_name, printable_line, printable_text
from gpushard.store.cards import load_cards
from gpushard.tools import sightings
from gpushard.tools.checkup import probe_gpus
from gpushard.tools.session import Session, in_session, probe_words

_JOBS_PER_GPU = 2
_TESTS_PER_GPU = 6
_RUN_SECONDS = 600.0
_CONFIG = """\
import lit.formats

config.name = "hardware-check"
config.suffixes = [".test"]
config.test_format = lit.formats.ShTest()
"""

Step = tuple[bool, str, str]
"""Whether it went well, its name, and what was seen."""


class _Summary(msgspec.Struct):
    counts: dict[str, int]
    incidents: list[object]


def check_hardware(settings: Settings) -> int:
    console = Console()

    def line(topic: str, text: str) -> None:
        console.relay(f"{topic:18} {printable_line(text)}\n", masked=False)

    def work(session: Session) -> int:
        failures = []
        for is_good, topic, text in _steps(session):
            line(f"{'ok' if is_good else 'FAILED':6} {topic}", text)
            failures += [] if is_good else [f"{topic}: {text}"]
        if failures:
            raise InfrastructureError(printable_line(f"the hardware check failed at {failures[0]}"))
        console.say(f"the hardware check passed on {counted(len(session.ready.gpus), 'GPU')}")
        return 0

    system = f"Linux {platform.release()} {platform.machine()}"
    line(f"gpushard {__version__}", f"Python {platform.python_version()}, {system}")
    if root := os.environ.get("GPUSHARD_SYSROOT"):
        line("system root", f"{root} (GPUSHARD_SYSROOT), so this may not be real hardware")
    return in_session(settings, work)


def _steps(session: Session) -> Iterator[Step]:
    if not session.ready.gpus:
        notes = [note for note in session.ready.notes if "no GPU found" not in note]
        hint = "check the driver; a container needs the GPU's device files"
        yield False, "discovery", "; ".join(["no GPU found", *(notes or [hint])])
        return
    selected = {gpu.index for gpu in session.ready.gpus}
    yield True, "discovery", session.ready.runtime_version or "ROCm of unknown version"
    for gpu in survey(os.environ)[1].gpus:
        memory = f"{gpu.memory_bytes / (1 << 30):.0f} GiB" if gpu.memory_bytes else None
        unused = None if gpu.index in selected else "not checked (see --gpus and --arch)"
        facts = filter(None, (gpu.arch, gpu.name, gpu.pci_address, memory, unused))
        yield True, "discovery", f"GPU {gpu.index}: {', '.join(facts)}"
    answers, resets = probe_gpus(session, session.settings.policy.recovery_timeout)
    for pool, answer in answers.items():
        hint = "; install the runtime, or set ROCM_PATH" * ("was found" in answer.output)
        text = f"{gpu_name(pool)}: {probe_words(answer)}{hint}"
        yield answer.outcome is ProbeOutcome.HEALTHY, "probe", text
    for evidence in resets:
        yield False, "probe", f"a GPU was reset meanwhile: {evidence}"
    if not resets and all(answer.outcome is ProbeOutcome.HEALTHY for answer in answers.values()):
        devices = find_devices(
            session.settings.gpus, os.environ, load_cards(lambda _: None).kept_out
        )
        with tempfile.TemporaryDirectory(prefix="gpushard-check-") as scratch:
            yield _run_suite(session, devices, Path(scratch))
            yield from _check_pins(session, devices, sightings.collect(Path(scratch)))


def _run_suite(session: Session, devices: Devices, scratch: Path) -> Step:
    pools, suite, run_dir = len(session.pools), scratch / "suite", scratch / "run"
    look = sightings.look_command(devices, session.pools[0].gpu, scratch, company=pools)
    suite.mkdir()
    (suite / "lit.cfg.py").write_text(_CONFIG)
    for number in range(tests := _TESTS_PER_GPU * pools):
        (suite / f"fill-{number}.test").write_text(f"RUN: {shlex.join(look).replace('%', '%%')}\n")
    command = [
        *(sys.executable, "-m", "gpushard", "run", str(suite), f"--run-dir={run_dir}"),
        f"--gpus={','.join(str(gpu.index) for gpu in session.ready.gpus)}",
        f"--pin={session.settings.gpus.pin.value}",
        f"--jobs-per-gpu={_JOBS_PER_GPU}",
        "--lit-args=-v --timeout=120 --max-failures=1",
    ]
    # The user's lit filters are not meant for this suite, nor is this suite for their history.
    environment = {name: v for name, v in os.environ.items() if not name.startswith("LIT_")}
    environment["GPUSHARD_STATE_DIR"] = str(scratch / "state")
    status, output = session.call(command, environment, _RUN_SECONDS)
    summary = _Summary({}, [])
    if (run_dir / "summary.json").exists():
        summary = msgspec.json.decode((run_dir / "summary.json").read_bytes(), type=_Summary)
    passes, incidents = summary.counts.get("PASS", 0), len(summary.incidents)
    is_good = (status, passes, incidents) == (0, tests, 0)
    if not is_good:
        session.console.relay(printable_text("".join(output.splitlines(keepends=True)[-40:])))
    ending = "ran out of time" if status is None else f"exit {status}"
    text = f"{passes} of {tests} tests passed, {counted(incidents, 'incident')}, {ending}"
    return is_good, "run", text


def _check_pins(
    session: Session, devices: Devices, found: list[sightings.Sighting]
) -> Iterator[Step]:
    cards = sightings.pci_addresses(devices)
    for pool in session.pools:
        pin, expected = devices.environment(pool.gpu), cards[pool.gpu]
        its = [seen for seen in found if seen.index == pool.gpu]
        wrongs = [
            sightings.wrong_variable(seen, pin) or sightings.wrong_cards(seen, expected)
            for seen in its
        ]
        wrong = next(filter(None, wrongs), None) if its else "no test ran there"
        proof = f"the runtime reported {', '.join(expected)} in {counted(len(its), 'test')}"
        mode = session.settings.gpus.pin.value
        yield not wrong, "pin", f"{gpu_name(pool)}, --pin {mode}: {wrong or proof}"
