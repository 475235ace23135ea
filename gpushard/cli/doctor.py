"""`gpushard doctor`: checks the node and the build tree before a run."""

from typing import Any

import click
from click.core import ParameterSource

from gpushard.cli.options import OPTIONS, GpuListCommand, settings_from, with_options
from gpushard.model.errors import InputError
from gpushard.tools.checkup import SECONDS_FOR_PROBE
from gpushard.tools.doctor.examination import examine


@click.command(
    "doctor", cls=GpuListCommand, short_help="Check the node and the build tree before a run."
)
@click.argument("test_paths", nargs=-1, metavar="[TEST_PATH]...")
@with_options(*OPTIONS)
def command(test_paths: tuple[str, ...], **options: Any) -> int:
    """Check the node and the build tree before a run, and say how to fix what is wrong.

    Give it the options that the run will have. It runs none of the suite's tests.

    \b
    Exit status:
      0    ready, perhaps with warnings
      2    the build tree, lit or an option is wrong
      75   the node is
    """
    for name in ("fail_fast", "fail_on_incident", "max_incidents"):  # They would cut it short.
        del options[name]
    build_error = None
    try:
        settings = settings_from(options, test_paths)
    except InputError as error:  # The node can still be checked.
        build_error = error
        settings = settings_from({**options, "build_dir": None, "lit": None}, ["."])
    source = click.get_current_context().get_parameter_source("recovery_timeout")
    is_default = source is ParameterSource.DEFAULT
    return examine(
        settings,
        build_error=build_error,
        patience=SECONDS_FOR_PROBE if is_default else settings.policy.recovery_timeout,
    )
