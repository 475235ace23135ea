from gpushard.core.programs import ProgramLearner
from gpushard.model.decisions import ProgramsLearnt
from gpushard.model.events import ProgramsWatched


def learn(learner, suite="s", **seen):
    return learner.learn(ProgramsWatched(1, suite, **seen))


def test_no_single_test_makes_a_program_harmless_however_long_it_ran():
    learner = ProgramLearner({})
    lessons = [learn(learner, looks={"long": 9000, "short": 3, "blink": 2}) for _ in range(30)]
    assert [(n, lesson) for n, lesson in enumerate(lessons, 1) if lesson] == [
        (3, [ProgramsLearnt({"s": {"long": False}})]),
        (10, [ProgramsLearnt({"s": {"short": False}})]),
    ]


def test_one_sighting_makes_a_tool_for_good_and_in_that_suite_alone():
    learner = ProgramLearner({"other": {"runner": False}})
    assert learn(learner, on_gpu=("runner",)) == [ProgramsLearnt({"s": {"runner": True}})]
    for seen in [{"looks": {"runner": 10}}] * 5 + [{"doubted": ("runner",)}]:
        assert learn(learner, **seen) == []
    _, note = learn(learner, "other", on_gpu=("runner",))
    assert "runner was thought harmless" in note.text


def test_a_doubted_program_starts_again_from_nothing():
    learner = ProgramLearner({})
    for _ in range(3):
        learn(learner, looks={"cc": 10})
    assert learn(learner, doubted=("cc", "cat"))[0] == ProgramsLearnt({"s": {"cc": None}})
    assert [bool(learn(learner, looks={"cc": 10})) for _ in range(3)] == [False, False, True]
