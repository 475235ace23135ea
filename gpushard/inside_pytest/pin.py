"""Keeps a worker on its GPU. Suites that were written for xdist choose one for themselves."""

from __future__ import annotations

import os
from typing import Any, Callable

_MASKS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_NO_DEVICE = ("", "-1")


class PinGuard:
    def __init__(self, is_pinned: bool, warn: Callable[[str], None]) -> None:
        self.is_open = False
        """While a test's own body runs, it may set what it likes."""
        self._pin = {name: os.environ.get(name) for name in _MASKS} if is_pinned else {}
        self._warn = warn
        self._environ: Any = os.environ
        self._plain = plain = type(self._environ)
        allows = self._allows

        # A write has to fail at once: the next line may start the runtime, which reads it once.
        class GuardedEnvironment(plain):  # type: ignore[valid-type,misc]
            def __setitem__(self, name: str, value: str) -> None:
                if allows(name, value):
                    super().__setitem__(name, value)

            def __delitem__(self, name: str) -> None:
                if name not in self or allows(name, None):
                    super().__delitem__(name)

            def clear(self) -> None:
                for name in list(self):
                    del self[name]

        if is_pinned:
            self._environ.__class__ = GuardedEnvironment

    def restore(self) -> None:
        for name, value in self._pin.items():
            if value is not None:
                self._plain.__setitem__(self._environ, name, value)
            elif name in self._environ:
                self._plain.__delitem__(self._environ, name)
            else:
                os.unsetenv(name)

    def _allows(self, name: str, value: str | None) -> bool:
        if self.is_open or self._pin.get(name, value) == value or value in _NO_DEVICE:
            return True
        self._warn(f"the suite sets {name}, which gpushard ignores: each worker keeps its own GPU")
        return False
