"""`gpushard repro`: runs a past run's failures and suspects again, here."""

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
from gpushard.model.records import RunStarted
from gpushard.model.settings import LitCommand, Settings
from gpushard.store.archive import read_run
from gpushard.tools.repro.cases import in_doubt
from gpushard.tools.repro.own_run import command_again, is_own
from gpushard.tools.repro.replica import (
    Places,
    local_build_dir,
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

    RUN_DIR is a run directory, or a zip of one. Its command is used again only if you gave it
    yourself, in this directory. A TEST is a name as lit prints it, or a file's path.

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
    options["pin"] = record.settings.gpus.pin.value
    if options["gpus"] is None and record.settings.gpus.indices == ():
        options["gpus"] = ()
    if not (options["build_dir"] or options["test_path"]) and is_own(record):
        settings, withheld = _as_it_was(record, options), list[str]()
    else:
        settings, withheld = _moved_here(record, log.reader.path.parent, options)
    wish = Wish(tests, options["repeat"], options["beside"], withheld)
    cores = max(record.shard_cores, 1)
    return in_session(settings, lambda session: rerun(session, log, wish), shard_cores=cores)


def _as_it_was(record: RunStarted, options: dict[str, Any]) -> Settings:
    lit = command_again(record)
    words = [*lit.arguments, *split_words(options[f"{lit.name}_args"], f"--{lit.name}-args")]
    if not record.settings.launchers:  # Or these were for another machine.
        options["arch"] = record.settings.gpus.arch if options["gpus"] is None else None
        options["probe_command"] = options["probe_command"] or record.settings.probe_command
    if lit.is_pytest:
        return _for_pytest(options, find_pytest(options["pytest"] or lit.program, words))
    options["lit"] = options["lit"] or lit.script
    return settings_from(options, lit.test_paths, lit_command_line=words)


def _moved_here(
    record: RunStarted, run_dir: Path, options: dict[str, Any]
) -> tuple[Settings, list[str]]:
    """With the arguments that are withheld."""
    build = options["build_dir"] or local_build_dir(record, run_dir)
    places = Places(Path(build).absolute(), Path.cwd(), run_dir)
    if places.build.resolve().is_relative_to(places.run_dir.resolve()):
        raise InputError(
            f"the build tree {places.build} would be within the run directory, whose files are "
            "never executed; name your own with --build-dir"
        )
    is_pytest = record.settings.lit.is_pytest
    arguments = sift_pytest_arguments(record) if is_pytest else sift_arguments(record, places)
    paths = options["test_path"] or local_test_paths(arguments.paths, record, places)
    if is_pytest:
        words = [*arguments.kept, *split_words(options["pytest_args"], "--pytest-args"), *paths]
        return _for_pytest(options, find_pytest(options["pytest"], words)), arguments.withheld
    words = [*arguments.kept, *split_words(options["lit_args"], "--lit-args")]
    options["build_dir"] = build
    return settings_from(options, paths, lit_command_line=words), arguments.withheld


def _for_pytest(options: dict[str, Any], pytest: LitCommand) -> Settings:
    return settings_from(options | {"build_dir": None, "gpu_tool": ()}, pytest=pytest)
