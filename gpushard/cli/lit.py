"""`gpushard-lit`: `run` behind lit's own command line. Our options come from `GPUSHARD_OPTS`."""

import os
from collections.abc import Sequence
from typing import Any

import click

from gpushard.cli.options import OPTIONS, GpuListCommand, settings_from, split_words, with_options
from gpushard.cli.run import start
from gpushard.model.errors import InputError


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
        raise InputError(
            f"GPUSHARD_OPTS: {error.format_message()} It takes the options of `gpushard run`."
        ) from None
    return parser.make_context(f"gpushard {parser.name}", [*words, *more]).params


@click.command(cls=GpuListCommand, add_help_option=False)
@with_options(*(name for name in OPTIONS if name != "lit_args"))
def _own_options(**options: Any) -> None:
    """Only ever parsed."""


@click.command("lit", cls=Verbatim, hidden=True)
def command(words: list[str]) -> int:
    options = own_options(_own_options)
    return start(settings_from(options, lit_command_line=words), dry_run=options["dry_run"])
