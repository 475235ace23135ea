"""Other releases of lit, and LLVM's test tools: fetched on first use, then kept in `.cache/`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

CACHE = Path(__file__).resolve().parents[2] / ".cache"
LIT_VERSIONS = ("15.0.7", "18.1.8", "23.1.8")
EVERY_LIT_VERSION = tuple(sorted((*LIT_VERSIONS, "16.0.6", "17.0.6", "19.1.7", "21.1.8", "22.1.8")))
"""For the slow tests. Neither PyPI nor Debian has lit 20."""
_DEBIAN_SUITES = {"19.1.7": "trixie", "21.1.8": "trixie-backports", "22.1.8": "trixie"}
"""Where to find LLVM's source, for the releases that PyPI lacks."""


def cached(name, fill):
    """`.cache/NAME`, which `fill(directory)` has filled once, whichever process came first."""
    directory, done = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        # A venv holds absolute paths, so a cache that has moved is filled again.
        if not (directory.is_dir() and done.exists() and done.read_text() == str(directory)):
            done.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            fill(directory)
            done.write_text(str(directory))
    return directory


def lit_executable(version, python=None):
    """The `lit` of a venv that holds that release and no psutil. Its `python` is beside it.

    `python` is a version such as "3.8".
    """
    interpreter = other_python(python) if python else sys.executable

    def install(venv):
        check(interpreter, "-m", "venv", venv)
        package = lit_source(version) if version in _DEBIAN_SUITES else f"lit=={version}"
        check(venv / "bin/python", "-m", "pip", "install", "--no-deps", package)

    return cached(f"lit-{version}-venv{python or ''}", install) / "bin/lit"


def other_python(version):
    """An interpreter such as "3.8", from pyenv or PATH. Skips the test where there is none."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for python in filter(None, found):
        if _run(python, "-c", "import venv").returncode == 0:
            return Path(python)
    pytest.skip(f"needs Python {version}")


def lit_source(version):
    """The unpacked source distribution, with `lit/` and `tests/`. Copy what you want to run."""

    def download(directory):
        if version in _DEBIAN_SUITES:
            download_llvm(directory, version, ["utils/lit"])
            (directory / "llvm/utils/lit").rename(directory / f"lit-{version}")
            return
        pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "lit")
        check(*pip, "--dest", directory, f"lit=={version}")
        check("tar", "-xf", directory / f"lit-{version}.tar.gz", "-C", directory)

    return cached(f"lit-{version}-source", download) / f"lit-{version}"


def download_llvm(directory, version, paths):
    """Unpacks these paths of `llvm/`. apt gets its own lists, so the machine's stay as they are."""
    sources = Path("/etc/apt/sources.list.d/debian.sources")
    if not sources.exists():
        pytest.skip(f"needs Debian, for the source of LLVM {version}")
    archive_only = sources.read_text().partition("\n\n")[0]
    for name in ("parts", "lists/partial"):
        (directory / name).mkdir(parents=True)
    (directory / "parts/debian.sources").write_text(
        re.sub(r"(?m)^(Types|Suites):.*\n?", "", archive_only)
        + f"\nTypes: deb-src\nSuites: {_DEBIAN_SUITES[version]}\n"
    )
    settings = {
        "Dir::Etc::SourceList": "/dev/null",
        "Dir::Etc::SourceParts": directory / "parts",
        "Dir::State::Lists": directory / "lists",
        "Dir::Cache": directory,
    }
    apt = ("env", "-C", directory, "apt-get", *(f"-o{k}={v}" for k, v in settings.items()))
    check(*apt, "update")
    check(*apt, "source", "--download-only", f"llvm-toolchain-{version.partition('.')[0]}")
    (archive,) = directory.glob("*.orig.tar.xz")
    members = ("--wildcards", "--no-wildcards-match-slash", *(f"*/llvm/{path}" for path in paths))
    check("tar", "-xf", archive, "-C", directory, "--strip-components=1", *members)
    archive.unlink()


def llvm_tools_dir():
    """A directory with FileCheck, not, count and split-file, from any installed LLVM."""
    if not _installed_filechecks():
        require_debian_package("llvm-19-tools")
    return _installed_filechecks()[-1].parent


def require_debian_package(*packages):
    """Installs what is missing if we are root. For anyone else, skips the test and names it."""
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "apt.lock"):
        missing = [package for package in packages if not _is_installed(package)]
        if not missing:
            return
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            pytest.skip(f"needs Debian's {' '.join(missing)}: install it with apt-get")
        apt = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300")
        check(*apt, "update")
        check(*apt, "install", "--yes", "--no-install-recommends", *missing)


def _installed_filechecks():
    return sorted(Path("/usr/lib").glob("llvm-*/bin/FileCheck"))


def _is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return bool(shutil.which("dpkg-query")) and _run(*query).stdout == "installed"


def _run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def check(*command):
    result = _run(*command)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
