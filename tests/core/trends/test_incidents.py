"""Which tests and cards the incidents of many runs accuse."""

from gpushard.core.trends.survey import find_trends, mark_suspects
from gpushard.model.decisions import Blame
from tests.support.past import past_run

FOUR = {f"GPU-{index}": 1 for index in range(4)}


def crowd(label, chance=8 / 60, **others):
    return {f"{label}{number}": chance for number in range(8 - len(others))} | others


def nights(count, incidents, **fields):
    """`incidents` has at most one for a night."""
    fields = {"size": 60, **fields}
    return [
        past_run(night, incidents=[incidents[night]] if night in incidents else [], **fields)
        for night in range(count)
    ]


def named(runs):
    return [(one.test.path, len(one.incidents)) for one in find_trends(runs).suspects]


def shaky(runs):
    return [card.id for card in find_trends(runs).cards if card.is_shaky]


def test_one_incident_names_nobody():
    assert named(nights(3, {0: ("GPU-0", {"alone": 1e-6})})) == []


def test_the_one_that_was_at_both_is_named():
    runs = nights(3, {n: ("GPU-0", crowd(n, both=8 / 60)) for n in (0, 2)})
    assert named(runs) == [("both", 2)]
    (mark,) = mark_suspects(runs[2], runs)
    assert (mark.test, mark.before.commit, mark.is_beyond_chance) == ("A :: both", "c0", True)


def test_two_hangs_on_one_of_two_cards_do_not_hide_it():
    incidents = {n: ("GPU-0", crowd(n, both=4 / 60)) for n in (0, 2)}
    assert named(nights(3, incidents, cards={"GPU-0": 1, "GPU-1": 1})) == [("both", 2)]


def test_a_test_that_is_always_running_is_not_named():
    runs = nights(3, {n: ("GPU-0", crowd(n, long=0.9)) for n in range(3)}, size=9)
    trends = find_trends(runs)
    assert (trends.suspects, [one.test.path for one in trends.coincidences]) == ([], ["long"])
    assert not mark_suspects(runs[2], runs)[0].is_beyond_chance


def test_a_short_test_explains_the_long_one_beside_it():
    runs = nights(3, {n: ("GPU-0", crowd(n, long=0.5, short=0.1)) for n in (0, 2)})
    assert named(runs) == [("short", 2)] and not find_trends(runs).coincidences


def test_a_hanger_explains_the_neighbours_that_travel_with_it():
    incidents = {n: ("GPU-0", crowd("near", hanger=8 / 60)) for n in (0, 1)}
    assert named(nights(3, incidents | {2: ("GPU-0", crowd("far", hanger=8 / 60))})) == [
        ("hanger", 3)
    ]


def test_neighbours_that_nothing_tells_apart_are_named_together():
    suspects = find_trends(nights(2, dict.fromkeys((0, 1), ("GPU-0", crowd("t"))))).suspects
    assert [len(one.beside) for one in suspects] == [7] * 8


def test_two_hangers_are_both_named_and_the_surer_is_first():
    who = {0: "b", 1: "a", 2: "b", 3: "a", 4: "b", 5: "b"}
    incidents = {n: ("GPU-0", crowd(n, **{test: 0.001})) for n, test in who.items()}
    assert named(nights(10, incidents, size=5000)) == [("b", 4), ("a", 2)]


def test_many_incidents_make_coincidences():
    incidents = {n: ("GPU-0", crowd(n, **{"twice": 8 / 60} if n < 2 else {})) for n in range(12)}
    assert named(nights(100, incidents)) == []


def test_a_long_test_that_always_gets_the_shaky_card_is_not_named():
    incidents = {n: ("GPU-2", crowd(n, 0.02, long=0.22)) for n in range(0, 100, 10)}
    runs = nights(100, incidents, size=446, cards=FOUR)
    assert (named(runs), shaky(runs)) == ([], ["GPU-2"])


def test_a_hanger_that_always_gets_one_card_does_not_make_it_shaky():
    incidents = {n: ("GPU-2", crowd(n, 0.02, hanger=0.02)) for n in range(0, 100, 10)}
    runs = nights(100, incidents, size=446, cards=FOUR)
    assert (named(runs), shaky(runs)) == ([("hanger", 10)], [])


def test_a_guilty_test_counts_against_no_card_and_no_bystander():
    runs = nights(9, dict.fromkeys(range(9), ("GPU-2", crowd("t"), Blame.TEST)), cards=FOUR)
    trends = find_trends(runs)
    assert trends.suspects == [] and [card.incidents for card in trends.cards] == [[]] * 4


def test_a_card_is_judged_by_its_hours():
    incidents = {n: ("GPU-0", {}) for n in range(6)}
    assert shaky(nights(9, incidents, cards=FOUR)) == ["GPU-0"]
    assert shaky(nights(9, incidents, cards=FOUR | {"GPU-0": 20})) == []


def test_the_neighbours_of_an_only_card_are_on_other_nodes():
    runs = [
        past_run(n, cards={f"GPU-{n % 5}": 1}, incidents=[("GPU-3", {})] * (n % 5 == 3))
        for n in range(25)
    ]
    worst = find_trends([*runs, past_run(30, arch="gfx90a", cards={"GPU-9": 50})]).cards[0]
    assert (worst.id, worst.is_shaky, worst.hours, worst.neighbours_hours) == ("GPU-3", True, 5, 20)


def test_one_bad_night_is_no_trend_unless_the_run_blamed_the_card():
    assert shaky([past_run(0, cards=FOUR, incidents=[("GPU-1", {})] * 9)]) == []
    assert shaky([past_run(0, cards=FOUR, incidents=[("GPU-1", {}, Blame.GPU)])]) == ["GPU-1"]


def test_a_run_given_twice_counts_once():
    run = past_run(0, incidents=[("GPU-0", crowd("t"))])
    trends = find_trends([run, past_run(0, incidents=[("GPU-0", crowd("t"))])])
    assert (len(trends.runs), trends.suspects, trends.coincidences) == (1, [], [])


def test_two_tests_of_one_name_at_one_incident_are_not_two_incidents():
    run = past_run(0, incidents=[("GPU-0", {"t": 0.01})])
    run.incidents[0].suspects.extend(run.incidents[0].suspects[:])
    assert named([run]) == [] and mark_suspects(run, []) == []
