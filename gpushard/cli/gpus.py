"""`gpushard gpus`: lists the GPUs, which a run would use, and why it would not use the others."""

import os
from typing import Any

import click

from gpushard.cli.options import GpuListCommand, gpu_request, with_options
from gpushard.devices.discovery import survey
from gpushard.devices.notices import NoticeBoard
from gpushard.devices.occupants import find_occupants
from gpushard.devices.selection import select
from gpushard.devices.sharing import without_reserved
from gpushard.devices.telemetry import query_sensors
from gpushard.reports.terminal.gpu_table import gpus_as_json, print_gpus
from gpushard.store.cards import load_cards


@click.command("gpus", cls=GpuListCommand, short_help="List the GPUs, and which a run would use.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@with_options("gpus", "arch")
def command(as_json: bool, **options: Any) -> int:
    """List the GPUs, who is on each, which a run would use, and why not the others."""
    request = gpu_request(options)
    cards = load_cards(lambda message: click.echo(f"[gpushard] warning: {message}", err=True))
    driver, inventory = survey(os.environ)
    selection = select(inventory, request, cards.kept_out)
    readable = inventory.gpus and not inventory.problem
    sensors = query_sensors(driver.telemetry_command(inventory.gpus) if readable else None)
    notices = NoticeBoard(inventory.gpus if readable else (), os.environ).read()
    occupants = find_occupants(notices, driver.busy_processes())
    selection = without_reserved(selection, occupants)
    if as_json:
        click.echo(gpus_as_json(inventory, selection, sensors, occupants))
    else:
        print_gpus(inventory, selection, sensors, occupants, driver.runtime_version)
    return 0
