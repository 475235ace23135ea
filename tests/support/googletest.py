"""A suite of stand-ins for GoogleTest executables, which speak its sharding protocol."""

import os
import sys

_PROGRAM = """\
#!{python} -IS
import json, os, subprocess, sys

cases = {cases!r}
if "--gtest_list_tests" in sys.argv:
    print("Gpu.", *cases, sep="\\n  ")
    sys.exit()
index, shards = (int(os.environ[f"GTEST_{{name}}"]) for name in ("SHARD_INDEX", "TOTAL_SHARDS"))
results = []
for name in list(cases)[index::shards]:
    results.append({{"name": name, "result": "COMPLETED", "time": "0.1s"}})
    if name.startswith("DISABLED_"):
        results[-1]["result"] = "SUPPRESSED"
        continue
    print("[ RUN      ] Gpu." + name, flush=True)
    stderr = subprocess.PIPE if name.startswith("Needs") else None
    ended = subprocess.run([{program!r}, name, *cases[name].split()], stderr=stderr)
    if ended.returncode:
        if name.startswith("Skips") or b"NoDevice" in (ended.stderr or b""):
            results[-1]["result"] = "SKIPPED"
            continue
        results[-1]["failures"] = [{{"failure": name + " is wrong"}}]
    print("[  FAILED  ]" if "failures" in results[-1] else "[       OK ]", "Gpu." + name)
with open(os.environ["GTEST_OUTPUT"].partition(":")[2], "w") as report:
    json.dump({{"testsuites": [{{"name": "Gpu", "testsuite": results}}]}}, report)
sys.exit(any("failures" in result for result in results))
"""

CONFIG = 'config.suffixes = []\nconfig.test_format = lit.formats.GoogleTest(".", "Tests")\n'


def add_executable(suite, name, cases):
    """`suite` was made with `config=CONFIG`. `cases` gives each case's arguments to `%gpu`.

    A case whose name begins with `Skips` skips itself if that fails. One that begins with `Needs`
    does so only if no device opens, and does not say why.
    """
    python, program = os.path.realpath(sys.executable), str(suite.node.program)
    suite.write(name, _PROGRAM.format(python=python, cases=cases, program=program)).chmod(0o755)
