"""`python -m tests.simulation.clauses`: deletes each clause of the policy in turn.

A clause is an operand of `and` or `or`, or an `if` with no `else`. One that no test of the core
misses is either untested or not needed.
"""

import ast
import copy
import importlib.machinery
import os
import signal
from multiprocessing import Pool
from pathlib import Path

import click
import pytest

_ROOT = Path(__file__).parents[2]
_POLICY = ("blame/*.py", "dispatch/*.py", "attempt.py", "rulings.py")
_TESTS = ("tests/core/test_rules.py", "tests/simulation")
_SECONDS = 120


def clauses_of(path):
    """Each is the number of a node in the file's tree, and of an operand or None."""
    for number, node in enumerate(ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.BoolOp):
            for operand, value in enumerate(node.values):
                yield path, number, operand, value.lineno, ast.unparse(value)
        elif isinstance(node, ast.If) and not node.orelse:
            yield path, number, None, node.lineno, f"if {ast.unparse(node.test)}"


def _without(path, number, operand):
    tree = ast.parse(path.read_text())
    node = list(ast.walk(tree))[number]
    if operand is None:
        node.test = ast.Constant(False)
    else:
        del node.values[operand]
        node.values += copy.deepcopy(node.values) * (len(node.values) == 1)
    return compile(ast.fix_missing_locations(tree), path, "exec")


def _is_missed(clause):
    if (child := os.fork()) == 0:
        loader, code = importlib.machinery.SourceFileLoader, _without(*clause[:3])
        get_code = loader.get_code
        loader.get_code = lambda s, name: code if Path(s.path) == clause[0] else get_code(s, name)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.alarm(_SECONDS)
        os._exit(pytest.main(["-x", "-p", "no:cacheprovider", "--tb=no", "--noconftest", *_TESTS]))
    return clause, os.waitpid(child, 0)[1] != 0


@click.command()
@click.argument("names", nargs=-1)
@click.option("--jobs", type=int, help="Processes.  [default: one a CPU]")
def main(names, jobs):
    """NAMES limits it to some files, such as ledger.py."""
    paths = [path for pattern in _POLICY for path in sorted(_ROOT.glob(f"gpushard/core/{pattern}"))]
    clauses = [c for path in paths if path.name in names or not names for c in clauses_of(path)]
    unmissed = 0
    with Pool(jobs) as pool:
        for (path, _, _, line, text), is_missed in pool.imap(_is_missed, clauses):
            unmissed += not is_missed
            if not is_missed:
                print(f"{path.relative_to(_ROOT)}:{line}: {text}", flush=True)
    print(f"{len(clauses) - unmissed} of {len(clauses)} clauses are missed by a test")
    raise SystemExit(bool(unmissed))


if __name__ == "__main__":
    main()
