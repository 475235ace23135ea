"""Flaky or broken. Each letter is a run's verdict, and each digit its commit."""

import pytest

from gpushard.core.trends.survey import find_trends, mark_failures
from gpushard.model.marks import Standing
from tests.support.past import past_run


def runs_of(verdicts, commits):
    commits = {"new": range(len(verdicts)), "none": [None] * len(verdicts)}.get(commits, commits)
    return [
        past_run(
            night, {"t": verdict, "other": "P"}, commit=commit if commit is None else f"c{commit}"
        )
        for night, (verdict, commit) in enumerate(zip(verdicts, commits, strict=True))
    ]


def standing(runs):
    trends = find_trends(runs)
    return ["flaky"] * len(trends.flaky) + ["broken"] * len(trends.broken)


@pytest.mark.parametrize(
    ("verdicts", "commits", "expected"),
    [
        ("PPPP", "new", []),
        ("FP", "11", ["flaky"]),
        ("PFP", "112", ["flaky"]),
        ("PRP", "new", ["flaky"]),
        ("PFPF", "new", ["flaky"]),
        ("PFPPPPFFPP", "new", ["flaky"]),
        ("P-F-P-FP", "new", ["flaky"]),
        ("PFP", "none", ["flaky"]),
        ("PFP", "new", []),
        ("PFFP", "none", []),
        ("FP", "none", []),
        ("PFFFPPPFFFP", "new", []),
        ("FPFPFP", "121212", []),
        ("PPFFF", "new", ["broken"]),
        ("PPFFF", "11111", ["broken"]),
        ("PPFFF", "none", ["broken"]),
        ("FFF", "new", ["broken"]),
        ("PFPPPF", "new", ["broken"]),
        ("PFPFPFFFF", "new", ["broken"]),
        ("PFFU", "new", []),
    ],
)
def test_the_standing_of_a_test(verdicts, commits, expected):
    assert standing(runs_of(verdicts, commits)) == expected


def test_a_broken_test_has_the_commit_where_it_first_failed():
    (broken,) = find_trends(runs_of("PP-FF-F", "new")).broken
    assert (broken.last_pass.commit, broken.since.commit, broken.failures) == ("c1", "c3", 3)


def test_flipping_at_one_commit_is_worst():
    nights = enumerate(zip("PFPFPPP", "PPPPPFP", "0123455", strict=True))
    runs = [past_run(n, {"often": a, "sure": b}, commit=commit) for n, (a, b, commit) in nights]
    assert [one.track.test.path for one in find_trends(runs).flaky] == ["sure", "often"]


@pytest.mark.parametrize("field", ["arch", "config"])
def test_two_ways_to_test_one_commit_are_not_compared(field):
    runs = [
        past_run(night, {"t": "PF"[night % 2]}, commit=f"c{night // 2}", **{field: "ab"[night % 2]})
        for night in range(8)
    ]
    assert standing(runs) == ["broken"]


def test_two_configs_stay_apart_when_each_build_changes_both():
    runs = [
        past_run(
            night,
            {"t": "PF"[night % 2]},
            commit=f"c{night // 2}",
            config="xy"[night % 2] + str(night // 2),
        )
        for night in range(8)
    ]
    assert [one.failures for one in find_trends(runs).broken] == [4]


def test_a_changed_config_continues_the_history():
    runs = [past_run(n, {"t": v}, config="ab"[n > 1]) for n, v in enumerate("PFFF")]
    assert find_trends(runs).broken[0].since.commit == "c1"


def test_a_changed_config_does_not_continue_a_run_with_other_parameters():
    runs = [past_run(n, {"t": v}, config="ab") for n, v in enumerate("PFFF")]
    runs += [
        past_run(1.5, {"t": "P"}, commit="c1", config="abD"),
        past_run(4, {"t": "F"}, config="ac"),
    ]
    assert [one.failures for one in find_trends(runs).broken] == [4]


@pytest.mark.parametrize(("night", "expected"), [(14, ["broken"]), (15, [])])
def test_a_test_that_no_longer_runs_is_not_broken_for_ever(night, expected):
    assert standing([past_run(0, {"t": "F"}), past_run(night, {"other": "P"})]) == expected


def test_two_bad_builds_make_no_test_flaky():
    runs = [past_run(n, dict.fromkeys(map(str, range(30)), v)) for n, v in enumerate("PFPPFPP")]
    assert standing(runs) == []


@pytest.mark.parametrize(
    ("verdicts", "expected", "since"),
    [
        ("PPF", Standing.NEW, "c1"),
        ("-F", Standing.NEW, None),
        ("PFFF", Standing.FAILING, "c1"),
        ("PFPF", Standing.FLAKY, None),
    ],
)
def test_the_mark_of_a_failure(verdicts, expected, since):
    runs = runs_of(verdicts, "new")
    (mark,) = mark_failures(runs[-1], runs).values()
    assert (mark.standing, mark.since and mark.since.commit) == (expected, since)


def test_a_first_run_has_no_marks():
    run = past_run(0, {"t": "F"})
    assert mark_failures(run, [run, past_run(1, {"t": "P"})]) == {}
