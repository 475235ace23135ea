"""A result that a missing GPU could have made good must not look like a plain pass."""

import pytest

from tests.support import googletest
from tests.support.evidence import first_attempts
from tests.support.lits import llvm_tools_dir

IN_BOTH_SHELLS = [
    "! false",
    "not false",
    "{tools}/not false",
    "false || true",
    "false; true",
    "false | cat",
    "sh -c 'false; true'",
    "bash -ec 'false | cat'",
]
IN_BASH = ["if false; then true; fi", 'echo "$(false)"', "echo `false`", "false & wait"]
HONEST = ["true && true", "true 2>&1 > %t", "echo 'a;b|c' \"d;e&\""]


def endings(run):
    return {name: events[0] for name, events in first_attempts(run, "AttemptEnded").items()}


def in_doubt(run):
    return {
        name
        for name, ending in endings(run).items()
        if ending.get("hides_failures") or any(ending.get("statuses", ()))
    }


@pytest.mark.parametrize("external", [False, True], ids=["internal", "bash"])
def test_a_swallowed_failure_leaves_a_trace(make_suite, gpushard, external):
    suite = make_suite(external=external, tools=[llvm_tools_dir()])
    suite.write("lit.local.cfg", "config.pipefail = False")
    suite.write("pipefail/lit.local.cfg", "config.pipefail = True")
    hiding = IN_BOTH_SHELLS + IN_BASH * external
    for number, command in enumerate(hiding + HONEST):
        suite.add(str(number), command.format(tools=llvm_tools_dir()))
    suite.add("pipefail/honest", "true | cat")
    run = gpushard.run(suite)
    assert run.status == 0, run
    assert in_doubt(run) == {str(number) for number in range(len(hiding))}


def test_only_lits_own_reasons_to_skip_are_beyond_doubt(make_suite, gpushard):
    suite = make_suite(config="config.available_features.add('here')")
    suite.add("requires", "true", header="REQUIRES: absent")
    suite.add("unsupported", "true", header="UNSUPPORTED: here")
    suite.write("off/lit.local.cfg", "config.unsupported = True")
    suite.add("off/a", "true")
    for name, body in (("asks", "None"), ("runs", "lit.util.executeCommand(['true'])")):
        suite.add(f"{name}/a", "true")
        suite.write(
            f"{name}/lit.local.cfg",
            "import lit.formats, lit.util\n"
            "class Skips(lit.formats.ShTest):\n"
            f"    def execute(self, *_, lit=lit): {body}; return lit.Test.UNSUPPORTED, ''\n"
            "config.test_format = Skips()\n",
        )
    assert in_doubt(gpushard.run(suite)) == {"asks/a", "runs/a"}


def test_a_googletest_case_that_skips_itself_is_in_doubt_and_its_line_is_seen(
    make_node, make_suite, gpushard
):
    suite = make_suite(make_node(), config=googletest.CONFIG)
    googletest.add_executable(suite, "SkipTests", {"SkipsOnError": "--out-of-memory"})
    googletest.add_executable(suite, "PlainTests", {"Passes": "", "DISABLED_Off": "--fail"})
    run = gpushard.run(suite)
    hiding = {name.split("/")[1] for name in in_doubt(run)}
    faults = {name.split("/")[1] for name, seen in first_attempts(run, "FaultSeen").items() if seen}
    assert hiding == faults == {"SkipTests"}
