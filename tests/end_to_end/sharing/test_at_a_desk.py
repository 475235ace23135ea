"""A few tests on a large node."""

import os
import shutil

import pytest

from gpushard.cli.find_build import builds_for
from gpushard.simulator.scenario import Defect
from tests.support.runner import BIN

LIT = {"program": BIN / "gpushard-lit"}


def our_lines(run):
    return [line for line in (run.stdout + run.stderr).splitlines() if "[gpushard]" in line]


@pytest.mark.parametrize(("pattern", "tests"), [("t001", 1), ("t00[12]", 2)])
def test_it_starts_a_pool_a_test_and_adds_two_lines(
    make_node, make_suite, gpushard, pattern, tests
):
    suite = make_suite(make_node(8), config="open(__file__ + '.loads', 'a').write('x')")
    suite.add_many(60)
    run = gpushard(suite, env={"LIT_FILTER": pattern}, **LIT)
    assert run.status == 0 and (suite.path / "lit.cfg.py.loads").read_text() == "x" * tests
    first, last = our_lines(run)
    assert f"] {tests} of 60 tests on GPU 0" in first and last == "[gpushard] passed"


@pytest.mark.parametrize("defect", [Defect.NO_DEVICE, Defect.HANGS])
def test_a_bad_first_card_brings_in_the_spares(make_node, make_suite, gpushard, defect):
    node = make_node(2)
    node.break_gpu(0, defect)
    suite = make_suite(node, loads_runtime=True)
    suite.add("a")
    options = f"--probe-command='{node.probe_command}'" * (defect is Defect.HANGS)
    run = gpushard(suite, env={"GPUSHARD_OPTS": options}, **LIT)
    assert run.status == 0 and node.record().uses[-1].gpu == 1, run


@pytest.fixture
def checkout(tmp_path):
    """Sources whose config works only under the lit of their build, as LLVM's does."""
    source, build = tmp_path / "project/test", tmp_path / "project/out"
    for directory in (source, build / "bin", build / "test", tmp_path / "project/other/bin"):
        directory.mkdir(parents=True)
    (source / "a.test").write_text("RUN: true\n")
    (source / "lit.cfg.py").write_text(
        "import lit.formats\nconfig.name = config.built_name\nconfig.suffixes = ['.test']\n"
        f"config.test_format = lit.formats.ShTest()\nconfig.test_source_root = {str(source)!r}\n"
    )
    (build / "test/lit.site.cfg.py").write_text(
        f"config.built_name = 'built'\nlit_config.load_config(config, '{source}/lit.cfg.py')\n"
    )
    (build / "bin/llvm-lit").write_text(
        "import os\nfrom lit.main import main\nconfig_map = {}\n"
        "def map_config(*pair):\n"
        "    source, site = (os.path.abspath(os.path.join(__file__, '..', p)) for p in pair)\n"
        "    config_map[source] = site\n"
        "map_config(r'../../test/lit.cfg.py', r'../test/lit.site.cfg.py')\n"
        "main({'config_map': config_map})\n"
    )
    (tmp_path / "project/other/bin/llvm-lit").write_text("map_config('../else/lit.cfg.py', '')\n")
    return tmp_path / "project"


@pytest.mark.parametrize("path", ["test/a.test", "out/test/a.test"])
@pytest.mark.parametrize("command", [["lit"], ["run"]])
def test_a_path_leads_to_its_builds_lit_from_any_directory(checkout, gpushard, path, command):
    run = gpushard(*command, checkout / path)
    assert run.result_lines == [("PASS", "built :: a.test")], run
    assert f"{checkout}/out/bin/llvm-lit" in run.stdout


def test_an_options_value_is_no_test_path(checkout):
    words = ["-v", f"{checkout}/test/a.test", "--xunit-xml-output", f"{checkout}/other/r.xml"]
    assert list(builds_for(words, None)) == [checkout / "out"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("path", ["test/a.test", "test/typo.test", "out/test/a.test"])
def test_a_strangers_lit_is_not_run(checkout, path):
    os.chown(checkout / "out/bin/llvm-lit", 65534, 65534)
    assert not list(builds_for([f"{checkout}/{path}"], None))


@pytest.mark.parametrize("command", [["lit"], ["run"]])
def test_without_that_lit_it_says_which_it_tried(checkout, gpushard, command):
    shutil.rmtree(checkout / "out/bin")
    (checkout / "out/CMakeCache.txt").write_text(f"CMAKE_HOME_DIRECTORY:INTERNAL={checkout}\r\n")
    run = gpushard(*command, checkout / "test/a.test")
    assert run.status == 2 and f"{checkout}/out/bin/llvm-lit" in run.stderr, run
    assert f"this is {BIN}/lit" in run.stderr and "--build-dir" in run.stderr
