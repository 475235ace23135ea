"""How many GPUs each test needs, by `--multi-gpu` and pytest's `gpus` mark."""

import re
from collections.abc import Sequence

from gpushard.model.suite import Manifest, TestId


def find_widths(
    manifest: Manifest, rules: Sequence[tuple[int, str]]
) -> tuple[dict[TestId, int], list[str]]:
    """Of the tests that need several, where the largest wish wins; and the unmatched patterns."""
    widths = dict(manifest.widths)
    unmatched = []
    for width, pattern in rules:
        search = re.compile(pattern).search
        matches = [test for test in range(len(manifest.tests)) if search(manifest.name(test))]
        widths.update((test, width) for test in matches if width > widths.get(test, 1))
        unmatched += [pattern] * (not matches)
    return widths, unmatched
