"""Cuts a pytest run into batches: each group, and each stretch of one module's cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from gpushard.model.plan import Batch
from gpushard.model.suite import Manifest, TestId


def batches_of(
    manifest: Manifest, order: Sequence[TestId], seconds: Mapping[TestId, float], *, sorts: bool
) -> list[Batch]:
    """`order` is pytest's, which keeps the users of a parametrised fixture together."""
    modules: dict[str, int] = {}
    groups: dict[str, list[TestId]] = defaultdict(list)
    batches = []
    for (group, file), stretch in groupby(
        order, lambda test: (manifest.tests[test].group, manifest.source_file(test))
    ):
        module = modules.setdefault(file, len(modules))
        tests = [] if group is None else groups[group]
        if not tests:
            batches.append(Batch(tests, module, is_group=group is not None))
        tests += stretch
    if sorts:
        batches.sort(key=lambda batch: -sum(seconds.get(test, 1.0) for test in batch.tests))
    return batches
