"""lit configs and arguments, as people write them for plain lit."""

import json
import signal

import pytest

from tests.support.waiting import wait_until

LOOK = """
import json, os, subprocess
listed = subprocess.check_output(["/usr/bin/env"], env=config.environment, text=True).split()
masks = sorted(line for line in listed if "_VISIBLE_DEVICES=" in line)
pin = sorted(f"{k}={v}" for k, v in os.environ.items() if k.endswith("_VISIBLE_DEVICES"))
with open(lit_config.params["log"], "a") as log:
    print(json.dumps([masks, pin]), file=log)
"""


@pytest.mark.parametrize("pin", ["hip", "rocr"])
def test_every_config_has_the_pin_as_it_loads(pin, make_node, make_suite, gpushard, tmp_path):
    pass_on = """
words = (f"{name}={value}" for name, value in config.environment.items())
config.substitutions.append(("%clean", " ".join(["env -i", *words])))
"""
    suite = make_suite(make_node(2), config=LOOK + pass_on)
    load_main = f"lit_config.load_config(config, {str(suite.path / 'lit.cfg.py')!r})"
    suite.write(
        "lit.site.cfg.py", f"{LOOK}config.environment.pop('HIP_VISIBLE_DEVICES')\n{load_main}"
    )
    suite.write("a/lit.local.cfg", f"{LOOK}config.environment = {{'PATH': '/usr/bin'}}{LOOK}")
    suite.add_many(2, "%gpu --node-barrier 2", prefix="a/t")
    suite.add("a/wide")
    log = tmp_path / "log"
    options = f"--pin={pin}", "--jobs-per-gpu=1", "--multi-gpu=2:wide"
    run = gpushard.run(suite, *options, f"--lit-args=-Dlog={log}")
    assert run.status == 0 and "warning" not in run.stdout, run
    looks = [json.loads(line) for line in log.read_text().splitlines()]
    assert all(masks == expected for masks, expected in looks)
    name = f"{pin.upper()}_VISIBLE_DEVICES="
    seen = [mask.removeprefix(name) for masks, _ in looks for mask in masks if name in mask]
    assert sorted(seen) == ["0"] * 4 + ["0,1"] * 4 + ["1"] * 4


@pytest.mark.parametrize("ending", [None, signal.SIGKILL])
def test_what_a_config_puts_in_the_temp_directory_stays(ending, make_node, make_suite, gpushard):
    config = """
        import os, tempfile
        config.test_exec_root = os.path.join(tempfile.gettempdir(), "exec")
        config.substitutions.append(("%made", tempfile.mkdtemp(prefix="made-")))
        config.substitutions.append(("%named", f"{os.environ['TMPDIR']}/named-{os.getpid()}"))
    """
    suite = make_suite(make_node(2), config=config)
    touch = "sh -c 'touch $TMPDIR/litter %made/file %named %t'"
    suite.add_many(2, "%gpu --node-barrier 2", touch, "sleep 60" if ending else "true")
    running, temp = gpushard.start_run(suite, "--jobs-per-gpu=1"), gpushard.temp_dir
    if ending:
        wait_until(lambda: len(list(temp.glob("exec/Output/*.tmp"))) == 2)
        running.signal(ending)
    assert running.wait().status == (-ending if ending else 0)
    wait_until(lambda: not list(temp.glob("gpushard-*")))
    for pattern in ("exec/Output/*.tmp", "made-*/file", "named-*"):
        assert len(list(temp.glob(pattern))) == 2
    assert len(list(temp.iterdir())) == 5 and not list(temp.rglob("litter"))


def test_a_config_still_cleans_up_after_itself(make_node, make_suite, gpushard):
    config = "import tempfile; lit_config.held = tempfile.TemporaryDirectory()"
    suite = make_suite(make_node(2), config=config)
    suite.add_many(2, "%gpu --node-barrier 2")
    assert gpushard.run(suite, "--jobs-per-gpu=1").status == 0
    assert not list(gpushard.temp_dir.iterdir())


def test_a_filter_keeps_its_backslash(make_suite, gpushard):
    suite = make_suite()
    for label in ("conv12", "convd"):
        suite.add(label, "true")
    run = gpushard.run(suite, r"--lit-args=--filter=conv\d+")
    assert run.result_lines == [("PASS", suite.name_of("conv12"))], run
