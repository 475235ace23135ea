"""Carries `--gpu-tool auto`'s knowledge from earlier runs and each node to all the nodes."""

from collections.abc import Callable, Collection
from pathlib import Path

from gpushard.core.programs import ProgramLearner
from gpushard.model.commands import TeachPrograms
from gpushard.model.decisions import Decision, ProgramsLearnt
from gpushard.model.events import ProgramsWatched
from gpushard.model.gpus import UNPINNED, GpuKey
from gpushard.model.programs import AUTO, Programs, combined
from gpushard.model.settings import Settings
from gpushard.model.suite import Manifest
from gpushard.store.programs import load_programs
from gpushard.store.state_dir import Warn


class Teacher:
    def __init__(
        self, send: Callable[[TeachPrograms], None], tell: Callable[[Decision], None]
    ) -> None:
        self._send, self._tell = send, tell
        self._learner = ProgramLearner({})
        self._nodes: Collection[int] = ()

    def begin(
        self,
        settings: Settings,
        manifest: Manifest,
        nodes: Collection[int],
        of_earlier_starts: Programs,
        warn: Warn,
    ) -> None:
        """To be called before the first test starts."""
        if AUTO in settings.gpu_tools:
            history = Path(settings.history_file) if settings.history_file else None
            stored = load_programs({suite.name for suite in manifest.suites}, history, warn)
            known = combined([stored, of_earlier_starts])
            self._learner, self._nodes = ProgramLearner(known), nodes
            self._spread(ProgramsLearnt({s: {**known[s]} for s in known}, is_remembered=True))

    def watched(self, event: ProgramsWatched) -> None:
        for decision in self._learner.learn(event):
            self._spread(decision)

    def _spread(self, decision: Decision) -> None:
        self._tell(decision)
        if isinstance(decision, ProgramsLearnt):
            for node in self._nodes:
                self._send(TeachPrograms(GpuKey(node, UNPINNED), decision.programs))
