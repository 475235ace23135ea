"""The three things that excuse a wrong outcome, each judged from the ground truth alone.

An excuse covers one test, one card or one load. It never waives a check on anything else.
"""

from tests.simulation.hardware import Trouble
from tests.simulation.scenario import Defect, Mishap, Probe

NO_VERDICT = "no check could give a verdict"
NO_TRACE = "a fault left no trace"
CHANCE = "chance repeated itself"

_PROBE_DELAY = 0.6
"""From an attempt's end until a prompt probe opens the device, if none was running."""
_BETWEEN_LOAD_PROBES = 1.2


def fools_the_probe(scenario, harm):
    if harm is Defect.VANISHES:
        return scenario.probe is Probe.ONLY_OPENS and scenario.vanished_gpus_open
    if harm in (Defect.HANGS, Defect.SILENT, Defect.WRONG_RESULTS):
        return scenario.probe is not Probe.REAL
    if harm in (Defect.FULL, "a test had wedged the GPU"):
        return scenario.probe is Probe.ONLY_OPENS
    return harm is Mishap.DISK_FULL


def left_no_trace(world, process):
    """Nothing told of the reset or outage that hit it, and no probe could have looked in time."""
    scenario, trouble = world.scenario, process.harm
    if not isinstance(trouble, Trouble) or trouble.is_told:
        return False
    if trouble.key.node in world.lost_nodes:
        return True
    if trouble.is_reset and scenario.resets_are_counted:
        return False
    probe_seconds = 0 if scenario.probe is Probe.ONLY_OPENS else scenario.probe_seconds
    if process.test is None or process.load is not None:
        return trouble.until - trouble.at < _BETWEEN_LOAD_PROBES + probe_seconds
    return trouble.until < process.ended + _PROBE_DELAY + probe_seconds


def chance_at(world, process):
    """Whether something that was no test's doing struck its node or its card while it ran."""
    card, slack = process.card, world.scenario.probe_seconds + _PROBE_DELAY
    return process.began - slack < card.broke_at < process.ended + slack or any(
        trouble.key.node == card.key.node
        and trouble.culprit is None
        and process.began - _PROBE_DELAY <= trouble.until
        and trouble.at <= process.ended + slack
        and _is_chance(world, trouble)
        for trouble in world.troubles
    )


def _is_chance(world, trouble):
    card = world.cards.get(trouble.key)
    if trouble.is_neighbours:
        return False
    return card is None or card.defect is not Defect.HANGS or trouble.at < card.broke_at


def looks_like_a_bad_card(world, card, convicted):
    """Faults of no convicted test hit it three times, or hit its checks twice."""
    its = [
        trouble
        for trouble in world.troubles
        if trouble.key.node == card.key.node
        and not trouble.is_neighbours
        and (trouble.key == card.key or not trouble.is_told)
        and (trouble.culprit is None or trouble.culprit.number not in convicted)
    ]
    on_checks = [t for t in its if t.victim is None or t.victim.is_extra or t.victim.test is None]
    return len(its) >= 3 or len(on_checks) >= 2
