"""Spares each pool and the reporter half of the time that importing lit takes.

lit imports `unittest` for its own unit tests, `multiprocessing` for the workers that we replace,
and others, of which one brings in `ssl`, for one function each. While lit is imported they have
stand-ins. Configs then get the real ones.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and _STAND_INS[self.__name__]:  # `from` asks for `__path__`.
            raise AttributeError(name)
        return getattr(_real(self.__name__), name)


def _real(name: str) -> ModuleType:
    if isinstance(sys.modules.get(name), _StandIn):
        del sys.modules[name]
    return importlib.import_module(name)


def quoteattr(text: str) -> str:
    return str(_real("xml.sax.saxutils").quoteattr(text))


_STAND_INS: dict[str, dict[str, object]] = {
    "unittest": {"TestCase": object},
    "xml.sax.saxutils": {"quoteattr": quoteattr},
    **{name: {} for name in ("base64", "datetime", "inspect", "multiprocessing")},
}


def put_in() -> None:
    for name, members in _STAND_INS.items():
        stand_in = _StandIn(name)
        vars(stand_in).update(members)
        sys.modules.setdefault(name, stand_in)


def take_out() -> None:
    for name in _STAND_INS:
        if isinstance(sys.modules.get(name), _StandIn):
            del sys.modules[name]
