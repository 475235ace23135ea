"""The options of `run`, which other commands share, and their meaning as `Settings`."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from gpushard.cli.find_build import builds_for, enclosing_build
from gpushard.cli.find_lit import find_lit
from gpushard.model.errors import InputError
from gpushard.model.gpus import GpuRequest, PinMode
from gpushard.model.settings import Jobs, LitCommand, Policy, Settings

DEFAULT_LIT_ARGUMENTS = "-v --time-tests --timeout=3600 --max-failures=1"
_BARE_BACKSLASH = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\[\s'"\\]|(\\)""", re.S)
"""The group matches outside quotes, and unless it escapes a space, a quote or a backslash."""
_DEFAULT_BUILD_DIR = "build"
_DEFAULT_SUITE = "mlir/test"

_Function = TypeVar("_Function", bound=Callable[..., Any])


class GpuListCommand(click.Command):
    """Lets `--gpus` take indices separated by spaces, which click cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        joined: list[str] = []
        for argument in args:
            in_list = joined[-2:-1] == ["--gpus"] or (joined and joined[-1].startswith("--gpus="))
            if in_list and re.fullmatch(r"[0-9,]+", argument):
                joined[-1] += f",{argument}"
            else:
                joined.append(argument)
        return super().parse_args(ctx, joined)


def gpu_indices(_: object, __: object, value: str | None) -> tuple[int, ...] | int | None:
    """The indices that `--gpus` names, or the N of `free:N`."""
    if value is None:
        return None
    if free := re.fullmatch(r"\s*free:0*([1-9][0-9]{0,5})\s*", value, re.IGNORECASE):
        return int(free[1])
    words = value.replace(",", " ").split()
    if [word.lower() for word in words] == ["none"]:
        return ()
    if not words or not all(re.fullmatch(r"[0-9]{1,6}", word) for word in words):
        raise InputError(
            f"--gpus takes indices such as `0 1`, `free:2` or `none`, not {value!r}; "
            "`gpushard gpus` lists them"
        )
    return tuple(map(int, words))


def _seconds(_: object, option: click.Parameter, value: float) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"{option.opts[0]} is {value:g}; give a number of seconds above 0")
    return value


def _multi_gpu(_: object, __: object, values: Sequence[str]) -> tuple[tuple[int, str], ...]:
    rules = []
    for value in values:
        match = re.fullmatch(r"\s*0*([1-9][0-9]{0,3}):(.+)", value, re.DOTALL)
        if match is None:
            raise InputError(f"--multi-gpu is {value!r}; give N:REGEX with N from 1, as in 2:peer/")
        try:
            re.compile(match[2])
        except re.error as error:
            raise InputError(f"--multi-gpu {value!r} has a bad regex: {error}") from None
        rules.append((int(match[1]), match[2]))
    return tuple(rules)


def _partition(_: object, __: object, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", value)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--partition is {value!r}; give K/N with K from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


OPTIONS = {
    "build_dir": click.option(
        "--build-dir", metavar="DIR", help="The build tree.  [default: build]"
    ),
    "lit": click.option(
        "--lit",
        metavar="PATH",
        help="The lit to use.  [default: the build tree's, then one on PATH, then our own]",
    ),
    "lit_args": click.option(
        "--lit-args",
        metavar="ARGS",
        default=DEFAULT_LIT_ARGUMENTS,
        show_default=True,
        help="lit's arguments, which may be quoted. Its limits hold for the whole run.",
    ),
    "jobs_per_gpu": click.option(
        "--jobs-per-gpu",
        type=int,
        metavar="N",
        help="Tests at once on each GPU.  [default: 8, or 2 for pytest]",
    ),
    "total_jobs": click.option(
        "--total-jobs", type=int, metavar="N", help="Tests at once, split evenly over the GPUs."
    ),
    "max_total_jobs": click.option(
        "--max-total-jobs",
        type=int,
        metavar="N",
        help="A cap over all GPUs of a node.  [default: the usable CPUs]",
    ),
    "gpus": click.option(
        "--gpus",
        metavar="0 1 2",
        callback=gpu_indices,
        help="Use these GPUs, or `none`. `free:N` waits for N that nobody is using, and keeps "
        "other runs off them.  [default: all of one architecture]",
    ),
    "multi_gpu": click.option(
        "--multi-gpu",
        metavar="N:REGEX",
        multiple=True,
        callback=_multi_gpu,
        help="Tests whose name matches see N GPUs, and hold a slot on each. Repeatable.",
    ),
    "arch": click.option("--arch", metavar="GFX", help="Use GPUs of this architecture."),
    "expect_gpus": click.option(
        "--expect-gpus",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Exit 75 unless at least N GPUs are usable on each node.",
    ),
    "pin": click.option(
        "--pin",
        type=click.Choice([mode.value for mode in PinMode], case_sensitive=False),
        default=PinMode.HIP.value,
        help="hip (the default) sets HIP_VISIBLE_DEVICES. Programs that bypass HIP, such as "
        "LLVM's offload runtime, need rocr, or they all land on one GPU. none runs one pool "
        "that sees every selected GPU.",
    ),
    "fail_fast": click.option(
        "--fail-fast/--no-fail-fast",
        default=None,
        help="Stop at the first failure, or never.  [default: as --max-failures says]",
    ),
    "run_dir": click.option(
        "--run-dir",
        metavar="DIR",
        help="Where the reports go.  [default: gpushard-runs/TIME, in any build tree]",
    ),
    "resume": click.option(
        "--resume",
        metavar="RUN_DIR",
        help="Run what has no result there yet. Give the same other options as before.",
    ),
    "skip_file": click.option(
        "--skip-file", metavar="FILE", help="Leave out the tests that it names, one a line."
    ),
    "probe_command": click.option(
        "--probe-command",
        metavar="CMD",
        help="Replaces the built-in health probe. It runs pinned; exit 0 means healthy.",
    ),
    "stall_timeout": click.option(
        "--stall-timeout",
        type=float,
        default=Policy().stall_timeout,
        metavar="S",
        callback=_seconds,
        help="Check a GPU that has finished no test for this long.  [default: 60]",
    ),
    "recovery_timeout": click.option(
        "--recovery-timeout",
        type=float,
        default=Policy().recovery_timeout,
        metavar="S",
        callback=_seconds,
        help="How long a GPU may take to come back, or to answer a check.  [default: 120]",
    ),
    "fail_on_incident": click.option(
        "--fail-on-incident", is_flag=True, help="Exit 1 after any incident, even if all passed."
    ),
    "max_incidents": click.option(
        "--max-incidents",
        type=click.IntRange(min=0),
        default=Policy().max_incidents,
        metavar="N",
        help="Exit 75 past N incidents that no guilty test, quarantined GPU or other job "
        "explains; exit 1 if the resumed run passes N again.  [default: 5]",
    ),
    "history": click.option(
        "--history",
        metavar="FILE",
        help="Durations from an earlier results.json or .lit_test_times.txt; or earlier runs, "
        "from a record that `gpushard history --save` wrote.",
    ),
    "failed_from": click.option(
        "--failed-from",
        metavar="RUN",
        help="Run only the tests that failed in this run directory, or zip of one.",
    ),
    "keep_runs": click.option(
        "--keep-runs",
        type=click.IntRange(min=1),
        metavar="N",
        help="Delete all but the newest N runs in the default gpushard-runs.",
    ),
    "gpu_tool": click.option(
        "--gpu-tool",
        metavar="auto|NAME",
        multiple=True,
        help="`auto` learns which programs use the GPU, and tests hold a GPU slot only while those "
        "run. Or name each such program: the option is repeatable.",
    ),
    "partition": click.option(
        "--partition", metavar="K/N", callback=_partition, help="Run part K of N, from 1."
    ),
    "launcher": click.option(
        "--launcher",
        metavar="CMD",
        multiple=True,
        help="Use the node that CMD reaches, such as `ssh host`, and not this one. "
        "Repeatable. CMD cannot ask for a password.",
    ),
    "slurm": click.option("--slurm", is_flag=True, help="Use every node of the Slurm allocation."),
    "dry_run": click.option(
        "--dry-run", is_flag=True, help="Print the GPUs, pools and command, and stop."
    ),
}


def with_options(*names: str) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for name in reversed(names):
            function = OPTIONS[name](function)
        return function

    return decorate


def option_names(command: click.Command) -> set[str]:
    options = (param for param in command.params if isinstance(param, click.Option))
    return {name for option in options for name in (*option.opts, *option.secondary_opts)}


def split_words(text: str, what: str) -> list[str]:
    """As a shell would, but a pattern such as `conv\\d+` needs no quotes to keep its backslash."""
    return split_command(_BARE_BACKSLASH.sub(lambda m: m[0] * (2 if m[1] else 1), text), what)


def split_command(text: str, what: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot split {what} into words ({error}); check its quotes") from None


def settings_from(
    options: Mapping[str, Any],
    test_paths: Sequence[str] = (),
    *,
    lit_command_line: Sequence[str] | None = None,
    pytest: LitCommand | None = None,
) -> Settings:
    """`options` may hold any of `OPTIONS`. With `lit_command_line`, lit's own words decide."""
    get = options.get
    build_dir = get("build_dir") or _DEFAULT_BUILD_DIR
    if lit_command_line is None and pytest is None and not test_paths:
        test_paths = [_default_suite(build_dir)]
    if pytest is not None or not os.path.isdir(build_dir):
        if get("build_dir") is not None:
            raise InputError(f"there is no build directory {build_dir}; correct --build-dir")
        build_dir = None
    for name in ("run_dir", "resume", "failed_from"):
        if get(name) == "":
            raise InputError(f"--{name.replace('_', '-')} is empty; name a directory")
    if get("resume") and get("run_dir") not in (None, get("resume")):
        raise InputError("--resume goes on in the directory that it names; leave out --run-dir")
    if get("probe_command") is not None and not get("probe_command", "").strip():
        raise InputError("--probe-command is empty; give a command, or leave the option out")
    if not all(name.strip("/ ") for name in get("gpu_tool", ())):
        raise InputError("--gpu-tool is empty; give a program's name, or leave the option out")
    if lit_command_line is None:
        arguments = split_words(get("lit_args", DEFAULT_LIT_ARGUMENTS), "--lit-args")
    else:
        arguments = list(lit_command_line)
    if get("build_dir") or get("lit") or pytest:
        builds = iter([Path(build_dir)] if build_dir else [])
    elif lit_command_line is None:
        builds = builds_for(test_paths, build_dir)
    else:  # ninja starts gpushard-lit somewhere inside the build tree.
        builds = builds_for(arguments, enclosing_build())
    words = {"arguments": tuple(arguments), "test_paths": tuple(test_paths)}
    lit = pytest or replace(find_lit(get("lit"), builds), **words)
    launchers = _launchers(get("launcher", ()), slurm=get("slurm", False))
    if isinstance(get("gpus"), int) and len(launchers) > 1:  # Two runs could wait for each other.
        raise InputError("--gpus free:N takes the GPUs of one machine; give one launcher at most")
    return Settings(
        lit=lit,
        cwd=os.getcwd(),
        build_dir=build_dir,
        gpus=gpu_request(options),
        jobs=Jobs(
            get("jobs_per_gpu"),
            get("total_jobs"),
            get("max_total_jobs"),
            follow_lit=lit_command_line is not None,
        ),
        policy=Policy(**{f: options[f] for f in Policy.__struct_fields__ if f in options}),
        probe_command=get("probe_command"),
        gpu_tools=tuple(get("gpu_tool", ())),
        run_dir=get("resume") or get("run_dir"),
        resume=bool(get("resume")),
        skip_file=get("skip_file"),
        history_file=get("history"),
        failed_from=get("failed_from"),
        keep_runs=get("keep_runs"),
        partition=get("partition"),
        launchers=launchers,
        multi_gpu=get("multi_gpu", ()),
        slurm=get("slurm", False),
    )


