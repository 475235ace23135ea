"""A simulated node, a suite whose config loads its runtime, and what must hold of every run."""

import re

import psutil

GREPPED_WORDS = re.compile("GPU Hang|HW Exception by GPU|hipErrorNoDevice|broken pipe", re.I)
PATIENCE_S = 180

DEFAULTS_IN_ORDER = "--lit-args=-v --time-tests --timeout=3600 --max-failures=1 --order=lexical"
QUICK_RESETS = {"window_s": 0.05}
WAITS_FOR_A_RESET = "%gpu --endless --tries 1"


class Drill:
    """Tests run in the order of their labels."""

    def __init__(self, runner, node, suite, *, probe, jobs):
        self.runner, self.node, self.suite = runner, node, suite
        self.add, self.add_many = suite.add, suite.add_many
        self._options = ["--jobs-per-gpu", jobs, DEFAULTS_IN_ORDER]
        if probe:
            self._options += ["--probe-command", node.probe_command]

    def start(self, *arguments, **options):
        return self.runner.start_run(self.suite, *self._options, *arguments, **options)

    def run(self, *arguments, expect=0, **options):
        return finish(self.start(*arguments, **options), expect)

    def resume(self, earlier, *arguments, expect=0):
        running = self.start("--resume", earlier.run_dir, *arguments)
        return finish(running, expect, resumed=True)

    def refused(self, *arguments, expect=2, **options):
        run = self.start(*arguments, **options).wait(PATIENCE_S)
        assert run.status == expect, run
        assert "Traceback" not in run.stdout + run.stderr, run
        return run

    def wait_until_running(self, *labels):
        """Returns each label's use of a GPU."""
        record = self.node.wait_for(
            lambda record: {*labels} <= {use.label for use in record.running}, PATIENCE_S
        )
        running = {use.label: use for use in record.running}
        return [running[label] for label in labels]

    def gate(self, name="gate"):
        """A path for `--until`, which `touch` opens."""
        return self.suite.path.parent / name

    @property
    def record(self):
        return self.node.record()


def finish(running, expect=0, *, resumed=False):
    """Waits for the run, and checks that its status, console and reports tell one story."""
    run = running.wait(PATIENCE_S)
    assert run.status == expect, run
    console = run.stdout + run.stderr
    assert "Traceback" not in console, run
    assert run.summary["exit_code"] == expect, run
    if expect != 75:
        assert not GREPPED_WORDS.search(console), run
    else:
        assert run.stdout.splitlines()[-1].startswith("[gpushard] infrastructure: "), run
    if expect == 0:
        assert run.summary["not_run"] == 0, run
    finished = [(code, name) for name, code in run.verdicts.items()]
    if resumed:
        assert {*_standing_lines(run)} <= {*finished}, run
    else:
        assert sorted(_standing_lines(run)) == sorted(finished), run
    cases = [case for case in run.junit.iter("testcase") if case.find("skipped") is None]
    assert len(cases) == len(finished)
    return run


def _standing_lines(run):
    """The result lines, less the PASS of each test that was convicted afterwards."""
    lines = run.result_lines
    for guilty in run.summary["quarantined_tests"]:
        if [code for code, name in lines if name == guilty] == ["PASS", "FAIL"]:
            lines.remove(("PASS", guilty))
    return lines


def failures(run):
    good = ("PASS", "XFAIL", "FLAKYPASS")
    return {name: code for name, code in run.verdicts.items() if code not in good}


def quarantined(run):
    return [gpu["index"] for gpu in run.summary["gpus"] if gpu["quarantined"]]


def incidents(run):
    return [(incident["gpu"], incident["blame"]) for incident in run.summary["incidents"]]


def suspects(run):
    return {name for incident in run.summary["incidents"] for name in incident["suspects"]}


def lineage(running, use):
    """The worker, the pool and the keeper above a test's program, under lit's own shell."""
    worker, pool, keeper, supervisor = psutil.Process(use.pid).parents()[:4]
    assert supervisor.pid == running.process.pid
    return {"worker": worker, "pool": pool, "keeper": keeper}


def reporter_of(running):
    below = psutil.Process(running.process.pid).children(recursive=True)
    return [process for process in below if "reporter" in process.cmdline()][-1]
