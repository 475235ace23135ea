"""`gpushard triage`: explains a console log."""

import sys

import click

from gpushard.model.errors import InputError
from gpushard.tools.triage import read_log
from gpushard.tools.triage.render import as_json, as_text


@click.command("triage")
@click.argument("log", metavar="LOG")
@click.option("--json", "want_json", is_flag=True, help="Print the answer as JSON.")
def command(log: str, want_json: bool) -> int:
    """Explain a console log of lit, pytest or gpushard.

    Says what happened, what is cause and what is fallout, how far the run got and what to do next.
    LOG is a file, plain or gzipped, or - for standard input. Exits 0 if it could read the log.
    """
    try:
        with click.open_file(log, "rb") as stream:
            evidence = read_log(stream)
    except OSError as error:
        raise InputError(
            f"cannot read the log {log}: {error.strerror}; give a console log, or - to pipe one in"
        ) from None
    answer = as_json(evidence) if want_json else as_text(evidence)
    # A test's name may hold what this terminal's encoding lacks.
    click.echo(answer.encode(sys.stdout.encoding, "backslashreplace"))
    return 0