def gpu_request(options: Mapping[str, Any]) -> GpuRequest:
    get = options.get
    indices, free = (None, gpus) if isinstance(gpus := get("gpus"), int) else (gpus, 0)
    pin, widest = PinMode(get("pin", "hip")), max((n for n, _ in get("multi_gpu", ())), default=1)
    return GpuRequest(indices, get("arch"), get("expect_gpus", 0), pin, free, widest)


def _launchers(commands: Sequence[str], *, slurm: bool) -> tuple[tuple[str, ...], ...]:
    if slurm and commands:
        raise InputError("--slurm makes its own launchers; give it or --launcher, not both")
    if slurm:
        from gpushard.node.slurm import launchers as slurm_launchers

        launchers = slurm_launchers(os.environ)
    else:
        launchers = tuple(tuple(split_command(command, "--launcher")) for command in commands)
    for words in launchers:
        if not words:
            raise InputError("--launcher is empty; give a command, such as `ssh host` or `env`")
        if shutil.which(words[0]) is None:
            raise InputError(f"there is no program {words[0]} to launch with; check it, and PATH")
    return launchers


def _default_suite(build_dir: str) -> str:
    suite = os.path.normpath(os.path.join(build_dir, _DEFAULT_SUITE))
    if not os.path.isdir(suite):
        raise InputError(
            f"there is no test directory {suite}; name the build tree with --build-dir, "
            "or give the paths of the tests"
        )
    return suite
