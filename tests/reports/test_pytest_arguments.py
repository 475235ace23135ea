"""Reading a recorded pytest command line."""

import shlex

import pytest

from gpushard.reports.pytest_arguments import options_of


@pytest.mark.parametrize(
    ("line", "tests", "kept"),
    [
        ("-k 'a or b' -vv tests", "tests", "-vv"),
        ("-xs a.py::b --tb short", "a.py::b", "--tb short"),
        ("--device cuda unit/ --slow b.py", "unit/ b.py", "--device cuda --slow"),
        ("--ignore old.py --cov src/ --junitxml=j.xml -n4 unit", "unit", "--ignore old.py"),
        ("--doctest-modules src -p no:warnings -- t", "src t", "--doctest-modules -p no:warnings"),
    ],
)
def test_tests_are_told_from_options_and_their_values(line, tests, kept):
    options = list(options_of(shlex.split(line)))
    assert [word for o in options if not o.name for word in o.words] == tests.split()
    assert [w for o in options if o.name and not o.is_of_the_run for w in o.words] == kept.split()
