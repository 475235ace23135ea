"""What each GPU's probe says, once a neighbour's reset can no longer be the cause.

The core probes, and recovers from resets. This only decides when enough has been heard.
"""

import re
from collections import Counter
from math import inf
from typing import NamedTuple

from gpushard.model.decisions import HealthChanged, IncidentOpened, ResetCounted
from gpushard.model.events import FaultSeen, ProbeEnded, ProbeOutcome
from gpushard.model.gpus import FaultClass, GpuKey
from gpushard.processes.clock import clock
from gpushard.tools.session import FAILURES_TO_GIVE_UP, GONE, ProbeRun, Session, has_passed

SECONDS_FOR_PROBE = 10.0
SILENCE = "no answer within"
_ABORTS = (-6, 134)
_CLOSED = re.compile(r"no.?device|cannot open", re.I)


class Checkup(NamedTuple):
    answers: dict[GpuKey, ProbeEnded]
    resets: list[str]
    """The evidence of each reset, with no repeats."""


def probe_gpus(session: Session, seconds: float) -> Checkup:
    """`seconds` is how long a probe may be silent. After a reset the recovery timeout holds."""
    session.start_core(session.pools, session.settings.policy, with_pools=False)
    answers: dict[GpuKey, ProbeEnded] = {}
    evidence: dict[int, str] = {}
    failures: Counter[GpuKey] = Counter()
    latest: dict[GpuKey, ProbeEnded] = {}
    resets: dict[str, None] = {}
    is_outage, began = False, clock.now()
    while len(answers) < len(session.pools):
        asked = [p for p in session.probes.values() if p.gpu not in answers and not is_outage]
        news = session.next_news(min((probe.began + seconds for probe in asked), default=inf))
        is_reset = False
        match news:
            case ResetCounted():
                is_reset, resets[news.line] = True, None
            case FaultSeen(fault=line) if line.category in (FaultClass.RESET, FaultClass.DEVICE):
                evidence[news.gpu.gpu if line.gpu is None else line.gpu] = line.line
            case ProbeRun(gpu, _, ProbeEnded() as answer):
                latest[gpu], is_reset = answer, answer.status in _ABORTS
                is_outage &= not has_passed(answer)
                # While every GPU is closed, one of them may have reset the rest without a word.
                is_early = len(session.pools) > 1 and clock.now() < began + SECONDS_FOR_PROBE
                is_unsure = is_early and not any(map(has_passed, answers.values()))
                is_unsure = is_unsure and bool(_CLOSED.search(answer.output))
                failures[gpu] += not (is_outage or is_reset or is_unsure)
                is_clear = answer.outcome is ProbeOutcome.FULL or answer.could_not_start
                if has_passed(answer) or is_clear or failures[gpu] >= FAILURES_TO_GIVE_UP:
                    answers.setdefault(gpu, answer)
            case HealthChanged(gpu, health, reason) if health in GONE:
                if line_seen := evidence.get(gpu.gpu):
                    answers[gpu] = _unhealthy(f"{reason}: {line_seen}")
                elif gpu in latest and latest[gpu].status not in (0, *_ABORTS):
                    answers[gpu] = latest[gpu]
                else:
                    answers[gpu] = _unhealthy(reason)
            case None:
                for probe in asked:
                    if clock.now() >= probe.began + seconds:
                        answers[probe.gpu] = _unhealthy(f"{SILENCE} {seconds:g} s")
        if is_reset:
            is_outage = True
            failures.clear()
        if is_reset or isinstance(news, IncidentOpened):  # Each has to show that it is back.
            answers = {gpu: answer for gpu, answer in answers.items() if not has_passed(answer)}
    session.stop_core()
    return Checkup({gpu: answers[gpu] for gpu in session.pools}, list(resets))


def _unhealthy(words: str) -> ProbeEnded:
    return ProbeEnded(0, ProbeOutcome.UNHEALTHY, output=words)
