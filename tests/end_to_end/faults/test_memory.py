"""A GPU that is short of memory is not a bad GPU, and fails only a test that fits nowhere."""

import shlex

import pytest

from tests.support.drill import PATIENCE_S, failures, finish, incidents, quarantined

WORDS = {
    "jax": "XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB on device "
    "ordinal 0",
    "hipblas": "hipBLAS error: HIPBLAS_STATUS_ALLOC_FAILED",
    "hipfft": "hipfftPlan1d returned HIPFFT_ALLOC_FAILED",
    "torch": "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB",
    "cupy": "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,192 bytes",
    "cudnn": "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
}


def ran_out(uses):
    return [use for use in uses if use.outcome == "out-of-memory"]


def test_a_slow_test_that_fills_the_gpu_is_left_alone(make_drill, probe):
    drill = make_drill(1, jobs=1, probe=probe)
    drill.add_many(2, prefix="a")
    drill.add("slow", f"%gpu --fills --until {drill.gate()}")
    running = drill.start("--stall-timeout", 0.2)
    drill.node.wait_for(lambda record: len(ran_out(record.uses + record.probes)) >= 5, PATIENCE_S)
    drill.gate().touch()
    run = finish(running)

    assert run.summary["counts"] == {"PASS": 3}
    assert (incidents(run), quarantined(run)) == ([], [])
    assert drill.record.runs_per_label()["slow"] == 1


def test_big_tests_pass_on_the_gpu_that_has_room(make_drill):
    drill = make_drill(2, probe=True)
    drill.node.set_free_memory(0, 100)
    drill.add_many(6, f"%gpu --memory 1000 --until {drill.gate()}")
    running = drill.start()
    drill.node.wait_for(lambda record: ran_out(record.on(0)), PATIENCE_S)
    drill.gate().touch()
    run = finish(running)

    assert run.summary["counts"] == {"PASS": 6}
    assert (incidents(run), quarantined(run)) == ([], [])


def test_a_test_fails_once_it_has_run_out_alone_on_two_gpus(make_drill):
    drill = make_drill(2, jobs=1, probe=True)
    drill.add_many(2, "%gpu --node-barrier 2", prefix="a")
    greedy = drill.add("greedy", "%gpu --out-of-memory")
    run = drill.run(expect=1)

    assert failures(run) == {greedy: "FAIL"}
    assert sorted((use.gpu, use.users) for use in drill.record.of("greedy")) == [(0, 1), (1, 1)]
    assert (incidents(run), quarantined(run)) == ([], [])


def test_each_librarys_words_earn_a_run_in_less_company(make_drill):
    drill = make_drill(1, jobs=len(WORDS))
    for library, words in WORDS.items():
        drill.add(library, f"%gpu --out-of-memory --tries 1 --barrier {len(WORDS)} --hold 0.2")
        drill.node.add_arguments(library, f"--oom-words {shlex.quote(words)}")
    run = drill.run()

    for library in WORDS:
        first, second, *_ = drill.record.of(library)
        assert (first.outcome, second.outcome) == ("out-of-memory", "ok")
        assert second.users <= len(WORDS) // 2
    assert incidents(run) == []


@pytest.mark.parametrize("probe", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_another_job_keeps_the_memory(make_drill, probe):
    drill = make_drill(1, jobs=1, probe=probe)
    drill.add_many(2, prefix="a")
    drill.add("held", f"%gpu --until {drill.gate()}")
    drill.add_many(2)
    running = drill.start("--recovery-timeout", 1)
    drill.wait_until_running("held")
    drill.node.set_free_memory(0, 0)
    drill.gate().touch()
    run = finish(running, 75)

    assert "memory" in run.stdout.splitlines()[-1]
    assert (failures(run), quarantined(run)) == ({}, [])
