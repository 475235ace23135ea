"""`substitute_lit.py SHELL_SCRIPT LIT LIT_ARGUMENT...`: the user's lit, with other tests.

Whichever test a pool is asked for, it runs the shell script instead, started as that test's own
commands would be. Like `inside_lit`, this runs under the user's Python, from 3.8.
"""

from __future__ import annotations

import os
import runpy
import shlex
import subprocess
import sys
from typing import Any


def take_over(shell_script: str) -> None:
    import lit.formats
    import lit.Test
    import lit.worker

    execute = lit.worker._execute
    command = ["/bin/sh", shell_script, "pool=" + os.environ.get("GPUSHARD_GPU", "")]

    class PlainCommand:
        def execute(self, test: Any, lit_config: Any) -> Any:
            ended = subprocess.run(command, env=test.config.environment, capture_output=True)
            return lit.Test.Result(lit.Test.PASS, ended.stderr.decode(errors="replace"))

    def substitute(test: Any, lit_config: Any) -> Any:
        if not isinstance(test.config.test_format, lit.formats.ShTest):
            test.config.test_format = PlainCommand()
            return execute(test=test, lit_config=lit_config)
        source = f"{shell_script}.{os.getpid()}.test"
        with open(source, "w", encoding="utf-8") as file:
            file.write(f"RUN: {shlex.join(command).replace('%', '%%')}\n")
        test.getSourcePath = lambda: source
        test.config.unsupported, test.config.limit_to_features = False, set()
        return execute(test=test, lit_config=lit_config)

    lit.worker._execute = substitute


def main() -> None:
    shell_script, sys.argv = sys.argv[1], sys.argv[2:]
    waiting = [shell_script]

    # Only lit's script knows which lit to import. A pool forks once that has loaded the configs.
    def after_fork() -> None:
        if waiting and "lit.worker" in sys.modules:
            take_over(waiting.pop())

    os.register_at_fork(after_in_child=after_fork)
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
