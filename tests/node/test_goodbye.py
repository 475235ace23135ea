"""What a node keeps of a run when it leaves, and what it tells of itself."""

import re
import signal

import pytest

from gpushard.simulator.kfd import FakeGpu
from tests.support.cluster import incidents, launcher, state_dir
from tests.support.unkillable import unkillable


def test_a_cards_incidents_go_on_its_own_machines_record(make_node, suite, gpushard):
    node = make_node([FakeGpu(unique_id=0xB)])
    suite.add("culprit", "%gpu --hang --tries 1")
    run = gpushard.run(suite, launcher(node))
    assert (run.status, incidents(run)) == (0, [("hang", 0)]), run
    there = gpushard("quarantine", "list", node=node, env={"GPUSHARD_STATE_DIR": state_dir(node)})
    assert "GPU-000000000000000b" in there.stdout and "hang" in there.stdout, there
    assert "GPU-000000000000000b" not in gpushard("quarantine", "list").stdout


@pytest.mark.slow
def test_a_process_that_survives_sigkill_is_reported_at_home(make_node, suite, gpushard):
    node = make_node()
    suite.add("stuck", "%gpu --endless")
    running = gpushard.start_run(suite, launcher(node))
    [use] = node.wait_for(lambda record: record.running).running
    with unkillable(use.pid):
        running.signal(signal.SIGTERM)
        run = running.wait()
    assert run.status == 143, run
    assert re.search(rf"warning: node 0 .*: process {use.pid} .* survived SIGKILL", run.stdout), run
