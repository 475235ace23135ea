"""Prints a line for each reset that amdgpu counts: the index of each GPU that it reached.

`reset_witness.py LIBRARIES INDEX=RENDER_NODE...`. LIBRARIES is a directory that is searched before
ours for `amdgpu_context`. Input makes it look at once, and the end of input ends it.
"""

import os
import select
import sys

_PAUSE_SECONDS = 0.1
_COUNTED, _IN_PROGRESS = 1 << 0, 1 << 5


class WatchedCard:
    def __init__(self, index: str, render_node: str) -> None:
        self.index = index
        self._render_node = render_node
        self._was_in_progress = False
        self._awaits_count = False
        """The reset was reported as it began, before the counter moved."""
        self.context = None
        self._open()

    def has_new_reset(self) -> bool:
        if self.context is None:
            self._open()  # A card that has vanished may return.
            return False
        try:
            flags = self.context.flags()
        except OSError:
            self._open()
            return False
        in_progress = bool(flags & _IN_PROGRESS)
        if flags & _COUNTED:
            is_new, self._awaits_count = not self._awaits_count, False
            self._open()  # A context goes on reporting its first reset.
        else:
            is_new = in_progress and not self._was_in_progress
            self._awaits_count = in_progress and (is_new or self._awaits_count)
        self._was_in_progress = in_progress
        return is_new

    def _open(self) -> None:
        from amdgpu_context import open_context  # type: ignore[import-not-found]

        earlier = self.context
        try:
            self.context = open_context(self._render_node)
        except OSError:
            self.context = None
        if earlier is not None:
            earlier.close()


def main(libraries: str, *gpus: str) -> None:
    sys.path[:0] = filter(None, (libraries, os.path.dirname(__file__)))
    cards = [WatchedCard(*gpu.split("=", 1)) for gpu in gpus]
    if all(card.context is None for card in cards):
        return
    while not select.select([0], [], [], _PAUSE_SECONDS)[0] or os.read(0, 4096):
        if first := [card for card in cards if card.has_new_reset()]:
            # It may have begun while we were half-way through a hive's cards.
            reached = (card.index for card in cards if card in first or card.has_new_reset())
            print(*reached, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
