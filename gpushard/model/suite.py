"""What lit discovered, and what a test's run came to."""

from typing import Any

from msgspec import Struct

TestId = int
"""A test's position in the manifest, which is sorted by name and equal in every pool."""


class Suite(Struct, frozen=True):
    name: str
    source_root: str
    exec_root: str
    features: list[str]
    substitutions: list[tuple[str, str]]
    """With paths normalised, so that two checkouts of one suite compare equal."""


class Test(Struct, frozen=True, array_like=True, gc=False):
    suite: int
    path: tuple[str, ...]
    file: str | None = None
    """The file that holds the test, where it is not `path` under the suite's source root."""
    timeout: float | None = None
    """0 where the user lifted the limit, None where nobody set one."""
    group: str | None = None
    previous_seconds: float = 0.0
    """From `.lit_test_times.txt`: negative after a failure, 0 where unknown."""
    is_shard: bool = False
    """A GoogleTest shard, which reports list only through its cases."""


class Manifest(Struct, frozen=True):
    lit_version: tuple[int, ...]
    suites: list[Suite]
    tests: list[Test]
    parameters: dict[str, str]
    """lit's `--param` values, with paths normalised."""
    group_limits: dict[str, int]
    result_codes: list[tuple[str, str, bool]]
    """Name, label and whether it is a failure, in lit's order."""
    warnings: int
    config_digests: dict[str, str] = {}
    """Of each config, local ones included, by the directory of its first test."""
    verdict_options: list[str] = []
    """Those of lit's options in force that change what a result means, such as `--no-execute`."""
    is_pytest: bool = False
    """Its one suite then has no name, and its tests' names are their node ids."""
    collection: str = ""
    """What else pytest's collection found. Only the reporter reads it."""
    widths: dict[TestId, int] = {}
    """For each case whose `gpus` mark asks for several, how many."""

    @property
    def lit_release(self) -> str:
        return ".".join(map(str, self.lit_version))

    def name(self, test: TestId) -> str:
        entry = self.tests[test]
        return self.full_name(entry.suite, entry.path)

    def full_name(self, suite: int, path: tuple[str, ...]) -> str:
        return (
            "/".join(path) if self.is_pytest else f"{self.suites[suite].name} :: {'/'.join(path)}"
        )

    def source_file(self, test: TestId) -> str:
        entry = self.tests[test]
        path = "/".join(entry.path).partition("::")[0] if self.is_pytest else "/".join(entry.path)
        return entry.file or f"{self.suites[entry.suite].source_root}/{path}"


class Result(Struct, frozen=True, omit_defaults=True):
    """lit's result for one test, whole, so that the reporter can rebuild it."""

    code: str
    failed: bool
    """Whether lit counts this as a failure; for a test with cases, whether any case is one."""
    output: str = ""
    elapsed: float | None = None
    start: float | None = None
    pid: int | None = None
    missing_features: tuple[str, ...] = ()
    metrics: dict[str, tuple[str, Any]] | None = None
    """Each metric's text and its data."""
    # Quoted whole: Python 3.10 does not resolve a quoted name inside `dict[]` or `list[]`.
    micro_results: "dict[str, Result] | None" = None
    cases: "list[Case] | None" = None
    """What stands for this test in the summary and the reports, if not the test itself."""
    other_fields: dict[str, Any] | None = None
    """Fields that only some versions of lit have, such as `attempts`."""
    cases_not_run: int = 0
    """How many of `cases` are SKIPPED because their turn never came."""
    suspect_case: tuple[str, ...] = ()
    """The path of the case that is guilty if this attempt convicts the test."""
    reports: str = ""
    """pytest's own, which only the reporter reads."""

    @property
    def has_text(self) -> bool:
        return bool(self.output or self.cases or self.reports)


class Case(Struct, frozen=True):
    path: tuple[str, ...]
    result: Result
