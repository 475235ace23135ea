"""The manual is short, its links lead somewhere, and its examples work."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import click
import pytest

from gpushard.cli import main
from gpushard.cli.lit import _own_options
from gpushard.cli.pytest import _ours, _split
from gpushard.simulator.build_tree import write_build_tree
from gpushard.simulator.pytest_suite import write_pytest_suite

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
MOST_WORDS = 17_000

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# These need other machines, a real card, or minutes. Each has tests of its own.
_ONLY_PARSED = re.compile(r"--launcher|--slurm|gpushard (hardware-check|tune|demo)")
# What pytest's own options the examples use. Any other must be ours.
_OF_PYTEST = re.compile(r"[^-].*|-k")


def blocks(page, language):
    return [text for name, text in _FENCE.findall(page.read_text()) if name == language]


def prose(page):
    return _FENCE.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)]+)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shell_lines(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines]


def examples(page):
    """Each command line of ours, also one that is quoted within another, as words."""
    for words in filter(None, shell_lines(page)):
        quoted = [shlex.split(word) for word in words if word.startswith("gpushard ")]
        yield from (line for line in (words, *quoted) if line[0] in ("gpushard", "gpushard-lit"))


def pages_as_listed():
    table = prose(README).partition("\n## Manual\n")[2]
    return [ROOT / target for target in re.findall(r"\]\(([^)#]+)", table)]


def parse(command, words):
    context = command.make_context(command.name, list(words))
    if isinstance(command, click.Group):
        name, *rest = words
        subcommand = command.get_command(context, name)
        assert subcommand, f"there is no command {name}"
        parse(subcommand, rest)


def test_it_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= MOST_WORDS


def test_the_readme_lists_every_page():
    assert {README, *pages_as_listed()} == {*PAGES}


def test_every_link_leads_to_a_file_and_heading_of_the_repository():
    for page in PAGES:
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = (page.parent / path if path else page).resolve()
            assert target.is_relative_to(ROOT.resolve()) and target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link)


def test_every_command_line_parses():
    for page in PAGES:
        for words in examples(page):
            if words[:2] == ["gpushard", "pytest"]:
                ours, theirs = _split(words[2:], ())
                parse(_ours, [word for option in ours for word in option])
                assert all(map(_OF_PYTEST.fullmatch, theirs)), words
            elif words[0] == "gpushard":
                parse(main.gpushard, words[1:])
        for word in (word for words in shell_lines(page) for word in words):
            if word.startswith("GPUSHARD_OPTS="):
                parse(_own_options, shlex.split(word.partition("=")[2]))


def test_an_unknown_option_would_not_parse():
    with pytest.raises(click.NoSuchOption):
        parse(main.gpushard, ["quarantine", "add", "1", "--excuse", "none"])


@pytest.mark.parametrize(
    "names",  # Each example takes most of a second.
    [
        pytest.param({"run", "run-directory", "incidents", "triage"}, id="some"),
        pytest.param({page.stem for page in PAGES}, id="all", marks=pytest.mark.slow),
    ],
)
def test_the_examples_run_in_the_order_of_the_readme(make_node, gpushard, tmp_path, names):
    node = make_node(2)
    write_build_tree(tmp_path / "build", node, tests=2, mean_s=0)
    write_pytest_suite(tmp_path, node, tests=3, mean_s=0)
    past_run = tmp_path / "build/gpushard-runs/2026-08-12T12-54-03Z"
    lines = [words for page in pages_as_listed() if page.stem in names for words in examples(page)]
    for program, *words in (line for line in lines if not _ONLY_PARSED.search(shlex.join(line))):
        run = gpushard(*words, node=node, program=Path(sys.executable).with_name(program))
        assert run.status == 0, run
        if not past_run.exists():  # Later pages look back on the first run.
            shutil.copytree(past_run.with_name("latest"), past_run)
            shutil.make_archive(tmp_path / "archive", "zip", past_run)
            (tmp_path / "console.log").write_text(run.stdout)


def test_the_example_of_the_simulator_survives_its_hang(gpushard):
    [example] = blocks(ROOT / "docs/simulator.md", "python")
    run = gpushard("-c", example, program=sys.executable)
    assert run.status == 0 and run.stdout.endswith("resets: 1\n"), run
