"""What of a recorded command line and environment may be used on this machine.

A journal is data from elsewhere. So this takes only what is on a list and cannot name a program
to run or a file to write, and it says what it withheld, for the user to give if they trust it.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpushard.model.errors import InputError
from gpushard.model.records import RunStarted
from gpushard.model.variables import RECORDED_VARIABLES
from gpushard.reports.lit import lit_arguments
from gpushard.reports.pytest_arguments import options_of
from gpushard.reports.wording import printable_line

# lit's long options. One that ends in `=` takes a value.
_KEPT = """param= timeout= max-retries-per-test= xfail= xfail-not= exclude-xfail unsupported=
    unsupported-not= gtest-sharding no-gtest-sharding no-execute vg vg-leak verbose
    echo-all-commands show-all"""
_OF_THE_RUN = """threads= workers= filter= filter-out= filter-failed max-tests= max-time=
    max-failures= num-shards= run-shard= order= shuffle incremental ignore-fail allow-empty-runs
    output= xunit-xml-output= resultdb-output= time-trace-output= report-failures-only
    use-unique-output-file-name skip-test-time-recording time-tests quiet succinct relative-paths
    progress-bar no-progress-bar terse-summary no-terse-summary test-output= print-result-after=
    diagnostic-level= min-output-interval= show-excluded show-skipped show-unsupported show-pass
    show-flakypass show-xfail"""
_WITHHELD = "path= vg-arg= config-prefix="
_OPTIONS = {
    f"--{word.rstrip('=')}": (group, word.endswith("="))
    for group in (_KEPT, _OF_THE_RUN, _WITHHELD)
    for word in group.split()
}
_SHORT = {"-D": "--param", "-j": "--workers", "-o": "--output"}

_KEPT_FOR_PYTEST = """-k -m -v -q -r -l -s --tb --timeout --runxfail --doctest-modules --import-mode
    --strict-markers""".split()  # noqa: SIM905

_CONFIGS = ("lit.site.cfg.py", "lit.site.cfg", "lit.cfg.py", "lit.cfg")
_PLAIN = re.compile(r"[\w.,:+=-]*", re.ASCII)
_FILECHECK_FLAGS = re.compile(
    r"(?:\s*--?(?:vv?|color|dump-input[\w-]*|allow-[\w-]+|enable-var-scope|match-full-lines"
    r"|strict-whitespace)(?:=\w+)?(?!\S))*\s*",
    re.ASCII,
)
_OF_THE_MACHINE_OR_RUN = re.compile(
    r".*(_VISIBLE_DEVICES|PATH|HOME)|LIT_(OPTS|FILTER.*|.*_SHARDS?|PRESERVES_TMP)"
)
_NAME_LISTS = re.compile(r"LIT_(XFAIL|UNSUPPORTED)(_NOT)?")


@dataclass(frozen=True)
class Places:
    """Directories that the user chose, and so trusts with lit configs."""

    build: Path
    cwd: Path
    run_dir: Path

    def allow(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        is_ours = any(real.is_relative_to(root.resolve()) for root in (self.build, self.cwd))
        return is_ours and not real.is_relative_to(self.run_dir.resolve())


@dataclass
class Arguments:
    kept: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    """As they were on the other machine."""
    withheld: list[str] = field(default_factory=list)


def sift_arguments(record: RunStarted, places: Places) -> Arguments:
    sifted = Arguments()
    words = iter(lit_arguments.effective(record))
    for word in words:
        if re.fullmatch(r"-[svaqir]+|--", word):
            sifted.kept += [word] if word in ("-v", "-vv", "-a") else []
        elif not word.startswith(("-", "@")):
            sifted.paths.append(word)
        else:
            group, option, value = _read_option(word, words)
            if option == "--param" and (local := _parameter(value or "", record, places)):
                value = local
            elif option == "--param" or "\0" in (value or ""):
                group = _WITHHELD
            spelled = option if value is None else f"{option}={value}"
            if group != _OF_THE_RUN:
                (sifted.kept if group == _KEPT else sifted.withheld).append(spelled)
    sifted.paths += record.settings.lit.test_paths
    return sifted


def sift_pytest_arguments(record: RunStarted) -> Arguments:
    sifted = Arguments()
    for option in options_of(record.settings.lit.arguments):
        if not option.name:
            sifted.paths += (word.partition("::")[0] for word in option.words)
        elif option.name in _KEPT_FOR_PYTEST and "".join(option.words).isprintable():
            sifted.kept += option.words
        elif option.name == "--pyargs" or not option.is_of_the_run:
            sifted.withheld += option.words
    if "--pyargs" in sifted.withheld:  # They are names to import, and no paths that we could vet.
        sifted.withheld, sifted.paths = sifted.withheld + sifted.paths, []
    return sifted


def _read_option(word: str, rest: Iterator[str]) -> tuple[str, str, str | None]:
    """Its group, its full name and its value. As in lit, a long option may be cut short."""
    if word[:2] in _SHORT:
        name, equals, value = _SHORT[word[:2]], word[2:], word[2:].removeprefix("=")
    else:
        name, equals, value = word.partition("=")
    options = [name] if name in _OPTIONS else [o for o in _OPTIONS if o.startswith(name)]
    if len(options) != 1:
        return _WITHHELD, word, None
    group, takes_value = _OPTIONS[options[0]]
    return group, options[0], (value if equals else next(rest, "")) if takes_value else None


def _parameter(parameter: str, record: RunStarted, places: Places) -> str | None:
    """Configs paste parameters into commands, so a value is one plain word or a config of ours."""
    name, _, value = parameter.partition("=")
    if not _PLAIN.fullmatch(name):
        return None
    if _PLAIN.fullmatch(value):
        is_program = value not in ("true", "false", "yes") and shutil.which(value)
        return None if is_program else parameter
    if re.fullmatch(r"/[\w./+-]*/lit\.site\.cfg(\.py)?", value):
        path = _counterpart(value, record, places)
        return f"{name}={path}" if path else None
    return None


def local_build_dir(record: RunStarted, run_dir: Path) -> str:
    """The run's own, if the current directory holds one of that name."""
    settings, cwd = record.settings, Path.cwd()
    names = ["build"]
    if settings.build_dir and f"{settings.cwd}{settings.build_dir}".isprintable():
        names.insert(
            0, os.path.relpath(Path(settings.cwd, settings.build_dir), settings.cwd or ".")
        )
    if settings.cwd != str(cwd) and names[0] == ".":  # Every directory answers to that name.
        names.reverse()
    allows = Places(cwd, cwd, run_dir).allow
    return next((name for name in names if os.path.isdir(name) and allows(cwd / name)), ".")


