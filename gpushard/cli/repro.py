"""`gpushard repro`: runs a past run's failures and suspects again, here."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from gpushard.cli.options import (
    GpuListCommand,
    gpu_indices,
    settings_from,
    split_words,
    with_options,
)
from gpushard.cli.pytest import find_pytest, pytest_option
from gpushard.model.errors import InputError
from gpushard.store.archive import read_run
from gpushard.tools.repro.cases import in_doubt
from gpushard.tools.repro.replica import (
    Places,
    local_test_paths,
    sift_arguments,
    sift_pytest_arguments,
)
from gpushard.tools.repro.rerun import Wish, rerun
from gpushard.tools.session import in_session


@click.command(
    "repro", cls=GpuListCommand, short_help="Run a past run's failures and suspects again."
)
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.argument("tests", nargs=-1, metavar="[TEST]...")
@click.option(
    "--repeat",
    type=click.IntRange(min=0),
    default=1,
    metavar="N",
    help="Run up to N rounds, until a test fails or faults. 0 sets no limit.",
)
@click.option("--beside", is_flag=True, help="Run each test with those that shared its GPU.")
@click.option(
    "--test-path",
    multiple=True,
    metavar="PATH",
    help="Where the tests are here. Repeatable.  [default: the run's, within your build tree]",
)
@click.option("--lit-args", default="", metavar="ARGS", help="Added to the run's lit arguments.")
@pytest_option
@click.option(
    "--pytest-args", default="", metavar="ARGS", help="Added to the run's pytest arguments."
)
@click.option(
    "--gpus",
    metavar="N",
    callback=gpu_indices,
    help="The GPU to use.  [default: the card that faulted if it is here, else the idlest]",
)
@with_options("build_dir", "lit", "gpu_tool", "probe_command", "stall_timeout", "recovery_timeout")
def command(run_dir: Path, tests: tuple[str, ...], **options: Any) -> int:
    """Run a past run's failures and suspects again, or the named tests, on one GPU.

    RUN_DIR is a run directory, or a zip of one. No command that is stored in it is executed.

    \b
    Exit status:
      0    everything passed
      1    a test failed, or there was an incident
      2    bad input, or a test is absent or unsupported here
      75   no GPU is usable here
    """
    log = read_run(run_dir)
    if not tests and not in_doubt(log):
        click.echo("[gpushard] that run has no failure and no suspect; name the tests to run")
        return 0
    record = log.planned_start.record
    options["build_dir"] = options["build_dir"] or ("build" if os.path.isdir("build") else ".")
    places = Places(Path(options["build_dir"]).absolute(), Path.cwd(), log.reader.path.parent)
    if places.build.resolve().is_relative_to(places.run_dir.resolve()):
        raise InputError(
            f"the build tree {places.build} would be within the run directory, whose files are "
            "never executed; name your own with --build-dir"
        )
    is_pytest = record.settings.lit.is_pytest
    arguments = sift_pytest_arguments(record) if is_pytest else sift_arguments(record, places)
    options["lit_args"] = f"{shlex.join(arguments.kept)} {options['lit_args']}"
    options["pin"] = record.settings.gpus.pin.value
    if options["gpus"] is None and record.settings.gpus.indices == ():
        options["gpus"] = ()
    paths = options["test_path"] or local_test_paths(arguments.paths, record, places)
    if is_pytest:
        words = [*arguments.kept, *split_words(options["pytest_args"], "--pytest-args"), *paths]
        del options["build_dir"], options["gpu_tool"]
        settings = settings_from(options, pytest=find_pytest(options["pytest"], words))
    else:
        settings = settings_from(options, paths)
    wish = Wish(tests, options["repeat"], options["beside"], arguments.withheld)
    cores = max(record.shard_cores, 1)
    return in_session(settings, lambda session: rerun(session, log, wish), shard_cores=cores)
