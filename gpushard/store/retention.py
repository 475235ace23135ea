"""How much of the past the record of runs keeps."""

import os
from typing import NamedTuple

from gpushard.store.state_dir import Warn

_MOST = 100_000


class Retention(NamedTuple):
    runs: int = 100
    """Of each suite and architecture, with every test's result."""
    days: int = 365
    """For incidents, and the hours of work that they are set against."""


def retention(warn: Warn) -> Retention:
    limits = []
    for field, default in Retention._field_defaults.items():
        name = f"GPUSHARD_HISTORY_{field.upper()}"
        text = os.environ.get(name, "").strip() or str(default)
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _MOST):
            warn(f"{name} is {text[:40]!r}, so it sets no limit; give 1 to {_MOST}")
            text = str(_MOST)
        limits.append(int(text))
    return Retention(*limits)
