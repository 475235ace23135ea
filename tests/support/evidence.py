"""What the nodes told a run, as its journal has it."""

import html
import json
import re

import msgspec

from gpushard.model.suite import Manifest


def records(run, *kinds):
    """The run may still be going on."""
    journal = run.run_dir / "journal.jsonl"
    lines = journal.read_bytes().split(b"\n")[1:-1] if journal.exists() else []
    return [record for _, record in map(json.loads, lines) if record["type"] in kinds]


def first_attempts(run, *kinds):
    """By each test's name without its suffix: the events of its first attempt, in their order."""
    tests = msgspec.convert(records(run, "Planned")[0]["manifest"], Manifest).tests
    attempts = {}
    for start in records(run, "StartAttempt"):
        name = "/".join(tests[start["test"]].path).removesuffix(".test")
        attempts.setdefault(name, start["attempt"])
    events = records(run, *kinds)
    return {name: [e for e in events if e.get("attempt") == n] for name, n in attempts.items()}


def commands_in_report(run):
    """The lines that report.html offers for pasting."""
    page = (run.run_dir / "report.html").read_text()
    return list(map(html.unescape, re.findall(r'<pre class="command">(.*?)</pre>', page)))
