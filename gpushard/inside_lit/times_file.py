"""Makes `.lit_test_times.txt` harmless: bad lines are skipped, and it is replaced atomically."""

from __future__ import annotations

import contextlib
import math
import os
from typing import IO, Any, Callable, Iterable, Iterator

from . import seams

FILE_NAME = ".lit_test_times.txt"


def parse(lines: Iterable[str]) -> tuple[dict[str, float], int]:
    """Seconds by path, negative after a failure; and how many lines made no sense."""
    times, damaged = {}, 0
    for line in filter(str.strip, lines):
        try:
            number, path = line.split(maxsplit=1)
            seconds = float(number)
        except ValueError:
            seconds = math.nan
        if math.isfinite(seconds):
            times[path.rstrip()] = seconds
        else:
            damaged += 1
    return times, damaged


def read(suite: Any, warn: Callable[[str], None] | None = None) -> dict[str, float]:
    """With `warn` it only checks: the one pool that sends the manifest reads them again."""
    for root in (suite.exec_root, suite.source_root):
        path = os.path.join(root, FILE_NAME)
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as lines:
                if warn is None:
                    return parse(lines)[0]
                pieces = iter(lambda: lines.readlines(1 << 16), [])
                damaged = sum(parse(piece)[1] for piece in pieces)
        except FileNotFoundError:
            continue
        except OSError as error:
            if warn:
                warn(f"cannot read {path} ({error.strerror}); going on without it")
            continue
        if damaged:
            warn(f"{path} has {damaged} damaged line(s), which this run drops")
        break
    return {}


def install(warn: Callable[[str], None] | None) -> None:
    import lit.Test
    import lit.TestTimes

    for module in (lit.Test, lit.TestTimes):
        seams.wrap(module, "read_test_times", lambda call: read(call["suite"], warn))
    lit.TestTimes.open = _replacing


@contextlib.contextmanager
def _replacing(path: str, mode: str) -> Iterator[IO[str]]:
    temporary = f"{path}.{os.getpid()}"
    try:
        with open(temporary, mode, encoding="utf-8") as file:
            yield file
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)
