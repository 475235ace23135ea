"""When a pytest worker is suspected of being spoiled."""

from gpushard.node.pytest_pool.spoilage import Spoilage


def after_passes(*tests):
    spoilage = Spoilage()
    for test in tests:
        spoilage.note_pass(test, 0.1)
    return spoilage


def test_only_a_workers_second_failure_needs_controls():
    spoilage = after_passes(1, 20, 30, 40, 50, 60, 90)
    assert spoilage.controls("w", 28, is_assertion=False) == []
    assert not spoilage.note_failure("w")
    assert spoilage.controls("another", 28, is_assertion=False) == []
    assert spoilage.controls("w", 28, is_assertion=True) == [30]
    assert spoilage.controls("w", 28, is_assertion=False) == [30, 20, 1, 40, 90]


def test_a_slow_case_is_no_control_nor_one_that_passed_only_once():
    spoilage = after_passes(1, 2)
    spoilage.note_pass(3, 60.0)
    spoilage.drop(2)
    spoilage.note_failure("w")
    assert spoilage.controls("w", 4, is_assertion=False) == [1]


def test_with_no_pass_workers_are_replaced_ever_more_rarely():
    spoilage = after_passes()
    assert [n for n in range(1, 100) if spoilage.note_failure(n)] == [1, 2, 3, 4, 8, 16, 32, 64]
