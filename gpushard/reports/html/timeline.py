"""Each GPU's slots over time, as inline SVG: a lane for each slot, a bar for each attempt.

A bar too thin to point at is merged into its neighbours, so the size hardly grows with the run.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gpushard.model.decisions import Health
from gpushard.model.gpus import GpuKey
from gpushard.reports.html.markup import Content, Html, line, tag
from gpushard.reports.wording import clock, duration, pool_name
from gpushard.store.run_log import Attempt, RunLog, Start

_WIDTH = 1000
_THINNEST_NAMED = 3.0
_NAMED_BARS = 1500
_TICK_STEPS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)
# In drawing order, so that what is rare lies on top.
_KINDS = {
    "passed": "test",
    "unfinished": "no result",
    "control": "control or repeat",
    "void": "void attempt",
    "failed": "failure",
}

Span = tuple[float, float, Attempt]


def timeline(log: RunLog, start: Start, slot_use: Mapping[GpuKey, float], share: int) -> Html:
    """`share` is how many timelines the page has, which divide one budget among them."""
    assert start.plan is not None
    spans = _spans(start)
    total = sum(end - begin for of_gpu in spans.values() for begin, end, _ in of_gpu)
    chart = _Chart(log, start, least_named_seconds=total * share / _NAMED_BARS)
    slots = {capacity.gpu: capacity.slots for capacity in start.plan.capacities}
    lane_pixels = max(2, min(14, 360 // max(1, sum(slots.values()))))
    rows = [
        (
            _label(start, key),
            chart.band(key, spans[key], slots[key], lane_pixels),
            tag("div", f"{slot_use[key]:.0%}" if key in slot_use else "", class_="use"),
        )
        for key in slots
    ]
    caption = tag("div", "slot use" if slot_use else "", class_="use note")
    return tag("div", tag("div"), chart.axis(), caption, rows, class_="timeline")


def legend() -> Html:
    keys = {**_KINDS, "outage": "out of service", "reset": "reset"}
    return tag(
        "p", (tag("span", tag("i", class_=k), text) for k, text in keys.items()), class_="legend"
    )


def _label(start: Start, key: GpuKey) -> Html:
    change = start.health.get(key)
    is_out = change and change.health in (Health.QUARANTINED, Health.RETIRED)
    state = tag("span", change.health.value, class_="state") if change and is_out else None
    return tag("div", line(pool_name(start, key).removeprefix("the ")), state, class_="gpu")


def _spans(start: Start) -> defaultdict[GpuKey, list[Span]]:
    spans: defaultdict[GpuKey, list[Span]] = defaultdict(list)
    on_demand = bool(start.record.settings.gpu_tools)
    for attempt in start.attempts.values():
        if not on_demand or attempt.is_check:
            times = [(attempt.began, attempt.until)]
        elif attempt.slot_since is None:
            times = [*attempt.slot_spans]
        else:
            times = [*attempt.slot_spans, (attempt.slot_since, start.last_seconds)]
        for card in attempt.cards:
            spans[card] += [(begin, end, attempt) for begin, end in times]
    return spans


def _in_lanes(spans: list[Span], slots: int) -> Iterator[tuple[int, Span]]:
    """A check counts against no limit, so it may need a lane beyond the slots."""
    free_at = [(0.0, lane) for lane in range(max(1, slots))]
    for span in sorted(spans, key=lambda span: span[0]):
        if free_at[0][0] > span[0]:
            heapq.heappush(free_at, (0.0, len(free_at)))
        yield heapq.heapreplace(free_at, (span[1], free_at[0][1]))[1], span


class _Chart:
    def __init__(self, log: RunLog, start: Start, least_named_seconds: float) -> None:
        self._log = log
        self._start = start
        self._seconds = max(start.last_seconds - start.planned_at, 0.001)
        self._scale = _WIDTH / self._seconds
        self._least_named = max(least_named_seconds, _THINNEST_NAMED / self._scale)

    def axis(self) -> Html:
        hours = 3600 * (1 + self._seconds // (8 * 3600))
        step = next((step for step in _TICK_STEPS if self._seconds / step <= 8), hours)
        ticks = []
        for seconds in (step * n for n in range(int(0.95 * self._seconds / step) + 1)):
            x = f"{100 * seconds / self._seconds:.2f}%"
            text = f"{seconds:g} s" if step < 60 else f"{seconds / 60:g} min"
            ticks += [tag("line", x1=x, x2=x, y1=4, y2=18), tag("text", text, x=x, dx=4, y=14)]
        return tag("svg", ticks, class_="axis", width="100%", height=18)

    def band(self, key: GpuKey, spans: list[Span], slots: int, lane_pixels: int) -> Html:
        placed = list(_in_lanes(spans, slots))
        lanes = max(1, slots, *(lane + 1 for lane, _ in placed))
        return tag(
            "svg",
            self._outages(key, lanes),
            self._bars(placed, height=0.82 if lane_pixels > 3 else 1),
            self._resets(key, lanes),
            class_="band",
            viewBox=f"0 0 {_WIDTH} {lanes}",
            preserveAspectRatio="none",
            width="100%",
            height=max(16, lanes * lane_pixels),
            role="img",
            aria_label=f"The slots of {pool_name(self._start, key)} over time",
        )

    def _x(self, seconds: float) -> float:
        return round(max(0.0, seconds - self._start.planned_at) * self._scale, 1)

    def _bars(self, placed: list[tuple[int, Span]], height: float) -> Content:
        named: defaultdict[str, list[Html]] = defaultdict(list)
        merged: defaultdict[tuple[str, int], list[list[float]]] = defaultdict(list)
        pixel_seconds = 1 / self._scale
        for lane, (begin, end, attempt) in placed:
            kind = self._kind(attempt)
            if end - begin >= self._least_named:
                named[kind].append(self._named_bar(lane, height, (begin, end, attempt), kind))
            elif (runs := merged[kind, lane]) and begin - runs[-1][1] < pixel_seconds:
                runs[-1][1] = max(end, runs[-1][1])
            else:
                runs.append([begin, end])
        outlines: defaultdict[str, list[str]] = defaultdict(list)
        for (kind, lane), runs in merged.items():
            for begin, end in runs:
                width = max(1.0, round((end - begin) * self._scale, 1))
                outlines[kind].append(f"M{self._x(begin):g} {lane}h{width:g}v{height}h-{width:g}z")
        return (
            tag("g", tag("path", d="".join(outlines[kind])), named[kind], class_=kind)
            for kind in _KINDS
            if outlines[kind] or named[kind]
        )

    def _kind(self, attempt: Attempt) -> str:
        final = self._log.finals.get(attempt.test)
        if final and final.attempt is attempt:
            return "failed" if final.failed else "passed"
        if attempt.control and not attempt.is_suspect:
            return "control"
        if attempt.voided:
            return "void"
        # A convicted test may have passed first, before its trial or within it.
        has_passed = attempt.code and not attempt.failed and attempt.test in self._log.convicted
        return "passed" if has_passed else "unfinished"

    def _named_bar(self, lane: int, height: float, span: Span, kind: str) -> Html:
        begin, end, attempt = span
        what = attempt.code if kind == "passed" else _KINDS[kind]
        title = f"{self._log.name(attempt.test)[-100:]} ({what}, {duration(end - begin)})"
        width = round((end - begin) * self._scale - 0.8, 1)
        return tag(
            "rect", tag("title", line(title)), x=self._x(begin), y=lane, width=width, height=height
        )

    def _outages(self, key: GpuKey, lanes: int) -> Iterator[Html]:
        for outage in self._start.outages.get(key, ()):
            title = tag("title", f"{outage.health.value} for {duration(outage.seconds)}")
            x = self._x(outage.began)
            width = max(1.0, round(self._x(outage.began + outage.seconds) - x, 1))
            yield tag("rect", title, class_="outage", x=x, y=0, width=width, height=lanes)

    def _resets(self, key: GpuKey, lanes: int) -> Iterator[Html]:
        """On the GPU that the incident names; with none named, on all of its node."""
        for incident in self._log.incidents:
            is_here = incident.start is self._start and incident.node == key.node
            if is_here and (incident.card is None or key.gpu < 0 or incident.gpu == key.gpu):
                for seconds, _ in incident.resets:
                    text = f"reset at {clock(self._start, seconds)}, incident {incident.id}"
                    x = self._x(seconds)
                    yield tag("line", tag("title", text), class_="reset", x1=x, x2=x, y2=lanes)
