"""Which tests the user means: by name, by the end of one, or by a path."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from gpushard.model.errors import InputError
from gpushard.model.suite import Manifest
from gpushard.reports import outcomes
from gpushard.reports.wording import printable_line
from gpushard.store.run_log import RunLog
from gpushard.tools.repro.cases import ids_by_name


def resolve(words: Sequence[str], log: RunLog, here: Manifest) -> list[str]:
    """The names of the tests. A GoogleTest case stands for its shard."""
    assert log.plan is not None
    names = {name: name for name in (*ids_by_name(log.plan.manifest), *ids_by_name(here))}

    @cache
    def cases() -> dict[str, str]:
        rows = (row for row, _ in outcomes.finished(log) if row.case is not None)
        return {outcomes.name_of(log, row): log.name(row.test) for row in rows}

    chosen: list[str] = []
    for word in words:
        at_path = [] if word in names else list(_at_path(word, here))
        found = at_path or _named(word, names) or _named(word, cases())
        # GoogleTest itself writes `Suite.Case`, where lit has `Suite/Case`.
        found = found or _named(word.replace(".", "/"), cases())
        if not found or (len(found) > 1 and not at_path):
            problem = f"could be {' or '.join(found[:3])}" if found else "names no test"
            way_out = "give its file's path, or its name as the run has it"
            raise InputError(printable_line(f"'{word}' {problem}; {way_out}"))
        chosen += found
    return list(dict.fromkeys(chosen))


def _named(word: str, tests: Mapping[str, str]) -> list[str]:
    """A name may be pasted as the console spelled it, or with spaces around it."""
    for text in (word, word.strip()):
        if text in tests:
            return [tests[text]]
        endings = (f"/{text}", f":: {text}", f"::{text}")
        found = {
            test: None
            for name, test in tests.items()
            if any(f"/{each}".endswith(endings) for each in (name, printable_line(name)))
        }
        if found:
            return list(found)
    return []


def _at_path(word: str, manifest: Manifest) -> Iterator[str]:
    """Those in that file or below that directory, of the sources or of the build tree."""
    path, colons, case = word.partition("::") if manifest.is_pytest else (word, "", "")
    if not path or "\0" in path:
        return
    real = cache(os.path.realpath)

    def settled(file: str) -> str:
        """A test that is a link is not the test that it points to."""
        directory, name = os.path.split(os.path.abspath(file))
        return os.path.join(real(directory), name)

    wanted = real(path) if os.path.isdir(path) else settled(path)
    for test, entry in enumerate(manifest.tests):
        name, files = manifest.name(test), [manifest.source_file(test)]
        if not manifest.is_pytest:
            files.append(os.path.join(manifest.suites[entry.suite].exec_root, *entry.path))
        own_case = "".join(name.partition("::")[1:])
        is_case = not colons or f"{own_case}::".startswith((f"::{case}::", f"::{case}["))
        if is_case and any(f"{settled(file)}/".startswith(f"{wanted}/") for file in files):
            yield name
