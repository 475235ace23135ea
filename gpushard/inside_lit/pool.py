"""The pool role: lit loads its configs and discovers the tests, and then we run them."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import sys
import tempfile
import warnings
from typing import Any, Iterable

import lit.cl_arguments
import lit.discovery
import lit.display
import lit.main
import lit.run
import lit.TestingConfig
import lit.util

from . import seams, times_file
from .host import Host
from .manifest import ManifestWriter
from .pin import Pin
from .seams import LitCall, refuse
from .shelf import Shelf
from .wire import Message, Wire
from .worker import Workshop

_REPORT = re.compile(
    r"/(?:journal\.jsonl|(?:results|summary)\.json|junit\.xml|report\.(?:html|css)"
    r"|(?:incidents|quarantined-tests)\.txt|logs/start\d+-[^/]+\.txt)$"
)


def take_over(channel: Wire, setup: Message) -> None:
    pool = _Pool(channel, setup)
    pool.pin.apply(os.environ)
    pool.pin.install()
    lit.TestingConfig.TestingConfig.gpushard_scratch = setup["scratch"]  # For `Pytest()`.
    times_file.install(pool.warnings.append)
    seams.wrap(lit.util, "killProcessAndChildrenIsSupported", lambda _: (True, ""))
    seams.wrap(lit.display, "create_display", lambda _: lit.display.NopDisplay())
    seams.wrap(lit.cl_arguments, "parse_args", pool.parse_without_selecting)
    seams.wrap(lit.discovery, "find_tests_for_inputs", pool.discover)
    for name in seams.marks():
        seams.wrap(lit.main, name, pool.put_off)
    seams.wrap(lit.run.Run, "_execute", lambda call: pool.serve(call["self"]))
    _hold_shard_count(setup["shard_cores"])


class _Pool:
    def __init__(self, channel: Wire, setup: Message) -> None:
        self._channel = channel
        self._setup = setup
        self._options: Any = None
        self._shelf = Shelf(setup["scratch"])
        self._temp_dir = ""
        self.pin = Pin(setup["environment"])
        self.warnings: list[str] = []

    def parse_without_selecting(self, call: LitCall) -> Any:
        """Only the reporter selects. `LIT_OPTS` would win over any edit of the command line."""
        options = self._options = call.proceed()
        options.filter, options.filter_out = re.compile(""), re.compile("(?!)")
        options.filterFailed = False
        options.shard = options.max_tests = None
        return options

    def discover(self, call: LitCall) -> list[Any]:
        """Unless it is to list them, lit needs only a test of each config, to reach that."""
        get_tests = lit.discovery.getTests
        seams.wrap(lit.discovery, "getTests", self._shelve)
        try:
            call.proceed()
        except SystemExit as request:
            if request.code:
                raise
            refuse("a lit config called sys.exit(0), so no test ran; set config.unsupported there")
        lit.discovery.getTests = get_tests
        # Until `serve`, only lit makes a temporary directory, which so goes with ours in any case.
        self._temp_dir, tempfile.tempdir = tempfile.gettempdir(), self._setup["scratch"]
        self._shelf.sort()
        options = self._options
        is_listing = options.show_tests or options.show_suites or options.show_used_features
        return list(self._shelf if is_listing else self._shelf.samples)

    def _shelve(self, call: LitCall) -> tuple[Any, Iterable[Any]]:
        """lit gets one test at most, so that it knows whether the path had any.

        It only warns of a mistyped path, so a run could go green without its tests. A path that is
        not on disk may still be good: lit maps the build tree to the source tree.
        """
        path = call["path"]
        where = {"item": path, "litConfig": call["litConfig"], "cache": call["testSuiteCache"]}
        is_doubtful = self._setup["test_paths_must_exist"] and not os.path.exists(path)
        suite, last = None, []
        if not is_doubtful or lit.discovery.getTestSuite(**where)[0]:
            suite, found = call.proceed()
            for test in found:
                last = [test]
                if not _is_a_report(test.getSourcePath()):
                    self._shelf.add(test)
        if is_doubtful and not last:
            refuse(f"there is no test path {path}; check its spelling")
        return suite, last

    def put_off(self, mark: LitCall) -> None:
        """What lit would do to all tests is done to each as it is taken off the shelf."""
        self._shelf.marks.append(lambda test: mark.proceed(selected_tests=[test]))

    def serve(self, run: Any) -> None:
        tempfile.tempdir = self._temp_dir
        run.workers = min(len(self._shelf), self._options.workers)
        run._increase_process_limit()
        for test in self._shelf.samples:  # A format may have edited a config as it found tests.
            self.pin.restore(test.config)
        manifest = ManifestWriter(self._shelf, run.lit_config, self._options, self._temp_dir)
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
            "warnings": list(dict.fromkeys(self.warnings + self.pin.warnings())),
        }
        Host(self._channel, workshop, manifest).serve(loaded)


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


def _hold_shard_count(cores: int) -> None:
    """GoogleTest shards are named after the core count, which must not vary within a run."""

    def usable_core_count(call: LitCall) -> int:
        asker = sys._getframe(2).f_globals.get("__name__")
        return cores if asker == "lit.formats.googletest" else int(call.proceed())

    seams.wrap(lit.util, "usable_core_count", usable_core_count)
