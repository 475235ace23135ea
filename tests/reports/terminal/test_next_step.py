import os
import subprocess
from pathlib import Path

import pytest

from gpushard.model.decisions import Stopped, StopReason, Verdict
from gpushard.model.settings import Jobs
from gpushard.reports.terminal.next_step import next_step

NO_GPU = Stopped(StopReason.NO_GPU_LEFT, Verdict.INFRASTRUCTURE, 75, "none is left")
RUN_DIR = "/ci/it's a $run"


def pasted(line):
    """The words that bash makes of it, after the value of GPUSHARD_OPTS."""
    shows = '() { printf "%s\\0" "$GPUSHARD_OPTS" "${FUNCNAME[0]}" "$@"; }; '
    script = f"gpushard{shows}gpushard-lit{shows}{line.partition(': ')[2]}"
    done = subprocess.run(["bash", "-c", script], env={"PATH": os.defpath}, capture_output=True)
    return done.stdout.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    ("command", "settings", "expected"),
    [
        (["gpushard", "run", "a b"], {}, ["", "gpushard", "run", "a b", "--resume=it's a $run"]),
        (
            ["__main__.py", "pytest", "--", "-x.py"],
            {"run_dir": "r"},
            ["", "gpushard", "pytest", "--resume=r", "--", "-x.py"],
        ),
        (
            ["gpushard", "run", "--resume=r"],
            {"run_dir": "r", "resume": True},
            ["", "gpushard", "run", "--resume=r"],
        ),
        (
            ["gpushard-lit", "-sv", "t"],
            {"run_dir": "r", "jobs": Jobs(follow_lit=True)},
            ["--pin rocr --resume=r", "gpushard-lit", "-sv", "t"],
        ),
    ],
)
def test_a_run_that_is_cut_short_offers_its_own_command(script, command, settings, expected):
    script.start(command=command, **settings).plan(2).add(NO_GPU)
    assert pasted(next_step(script.log, Path(RUN_DIR), "--pin rocr")) == expected


def test_so_does_one_whose_cards_were_dead_before_it_had_any_test(script):
    script.start(command=["gpushard", "run"], run_dir="r").add(NO_GPU)
    assert pasted(next_step(script.log, Path(RUN_DIR), "")) == ["", "gpushard", "run", "--resume=r"]
