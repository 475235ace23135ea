"""How every report spells durations, times, counts and GPUs, and keeps hostile text harmless."""

import re
import time

from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.marks import RunName
from gpushard.store.run_log import Start

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# What XML forbids, what a terminal obeys, and what reorders the text around it.
_UNSAFE = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n\r{_UNSAFE}]")


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def printable_text(text: str) -> str:
    """A program's output without its colours, and with other control characters spelled out."""
    return _UNSAFE_IN_TEXT.sub(_spelled_out, without_colours(text))


def printable_line(text: str) -> str:
    """A name on one line. Control characters are spelled out, so that names stay distinct."""
    return text if text.isprintable() else _UNSAFE_IN_LINE.sub(_spelled_out, text)


def _spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def duration(seconds: float) -> str:
    if seconds < 0.995:
        return f"{seconds:.2f} s"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return " ".join(f"{count} {unit}" for count, unit in ((minutes, "min"), (rest, "s")) if count)


def clock(start: Start, seconds: float, form: str = "%H:%M:%S UTC") -> str:
    return time.strftime(form, time.gmtime(start.record.unix_time + seconds))


def date(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(unix_time))


def run_words(run: RunName) -> str:
    commit = f" at commit {run.commit[:12]}" if run.commit else ""
    return f"the run of {date(run.began)}{commit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def has_several_nodes(start: Start) -> bool:
    return max(len(start.nodes), len(start.record.settings.launchers)) > 1


def on_host(start: Start, node: int) -> str:
    return f" on {start.host(node)}" if has_several_nodes(start) else ""


def gpu_name(key: GpuKey) -> str:
    return "the unpinned pool" if key.gpu == UNPINNED else f"GPU {key.gpu}"


def pool_name(start: Start, key: GpuKey) -> str:
    return gpu_name(key) + on_host(start, key.node)
