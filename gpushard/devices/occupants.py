"""Who is on each card: other runs by their notices, and other programs as the kernel shows them."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpushard.devices.notices import Notice, Purpose
from gpushard.inside_lit import tree

_WORDS = {Purpose.WAITS: "waits", Purpose.USES: "uses", Purpose.RESERVES: "reserves"}
"""Of a run's notices on one card, the last of these stands for it."""
_PHRASES = {"reserves": "reserved by", "waits": "awaited by", "stopped": "stopped:"}


class Occupant(NamedTuple):
    state: str
    """`uses`, `reserves`, `waits` or `stopped`."""
    pid: int
    is_gpushard: bool
    since: float = 0.0

    def identity(self) -> tuple[str | None, str | None]:
        """Its user and its program, if this process can see them."""
        import psutil

        try:
            process = psutil.Process(self.pid)
            return process.username(), "gpushard" if self.is_gpushard else process.name()
        except psutil.Error:
            return None, "gpushard" if self.is_gpushard else None

    def __str__(self) -> str:
        user, program = self.identity()
        where = f"pid {self.pid}" if self.pid else "in another container"
        who = f"{program or 'a program'} ({f'{user}, ' * bool(user)}{where})"
        return f"{_PHRASES[self.state]} {who}" if self.state in _PHRASES else who


def find_occupants(
    notices: Mapping[int, Sequence[Notice]], busy: Mapping[int, Collection[int]]
) -> dict[int, list[Occupant]]:
    """`busy` has the processes at work on each card. A run's children are not listed."""
    runs = {notice.pid for each in notices.values() for notice in each} - {0} | {os.getpid()}
    theirs = {pid for run in runs for pid in tree.descendants(run)} if any(busy.values()) else ()
    return {
        gpu: [
            *_runs(each),
            *(Occupant("uses", p, False) for p in busy.get(gpu, ()) if p not in theirs),
        ]
        for gpu, each in notices.items()
    }


def _runs(notices: Sequence[Notice]) -> list[Occupant]:
    by_run = {
        (notice.since, notice.pid): _WORDS[notice.purpose] if notice.is_live else "stopped"
        for purpose in _WORDS
        for notice in notices
        if notice.purpose is purpose
    }
    return [Occupant(state, pid, True, since) for (since, pid), state in sorted(by_run.items())]
