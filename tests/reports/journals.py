"""Writes journals by hand, as the supervisor would, for runs that are hard to stage for real."""

import heapq
import itertools
import json
from collections import deque
from xml.etree import ElementTree

from gpushard.model import commands, decisions, events, suite
from gpushard.model.decisions import Health, IncidentKind, StopReason, Verdict, VoidReason
from gpushard.model.gpus import UNPINNED, Gpu, GpuKey, GpuRequest
from gpushard.model.records import Capacity, Planned, RunStarted
from gpushard.model.settings import LitCommand, Settings
from gpushard.model.suite import Manifest, Result
from gpushard.reports.files.write import write_reports
from gpushard.reports.terminal.incident_story import live_lines
from gpushard.store.journal import FILE_NAME, Journal, JournalReader
from gpushard.store.run_log import RunLog

HANG_LINE = "HW Exception by GPU node-2 (Agent handle: 0x5f) reason :GPU Hang"
GREPPED = ("gpu hang", "hw exception by gpu", "hiperrornodevice", "broken pipe")
HOSTILE = "<b>&\"'$(x)`y` ]]> [red]\x00\x1b[2J\x1b]0;t\x07\x9b\u202e\uffff\n\\*.é😀"
MARKUP = '"></pre></title></svg><script>document.title="owned"</script><img src=x><!--'
LIT = LitCommand(("python3",), "/ci/build/bin/llvm-lit", ("-v",), ("/ci/build/mlir/test",))
_CODES = [
    *[(name, name.title(), False) for name in ("EXCLUDED", "SKIPPED", "UNSUPPORTED")],
    ("PASS", "Passed", False),
    ("XFAIL", "Expectedly Failed", False),
    ("UNRESOLVED", "Unresolved", True),
    ("TIMEOUT", "Timed Out", True),
    ("FAIL", "Failed", True),
    ("XPASS", "Unexpectedly Passed", True),
]
_FAILING = {name for name, _, failed in _CODES if failed}


def result(code="PASS", output="", **fields):
    return Result(code, code in _FAILING, output, **fields)


