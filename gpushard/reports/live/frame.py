"""The lines of the live view, for a window of a given size. Text from a run is never markup."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rich.text import Text

from gpushard.devices.telemetry import Telemetry
from gpushard.model.decisions import Health
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.reports.live.progress import Progress, working_seconds
from gpushard.reports.wording import counted, duration, has_several_nodes, printable_line
from gpushard.store.run_log import Attempt, RunLog, Start

_STYLES = {
    Health.STARTING: "dim",
    Health.IN_SERVICE: "green",
    Health.RECOVERING: "bold yellow",
    Health.QUARANTINED: "bold red",
    Health.RETIRED: "red",
}
_MARKS = {
    Health.STARTING: ".",
    Health.RECOVERING: "?",
    Health.QUARANTINED: "X",
    Health.RETIRED: "X",
}
_SLOTS_DRAWN = 16
_ROWS_IN_A_CROWD = 5


class Window(NamedTuple):
    width: int
    height: int
    is_ascii: bool = False


@dataclass
class _Gpu:
    key: GpuKey
    health: Health
    slots: int
    busy: int = 0
    oldest: Attempt | None = None


def frame(
    log: RunLog,
    progress: Progress,
    readings: Mapping[int, Telemetry],
    now: float,
    window: Window,
) -> list[Text]:
    """Leaves about half of the window to what scrolls above."""
    lines = [_progress_line(log, progress, now, window)]
    gpus, room = _gpus(log.starts[-1]), window.height // 2 - 1
    if len(gpus) > room:
        lines += _crowd(gpus, window)[: max(0, room)]
        gpus.sort(key=_interest)
        gpus = gpus[: max(0, min(_ROWS_IN_A_CROWD, room + 1 - len(lines)))]
    lines += _rows(log, gpus, readings, now, window)
    for line in lines:
        line.truncate(window.width, overflow="crop" if window.is_ascii else "ellipsis")
    return lines


def _progress_line(log: RunLog, progress: Progress, now: float, window: Window) -> Text:
    """In order of importance, since a narrow window cuts the end off."""
    parts = [Text(f"{progress.finished:,}/{progress.total:,}", "bold")]
    if progress.failed:
        parts.append(Text(f"{progress.failed:,} failed", "bold red"))
    if log.incidents:
        parts.append(Text(counted(len(log.incidents), "incident"), "yellow"))
    if log.on_trial:
        parts.append(Text(f"{len(log.on_trial):,} on trial", "yellow"))
    if (left := progress.seconds_left(now)) is not None:
        parts.append(Text(f"about {_stopwatch(left + 0.99)} left"))
    parts.append(Text(f"{_stopwatch(now)} elapsed", "dim"))
    text = Text("  ").join(parts)
    # The bar's length depends on the window alone, so that it does not jump as the text changes.
    length = min(40, max(0, window.width - 62, min(12, window.width - 48)))
    if length < 6:
        return text
    done = length * progress.finished // max(1, progress.total)
    full, empty = "#-" if window.is_ascii else "━─"
    style = "red" if progress.failed else "green"
    return Text.assemble((full * done, style), (empty * (length - done), "dim"), "  ", text)


def _gpus(start: Start) -> list[_Gpu]:
    assert start.plan is not None
    gpus = {}
    for capacity in start.plan.capacities:
        change = start.health.get(capacity.gpu)
        health = change.health if change else Health.STARTING
        if change or capacity.gpu.gpu not in start.nodes[capacity.gpu.node].spares:
            gpus[capacity.gpu] = _Gpu(capacity.gpu, health, capacity.slots)
    for attempt in start.running.values():
        for gpu in () if attempt.is_check else filter(None, map(gpus.get, attempt.cards)):
            gpu.busy = min(gpu.slots, gpu.busy + (attempt.slot_since is not None))
            gpu.oldest = gpu.oldest or attempt
    return list(gpus.values())


def _interest(gpu: _Gpu) -> tuple[bool, float]:
    is_well = gpu.health in (Health.IN_SERVICE, Health.STARTING)
    return is_well, gpu.oldest.began if gpu.oldest else float("inf")


def _crowd(gpus: list[_Gpu], window: Window) -> list[Text]:
    """More GPUs than rows: a tally, and one character each for its state or its busy slots."""
    states = Counter(gpu.health for gpu in gpus)
    tally = Text(f"{counted(len(gpus), 'GPU')}: ") + Text(", ").join(
        Text(f"{states[health]} {health.value}", style)
        for health, style in _STYLES.items()
        if states[health]
    )
    tally.append(f"; {sum(g.busy for g in gpus)}/{sum(g.slots for g in gpus)} slots busy")
    levels = "_12345678" if window.is_ascii else "·▁▂▃▄▅▆▇█"
    strip = Text()
    for number, gpu in enumerate(gpus):
        level = levels[min(8, -(-8 * gpu.busy // max(1, gpu.slots)))]
        strip.append(" " if number and number % 8 == 0 else "")
        strip.append(_MARKS.get(gpu.health, level), _STYLES[gpu.health])
    return [tally, strip] if len(strip) <= window.width else [tally]


def _rows(
    log: RunLog, gpus: list[_Gpu], readings: Mapping[int, Telemetry], now: float, window: Window
) -> list[Text]:
    columns = [
        [Text(_label(log.starts[-1], gpu.key), "bold") for gpu in gpus],
        [Text(f"{gpu.health.value:11}", _STYLES[gpu.health]) for gpu in gpus],
        [_slots(gpu, window) for gpu in gpus],
    ]
    if window.width >= 79:
        columns.append([_sensors(readings.get(gpu.key.gpu)) for gpu in gpus])
    rows = [Text() for _ in gpus]
    for column in columns:
        if width := max((cell.cell_len for cell in column), default=0):
            for row, cell in zip(rows, column, strict=True):
                row.append_text(cell).append(" " * (width - cell.cell_len + 2))
    for row, gpu in zip(rows, gpus, strict=True):
        if gpu.oldest:
            row.append(f"{duration(working_seconds(gpu.oldest, now)):>6} ", "cyan")
            row.append(_tail(log.name(gpu.oldest.test), window.width - row.cell_len))
        row.rstrip()
    return rows


def _label(start: Start, key: GpuKey) -> str:
    name = "unpinned" if key.gpu == UNPINNED else f"GPU {key.gpu}"
    host = printable_line(start.host(key.node)).partition(".")[0][-20:]
    return f"{host} {name}" if has_several_nodes(start) else name


def _slots(gpu: _Gpu, window: Window) -> Text:
    count = f"{gpu.busy:>{len(str(gpu.slots))}}/{gpu.slots}"
    if gpu.slots > _SLOTS_DRAWN or window.width < 70:
        return Text(count)
    full, empty = "#." if window.is_ascii else "■·"
    idle = max(0, gpu.slots - gpu.busy)
    return Text.assemble((full * gpu.busy, "blue"), (empty * idle, "dim"), f" {count}")


def _sensors(reading: Telemetry | None) -> Text:
    parts = []
    if reading and reading.load is not None:
        parts.append(f"{reading.load:4.0%}")
    if reading and reading.memory_bytes and reading.memory_used_bytes is not None:
        total = f"{reading.memory_bytes / 2**30:.0f}"
        parts.append(f"{reading.memory_used_bytes / 2**30:{len(total)}.0f}/{total} GiB")
    return Text(" ".join(parts), "dim")


def _tail(name: str, width: int) -> str:
    """The end of a name tells tests apart; the start is the same in all."""
    name = printable_line(name)
    return name if len(name) <= width else ".." + name[len(name) - max(0, width - 2) :]


def _stopwatch(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
