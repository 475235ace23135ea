"""`gpushard demo`: shows a run and its recovery from a hang, with no GPU."""

import os
import time
from pathlib import Path

import click

from gpushard.simulator.demo import GPUS, HANGING_GPU, TESTS, run_demo
from gpushard.store.run_dir import RUNS_DIRECTORY


@click.command("demo", short_help="Run a suite on simulated GPUs, with a hang.")
@click.option("--pytest", "with_pytest", is_flag=True, help="A pytest suite, and not a lit one.")
def command(with_pytest: bool) -> int:
    """Run a generated suite on simulated GPUs, one of which hangs."""
    started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    run_dir = Path(RUNS_DIRECTORY, f"demo-{started}-{os.getpid()}")
    without_us = "xdist would fail them all" if with_pytest else "That would end plain lit"
    click.echo(
        f"[gpushard] demo: {TESTS} generated tests on {GPUS} simulated GPUs. No real GPU is used.\n"
        f"[gpushard] demo: GPU {HANGING_GPU} will hang once, and its reset will abort every "
        f"running test. {without_us}."
    )
    status = run_demo(run_dir, with_pytest=with_pytest)
    if status == 0:
        click.echo(
            "[gpushard] demo: the generated tests are gone, so the line that runs the suspects "
            "again is only an example.\n"
            f"[gpushard] demo: the GPUs were simulated. The reports are in {run_dir}"
        )
    return status
