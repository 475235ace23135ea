"""`gpushard run`, which is also `run_e2e_multigpu.py`."""

import os
import sys
from typing import Any

import click

from gpushard.cli.options import OPTIONS, GpuListCommand, settings_from, with_options
from gpushard.model.errors import InputError, NothingFailed
from gpushard.model.settings import Settings
from gpushard.model.variables import RECORDED_VARIABLES
from gpushard.reports.terminal.console import Console


@click.command("run", cls=GpuListCommand, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("test_paths", nargs=-1, metavar="[TEST_PATH]...")
@with_options(*OPTIONS)
def command(test_paths: tuple[str, ...], **options: Any) -> int:
    """Run a lit suite across every GPU.

    TEST_PATH defaults to mlir/test in the build tree.

    \b
    Exit status:
      0    every selected test has a result, and none failed
      1    a test failed
      2    bad command line, lit config or input
      75   the node cannot run the tests: try another, with --resume
      124  lit's --max-time ran out;  129, 130, 143  SIGHUP, SIGINT, SIGTERM
    """
    if os.environ.get("GPUSHARD_OPTS", "").strip():
        note = "this command does not read GPUSHARD_OPTS; give it those options directly"
        click.echo(f"[gpushard] note: {note}", err=True)
    return start(settings_from(options, test_paths), dry_run=options["dry_run"])


def start(settings: Settings, *, dry_run: bool) -> int:
    _refuse_what_cannot_be_recorded(settings)
    try:
        return _start(settings, dry_run=dry_run)
    except NothingFailed as news:
        Console().say(str(news))
        return 0


def _start(settings: Settings, *, dry_run: bool) -> int:
    if dry_run:
        from gpushard.supervisor.dry_run import describe_run

        return describe_run(settings)
    from gpushard.reports.terminal.listing import console_for
    from gpushard.supervisor.launch import supervise

    return supervise(settings, console_for(settings.lit))


def _refuse_what_cannot_be_recorded(settings: Settings) -> None:
    """The journal is JSON, which has no way to hold such a word."""
    variables = (os.getenv(name, "") for name in (*RECORDED_VARIABLES, "GPUSHARD_OPTS", "TMPDIR"))
    lit = settings.lit
    for word in (*lit.interpreter, *lit.argv, *sys.argv[1:], settings.cwd, *variables):
        try:
            word.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(word).decode(errors="backslashreplace")
            raise InputError(f"{shown} is not UTF-8; rename or retype it") from None
