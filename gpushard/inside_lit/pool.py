"""The pool role: lit loads its configs and discovers the tests, and then we run them."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import sys
import tempfile
import warnings
from typing import Any, Callable, Iterable, NoReturn

import lit.cl_arguments
import lit.discovery
import lit.display
import lit.main
import lit.run
import lit.util

from . import test_times
from .host import Host
from .manifest import ManifestWriter
from .shelf import Shelf
from .wire import Message, Wire
from .worker import Workshop

_REPORT = re.compile(
    r"/(?:journal\.jsonl|(?:results|summary)\.json|junit\.xml|report\.(?:html|css)"
    r"|(?:incidents|quarantined-tests)\.txt|logs/start\d+-[^/]+\.txt)$"
)


def take_over(channel: Wire, setup: Message) -> None:
    for name, value in setup["environment"].items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    pool = _Pool(channel, setup)
    # lit's own temporary directory then goes with ours, however this process ends.
    tempfile.tempdir = setup["scratch"] if "LIT_PRESERVES_TMP" not in os.environ else None
    test_times.install(pool.warnings.append)
    lit.util.killProcessAndChildrenIsSupported = lambda: (True, "")
    lit.display.create_display = lambda *_: lit.display.NopDisplay()
    lit.cl_arguments.parse_args = pool.parse_without_selecting
    lit.discovery.find_tests_for_inputs = pool.discover
    for name, function in list(vars(lit.main).items()):
        if name.startswith("mark_") and name != "mark_excluded":  # Such as `mark_xfail`.
            setattr(lit.main, name, pool.put_off(function))
    lit.run.Run._execute = lambda run, deadline: pool.serve(run)
    _hold_shard_count(setup["shard_cores"])


class _Pool:
    def __init__(self, channel: Wire, setup: Message) -> None:
        self._channel = channel
        self._setup = setup
        self._parse_args = lit.cl_arguments.parse_args
        self._find_tests = lit.discovery.find_tests_for_inputs
        self._get_tests = lit.discovery.getTests
        self._options: Any = None
        self._shelf = Shelf(setup["scratch"])
        self.warnings: list[str] = []

    def parse_without_selecting(self) -> Any:
        """Only the reporter selects. `LIT_OPTS` would win over any edit of the command line."""
        options = self._options = self._parse_args()
        options.filter, options.filter_out = re.compile(""), re.compile("(?!)")
        options.filterFailed = False
        options.shard = options.max_tests = None
        return options

    def discover(self, *arguments: Any) -> list[Any]:
        """Unless it is to list them, lit needs only a test of each config, to reach that."""
        lit.discovery.getTests = self._shelve
        try:
            self._find_tests(*arguments)
        except SystemExit as request:
            if request.code:
                raise
            _refuse("a lit config called sys.exit(0), so no test ran; set config.unsupported there")
        lit.discovery.getTests = self._get_tests
        self._shelf.sort()
        options = self._options
        is_listing = options.show_tests or options.show_suites or options.show_used_features
        return list(self._shelf if is_listing else self._shelf.samples)

    def _shelve(self, path: str, *arguments: Any) -> tuple[Any, Iterable[Any]]:
        """lit gets one test at most, so that it knows whether the path had any.

        It only warns of a mistyped path, so a run could go green without its tests. A path that is
        not on disk may still be good: lit maps the build tree to the source tree.
        """
        is_doubtful = self._setup["test_paths_must_exist"] and not os.path.exists(path)
        suite, last = None, []
        if not is_doubtful or lit.discovery.getTestSuite(path, *arguments[:2])[0]:
            suite, found = self._get_tests(path, *arguments)
            for test in found:
                last = [test]
                if not _is_a_report(test.getSourcePath()):
                    self._shelf.add(test)
        if is_doubtful and not last:
            _refuse(f"there is no test path {path}; check its spelling")
        return suite, last

    def put_off(self, mark: Callable[..., None]) -> Callable[..., None]:
        """What lit would do to all tests is done to each as it is taken off the shelf."""
        return lambda _, *rest: self._shelf.marks.append(lambda test: mark([test], *rest))

    def serve(self, run: Any) -> None:
        run.workers = min(len(self._shelf), self._options.workers)
        run._increase_process_limit()
        self._pin()
        manifest = ManifestWriter(
            self._shelf, run.lit_config, self._options, self._setup["scratch"]
        )
        sys.stdout.flush()
        sys.stderr.flush()
        warnings.filterwarnings("ignore", r".*use of fork\(\) may lead to deadlocks")
        # A reset aborts each process in which a GPU runtime's thread runs, and a config may have
        # loaded one. Threads do not survive a fork, so the pool lives on in a child.
        if os.fork():
            os._exit(0)
        gc.freeze()
        workshop = Workshop(self._shelf, run.lit_config, self._setup)
        loaded = {
            "type": "Loaded",
            "digest": manifest.digest(),
            "warnings": list(dict.fromkeys(self.warnings)),
        }
        Host(self._channel, workshop, manifest).serve(loaded)

    def _pin(self) -> None:
        """lit drops the visibility variables, and any local config may replace the environment."""
        for config in {test.config for test in self._shelf.samples}:
            for name, value in self._setup["environment"].items():
                previous = config.environment.pop(name, None)
                if value is not None:
                    config.environment[name] = value
                if previous not in (None, value):
                    self.warnings.append(
                        f"a config of '{config.name}' sets {name}, which gpushard overrides"
                    )


def _is_a_report(path: str) -> bool:
    """A run directory may lie inside a suite, and its files have one of the suite's suffixes.

    Only those files are left out: it may as well lie above real tests.
    """
    match = _REPORT.search(path)
    if match is None:
        return False
    journal = os.path.join(path[: match.start()], "journal.jsonl")
    with contextlib.suppress(OSError), open(journal, "rb") as file:
        header = file.read(64)
        return not header or b"gpushard-journal" in header
    return False


def _refuse(message: str) -> NoReturn:
    sys.stderr.write(f"[gpushard] error: {message}\n")
    sys.exit(2)


def _hold_shard_count(cores: int) -> None:
    """GoogleTest shards are named after the core count, which must not vary within a run."""
    real_count = lit.util.usable_core_count

    def usable_core_count() -> int:
        asker = sys._getframe(1).f_globals.get("__name__")
        return cores if asker == "lit.formats.googletest" else int(real_count())

    lit.util.usable_core_count = usable_core_count
