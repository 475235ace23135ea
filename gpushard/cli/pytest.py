"""`gpushard pytest`: the user's pytest, case by case, with our options among its own."""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import click

from gpushard.cli.lit import ONLY_FOR_LIT, Verbatim, own_options
from gpushard.cli.options import (
    OPTIONS,
    GpuListCommand,
    option_names,
    settings_from,
    split_command,
    with_options,
)
from gpushard.cli.run import start
from gpushard.model.errors import PYTEST_USAGE_ERROR, InputError
from gpushard.model.settings import LitCommand
from gpushard.processes.lit_process import pytest_options

_OF_LIT = ("build_dir", "lit", "lit_args", "gpu_tool")

pytest_option = click.option(
    "--pytest",
    metavar="CMD",
    help="Starts pytest, such as `python -m pytest`.  [default: the pytest on PATH]",
)


@click.command("pytest", cls=GpuListCommand, add_help_option=False, options_metavar="[ARG]...")
@pytest_option
@with_options(*(name for name in OPTIONS if name not in _OF_LIT))
def _ours(**options: Any) -> None:
    """Run pytest's cases across every GPU, with 2 workers on each by default.

    Takes pytest's arguments, and these options anywhere among them. A name that pytest has too
    stays pytest's; GPUSHARD_OPTS then takes ours. Exits as pytest would, or with 75 if the node
    cannot run the cases.
    """


@click.command("pytest", cls=Verbatim, short_help="Run pytest's cases across every GPU.")
def command(words: list[str]) -> int:
    ours, theirs = _split(words, ())
    stated = [word for option in ours if option[0].startswith("--pytest") for word in option]
    if {"-h", "--help"} & {*theirs}:
        click.echo(_ours.get_help(click.Context(_ours, info_name="gpushard pytest")))
        click.echo("\nFor pytest's own arguments, see `pytest --help`.")
        return 0
    pytest = find_pytest(own_options(_ours, stated)["pytest"], theirs)
    if {"-V", "--version"} & {*theirs}:  # pytest may answer before it loads any plugin.
        command = [*pytest.interpreter, *pytest.argv]
        os.execv(command[0], command)
    if len(words) > len(theirs) + len(stated):
        ours, theirs = _split(words, pytest_options(pytest))
    options = own_options(_ours, [word for option in ours for word in option])
    pytest = find_pytest(options["pytest"], theirs)
    status = start(settings_from(options, pytest=pytest), dry_run=options["dry_run"])
    for hint in _hints(pytest) if status == PYTEST_USAGE_ERROR else ():
        click.echo(f"[gpushard] note: {hint}", err=True)
    return status


def _hints(pytest: LitCommand) -> Iterator[str]:
    """For the options that pytest has refused, and that may have been meant for us."""
    from difflib import get_close_matches

    names = {word.partition("=")[0] for word in pytest.arguments if word.startswith("--")}
    for name in sorted(names.difference(pytest_options(pytest) if names else ())):
        if name[2:].replace("-", "_") in _OF_LIT:
            yield f"{name} {ONLY_FOR_LIT}"
        elif close := get_close_matches(name, option_names(_ours), 1, 0.8):
            yield f"for {name}, did you mean gpushard's {close[0]}?"


def find_pytest(stated: str | None, arguments: Sequence[str]) -> LitCommand:
    words = ["pytest"] if stated is None else split_command(stated, "--pytest")
    program = shutil.which(words[0]) if words else None
    if program is None and stated is not None:
        raise InputError(f"there is no program {stated!r}; correct --pytest")
    if program is None:
        raise InputError("there is no pytest on PATH; activate its environment, or give --pytest")
    *before, last = os.path.abspath(program), *words[1:]
    return LitCommand(tuple(before), last, tuple(arguments), is_pytest=True)


def _split(words: Sequence[str], taken: Collection[str]) -> tuple[list[list[str]], list[str]]:
    """Each of our options with its values, and the rest. `taken` are the names that pytest has."""
    flags = {
        name: option.is_flag
        for option in _ours.params
        if isinstance(option, click.Option)
        for name in (*option.opts, *option.secondary_opts)
        if name not in taken
    }
    ours: list[list[str]] = []
    theirs: list[str] = []
    rest = iter(words)
    in_gpu_list = False
    for word in rest:
        name, equals, _ = word.partition("=")
        if in_gpu_list and word.replace(",", "").isdecimal():
            ours[-1].append(word)
            continue
        in_gpu_list = name == "--gpus" and name in flags
        if name in flags:
            ours.append([word, *(() if flags[name] or equals else _next(rest))])
        else:
            theirs += [word, *rest] if word == "--" else [word]
    return ours, theirs


def _next(words: Iterator[str]) -> list[str]:
    return list(islice(words, 1))
