"""`python -m tests.simulation.clauses`: deletes each clause of the policy in turn.

A clause is an operand of `and` or `or`, or an `if` with no `else`. One whose deletion fails no test
of the core is either untested or not needed. The policy is loaded once, with a switch on each
clause, and a deletion runs only the tests in which that clause decided something.
"""

import ast
import builtins
import importlib.machinery
import signal
import time
from collections import defaultdict
from multiprocessing import get_context
from pathlib import Path

import click
import pytest

_ROOT = Path(__file__).parents[2]
_POLICY = ("blame/*.py", "dispatch/*.py", "attempt.py", "rulings.py")
_TESTS = ("tests/core/rules", "tests/simulation")
_SECONDS_PER_TEST = 20


class Switches(ast.NodeTransformer):
    """`places` has the place and text of each clause. `deleted` is an index into it."""

    def __init__(self):
        self.places, self.deleted, self.decisive = [], None, set()

    def install(self):
        builtins.switches = self
        paths = [path for glob in _POLICY for path in sorted(_ROOT.glob(f"gpushard/core/{glob}"))]
        codes = {str(path): self._compile(path) for path in paths}
        loader = importlib.machinery.SourceFileLoader
        get_code = loader.get_code
        loader.get_code = lambda module, name: codes.get(module.path) or get_code(module, name)

    def note(self, number, decides_if, value):
        if bool(value) is decides_if:
            self.decisive.add(number)
        return value

    def _compile(self, path):
        self._path = path.relative_to(_ROOT)
        tree = self.visit(ast.parse(path.read_text()))
        return compile(ast.fix_missing_locations(tree), path, "exec")

    def visit_FunctionDef(self, node):
        self._function = node.name
        return self.generic_visit(node)

    def visit_BoolOp(self, node):
        node.values = [self._switch(value, isinstance(node.op, ast.Or)) for value in node.values]
        return node

    def visit_If(self, node):
        node.test = self.visit(node.test) if node.orelse else self._switch(node.test, True, "if ")
        node.body, node.orelse = [*map(self.visit, node.body)], [*map(self.visit, node.orelse)]
        return node

    def _switch(self, clause, decides_if, prefix=""):
        number = len(self.places)
        self.places.append(
            f"{self._path}:{clause.lineno} {self._function}: {prefix}{ast.unparse(clause)}"
        )
        text = f"switches.note({number}, {decides_if})"
        text = f"{not decides_if} if switches.deleted == {number} else {text}"
        switch = ast.parse(text, mode="eval").body
        switch.orelse.args.append(self.visit(clause))
        return switch


_switches = Switches()
_tests_of = defaultdict(list)
"""For each clause, the tests in which it decides something, with their seconds."""


def _fails(item):
    failures = item.session.testsfailed
    signal.alarm(_SECONDS_PER_TEST)
    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    signal.alarm(0)
    return item.session.testsfailed > failures


def _is_needed(number):
    _switches.deleted = number
    return any(_fails(item) for _, item in sorted(_tests_of[number], key=lambda test: test[0]))


class _Deletions:
    def __init__(self, names, jobs):
        self._names, self._jobs = names, jobs

    def pytest_report_teststatus(self):
        return "", "", ""

    def pytest_runtestloop(self, session):
        for item in session.items:
            _switches.decisive, began = set(), time.process_time()
            if _fails(item):
                pytest.exit(f"{item.nodeid} fails with no clause deleted")
            for number in _switches.decisive:
                _tests_of[number].append((time.process_time() - began, item))
        places = _switches.places
        chosen = [n for n, place in enumerate(places) if any(s in place for s in self._names)]
        spare = 0
        with get_context("fork").Pool(self._jobs) as pool:
            for number, is_needed in zip(chosen, pool.imap(_is_needed, chosen), strict=True):
                spare += not is_needed
                if not is_needed:
                    print(f"{places[number]} (decides in {len(_tests_of[number])} tests)")
        pytest.exit(f"a test needs {len(chosen) - spare} of {len(chosen)} clauses", bool(spare))


@click.command()
@click.argument("names", nargs=-1)
@click.option("--jobs", type=int, help="Processes.  [default: one a CPU]")
@click.option("--tests", multiple=True, default=_TESTS, help="Runs only these.")
def main(names, jobs, tests):
    """NAMES limits it to clauses with that in their place or text, such as ledger.py."""
    _switches.install()
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test does not end"))
    options = ["-q", "--tb=no", "-p", "no:cacheprovider", "--noconftest"]
    raise SystemExit(pytest.main([*options, *tests], [_Deletions(names or [""], jobs)]))


if __name__ == "__main__":
    main()
