"""`python boot.py ROLE CHANNEL_FD`: runs the user's lit script as a pool or as the reporter.

lit must not be imported before the script asks for it: a generated `llvm-lit` first puts its own
copy on `sys.path`. So the role takes over at the moment when `lit.main` has been imported.
"""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import runpy
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable

_PACKAGE = "gpushard_inside_lit"


class _AfterLitIsImported:
    def __init__(self, take_over: Callable[[], None]) -> None:
        self._take_over = take_over

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "lit.main":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_take_over(module: ModuleType) -> None:
            late_imports = importlib.import_module(f"{_PACKAGE}.late_imports")
            late_imports.put_in()
            execute(module)
            late_imports.take_out()
            sys.modules["lit"].main = module  # type: ignore[attr-defined]
            self._take_over()

        spec.loader.exec_module = execute_and_take_over
        return spec  # type: ignore[no-any-return]


def _load_package(name: str, directory: str) -> None:
    spec: Any = importlib.util.spec_from_file_location(name, os.path.join(directory, "__init__.py"))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def main() -> None:
    # lit would take it for the user's, and exit 0. Only gpushard may end a run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # Importing makes no garbage.
    role, descriptor = sys.argv[1], int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    own_directory = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != own_directory]
    _load_package(_PACKAGE, own_directory)
    # So that a config can import gpushard.lit_formats, whatever this interpreter has installed.
    _load_package("gpushard", os.path.dirname(own_directory))
    channel = importlib.import_module(f"{_PACKAGE}.wire").Wire(descriptor)
    sys.argv = channel.receive()["argv"]
    script = sys.argv[0]

    def take_over() -> None:
        importlib.import_module(f"{_PACKAGE}.seams").check()
        module = importlib.import_module(f"{_PACKAGE}.{role}")
        gc.freeze()
        gc.enable()
        module.take_over(channel, channel.receive())  # A pool may have started ahead of its card.

    hook = _AfterLitIsImported(take_over)
    sys.meta_path.insert(0, hook)
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        runpy.run_path(script, run_name="__main__")
    except (Exception, SystemExit) as error:
        if hook not in sys.meta_path:
            raise
        _refuse(script, f"{type(error).__name__}: {error}")
    _refuse(script, "it never called lit.main")


def _refuse(script: str, cause: str) -> None:
    sys.stderr.write(
        f"[gpushard] error: {script} does not start lit under {sys.executable} ({cause}); "
        "name a working llvm-lit or lit with --lit\n"
    )
    sys.exit(2)


if __name__ == "__main__":
    main()
