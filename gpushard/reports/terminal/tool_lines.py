"""What the end of a run says about `--gpu-tool`."""

from gpushard.model.programs import AUTO
from gpushard.reports.wording import printable_line
from gpushard.store.run_log import RunLog

_MOST_NAMED = 8


def uncalled_tools(log: RunLog) -> list[str]:
    """A misspelt `--gpu-tool` changes no result, so nothing else would show it."""
    tools = [tool for tool in log.starts[-1].record.settings.gpu_tools if tool != AUTO]
    if not tools or not log.finals or log.unfinished():
        return []
    names = {tool.rstrip("/").rpartition("/")[2]: tool for tool in tools}
    called: set[str] = set()
    # Not only final attempts: one that hung or lost its worker may have told nothing.
    for attempt in (attempt for start in log.starts for attempt in start.attempts.values()):
        own = names.keys() & {word.strip("'\"") for word in attempt.programs.split()}
        if attempt.called_a_tool and not own:
            return []  # `programs` is a rough reading, and it has missed one.
        called |= own
    return [
        f"warning: no test of this run calls {tool!r}; check its spelling, and give --gpu-tool "
        "once for each program"
        for name, tool in names.items()
        if name not in called
    ]


def learnt(log: RunLog) -> list[str]:
    start = log.starts[-1]
    if AUTO not in start.record.settings.gpu_tools or not start.attempts:
        return []
    known = {(name, uses) for programs in log.programs.values() for name, uses in programs.items()}
    new = {pair for lesson in start.lessons for news in lesson.values() for pair in news.items()}
    parts = []
    for uses, label in ((True, "GPU tools"), (False, "harmless")):
        names = sorted((pair not in new, pair[0]) for pair in known if pair[1] is uses)
        words = [name + " (new)" * (not is_old) for is_old, name in names[:_MOST_NAMED]]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        parts.append(f"{label}: {', '.join(words) or 'none'}{more}")
    return [printable_line(f"--gpu-tool auto has learnt {'; '.join(parts)}")]
