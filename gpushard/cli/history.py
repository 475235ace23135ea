"""`gpushard history`: what many runs show together."""

import os
from pathlib import Path

import click

from gpushard.core.trends.survey import find_trends
from gpushard.inside_lit.writable import why_unwritable
from gpushard.model.errors import InputError
from gpushard.model.trends import Trends
from gpushard.reports.files.write import replacing
from gpushard.reports.history.document import as_json
from gpushard.reports.history.page import STYLE_SHEET_NAME, page
from gpushard.reports.history.text import as_text
from gpushard.reports.html.page import STYLE_SHEET
from gpushard.reports.wording import printable_line
from gpushard.store.retention import retention
from gpushard.store.run_record import RecordError, add_runs, is_record
from gpushard.tools.history import given_runs, recorded_runs

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("history", short_help="Name rare hangers, flaky and slower tests, and shaky cards.")
@click.argument("places", metavar="[RUN]...", nargs=-1, type=Path)
@click.option("--json", "want_json", is_flag=True, help="Print the answers as JSON.")
@click.option("--html", type=_FILE, help="Also write them as a page, with its style sheet beside.")
@click.option("--save", type=_FILE, help="Add the runs to this record, for a CI job to carry.")
def command(places: tuple[Path, ...], want_json: bool, html: Path | None, save: Path | None) -> int:
    """Name rare hangers, flaky, broken and slower tests, and shaky cards, from many runs.

    With no RUN it reads the runs on record in the state directory. A RUN is a run directory, a
    zip, a folder with any of those below it, or a record that --save wrote. One that is damaged is
    named and left out. Exits 0 if it could read any.
    """
    _refuse_bad_outputs(html, save)
    left_out: list[str] = []
    for place in places:
        if not os.path.exists(place) and not any(map(os.path.isfile, place.parents)):
            raise InputError(f"there is no {place}; name run directories, or zips of them")
    runs = list(given_runs(places, left_out.append)) if places else recorded_runs(_warn)
    if left_out and not runs:
        more = f" ({len(left_out) - 1} more cannot be read either)" * (len(left_out) > 1)
        raise InputError(printable_line(left_out[0]) + more)
    for why in left_out:
        _warn(f"left out: {why}")
    trends = find_trends(runs)
    if save is not None:
        try:
            add_runs(save, [run for run in trends.runs if run.record], retention(_warn))
        except RecordError as error:
            raise InputError(f"{error}; give --save another file") from None
    if html is not None:
        _write_page(html, trends, left_out)
    click.echo(as_json(trends, left_out) if want_json else as_text(trends))
    return 0


def _refuse_bad_outputs(html: Path | None, save: Path | None) -> None:
    """Before the runs are read, and before one output is written without the other."""
    style = html and html.parent / STYLE_SHEET_NAME
    for option, path in (("--html", html), ("--html", style), ("--save", save)):
        if path and (why := why_unwritable(str(path), makes_directories=True)):
            raise InputError(f"cannot write {path}: {why}; give {option} another file")
    if html and (is_record(html) or (save and html.resolve() == save.resolve())):
        raise InputError(f"the page would replace the record {html}; give --html another file")


def _write_page(path: Path, trends: Trends, left_out: list[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.parent / STYLE_SHEET_NAME) as file:
            file.write(STYLE_SHEET.read_text(encoding="utf-8"))
        with replacing(path) as file:
            file.write(page(trends, left_out))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give --html another") from None


def _warn(message: str) -> None:
    click.echo(f"[gpushard] warning: {printable_line(message)}", err=True)
