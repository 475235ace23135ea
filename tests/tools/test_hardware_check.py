"""`gpushard hardware-check`, against stand-ins for the vendors' libraries."""

from collections import Counter

import pytest

from gpushard.tools.sightings import Sighting, wrong_cards
from tests.support.nvidia_node import NvidiaNode


def _failed(check, step):
    assert check.status == 75 and "check passed" not in check.stdout, check
    return check.stdout.splitlines()[-1].partition(f"the hardware check failed at {step}: ")[2]


@pytest.mark.slow
def test_amd_cards(make_hip_node, gpushard):
    check = gpushard("hardware-check", node=make_hip_node(), env={"LIT_FILTER": "nothing"})
    assert check.status == 0 and "12 of 12 tests passed" in check.stdout, check
    for n in (0, 1):
        assert f"GPU {n}, --pin hip: the runtime reported 0000:0{n}:00.0 in " in check.stdout
    assert "may not be real hardware" in check.stdout
    assert not gpushard.state_dir.exists() and not list(gpushard.temp_dir.iterdir())


def test_nvidia_cards_are_each_really_used(tmp_path, gpushard):
    node = NvidiaNode(tmp_path / "node", 2)
    check = gpushard("hardware-check", node=node)
    assert check.status == 0 and "NVIDIA driver 570.1" in check.stdout, check
    contexts = Counter(node.contexts.read_text().split())
    assert contexts.total() >= 2 + 12 and min(contexts[uuid] for uuid in node.uuids) >= 2
    node.set_state(1, "garbles")
    assert "other data" in _failed(gpushard("hardware-check", node=node), "probe")


def test_a_pin_that_leads_to_the_wrong_card_fails(make_hip_node, gpushard):
    check = gpushard("hardware-check", node=make_hip_node(buses=[1, 0]))
    assert "the runtime used 0000:00:00.0, not 0000:01:00.0" in _failed(check, "probe")


def test_no_gpu_or_no_runtime_is_no_success(make_node, gpushard):
    assert "no GPU found" in _failed(gpushard("hardware-check"), "discovery")
    assert "ROCM_PATH" in _failed(gpushard("hardware-check", node=make_node(1)), "probe")


def test_an_address_is_compared_however_the_runtime_spells_it():
    def judge(count, *addresses):
        return wrong_cards(Sighting("0", {}, "lib", count, addresses), ["0000:e3:00.0"])

    assert judge(1, "00000000:E3:00.2") is None
    assert judge(1, "0001:e3:00.0") and judge(1, "an unknown address") and judge(1)
    assert "shows 8 GPUs" in judge(8)
