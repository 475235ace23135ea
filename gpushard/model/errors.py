"""Failures that are the user's or the machine's, each with its exit code.

A message names the cause and the way out. Anything else that is raised is a bug in gpushard.
"""

from typing import ClassVar

PYTEST_USAGE_ERROR = 4
"""The status with which pytest refuses its arguments."""


class GpushardError(Exception):
    exit_code: ClassVar[int]


class InputError(GpushardError):
    """A bad command line, lit config or file."""

    exit_code = 2


class InfrastructureError(GpushardError):
    """The node cannot run the tests, though another one might."""

    exit_code = 75


class FailedOutsideTests(GpushardError):
    """pytest fails a run whose cases all passed, as for too little coverage."""

    exit_code = 1


class NothingFailed(Exception):
    """`--failed-from` leaves nothing to run, which is no error."""
