from gpushard.model import decisions
from gpushard.model.decisions import Blame, Health, VoidReason
from gpushard.reports.terminal.incident_story import closing_lines
from tests.reports.journals import GREPPED, HOSTILE


def test_a_hang_among_64_gpus_takes_a_few_lines_and_none_of_the_grepped_words(script):
    script.start(gpus=64).plan(512)
    for test in range(512):
        script.begin(test, gpu=test // 8)
    script.now = 19
    incident = script.hang(gpu=3)
    for _ in range(5):
        script.check(incident, False)
    script.recover(incident)
    assert script.console == [
        "incident 1: hang on GPU 3 (GPU-5eed00000000a003) at 13:20:19 UTC; 512 tests running",
        "incident 1: the node's GPUs do not pass a check yet; each has 2 min to recover",
        "incident 1: GPU 3 is back in service after 2.0 s; 512 spoiled attempts to run again",
        "incident 1: 63 other GPUs are back in service after 2.0 s",
    ]
    assert not any(word in closing_lines(script.log)[0].lower() for word in GREPPED)


def test_64_quarantined_gpus_take_a_few_lines(script):
    script.start(gpus=64).plan(1)
    script.set_health(Health.QUARANTINED, script.hang())
    assert sum("quarantined" in line for line in script.console) == 5
    assert not any(word in " ".join(script.console).lower() for word in GREPPED)


def test_closing_lines_name_the_card_the_blame_and_the_suspects(script):
    script.start().plan(["a.mlir", "b.mlir"])
    script.begin(0), script.begin(1)
    script.recover(script.hang())
    script.hang(gpu=None)
    assert closing_lines(script.log) == [
        "incident 1 (hang): GPU 0 GPU-5eed00000000a000, blame unknown, "
        "suspects: A :: a.mlir, A :: b.mlir",
        "incident 2 (hang): no GPU of this run, blame unknown, suspects: none",
    ]


def test_the_culprit_takes_the_place_of_a_cut_list_and_the_host_is_named_among_several(script):
    script.start(hosts=["ci-7", "ci-8"]).plan([*"abcdefghijk", HOSTILE])
    for test in range(12):
        script.begin(test, gpu=1)
    incident = script.hang(node=1)
    assert closing_lines(script.log)[0].endswith("A :: g, A :: h and 4 more")
    script.add(decisions.Blamed(incident, Blame.TEST), decisions.Convicted(11))
    (line,) = closing_lines(script.log)
    assert line.startswith("incident 1 (hang): GPU 0 GPU-5eed00000001a000 on ci-8, blame test, ")
    assert "culprit: A :: <b>" in line and line.count("A :: ") == 1
    assert "ci-8" in script.console[0] and "faults a healthy GPU" in script.console[-1]
    assert all(text.isprintable() for text in [line, *script.console])


def test_only_the_first_few_reruns_outside_an_incident_are_told(script):
    script.start().plan(20)
    for test in range(20):
        script.add(decisions.Voided(test, script.begin(test), VoidReason.OUT_OF_MEMORY))
    assert len(script.console) == 4
    assert script.console[0].startswith("A :: t000.mlir ran out of GPU memory")
