"""Lets pytest's workers tear down their fixtures and end their sessions, after the last case."""

from collections import deque
from collections.abc import Sequence

from gpushard.model import commands, events
from gpushard.model.decisions import Health, StopReason
from gpushard.node.interface import Node
from gpushard.processes.family import Family
from gpushard.processes.loop import Loop
from gpushard.store.state_dir import Warn
from gpushard.supervisor.recorder import Recorder


def tear_down(
    recorder: Recorder,
    nodes: Sequence[Node],
    inbox: deque[events.Event],
    loop: Loop,
    family: Family,
    warn: Warn,
) -> None:
    """A signal, or a node in trouble, does not wait for that."""
    start = recorder.log.starts[-1]
    if start.stopped is None or start.stopped.reason not in _ORDERLY:
        return
    pools = {pool for pool, change in start.health.items() if change.health is Health.IN_SERVICE}
    for pool in pools:
        nodes[pool.node].send(commands.FinishPool(pool))
    patience = start.record.settings.policy.recovery_timeout
    deadline = recorder.now() + patience
    while pools and recorder.now() < deadline:
        for node in nodes:
            node.flush()
        loop.wait(0 if inbox else 0.1)
        family.reap()
        while inbox:
            match event := inbox.popleft():
                case events.TeardownFailed():
                    recorder.add(start.last_seconds, event)
                case events.PoolFinished():
                    pools.discard(event.gpu)
                case events.NodeLost():
                    pools = {pool for pool in pools if pool.node != event.node}
                case events.Signalled():
                    return
    if pools:
        warn(
            f"a worker had not torn down its fixtures after {patience:g} s (see --recovery-timeout)"
        )


_ORDERLY = (StopReason.COMPLETE, StopReason.MAX_FAILURES, StopReason.NO_GPU_LEFT)
