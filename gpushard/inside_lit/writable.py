"""Finds out now whether a file can be written later, and leaves it as it was."""

from __future__ import annotations

import os
import stat


def why_unwritable(path: str, *, makes_directories: bool = False) -> str | None:
    """It really opens the file: permissions alone say too little, above all to root."""
    above = os.path.dirname(path)
    while makes_directories and above and not os.path.lexists(above):
        path, above = above, os.path.dirname(above)
    is_new = not os.path.exists(path)
    try:
        if is_new and makes_directories:  # Under another name: a run beside us may be making it.
            path = os.path.join(above, f".gpushard-{os.getpid()}")
        if is_new or not stat.S_ISFIFO(os.stat(path).st_mode):  # A reader would take it as the end.
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
        if is_new:
            os.unlink(os.path.realpath(path))
    except OSError as error:
        return error.strerror
    return None
