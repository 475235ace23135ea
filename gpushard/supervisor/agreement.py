"""Gets the manifest from one pool, and holds every other pool to it."""

from collections.abc import Callable

from gpushard.core.same_suite import manifest_differences
from gpushard.model.commands import Command, SendManifest
from gpushard.model.errors import InputError
from gpushard.model.events import ManifestSent, PoolLoaded, WorkersDiffer
from gpushard.model.gpus import GpuKey
from gpushard.model.suite import Manifest


def workers_differ(event: WorkersDiffer) -> InputError:
    differences = ", and in ".join(manifest_differences(event.first, event.second))
    return InputError(
        f"two of pytest's workers have collected different cases: they differ in {differences}; "
        "make the cases and their parameters' ids the same in every process and on every GPU"
    )


class Agreement:
    def __init__(self, send: Callable[[Command], None], name: Callable[[GpuKey], str]) -> None:
        self.manifest: Manifest | None = None
        self._send = send
        self._name = name
        self._first: PoolLoaded | None = None
        self._held: dict[GpuKey, PoolLoaded] = {}
        self._digests: dict[GpuKey, str] = {}
        self._asked: GpuKey | None = None
        self._other: ManifestSent | None = None

    @property
    def is_in_doubt(self) -> bool:
        """A pool differs, and has yet to say how."""
        return not all(map(self._agrees, self._digests))

    def hold(self, loaded: PoolLoaded) -> None:
        """An outage may have shaped this load, so it waits for the core's word."""
        self._held[loaded.gpu] = loaded

    def count(self, gpu: GpuKey) -> PoolLoaded:
        """A pool that differs is asked for its manifest, to say how it differs."""
        loaded = self._held.pop(gpu)
        self._first = self._first or loaded
        self._digests[loaded.gpu] = loaded.digest
        if not self._agrees(loaded.gpu):
            self._send(SendManifest(loaded.gpu))
        self._ask()
        return loaded

    def forget(self, gpu: GpuKey) -> None:
        """The pool is gone, perhaps before it could answer."""
        self._digests.pop(gpu, None)
        if self._asked == gpu:
            self._asked = None
            self._ask()

    def receive(self, sent: ManifestSent) -> bool:
        """Whether this is the run's manifest, arriving for the first time."""
        is_first = self.manifest is None and self._agrees(sent.gpu)
        if is_first:
            self.manifest = sent.manifest
        elif sent.gpu in self._digests and not self._agrees(sent.gpu):
            self._other = sent
        if self._first is None or self.manifest is None or self._other is None:
            return is_first
        first, second = self.manifest, self._other.manifest
        if first.is_pytest:
            raise workers_differ(WorkersDiffer(self._other.gpu, first, second))
        differences = manifest_differences(first, second) or ["the version of lit"]
        raise InputError(
            f"lit sees one suite on {self._name(self._first.gpu)} (the first) and another on "
            f"{self._name(self._other.gpu)} (the second): they differ in "
            f"{', and in '.join(differences)}; "
            "make the configs say the same everywhere, or choose one GPU with --gpus. A dead GPU "
            "looks the same where there is no probe; `gpushard doctor` tells"
        )

    def _agrees(self, gpu: GpuKey) -> bool:
        return self._first is not None and self._digests.get(gpu) == self._first.digest

    def _ask(self) -> None:
        if self.manifest is None and self._asked is None:
            self._asked = next(filter(self._agrees, self._digests), None)
            if self._asked is not None:
                self._send(SendManifest(self._asked))
