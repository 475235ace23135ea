"""`--gpu-tool` inside lit: which commands wait for a GPU slot, and how they get it."""

import re

LIT_PREFIX = re.compile(r"%dbg\([^)]*\)")
"""What lit puts before each RUN line."""
