"""How far `--gpu-tool` moves the bound."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.framework import Bench, Figure, Target, interleaved, ratios
from benchmarks.rig import Rig, Run, seconds_of
from gpushard.simulator.installed.gpu_program import START_UP_SECONDS

_GPUS, _SLOTS = 2, 4


def gpu_tool(bench: Bench) -> Iterator[Figure]:
    """Tests that spend 75% of their time in a compiler before the GPU tool, on 2 GPUs x 4.

    That share is assumed, and it is spent asleep: this stands for a node with 40 idle cores.
    """
    rig, bound = _compile_then_run(bench, is_wrapped=False)

    def first_run() -> Run:
        rig.forget_history()
        return _with_tool(rig, "auto")

    contenders = {
        "auto, first run ever": first_run,
        "auto, the next run": lambda: _with_tool(rig, "auto"),
        "the tool named": lambda: _with_tool(rig, "mlir-runner"),
    }
    static = {"static shards": lambda: rig.static_shards(_SLOTS)}
    runs = interleaved(bench.repeats, contenders | static)
    yield Figure("the GPU-time bound", [bound], "s")
    for name, least in zip(contenders, (2.4, 3, 3), strict=True):
        speed_up = ratios(seconds_of(runs["static shards"]), seconds_of(runs[name]))
        yield Figure(f"static shards / {name}", speed_up, "x", Target("at least", least))
    yield _most_tools([run for name in contenders for run in runs[name]])


def wrapped_tool(bench: Bench) -> Iterator[Figure]:
    """The same with the tool behind a shell script: a first run with `auto`, and the next."""
    rig, bound = _compile_then_run(bench, is_wrapped=True)
    runs = [_with_tool(rig, "auto") for _ in range(2)]
    for name, run in zip(("first run ever", "the next run"), runs, strict=True):
        yield Figure(f"{name} / the GPU-time bound", [run.seconds / bound], "x")
    yield _most_tools(runs)


def _compile_then_run(bench: Bench, *, is_wrapped: bool) -> tuple[Rig, float]:
    tests, on_gpu = bench.size((160, 0.4), (12, 0.05))
    rig = Rig(bench.directory, _GPUS)
    compiler = _script(bench, "compile", f"sleep {3 * on_gpu:g}\necho kernel")
    tool = _script(bench, "run", 'mlir-runner "$@"\nexit $?') if is_wrapped else "%runner"
    for label in (f"t{number:03}" for number in range(tests)):
        run = f"{tool} {label} --hold {on_gpu - START_UP_SECONDS:.4f} --stdin"
        rig.add(label, f"{compiler} | {run} | grep kernel", uses_gpu=True)
    return rig, tests * on_gpu / (_GPUS * _SLOTS)


def _script(bench: Bench, name: str, text: str) -> Path:
    path = bench.directory / name
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def _with_tool(rig: Rig, name: str) -> Run:
    return rig.gpushard(_SLOTS, "--gpu-tool", name, "--max-total-jobs", 40)


def _most_tools(runs: list[Run]) -> Figure:
    peaks = [max(map(run.record.peak_users, range(_GPUS))) for run in runs]
    return Figure("most tools on a GPU", peaks, "", Target("at most", _SLOTS, every_time=True))
