"""`python -m benchmarks`: runs benchmarks and prints a Markdown table. Progress goes to stderr."""

import inspect
import os
import platform
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import click
import psutil

from benchmarks import (
    cluster,
    durations,
    gpu_tools,
    history,
    overhead,
    pytest_command,
    recovery,
    scheduling,
    triage,
)
from benchmarks.framework import Bench, Benchmark, Figure, WrongRun
from gpushard import __version__
from gpushard.model.errors import InputError
from gpushard.supervisor.provenance import find_commit

BENCHMARKS: dict[str, Benchmark] = {
    benchmark.__name__.replace("_", "-"): benchmark
    for benchmark in (
        scheduling.durations,
        scheduling.several_gpus,
        gpu_tools.gpu_tool,
        gpu_tools.wrapped_tool,
        overhead.trivial,
        overhead.one_test,
        overhead.wide_node,
        overhead.scale,
        overhead.many_gpus,
        recovery.replay,
        recovery.resume,
        recovery.lone_hang,
        recovery.dead_gpu,
        cluster.cluster,
        cluster.supervisor,
        triage.triage,
        history.record,
        history.nights,
        history.kept_apart,
        pytest_command.pytest_durations,
        pytest_command.pytest_trivial,
        pytest_command.pytest_hang,
    )
}
_HEADER = """\
| Benchmark | Figure | Median | Range | Samples | Target | |
|---|---|--:|--:|--:|---|---|"""


def _method(name: str) -> str:
    return " ".join((inspect.getdoc(BENCHMARKS[name]) or "").split())


@click.command(epilog="\n\n".join(f"{name}: {_method(name)}" for name in BENCHMARKS))
@click.argument("names", metavar="[NAME...]", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--quick", is_flag=True, help="Tiny sizes, which show only that a benchmark works.")
@click.option("--repeats", type=click.IntRange(1), help="[default: 3, or 1 with --quick]")
@click.option(
    "--durations",
    "durations_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A header, then TEST<tab>SECONDS lines.  "
    "[default: ../shared/data/e2e-durations.tsv, or else synthetic ones]",
)
def main(
    names: tuple[str, ...], quick: bool, repeats: int | None, durations_file: Path | None
) -> None:
    """Exits 1 if a run was wrong, or if a target was missed at full size."""
    names = names or tuple(BENCHMARKS)
    source, seconds = _durations(durations_file)
    began, load = time.monotonic(), os.getloadavg()[0]
    rows, is_good = [], True
    for name in names:
        print(f"{name}, at {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(prefix="gpushard-bench-") as directory:
            bench = Bench(Path(directory), quick, repeats or (1 if quick else 3), seconds)
            try:
                for figure in BENCHMARKS[name](bench):
                    rows.append(_row(name, figure))
                    print(rows[-1], file=sys.stderr, flush=True)
                    is_good &= quick or not figure.is_missed
            except WrongRun as wrong:
                print(f"{name}: {wrong}", file=sys.stderr, flush=True)
                rows.append(f"| {name} | {str(wrong).splitlines()[0]} | | | | | **wrong run** |")
                is_good = False
    print(_HEADER, *rows, "", sep="\n")
    print(*(f"- `{name}`: {_method(name)}" for name in names), sep="\n")
    if "durations" in names:
        print(f"- The durations are {source}.")
    print(f"\n{_provenance(load, time.monotonic() - began)}")
    if quick:
        print("These are --quick sizes. The targets are set for full size, and say nothing here.")
    sys.exit(0 if is_good else 1)


def _durations(path: Path | None) -> tuple[str, dict[str, float]]:
    if path is None and not durations.DEFAULT_FILE.exists():
        return durations.SYNTHETIC, durations.synthetic()
    path = path or durations.DEFAULT_FILE
    try:
        return f"from {path.name}", durations.read(path)
    except (InputError, ValueError) as error:
        raise click.UsageError(f"cannot use the durations in {path}: {error}") from None


def _row(name: str, figure: Figure) -> str:
    return f"| {' | '.join([name, *figure.cells()])} |"


def _provenance(load: float, seconds: float) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    commit = find_commit([str(Path(__file__).resolve().parent)]) or "unknown"
    return (
        f"The GPUs are simulated. gpushard {__version__} at commit {commit[:12]}, "
        f"lit {version('lit')}, Python {platform.python_version()}, Linux {platform.release()}.\n"
        f"{len(os.sched_getaffinity(0))} CPUs ({next(models, platform.machine())}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, load {load:.1f} at the start. "
        f"Measured on {time.strftime('%Y-%m-%d', time.gmtime())}, in {seconds / 60:.1f} minutes."
    )


if __name__ == "__main__":
    main()
