"""`gpushard-lit`: `run` behind lit's own command line. Our options come from `GPUSHARD_OPTS`."""

import os
from collections.abc import Sequence
from typing import Any

import click

from gpushard.cli.options import (
    OPTIONS,
    GpuListCommand,
    option_names,
    settings_from,
    split_words,
    with_options,
)
from gpushard.cli.run import command as run
from gpushard.cli.run import start
from gpushard.model.errors import InputError

ONLY_FOR_LIT = "is only for lit suites; leave it out"


class Verbatim(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["words"] = args
        return []


def own_options(parser: click.Command, more: Sequence[str] = ()) -> dict[str, Any]:
    """Those in `GPUSHARD_OPTS`, and then `more`."""
    words = split_words(os.environ.get("GPUSHARD_OPTS", ""), "GPUSHARD_OPTS")
    try:
        parser.make_context("GPUSHARD_OPTS", list(words))
    except click.UsageError as error:
        raise InputError(f"GPUSHARD_OPTS: {_explain(error, parser)}") from None
    return parser.make_context(f"gpushard {parser.name}", [*words, *more]).params


def _explain(error: click.UsageError, parser: click.Command) -> str:
    name = error.option_name if isinstance(error, click.NoSuchOption) else None
    if name not in option_names(run):
        return f"{error.format_message()} It takes the options of `gpushard run`."
    if parser is _own_options:
        return f"{name} does not apply here; put lit's arguments on the command line"
    return f"{name} {ONLY_FOR_LIT}"


@click.command(cls=GpuListCommand, add_help_option=False)
@with_options(*(name for name in OPTIONS if name != "lit_args"))
def _own_options(**options: Any) -> None:
    """Only ever parsed."""


@click.command("lit", cls=Verbatim, hidden=True)
def command(words: list[str]) -> int:
    options = own_options(_own_options)
    status = start(settings_from(options, lit_command_line=words), dry_run=options["dry_run"])
    if status == InputError.exit_code:
        for name in option_names(_own_options) & {word.partition("=")[0] for word in words}:
            click.echo(f"[gpushard] note: {name} is gpushard's; put it in GPUSHARD_OPTS", err=True)
    return status
