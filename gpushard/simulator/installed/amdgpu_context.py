"""Stands in for `devices/scripts/amdgpu_context.py`, since a plain file answers no ioctl."""

import os

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_RESET, _IN_PROGRESS = 1 << 0, 1 << 5


class SimulatedContext:
    def __init__(self, render_node: str) -> None:
        self._render_node = render_node
        self._resets = self._counter()[0]

    def flags(self) -> int:
        resets, in_progress = self._counter()
        return _RESET * (resets != self._resets) | _IN_PROGRESS * in_progress

    def close(self) -> None:
        pass

    def _counter(self) -> list[int]:
        os.stat(self._render_node)  # A card that has vanished answers with an error.
        with open(f"{_ROOT}/reset-counters") as file:
            rows = {name: numbers for name, *numbers in map(str.split, file)}
        return [int(number) for number in rows[os.path.basename(self._render_node)]]


open_context = SimulatedContext