class Script:
    """A run in `directory`. `now` is its clock; `console` has what `live_lines` said."""

    def __init__(self, directory, began=1_786_540_800.0):  # 13:20:00 UTC
        self._began = began
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self._journal = Journal(directory / FILE_NAME)
        self._journal.continue_from(0)
        self.log = RunLog(JournalReader(directory / FILE_NAME))
        self.console = []
        self.now = 0.0

    def add(self, *records):
        for record in records:
            self.log.apply(self._journal.append(self.now, record), self.now, record)
            self.console += live_lines(self.log, record)

    def start(self, gpus=1, hosts=("ci-7",), cpus=64, variables=None, command=None, **settings):
        """Takes the fields of `Settings`, with `request` for its `gpus`."""
        self.now, self._ids = 0.0, itertools.count()
        settings["gpus"] = settings.pop("request", GpuRequest())
        settings = Settings(**{"lit": LIT, "cwd": "/ci", "build_dir": "/ci/build", **settings})
        command = command or ["gpushard", "run"]
        began = self._began + 3600 * len(self.log.starts)
        versions = {"gpushard": "0.1.0", "python": "3.12.3"}
        self.add(RunStarted(began, settings, command, "ci-7", versions, variables or {}, 8))
        self.keys = []
        for node, host in enumerate(hosts):
            cards = [Gpu(i, f"GPU-5eed0000000{node}a{i:03}", "gfx1100") for i in range(gpus)]
            self.add(events.NodeReady(node, host, cards, cpus, 2**37, "EPYC", "ROCm 7.2.0", []))
            self.keys += [GpuKey(node, index) for index in range(gpus) or [UNPINNED]]
        return self

    def plan(self, tests, slots=8, workers=None, suites=("A",), selected=None, **fields):
        """`tests` is a count, or paths, or the model's own tests."""
        if isinstance(tests, int):
            tests = [f"t{number:03}.mlir" for number in range(tests)]
        tests = [suite.Test(0, tuple(t.split("/"))) if isinstance(t, str) else t for t in tests]
        suites = [suite.Suite(name, "/ci/src", "/ci/build", [], []) for name in suites]
        manifest = Manifest(
            (23, 1, 8), suites, tests, {}, fields.pop("group_limits", {}), _CODES, 0
        )
        selected = list(range(len(tests)) if selected is None else selected)
        capacities = [Capacity(key, workers or slots, slots) for key in self.keys]
        fields = {"arch": "gfx1100", "commit": "0123abcd" * 5, **fields}
        self.add(Planned(manifest, selected, capacities, **fields))
        self.add(*(decisions.HealthChanged(key, Health.IN_SERVICE) for key in self.keys))
        return self

    def begin(self, test, gpu=0, control=False, slot=True):
        """`gpu` counts the pools of all nodes."""
        attempt, key = next(self._ids), self.keys[gpu]
        self.add(commands.StartAttempt(key, attempt, test, control=control))
        if slot:
            self.add(commands.GrantSlot(key, attempt))
        return attempt

    def end(self, attempt, outcome=None):
        seconds = self.now - self.log.starts[-1].attempts[attempt].began
        self.add(events.AttemptEnded(attempt, outcome or result(elapsed=seconds), (0,)))

    def finish(self, attempt, outcome=None, overruling=None):
        self.end(attempt, outcome)
        self.add(decisions.Finalized(self._test(attempt), attempt, overruling))

    def run(self, test, outcome=None, gpu=0, seconds=1.0):
        attempt = self.begin(test, gpu)
        self.now += seconds
        self.finish(attempt, outcome)

    def schedule(self, durations, outcomes=None, until=float("inf")):
        """Runs `{test: seconds}` in order on the workers in service, as the core would.

        Stops at `until`, with attempts still running.
        """
        start, queue, running = self.log.starts[-1], deque(durations.items()), []
        pools = [
            (capacity.workers, gpu)
            for gpu, capacity in enumerate(start.plan.capacities)
            if start.health[capacity.gpu].health is Health.IN_SERVICE
        ]
        idle = [gpu for n in range(max(pools)[0]) for workers, gpu in pools if n < workers][::-1]
        while queue or running:
            while queue and idle:
                (test, seconds), gpu = queue.popleft(), idle.pop()
                heapq.heappush(running, (self.now + seconds, self.begin(test, gpu), test, gpu))
            ends, attempt, test, gpu = heapq.heappop(running)
            self.now = min(ends, until)
            if ends > until:
                return
            self.finish(attempt, outcomes and outcomes(test, durations[test]))
            idle.append(gpu)

    def hang(self, gpu=0, node=0, output=HANG_LINE):
        """A reset that aborts all that runs on the node. Returns the incident's number."""
        incident = len(self.log.incidents) + 1
        self.add(decisions.IncidentOpened(incident, IncidentKind.HANG, node, gpu, HANG_LINE))
        self.add(decisions.ResetCounted(incident, HANG_LINE))
        self.set_health(Health.RECOVERING, incident, [k for k in self.keys if k.node == node])
        for attempt in self.log.incident(incident).running:
            self.end(attempt.id, result("FAIL", output))
            reason = VoidReason.SUSPECT if attempt.gpu.gpu == gpu else VoidReason.VICTIM
            if reason is VoidReason.SUSPECT:
                self.add(decisions.Suspected(incident, attempt.test, attempt.id))
            self.add(decisions.Voided(attempt.test, attempt.id, reason, incident))
        return incident

    def check(self, incident, passed, keys=None):
        detail = "the probe passed" if passed else "the probe said hipErrorNoDevice"
        self.add(
            *(decisions.CheckConcluded(k, passed, detail, incident) for k in keys or self.keys)
        )

    def set_health(self, health, incident, keys=None):
        reason = "" if health is Health.IN_SERVICE else HANG_LINE
        self.add(*(decisions.HealthChanged(k, health, reason, incident) for k in keys or self.keys))

    def recover(self, incident, seconds=2.0, keys=None):
        self.now += seconds
        self.check(incident, True, keys)
        self.set_health(Health.IN_SERVICE, incident, keys)

    def stop(self, verdict=Verdict.PASSED, exit_code=0, reason=StopReason.COMPLETE, cause=""):
        self.add(decisions.Stopped(reason, verdict, exit_code, cause))

    def flush(self):
        self._journal.flush()

    def write(self):
        """Writes the reports from the journal's file, as `gpushard report` would."""
        self._journal.flush()
        log = RunLog.load(self.directory)
        write_reports(log, self.directory)
        log.reader.close()
        return self

    def close(self):
        self._journal.flush()
        self._journal.close()
        self.log.reader.close()

    def text(self, name):
        return (self.directory / name).read_text(encoding="utf-8")

    @property
    def summary(self):
        return json.loads(self.text("summary.json"))

    @property
    def results(self):
        return json.loads(self.text("results.json"))["tests"]

    @property
    def junit(self):
        root = ElementTree.parse(self.directory / "junit.xml").getroot()
        check_junit(root)
        return root

    def _test(self, attempt):
        return self.log.starts[-1].attempts[attempt].test


def check_junit(root):
    """What the xunit plugin's junit-10.xsd demands, and what Jenkins' junit plugin parses."""
    assert root.tag == "testsuites" and "skipped" not in root.attrib
    for group in root:
        assert group.tag == "testsuite" and group.get("errors") == "0"
        assert int(group.get("tests")) == len(group)
        assert int(group.get("failures")) == len(group.findall("testcase/failure"))
        assert int(group.get("skipped")) == len(group.findall("testcase/skipped"))
        for case in group:
            assert case.tag == "testcase" and set(case.attrib) == {"classname", "name", "time"}
            tags = [child.tag for child in case]
            assert set(tags) <= {"failure", "skipped", "flakyFailure", "rerunFailure", "system-out"}
            assert tags.count("failure") + tags.count("skipped") <= 1
            passed = not {"failure", "skipped"} & set(tags)
            assert ("rerunFailure" if passed else "flakyFailure") not in tags
            for rerun in [*case.findall("flakyFailure"), *case.findall("rerunFailure")]:
                assert rerun.get("type") and rerun.findtext("stackTrace") and not rerun.text
                assert rerun.get("message") in case.findtext("system-out")
