"""A test comes off the shelf as lit's discovery made it."""

import lit.Test
import pytest

from gpushard.inside_lit import shelf as shelves


class Config:
    name = "s"


@pytest.fixture
def suite(tmp_path):
    return lit.Test.TestSuite("s", str(tmp_path), str(tmp_path), Config())


def shelve(tests, directory):
    shelf = shelves.Shelf(str(directory))
    for test in tests:
        shelf.add(test)
    shelf.sort()
    return shelf


def test_tests_come_in_name_order_however_they_were_found(suite, tmp_path, monkeypatch):
    monkeypatch.setattr(shelves, "_SORTED_AT_ONCE", 3)
    configs = [Config(), Config()]
    tests = [lit.Test.Test(suite, (f"{n * 7 % 10}\udcff",), configs[n > 3]) for n in range(10)]
    shelf = shelve(tests, tmp_path)
    assert [*map(vars, shelf)] == [*map(vars, sorted(tests, key=lit.Test.Test.getFullName))]
    assert [test.config for test in shelf.samples] == configs
    assert shelf.names_digest == shelve(reversed(tests), tmp_path).names_digest
    assert shelf.names_digest != shelve(tests[1:], tmp_path).names_digest


@pytest.mark.parametrize("extra", [{"plain": 1}, lambda: "pickle refuses this"])
def test_a_formats_own_class_and_fields_are_kept_and_marks_do_not_pile_up(extra, suite, tmp_path):
    class Own(lit.Test.Test):
        pass

    test = Own(suite, ("a",), suite.config)
    test.extra, test.xfails = extra, ["gpu"]
    shelf = shelve([test], tmp_path)
    shelf.marks.append(lambda taken: taken.xfails.append("*"))
    for taken in (shelf[0], shelf[0]):
        assert (type(taken), taken.extra, taken.xfails) == (Own, extra, ["gpu", "*"])
