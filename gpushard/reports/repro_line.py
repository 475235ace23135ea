"""One line to paste into a shell, which runs some of a run's tests again without its journal.

It is meant for the directory that the run started in, or its counterpart on another machine. So it
leaves out what described the CI node: GPU indices and masks, search paths, the probe.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from gpushard.model.gpus import PinMode
from gpushard.model.records import RunStarted
from gpushard.model.settings import Policy, Settings
from gpushard.model.suite import Manifest, TestId
from gpushard.reports.lit import lit_arguments
from gpushard.reports.pytest_arguments import options_of
from gpushard.store.run_log import RunLog

# Each says whether it takes a value. They would drop a test, or overwrite the run's reports.
_DROPPED_OPTIONS = {"--filter": True, "--filter-failed": False} | dict.fromkeys(
    (
        *("--filter-out", "--max-tests", "--max-time", "--num-shards", "--run-shard"),
        *("-o", "--output", "--xunit-xml-output", "--resultdb-output", "--time-trace-output"),
    ),
    True,
)
_SELECTING_VARIABLES = ("LIT_OPTS", "LIT_FILTER_OUT", "LIT_NUM_SHARDS", "LIT_RUN_SHARD")
_OF_THE_MACHINE = (
    r"LIT_FILTER|PYTEST_ADDOPTS|(GPUSHARD|SLURM)_.*|.*(_VISIBLE_DEVICES|_DEVICE_ORDINAL|PATH|HOME)"
)


def repro_line(log: RunLog, tests: Sequence[TestId]) -> str:
    assert log.plan is not None
    if log.plan.manifest.is_pytest:
        cases = (
            log.plan.manifest.source_file(t) + "".join(log.name(t).partition("::")[1:])
            for t in tests
        )
        return _pytest_line(log.planned_start.record, list(cases))
    return _line(log.planned_start.record, _patterns(log.plan.manifest, tests), len(tests) > 1)


def line_for_names(record: RunStarted, names: Sequence[str], programs: Sequence[str]) -> str:
    """For a run whose journal is gone. `programs` are the full names of its GoogleTests."""
    if record.settings.lit.is_pytest:
        return _pytest_line(record, names)
    owners = (next((p for p in programs if name.startswith(f"{p}/")), None) for name in names)
    patterns = [_shards(p) if p else _literal(n) for n, p in zip(names, owners, strict=True)]
    return _line(record, patterns, len(names) > 1)


def _line(record: RunStarted, patterns: Iterable[str], several: bool) -> str:
    settings = record.settings
    options = list(_options(record, several=several))
    arguments = lit_arguments.without(lit_arguments.effective(record), _DROPPED_OPTIONS)
    if any(argument.startswith("@") for argument in arguments):
        arguments += ["--filter-out=^$", "--num-shards=1", "--run-shard=1"]  # Overrides the file.
    arguments.append(f"--filter=^(?-i:{'|'.join(dict.fromkeys(patterns))})$")
    words = _environment(record)
    if settings.lit.test_paths:
        command = ["gpushard", "run", *_test_paths(settings), *options]
        command.append("--lit-args=" + " ".join(map(_inner_word, arguments)))
    else:
        words.append(shell_word("GPUSHARD_OPTS=" + " ".join(map(_inner_word, options))))
        relative = (_path(settings, a) if os.path.isabs(a) else a for a in arguments)
        command = ["gpushard-lit", *relative]
    return " ".join([*words, *map(shell_word, command)])


def _pytest_line(record: RunStarted, cases: Sequence[str]) -> str:
    settings = record.settings
    kept = (o for o in options_of(settings.lit.arguments) if o.name and not o.is_of_the_run)
    words = ["gpushard", "pytest", *_options(record, several=len(cases) > 1)]
    words += (word for option in kept for word in option.words)
    for file, separator, name in (case.partition("::") for case in cases):
        words.append(_path(settings, file) + separator + name)
    return " ".join([*_environment(record), *map(shell_word, words)])


def _environment(record: RunStarted) -> list[str]:
    # Unset, because the line may be pasted into the very shell that the run inherited them from.
    unset = [f"-u {name}" for name in _SELECTING_VARIABLES if name in record.variables]
    assignments = [
        shell_word(f"{name}={value}")
        for name, value in record.variables.items()
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        and name not in _SELECTING_VARIABLES
        and not re.fullmatch(_OF_THE_MACHINE, name)
    ]
    return [*(["env", *unset] if unset else []), *assignments]


def _options(record: RunStarted, *, several: bool) -> Iterator[str]:
    settings = record.settings
    if settings.build_dir:
        yield f"--build-dir={_path(settings, settings.build_dir)}"
    # A lit that gpushard found by itself, it will find again, wherever the other machine has it.
    if settings.lit.is_pytest:
        is_stated = any(word.partition("=")[0] == "--pytest" for word in record.command)
        yield from [f"--pytest={settings.lit.program}"] * is_stated
    elif not settings.lit.test_paths or any(w.partition("=")[0] == "--lit" for w in record.command):
        yield f"--lit={_path(settings, settings.lit.script)}"
    if settings.gpus.indices == ():
        yield "--gpus=none"
    if settings.gpus.pin is not PinMode.HIP:
        yield f"--pin={settings.gpus.pin.value}"
    yield from (f"--multi-gpu={width}:{pattern}" for width, pattern in settings.multi_gpu)
    yield from (f"--gpu-tool={tool}" for tool in settings.gpu_tools)
    if settings.policy.stall_timeout != Policy().stall_timeout:
        yield f"--stall-timeout={settings.policy.stall_timeout:g}"
    if settings.policy.fail_on_incident:
        yield "--fail-on-incident"
    if several:
        yield "--no-fail-fast"
        if settings.jobs.per_gpu is not None:
            yield f"--jobs-per-gpu={settings.jobs.per_gpu}"


def _test_paths(settings: Settings) -> list[str]:
    paths = [_path(settings, path) for path in settings.lit.test_paths]
    if settings.build_dir and paths == [_path(settings, f"{settings.build_dir}/mlir/test")]:
        return []
    return paths


def _path(settings: Settings, path: str) -> str:
    """Relative to the run's directory where it lies within that, and else as the run had it."""
    if not os.path.isabs(path):
        relative = os.path.normpath(path)
    elif (relative := os.path.relpath(path, settings.cwd)).split("/")[0] == "..":
        return path
    return f"./{relative}" if relative.startswith(("-", "@")) else relative


