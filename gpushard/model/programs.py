"""What `--gpu-tool auto` knows of the programs that tests run."""

from collections.abc import Iterable

AUTO = "auto"

Programs = dict[str, dict[str, bool]]
"""By suite and then by name, whether a program uses the GPU. One that does not is *harmless*."""

Lesson = dict[str, dict[str, bool | None]]
"""Changes to `Programs`. None makes a program unknown again."""


def apply_lesson(programs: Programs, lesson: Lesson) -> None:
    for suite, news in lesson.items():
        changed = programs.get(suite, {}) | news
        programs[suite] = {name: uses for name, uses in changed.items() if uses is not None}


def combined(sources: Iterable[Programs]) -> Programs:
    """A program uses the GPU if any source says so."""
    programs: Programs = {}
    for source in sources:
        for suite, known in source.items():
            into = programs.setdefault(suite, {})
            into.update({name: uses or into.get(name, False) for name, uses in known.items()})
    return programs
