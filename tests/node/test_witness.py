"""The kernel's reset counter, from the ioctl to the event."""

import math
import subprocess

import pytest

from gpushard.devices.child import bare_script
from gpushard.simulator.kfd import FakeGpu
from gpushard.simulator.scenario import Defect, ResetStyle
from tests.support.cluster import launcher, shared_suite
from tests.support.evidence import records
from tests.support.native import compile_library
from tests.support.rocm_node import discover
from tests.support.waiting import wait_until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

# Each query takes the next step of a card's life: its count of resets, and whether one is on.
_AMDGPU = r"""
#include <errno.h>
#include <stdint.h>
#include <unistd.h>
static const int steps[][2] = {{0, 0}, {0, 1}, {0, 1}, {1, 1}, {1, 1}, {1, 0}, {-1, 0}, {1, 0},
                               {2, 0}, {2, 0}, {2, 1}, {3, 0}, {3, 0}};
static int step, count, contexts, count_at[64];
int ioctl(int descriptor, unsigned long request, uint32_t *data) {
  if (request != 0xC0106442) return errno = ENOTTY, -1;
  if (data[0] == 1) return count_at[data[0] = ++contexts] = count, 0;
  if (data[0] != 4 || !data[2]) return errno = EINVAL, -1;
  if (step == sizeof steps / sizeof *steps) _exit(0);
  const int *now = steps[step++];
  if (now[0] < 0) return errno = ENODEV, -1;
  count = now[0];
  *(uint64_t *)data = (count != count_at[data[2]]) | now[1] << 5;
  return 0;
}
"""


def test_each_reset_is_one_line_whichever_flag_comes_first(tmp_path):
    library = compile_library(_AMDGPU, tmp_path / "amdgpu.so")
    command = bare_script("reset_witness.py", "", "3=/dev/null")
    with open("/dev/zero") as endless:
        lines = subprocess.check_output(command, stdin=endless, env={"LD_PRELOAD": library})
    assert lines == b"3\n3\n3\n"


def test_it_leaves_in_silence_where_the_kernel_does_not_answer():
    command = bare_script("reset_witness.py", "", "0=/dev/null", "1=/absent")
    with subprocess.Popen(command, stderr=subprocess.STDOUT, **PIPES) as witness:
        assert (witness.stdout.read(), witness.wait()) == ("", 0)


def test_a_machine_without_gpus_starts_none(tmp_path):
    assert discover(tmp_path).reset_witness_command() is None


def test_cards_that_move_together_are_one_line_and_a_vanished_card_is_survived(make_node):
    cards = [FakeGpu(partitions=2), FakeGpu(hive_id=7), FakeGpu(hive_id=7), FakeGpu()]
    node = make_node(cards, resets=ResetStyle(window_s=math.inf))
    node.reset(4)
    with subprocess.Popen(discover(node.root).reset_witness_command(), **PIPES) as witness:
        assert witness.stdout.readline() == "4\n"
        node.end_reset()
        node.break_gpu(4, Defect.VANISHES)
        node.reset(None)
        for gpu, line in ((1, "0 1\n"), (2, "2 3\n"), (0, "0 1\n")):
            node.reset(gpu)
            assert witness.stdout.readline() == line
            node.end_reset()
        assert witness.communicate("\n")[0] == ""


@pytest.mark.parametrize("counted", [True, False])
def test_a_mute_reset_of_a_card_outside_the_run_reaches_the_supervisor(
    make_node, make_suite, gpushard, tmp_path, counted
):
    node = make_node(2, resets=ResetStyle(math.inf, whole_node=False, mute=True, counted=counted))
    suite = shared_suite(make_suite)
    suite.add("a", f"%gpu --until {tmp_path}/gate")
    running = gpushard.start_run(suite, launcher(node), "--gpus=0")
    node.wait_for(lambda record: record.running)
    node.reset(1)
    assert not counted or wait_until(lambda: records(running, "ResetWitnessed"))
    node.end_reset()
    (tmp_path / "gate").touch()
    run = running.wait()
    assert run.status == 0, run
    assert [event["gpus"] for event in records(run, "ResetWitnessed")] == [[1]] * counted
