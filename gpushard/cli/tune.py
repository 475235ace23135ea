"""`gpushard tune`: measures which `--jobs-per-gpu` is best for this suite on this node."""

import re
from typing import Any

import click

from gpushard.cli.options import GpuListCommand, settings_from, with_options
from gpushard.model.errors import InputError
from gpushard.reports.terminal.console import STDERR
from gpushard.tools.session import in_session
from gpushard.tools.tune.experiment import Design
from gpushard.tools.tune.report import tune

_POSITIVE = click.IntRange(min=1)


def _counts(_: object, __: object, value: str) -> list[int]:
    words = value.replace(",", " ").split()
    if not words or not all(re.fullmatch(r"[1-9][0-9]{0,3}", word) for word in words):
        raise InputError(f"--counts is {value!r}; give job counts from 1, such as 2,4,8")
    return list(map(int, words))


@click.command("tune", cls=GpuListCommand, short_help="Measure the best --jobs-per-gpu.")
@click.argument("test_paths", nargs=-1, metavar="[TEST_PATH]...")
@click.option(
    "--counts",
    default="1,2,4,8,16",
    metavar="N,N",
    callback=_counts,
    help="Jobs a GPU to try.  [default: 1,2,4,8,16]",
)
@click.option(
    "--sample",
    type=_POSITIVE,
    metavar="N",
    help="How many tests to time.  [default: 2 for each job, and at least 32]",
)
@click.option(
    "--repeats", type=_POSITIVE, default=5, metavar="N", help="Timed passes a count.  [default: 5]"
)
@click.option(
    "--max-time",
    type=click.IntRange(1, 10**6),
    default=3600,
    metavar="S",
    help="Stop then, and report what is measured.  [default: 3600]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and the table on stderr.")
@with_options("build_dir", "lit", "lit_args", "max_total_jobs", "gpus", "arch", "pin", "skip_file")
@with_options("expect_gpus", "gpu_tool", "probe_command", "stall_timeout", "recovery_timeout")
def command(test_paths: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Measure which --jobs-per-gpu is best for this suite on this node.

    Times a sample of the suite at each count, and recommends the smallest that is within noise
    of the best and had no fault. Run it on an idle node.
    """
    design = Design(options["counts"], options["sample"], options["repeats"], options["max_time"])
    settings = settings_from(options, test_paths)
    return in_session(
        settings, lambda session: tune(session, design, as_json=as_json), stream=STDERR
    )
