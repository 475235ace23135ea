"""Whether two pools, nodes or runs mean the same suite, and if not, what differs."""

from collections.abc import Collection, Iterable

from gpushard.model.records import Planned
from gpushard.model.suite import Manifest

_EXAMPLES = 3


def manifest_differences(first: Manifest, second: Manifest) -> list[str]:
    """Each is a phrase in which "only in the first" and "only in the second" take sides."""
    found = _compare("tests", _test_names(first), _test_names(second))
    if not found and len(first.tests) != len(second.tests):
        found.append(f"the number of tests ({len(first.tests)}, then {len(second.tests)})")
    found += _compare(
        "lit parameters", _pairs(first.parameters.items()), _pairs(second.parameters.items())
    )
    for ours, theirs in zip(first.suites, second.suites, strict=False):
        if ours.name == theirs.name:
            found += _compare(f"features of '{ours.name}'", ours.features, theirs.features)
            found += _compare(
                f"substitutions of '{ours.name}'",
                _pairs(ours.substitutions),
                _pairs(theirs.substitutions),
            )
    found += _compare("lit options", first.verdict_options, second.verdict_options)
    places = {place for place, _ in first.config_digests.items() ^ second.config_digests.items()}
    if places and not found and first.is_pytest:
        found.append(f"whether '{min(places)}' can be collected")
    elif places and not found:
        found.append(
            f"what the configs make of '{min(places)}' (unsupported, features, substitutions)"
        )
    return found


def plan_differences(first: Planned, second: Planned) -> list[str]:
    """Partitions of one selection do not differ. A commit counts only where both know theirs."""
    found = []
    if first.arch != second.arch:
        found.append(f"the architecture ({first.arch or 'no GPU'}, then {second.arch or 'no GPU'})")
    if first.commit and second.commit and first.commit != second.commit:
        found.append(f"the commit ({first.commit[:12]}, then {second.commit[:12]})")
    return found + (
        manifest_differences(first.manifest, second.manifest)
        or _compare("selected tests", _selected_names(first), _selected_names(second))
        or _compare("tests under --multi-gpu", _wide_names(first), _wide_names(second))
    )


def _test_names(manifest: Manifest) -> list[str]:
    return [manifest.name(test) for test in range(len(manifest.tests))]


def _selected_names(plan: Planned) -> list[str]:
    return [plan.manifest.name(test) for test in (*plan.selected, *plan.elsewhere, *plan.skipped)]


def _wide_names(plan: Planned) -> list[str]:
    return [f"{plan.manifest.name(test)} on {width} GPUs" for test, width in plan.widths.items()]


def _pairs(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{name}={value}" for name, value in pairs]


def _compare(what: str, first: Collection[str], second: Collection[str]) -> list[str]:
    sides = [
        f"only in the {side}: {_some(sorted(set(here) - set(there)))}"
        for side, here, there in (("first", first, second), ("second", second, first))
        if not set(here) <= set(there)
    ]
    return [f"the {what} ({'; '.join(sides)})"] if sides else []


def _some(names: list[str]) -> str:
    more = len(names) - _EXAMPLES
    return ", ".join(name[:200] for name in names[:_EXAMPLES]) + (f" and {more} more" * (more > 0))
