"""Reads the lit command line that a run recorded, as lit's own parser would."""

import shlex
from collections.abc import Iterable, Mapping

from gpushard.model.records import RunStarted


def effective(record: RunStarted) -> list[str]:
    """The arguments with `LIT_OPTS`, which lit appends to them. pytest shares only `-q`."""
    if record.settings.lit.is_pytest:
        return [word for word in record.settings.lit.arguments if word in ("-q", "-qq", "--quiet")]
    try:
        inherited = shlex.split(record.variables.get("LIT_OPTS", ""))
    except ValueError:
        inherited = []  # lit refused it too.
    return [*record.settings.lit.arguments, *inherited]


def is_sharded(record: RunStarted) -> bool:
    return bool(record.variables.get("LIT_NUM_SHARDS")) or has(record, "--num-shards")


def has(record: RunStarted, *options: str) -> bool:
    return any(_means(argument, option) for argument in effective(record) for option in options)


def without(arguments: Iterable[str], options: Mapping[str, bool]) -> list[str]:
    """Drops options and their values. `options` says of each whether it takes one."""
    kept, rest = [], iter(arguments)
    for argument in rest:
        option = next((option for option in options if _means(argument, option)), None)
        if option is None:
            kept.append(argument)
        elif options[option] and "=" not in argument and option.startswith(argument):
            next(rest, None)
    return kept


def _means(argument: str, option: str) -> bool:
    """A long option may be cut short, and a short one may be joined to its value."""
    if not option.startswith("--"):
        return argument.startswith(option)
    name = argument.partition("=")[0]
    return len(name) > 2 and option.startswith(name)
