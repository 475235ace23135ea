"""Explains a console log of lit, of pytest, of rocMLIR's driver or of gpushard.

bytes -> `lines` -> `prefixes` -> `reader` -> `evidence` -> `verdict` -> `explanation` -> `render`
"""

from typing import IO

from gpushard.tools.triage.evidence import Evidence
from gpushard.tools.triage.lines import LogLines
from gpushard.tools.triage.prefixes import without_prefixes
from gpushard.tools.triage.pytest_lines import DURATION
from gpushard.tools.triage.reader import MARKERS, Reader


def read_log(stream: IO[bytes]) -> Evidence:
    """Reads a log once, plain or gzipped, in bounded memory."""
    reader = Reader()
    lines = LogLines(stream, MARKERS, DURATION)
    for line in without_prefixes(lines):
        reader.read(line)
    reader.finish()
    reader.evidence.damaged = lines.damaged
    return reader.evidence
