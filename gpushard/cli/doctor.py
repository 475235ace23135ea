"""`gpushard doctor`: checks the node and the build tree before a run."""

from typing import Any

import click
from click.core import ParameterSource

from gpushard.cli.options import GpuListCommand, settings_from, with_options
from gpushard.model.errors import InputError
from gpushard.tools.checkup import SECONDS_FOR_PROBE
from gpushard.tools.doctor.examination import examine


@click.command(
    "doctor", cls=GpuListCommand, short_help="Check the node and the build tree before a run."
)
@click.argument("test_paths", nargs=-1, metavar="[TEST_PATH]...")
@with_options("build_dir", "lit", "lit_args", "jobs_per_gpu", "total_jobs", "max_total_jobs")
@with_options("gpus", "arch", "expect_gpus", "pin", "probe_command", "recovery_timeout")
@with_options("gpu_tool")
def command(test_paths: tuple[str, ...], **options: Any) -> int:
    """Check the node and the build tree before a run, and say how to fix what is wrong.

    Give those of these options that the run will have. It runs none of the suite's tests.

    \b
    Exit status:
      0    ready, perhaps with warnings
      2    the build tree, lit or an option is wrong
      75   the node is
    """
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
        lit_is_stated=options["lit"] is not None,
        build_error=build_error,
        patience=SECONDS_FOR_PROBE if is_default else settings.policy.recovery_timeout,
    )
