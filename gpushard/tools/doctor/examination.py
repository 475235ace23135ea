"""Takes the doctor's checks in order, and goes on past a problem wherever it can."""

import os
import shlex
import tempfile
from pathlib import Path

from msgspec.structs import replace

from gpushard.devices.discovery import find_devices, survey
from gpushard.model.errors import GpushardError, InputError
from gpushard.model.gpus import GpuKey
from gpushard.model.settings import Settings
from gpushard.processes.clock import clock
from gpushard.store.cards import load_cards
from gpushard.tools import sightings
from gpushard.tools.checkup import probe_gpus
from gpushard.tools.doctor import inputs, machine, suite
from gpushard.tools.doctor.findings import Chart, Finding, Level, from_message
from gpushard.tools.session import GpuTrouble, OutOfTime, Session, has_passed, in_session

_SHELL_SCRIPT = "look.sh"


def examine(settings: Settings, *, build_error: InputError | None, patience: float) -> int:
    """With a `build_error`, the lit and the tests in `settings` mean nothing.

    `patience` is how many seconds a GPU may take to answer.
    """
    chart = Chart()
    chart.add(*inputs.check_launchers(settings))

    def work(session: Session) -> int:
        healthy = _check_node(session, chart, patience)
        if build_error is not None:
            chart.add(_failure("build", build_error))
        else:
            chart.add(*suite.check_lit(session, settings))
        if healthy and not chart.at(Level.BAD_INPUT):
            _check_suite(session, chart, healthy, Path(scratch), patience)
        elif not (chart.at(Level.BAD_INPUT) or chart.at(Level.BAD_NODE)):
            text, fix = "not checked, since every GPU is full", "free one, and ask again"
            chart.add(Finding(Level.WARNING, "suite", text, fix))
        return chart.conclude()

    with tempfile.TemporaryDirectory(prefix="gpushard-doctor-") as scratch:
        lit = settings.lit
        substitute = replace(
            lit,
            script=str(sightings.SCRIPTS / "substitute_lit.py"),
            arguments=(os.path.join(scratch, _SHELL_SCRIPT), lit.script, *lit.arguments),
        )
        try:
            return in_session(replace(settings, lit=substitute), work)
        except GpushardError as error:
            chart.add(_failure("devices", error))
            if build_error is not None:
                chart.add(_failure("build", build_error))
            return chart.conclude()


def _check_node(session: Session, chart: Chart, patience: float) -> list[GpuKey]:
    """Returns the pools that are fit to load a config."""
    inventory = survey(os.environ)[1] if session.ready.gpus else None
    if inventory and inventory.gpus:
        chart.add(*machine.check_devices(session, inventory), machine.check_processes(inventory))
    else:
        chart.add(*(from_message(Level.WARNING, "devices", note) for note in session.ready.notes))
    chart.add(*machine.check_capacity(session.settings, session.ready))
    if inventory is None:
        return session.pools
    checkup = probe_gpus(session, patience)
    chart.add(*machine.check_probes(checkup))
    return [gpu for gpu, answer in checkup.answers.items() if has_passed(answer)]


def _check_suite(
    session: Session, chart: Chart, pools: list[GpuKey], scratch: Path, patience: float
) -> None:
    # The first load may take as long as in a run: the core allows it the stall timeout.
    policy = session.settings.policy
    longest = max(policy.stall_timeout, policy.recovery_timeout)
    try:
        session.load(pools, replace(policy, stall_timeout=longest, recovery_timeout=patience))
        chart.add(*suite.check_suites(session))
        chart.add(*inputs.check_files(session))
        if not session.ready.gpus:
            return
        devices = find_devices(
            session.settings.gpus, os.environ, load_cards(lambda _: None).kept_out
        )
        look = sightings.look_command(devices, pools[0].gpu, scratch)
        (scratch / _SHELL_SCRIPT).write_text(f'exec {shlex.join(look)} "$@"\n')
        session.deadline = clock.now() + policy.recovery_timeout * len(session.manifest.suites)
        for finding in suite.check_pins(session, devices, scratch):
            chart.add(finding)
    except GpushardError as error:
        chart.add(_failure("suite", error))
    except (GpuTrouble, OutOfTime) as trouble:
        text = f"while a test used its GPU: {str(trouble) or 'no answer in time'}"
        chart.add(Finding(Level.BAD_NODE, "pin", text, "see `dmesg`, then reset the GPU or reboot"))


def _failure(topic: str, error: GpushardError) -> Finding:
    level = Level.BAD_INPUT if isinstance(error, InputError) else Level.BAD_NODE
    return from_message(level, topic, str(error), "see `gpushard gpus`")
