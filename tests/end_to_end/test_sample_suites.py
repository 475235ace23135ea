"""lit's own sample suites give the same under gpushard as in a live run of stock lit."""

import pytest

from tests.support.lits import EVERY_LIT_VERSION, LIT_VERSIONS, lit_executable, lit_source
from tests.support.stock import assert_same_output, assert_same_verdicts, sample_suites

QUICK = (
    "custom-result-category",
    "discovery",
    "googletest-crash",
    "googletest-format",
    "parallelism-groups",
    "shtest-format",
    "show-result-codes",
    "test-data",
    "test-data-micro",
    "xfail-cl",
    "xunit-output",
)
VERDICTS_ONLY = {
    "shtest-env-positive": "it prints the environment, which holds the pin",
    "shtest-external-shell-kill": "it prints process ids",
    "shtest-glob": "it prints a traceback of lit's, with one frame of ours in it",
    "shtest-run-at-line": "bash traces a pipeline in any order",
}
LEFT_OUT = {
    "discovery-getTestsForPath": "discovery writes new tests, so two pools disagree",
    "testrunner-custom-parsers": "stock lit cannot pickle its format, and fails; gpushard passes",
    # lit's own tests run these with the options that they need (test_real_suites.py).
    "googletest-timeout": "needs a parameter",
    "max-time": "never ends",
    "shtest-timeout": "never ends",
}


@pytest.mark.parametrize(
    ("version", "python"), [*((version, None) for version in LIT_VERSIONS), ("23.1.8", "3.8")]
)
def test_eleven_suites_in_one_run(version, python, gpushard, make_node, tmp_path):
    suites = sample_suites(gpushard, tmp_path, lit_executable(version, python), version)
    arguments = ("-a", "--order=lexical", *(f"Inputs/{name}" for name in QUICK))
    stock = suites.stock("-j1", *arguments)
    assert len(stock.verdicts) > 50
    if python is None:
        assert_same_output(suites.ours("-j1", *arguments), stock)
    stock.stdout = stock.stdout.replace(", 1 workers --", ", 2 workers --")
    assert_same_output(suites.ours("-j2", *arguments, node=make_node(2)), stock, in_order=False)


@pytest.mark.slow
@pytest.mark.parametrize("version", EVERY_LIT_VERSION)
def test_every_suite(version, gpushard, make_node, tmp_path, subtests):
    suites = sample_suites(gpushard, tmp_path, lit_executable(version), version)
    node = make_node(2)
    inputs = lit_source(version) / "tests/Inputs"
    for name in sorted(path.name for path in inputs.iterdir() if path.is_dir()):
        if name in LEFT_OUT:
            continue
        with subtests.test(name):
            arguments = ("-a", "-j1", "--order=lexical", f"Inputs/{name}")
            stock = suites.stock(*arguments, timeout_s=180)
            ours = suites.ours(*arguments, node=node, timeout_s=180)
            if name in VERDICTS_ONLY:
                assert_same_verdicts(ours, stock)
            else:
                assert_same_output(ours, stock, in_order=False)
