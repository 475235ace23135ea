"""gpushard as users get it: installed outside the checkout, and started by other programs."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.lits import cached, check, lit_executable, other_python, require_debian_package
from tests.support.runner import BIN

ROOT = Path(__file__).resolve().parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
SYSTEM_PATH = "/usr/bin:/bin"

# The command is the one that LLVM's add_lit_target builds.
_CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.13)
project(small NONE)
configure_file(lit.site.cfg.py.in test/lit.site.cfg.py @ONLY)
add_custom_target(check
  COMMAND ${Python3_EXECUTABLE} ${LLVM_EXTERNAL_LIT} -sv -j4 --param mode=gpu
          ${CMAKE_BINARY_DIR}/test
  WORKING_DIRECTORY ${CMAKE_BINARY_DIR}/test
  USES_TERMINAL)
"""
_SITE_CONFIG = """\
assert lit_config.params["mode"] == "gpu"
config.test_source_root = "@CMAKE_SOURCE_DIR@"
config.test_exec_root = "@CMAKE_BINARY_DIR@/test"
lit_config.load_config(config, "@CMAKE_SOURCE_DIR@/lit.cfg.py")
"""


@pytest.fixture
def foreign_python():
    """It has neither gpushard nor its dependencies."""
    return lit_executable("18.1.8").with_name("python")


def copy_sources(directory):
    for name in ("gpushard", "bin"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    return directory


def install(venv, python, *arguments):
    check(python, "-m", "venv", "--without-pip", venv)
    check(*PIP, "--python", venv / "bin/python", "install", "--no-compile", *arguments)
    return venv / "bin"


def assert_the_demo_runs(gpushard, scripts):
    run = gpushard("demo", program=scripts / "gpushard", env={"PATH": SYSTEM_PATH}, timeout_s=180)
    assert run.status == 0, run
    assert f": {scripts}/lit\n" in run.stdout
    assert "Passed: 48" in run.stdout


@pytest.mark.slow
def test_it_installs_from_a_folder_of_wheels(foreign_python, make_suite, gpushard, tmp_path):
    sources = copy_sources(tmp_path / "sources")

    def download(directory):
        check(*PIP, "wheel", "--wheel-dir", directory, sources, "hatchling")
        next(directory.glob("gpushard-*.whl")).unlink()

    needs = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + sys.version.encode())
    offline = ("--no-index", "--find-links", cached(f"wheels-{needs.hexdigest()[:8]}", download))
    check(*PIP, "wheel", *offline, "--no-deps", "--wheel-dir", tmp_path / "dist", sources)
    shutil.rmtree(sources)
    offline += ("--find-links", tmp_path / "dist")
    scripts = install(tmp_path / "venv", sys.executable, *offline, "gpushard")
    assert_the_demo_runs(gpushard, scripts)

    suite = make_suite()
    suite.add("a", "true")
    for script in (scripts / "run_e2e_multigpu.py", scripts / "gpushard-lit"):
        for program in ([script], [foreign_python, script]):
            run = gpushard(suite, program=program, env={"PATH": SYSTEM_PATH})
            assert (run.status, run.result_lines) == (0, [("PASS", "suite :: a.test")]), run


@pytest.mark.slow
@pytest.mark.parametrize("python", [None, "3.10", "3.13"])
def test_it_installs_from_a_git_url(python, gpushard, tmp_path):
    interpreter = other_python(python) if python else sys.executable
    clone = copy_sources(tmp_path / "clone")
    git = ("git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--message=All"]):
        check(*git, *command)
    scripts = install(tmp_path / "a venv", interpreter, f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    assert_the_demo_runs(gpushard, scripts)
    for script in ("run_e2e_multigpu.py", "gpushard-lit"):
        run = gpushard("--help", program=[interpreter, scripts / script], env={"PATH": SYSTEM_PATH})
        assert run.status == 0, run


def test_the_script_works_when_copied_into_a_build_tree(foreign_python, make_suite, gpushard):
    suite = make_suite(name="build/mlir/test")
    suite.add("a", "true")
    build = suite.path.parents[1]
    shutil.copy(ROOT / "bin/run_e2e_multigpu.py", build)
    run = gpushard("--build-dir", ".", program=[foreign_python, "run_e2e_multigpu.py"], cwd=build)
    assert (run.status, len(run.result_lines)) == (0, 1), run


@pytest.mark.parametrize("script", ["run_e2e_multigpu.py", "gpushard-lit"])
def test_a_bare_checkout_says_what_to_install(script, foreign_python, gpushard, tmp_path):
    checkout = copy_sources(tmp_path / "checkout")
    program = [foreign_python, f"bin/{script}"]
    run = gpushard(program=program, cwd=checkout, env={"PATH": tmp_path})
    assert (run.status, run.stdout) == (2, "")
    assert run.stderr == "gpushard is not installed; run `pipx install .` in a clone of it\n"


def test_a_cmake_check_target(foreign_python, make_node, make_suite, gpushard, tmp_path):
    if not (shutil.which("cmake", path=SYSTEM_PATH) and shutil.which("ninja", path=SYSTEM_PATH)):
        require_debian_package("cmake", "ninja-build")
    node = make_node(2)
    suite, build = make_suite(node), tmp_path / "out"
    labels = suite.add_many(6, "%gpu --node-barrier 4")
    suite.write("CMakeLists.txt", _CMAKE_LISTS)
    suite.write("lit.site.cfg.py.in", _SITE_CONFIG)
    options = (f"-DLLVM_EXTERNAL_LIT={BIN}/gpushard-lit", f"-DPython3_EXECUTABLE={foreign_python}")
    assert gpushard("-GNinja", "-S", suite, "-B", build, *options, program="cmake").status == 0
    (build / "bin").mkdir()
    shutil.copy(foreign_python.with_name("lit"), build / "bin/llvm-lit")

    run = gpushard("-C", build, "check", program="ninja", node=node)
    assert run.status == 0, run
    assert f"by lit 18.1.8 ({build}/bin/llvm-lit);" in run.stdout
    assert node.record().runs_per_label() == dict.fromkeys(labels, 1)
    assert [node.record().peak_users(gpu) for gpu in (0, 1)] == [2, 2]

    node.add_arguments("t003", "--fail")
    run = gpushard("-C", build, "check", program="ninja", node=node)
    assert run.status == 1, run
    assert "Failed Tests (1):\n  suite :: t003.test\n" in run.stdout
