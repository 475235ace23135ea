"""Runs an LLVM lit suite across every GPU of a machine, and survives GPU hangs."""

__version__ = "0.2.0"
