"""The private names of lit that we rely on, and wrapping by parameter name.

So a lit may add, drop or reorder any parameter that is not listed here.
"""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any, Callable, NoReturn

_SUPPORTED = "lit 15 to 23"

_WRAPPED = {
    "cl_arguments.parse_args": (),
    "discovery.find_tests_for_inputs": ("lit_config",),
    "discovery.getTests": ("path", "litConfig", "testSuiteCache"),
    "display.create_display": (),
    "main.GoogleTest.post_process_shard_results": ("selected_tests", "discovered_tests"),
    "main.mark_excluded": ("discovered_tests", "selected_tests"),
    "main.mark_xfail": ("selected_tests",),
    "run.Run._execute": ("self",),
    "Test.read_test_times": ("suite",),
    "TestTimes.read_test_times": ("suite",),
    "TestingConfig.TestingConfig.load_from_path": ("self",),
    "TestRunner._runShTest": ("test", "script", "tmpBase"),
    "TestRunner.getTempPaths": (),
    "util.killProcessAndChildren": ("pid",),
    "util.killProcessAndChildrenIsSupported": (),
    "util.usable_core_count": (),
}
"""Each with the parameters that we read."""
_CALLED = {
    "discovery.getTestSuite": ("item", "litConfig", "cache"),
    "main.GoogleTest.post_process_shard_results": ("selected_tests", "discovered_tests"),
    "run.Run._increase_process_limit": ("self",),
    "worker._execute": ("test", "lit_config"),
}
"""Each with all that we pass, so any other parameter needs a default."""
_OTHERS = (
    *("cl_arguments.TestOrder", "display.NopDisplay", "run.MaxFailuresError", "run.TimeoutError"),
    *("Test.ResultCode._instances", "TestRunner.threading"),
    *("util.ExecuteCommandTimeoutException", "util.executeCommand", "util.threading"),
)


class LitCall(dict):  # type: ignore[type-arg]
    """The arguments, by name, with which lit called a wrapped function."""

    def __init__(self, function: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        self._function, self._positional, self._named = function, positional, named
        code = _undecorated(function).__code__
        self._names = code.co_varnames[: min(code.co_argcount, len(positional))]
        super().__init__(zip(self._names, positional), **named)

    def proceed(self, **changes: Any) -> Any:
        """Calls lit's own function."""
        first = [changes.pop(name, self[name]) for name in self._names]
        return self._function(*first, *self._positional[len(first) :], **{**self._named, **changes})


def wrap(owner: Any, name: str, instead: Callable[[LitCall], Any]) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def wrapper(*positional: Any, **named: Any) -> Any:
        return instead(LitCall(function, positional, named))

    setattr(owner, name, wrapper)


def marks() -> list[str]:
    """The functions of `lit.main` that apply an option to the tests, such as `mark_xfail`."""
    names = vars(sys.modules["lit.main"])
    return [name for name in names if name.startswith("mark_") and name != "mark_excluded"]


def check() -> None:
    for path in _OTHERS:
        _find(path)
    marking = {f"main.{name}": _WRAPPED["main.mark_xfail"] for name in marks()}
    for path, ours in {**_WRAPPED, **marking, **_CALLED}.items():
        function = _undecorated(_find(path))
        code = getattr(function, "__code__", None) or _unsupported(f"has no function lit.{path}")
        theirs = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        optional = {
            *theirs[code.co_argcount - len(function.__defaults__ or ()) : code.co_argcount],
            *(function.__kwdefaults__ or ()),
        }
        for name in (*ours, *theirs):
            if name not in theirs:
                _unsupported(f"has no parameter `{name}` in lit.{path}")
            if path in _CALLED and name not in (*ours, *optional):
                _unsupported(f"has a new parameter `{name}` in lit.{path}")


def refuse(message: str) -> NoReturn:
    sys.stderr.write(f"[gpushard] error: {message}\n")
    sys.exit(2)


def _find(path: str) -> Any:
    module, *names = path.split(".")
    try:
        return functools.reduce(getattr, names, importlib.import_module(f"lit.{module}"))
    except (ImportError, AttributeError):
        _unsupported(f"has no lit.{path}")


def _undecorated(function: Any) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def _unsupported(difference: str) -> NoReturn:
    version = getattr(sys.modules["lit"], "__version__", "of unknown version")
    refuse(
        f"{sys.argv[0]} (lit {version}) {difference}; gpushard supports {_SUPPORTED}, "
        "so name one of those with --lit, or upgrade gpushard"
    )