def local_test_paths(paths: Sequence[str], record: RunStarted, places: Places) -> list[str]:
    """To load a suite is to execute its config, so it must lie where the user pointed."""
    found = {path: _counterpart(path, record, places) for path in paths}
    missing = [path for path, local in found.items() if local is None]
    if missing or not (found or record.settings.lit.is_pytest):
        raise InputError(
            f"the run's tests were in {printable_line(missing[0]) if missing else 'no known place'}"
            f", and nothing in {places.build} answers to that; "
            "name your build tree with --build-dir, or the tests' place with --test-path"
        )
    return list(dict.fromkeys(map(str, found.values())))


def _counterpart(path: str, record: RunStarted, places: Places) -> Path | None:
    settings = record.settings
    if not f"{path}{settings.cwd}".isprintable():
        return None
    there = Path(os.path.normpath(os.path.join(settings.cwd, path)))
    roots = [(settings.build_dir, places.build), (".", places.cwd)]
    moved = [
        here / there.relative_to(root)
        for name, here in roots
        if name and there.is_relative_to(root := os.path.normpath(Path(settings.cwd, name)))
    ]
    # Behind ninja a run knows no build directory, so try each tail of the path in ours.
    tails = [places.build.joinpath(*there.parts[n:]) for n in range(1, min(len(there.parts), 99))]
    is_in_build = bool(moved) and moved[0].is_relative_to(places.build)
    is_in_place = is_in_build or settings.cwd == str(places.cwd)
    choices = [*moved, *tails, there] if is_in_place else [*tails, *moved, there]

    def is_found(choice: Path) -> bool:
        """lit looks for what is not in the build tree among the sources of the suite above it."""
        above = (d for d in choice.parents if choice in moved or places.build in d.parents)
        configs = (directory / name for directory in above for name in _CONFIGS)
        return os.path.exists(choice) or any(os.path.isfile(c) and places.allow(c) for c in configs)

    return next((choice for choice in choices if is_found(choice) and places.allow(choice)), None)


def sift_variables(
    recorded: Mapping[str, str], here: Mapping[str, str], *, same_arch: bool
) -> tuple[dict[str, str], list[str]]:
    """The variables to set, and a line for each that is then not as it was. The user's own win."""
    taken, differences = {}, []
    for name in RECORDED_VARIABLES:
        value = recorded.get(name)
        if _OF_THE_MACHINE_OR_RUN.fullmatch(name) or value == here.get(name):
            continue
        if name in here or value is None:
            was = "unset" if value is None else repr(value)
            differences.append(f"{name} ({was}, then {here[name]!r})")
        elif name == "HSA_OVERRIDE_GFX_VERSION" and not same_arch:
            differences.append(f"{name} ({value!r}, then unset: it was for another GPU)")
        elif _is_harmless(name, value):
            taken[name] = value
        else:
            differences.append(f"{name} ({value!r}, then unset; export it if you trust it)")
    return taken, differences


def _is_harmless(name: str, value: str) -> bool:
    if len(value) > 100_000:
        return False
    if _NAME_LISTS.fullmatch(name):
        return "\0" not in value
    return bool(
        name != "PYTEST_ADDOPTS"
        and (_FILECHECK_FLAGS if name == "FILECHECK_OPTS" else _PLAIN).fullmatch(value)
    )
