"""A build tree around Debian's LLVM 19 binaries, with the tests and the lit of its source."""

import re
import shutil
import sys
from pathlib import Path

from tests.support.lits import cached, download_llvm, require_debian_package

SUITES = ("Transforms/SROA", "Transforms/GVN", "Assembler", "FileCheck")
_INSTALLED = Path("/usr/lib/llvm-19")
_WANTED = (
    "utils/lit/lit",
    "utils/llvm-lit",
    "test/lit.cfg.py",
    "test/lit.site.cfg.py.in",
    *(f"test/{suite}" for suite in SUITES),
)
_PATH_FUNCTION = """\
import os
def path(p):
    return os.path.abspath(os.path.join(os.path.dirname(__file__), p)) if p else ""
"""


def write_llvm_tree(checkout):
    """Writes `llvm/` and `build/`, filling in the two templates as CMake would."""
    require_debian_package("llvm-19", "llvm-19-tools")
    source, build = checkout / "llvm", checkout / "build"
    fetched = cached("llvm-19-source", lambda into: download_llvm(into, "19.1.7", _WANTED))
    shutil.copytree(fetched / "llvm", source, symlinks=True)
    values = {
        "LIT_SITE_CFG_IN_HEADER": _PATH_FUNCTION,
        "LLVM_LIT_CONFIG_MAP": (
            _PATH_FUNCTION
            + f"map_config('{source}/test/lit.cfg.py', '{build}/test/lit.site.cfg.py')"
        ),
        "Python3_EXECUTABLE": sys.executable,
        "LLVM_SOURCE_DIR": source,
        "LLVM_BINARY_DIR": build,
        "LLVM_TOOLS_DIR": _INSTALLED / "bin",
        "LLVM_LIBS_DIR": _INSTALLED / "lib",
        "SHLIBDIR": _INSTALLED / "lib",
        "SHLIBEXT": ".so",
        "LLVM_HOST_TRIPLE": "x86_64-pc-linux-gnu",
        "LLVM_TARGET_TRIPLE": "x86_64-pc-linux-gnu",
        "TARGETS_TO_BUILD": "X86 AArch64 AMDGPU",
        "LLVM_NATIVE_ARCH": "X86",
        "HOST_OS": "Linux",
        "GOLD_EXECUTABLE": "true",
    }
    _fill(source / "test/lit.site.cfg.py.in", build / "test/lit.site.cfg.py", values)
    _fill(source / "utils/llvm-lit/llvm-lit.in", build / "bin/llvm-lit", values)
    (build / "bin/llvm-lit").chmod(0o755)


def _fill(template, path, values):
    """A variable that is not given is off: 0 where it stands as a number, else empty."""
    text = re.sub(r"@(\w+)@", lambda m: str(values.get(m[1], m[0])), template.read_text())
    text = re.sub(r"@\w+@", "", re.sub(r"= @\w+@", "= 0", text))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
