"""A suite of stand-ins for GoogleTest executables, which list, filter and shard as it does."""

import os
import sys

_PROGRAM = """\
#!{python} -IS
import fnmatch, json, os, subprocess, sys

cases = {cases!r}
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
wanted, _, unwanted = options.get("--gtest_filter", os.getenv("GTEST_FILTER", "")).partition("-")
def matches(name, patterns):
    return any(fnmatch.fnmatchcase("Gpu." + name, pattern) for pattern in patterns.split(":"))
names = [name for name in cases if matches(name, wanted or "*") and not matches(name, unwanted)]
if "--gtest_list_tests" in options:
    print("Gpu.", *names, sep="\\n  ")
    sys.exit()
index = int(os.environ.get("GTEST_SHARD_INDEX", 0))
shards = int(os.environ.get("GTEST_TOTAL_SHARDS", 1))
disabled = [name for name in names if name.startswith("DISABLED_")]
results = []
for name in disabled + [name for name in names if name not in disabled][index::shards]:
    results.append({{"name": name, "result": "COMPLETED", "time": "0.1s"}})
    if name in disabled:
        results[-1]["result"] = "SUPPRESSED"
        continue
    print("[ RUN      ] Gpu." + name, flush=True)
    stderr = subprocess.PIPE if name.startswith("Needs") else None
    ended = subprocess.run([{program!r}, name, *cases[name].split()], stderr=stderr)
    if ended.returncode < 0 and not name.startswith("Survives"):
        os.kill(os.getpid(), -ended.returncode)
    if ended.returncode:
        if name.startswith("Skips") or b"NoDevice" in (ended.stderr or b""):
            results[-1]["result"] = "SKIPPED"
            print("[  SKIPPED ] Gpu." + name)
            continue
        results[-1]["failures"] = [{{"failure": name + " is wrong"}}]
    print("[  FAILED  ]" if "failures" in results[-1] else "[       OK ]", "Gpu." + name)
with open(os.environ.get("GTEST_OUTPUT", ":/dev/null").partition(":")[2], "w") as report:
    json.dump({{"testsuites": [{{"name": "Gpu", "testsuite": results}}]}}, report)
sys.exit(any("failures" in result for result in results))
"""

CONFIG = 'config.suffixes = []\nconfig.test_format = lit.formats.GoogleTest(".", "Tests")\n'


def add_executable(suite, name, cases):
    """`suite` was made with `config=CONFIG`. `cases` gives each case's arguments to `%gpu`.

    A case whose name begins with `Skips` skips itself if that fails. One that begins with `Needs`
    does so only if no device opens, and does not say why. One that aborts takes the program with
    it, unless its name begins with `Survives`.
    """
    python, program = os.path.realpath(sys.executable), str(suite.node.program)
    suite.write(name, _PROGRAM.format(python=python, cases=cases, program=program)).chmod(0o755)
