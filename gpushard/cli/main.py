"""The `gpushard` command, and the one place where errors become exit codes."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from gpushard import __version__
from gpushard.model.errors import GpushardError, InfrastructureError

_OBJECTS_A_COLLECTION = 50_000
"""Nearly all that gpushard makes is kept, so Python's usual 700 only costs time."""

# Each is `gpushard.cli.NAME.command`, imported on use: start-up time counts.
_COMMANDS = (
    "run",
    "pytest",
    "gpus",
    "demo",
    "doctor",
    "quarantine",
    "repro",
    "triage",
    "history",
    "report",
    "tune",
    "merge",
    "hardware-check",
    "agent",
    "lit",
)
_ALSO_OF_LIT = ("--max-time",)
_LITS_JOBS = ("-j", "--threads", "--workers")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None


def _load(name: str) -> click.Command:
    command: click.Command = importlib.import_module(
        f"gpushard.cli.{name.replace('-', '_')}"
    ).command
    return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpushard")
def gpushard() -> None:
    """Run a lit or pytest suite across every GPU of a machine, and survive GPU hangs."""


def _invoke(command: click.Command, arguments: Sequence[str], name: str) -> NoReturn:
    """Runs a command and exits with the status that it returns, or with its error's."""
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A CI job's locale may be ASCII.
    try:
        status = command.main(list(arguments), prog_name=name, standalone_mode=False)
    except click.NoSuchOption as error:
        _explain_option(error)
        status = 2
    except click.ClickException as error:
        error.show()
        status = 2
    except click.Abort:
        status = 130
    except InfrastructureError as error:
        click.echo(f"[gpushard] infrastructure: {error}")
        status = error.exit_code
    except GpushardError as error:
        click.echo(f"[gpushard] error: {error}", err=True)
        status = error.exit_code
    except OSError as error:
        status = _explain(error)
    gc.freeze()  # Or Python would walk every object of the run once more, on its way out.
    sys.exit(status or 0)


def _explain_option(error: click.NoSuchOption) -> None:
    from gpushard.cli.options import option_names

    name, context = error.option_name, error.ctx
    owners = [other for other in _COMMANDS if name in option_names(_load(other))]
    taken = option_names(context.command) if context else set()
    passes_on = "--lit-args" in taken
    if owners and not (passes_on and name in _ALSO_OF_LIT):
        message = f"{name} is an option of `gpushard {owners[0]}`, and not of this command"
        click.UsageError(f"{message}; leave it out.", context).show()
        return
    error.show()
    if name in _LITS_JOBS and "--total-jobs" in taken:
        click.echo("Set the jobs with --jobs-per-gpu or --total-jobs.", err=True)
    elif passes_on:
        click.echo(f"If it is lit's, pass it as --lit-args='{name} ...'.", err=True)


def _explain(error: OSError) -> int:
    """What no command foresaw must still not exit 1, which means that a test failed."""
    try:
        os.getcwd()
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        way_out = "check it" if error.filename else "check the disk, and where the output goes"
    except OSError:
        cause, way_out = "the working directory no longer exists", "cd to one that does"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would fail on it again as it exits.
    click.echo(f"[gpushard] error: {cause}; {way_out}", err=True)
    return 2


def main() -> NoReturn:
    _invoke(gpushard, sys.argv[1:], "gpushard")


def run_as_script(command: str) -> NoReturn:
    """The entry of the scripts in `bin/`. Users keep copies of those, so this name must stay."""
    _invoke(_load(command), sys.argv[1:], os.path.basename(sys.argv[0]))