def _patterns(manifest: Manifest, tests: Sequence[TestId]) -> Iterator[str]:
    for test in tests:
        entry = manifest.tests[test]
        if entry.is_shard and "".join(entry.path[-2:]).isdigit():
            yield _shards(manifest.full_name(entry.suite, entry.path[:-2]))
        else:
            yield _literal(manifest.name(test))


def _shards(program: str) -> str:
    """A shard's number depends on the core count, so this takes every shard of the program."""
    return _literal(program) + r"/\d+/\d+"


def _literal(name: str) -> str:
    """Like `re.escape`, but printable, with no quotes, and leaving spaces readable."""
    escaped = re.sub(r"[][\\.^$*+?{}()|]", r"\\\g<0>", name)
    if escaped.isprintable() and "'" not in escaped and '"' not in escaped:
        return escaped
    return "".join(c if c.isprintable() and c not in "'\"" else _code_point(c) for c in escaped)


def _code_point(character: str) -> str:
    number = ord(character)
    return f"\\x{number:02x}" if number < 0x80 else f"\\U{number:08x}"


def _inner_word(word: str) -> str:
    """Quoted for `split_words` with double quotes, which read well inside the shell's single."""
    if shlex.quote(word) == word:
        return word
    return '"' + re.sub(r'\\(?=[\\"]|\Z)|"', r"\\\g<0>", word) + '"'


def shell_word(word: str) -> str:
    """`NAME=` stays outside the quotes, or the shell would not see an assignment."""
    value = re.sub(r"\A[-A-Za-z0-9_]+=", "", word)
    name = word[: len(word) - len(value)]
    if value.isprintable():
        return f"{name}{shlex.quote(value)}"
    spelled = (c if c.isprintable() and c not in "'\\" else _code_point(c) for c in value)
    return f"{name}$'{''.join(spelled)}'"
