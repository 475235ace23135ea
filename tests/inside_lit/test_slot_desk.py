import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpushard.inside_lit.gpu_tools import shim
from gpushard.inside_lit.gpu_tools.slot_desk import SlotDesk


@pytest.mark.parametrize("has_ended", [True, False])
def test_an_end_that_overtakes_the_tools_goodbye_still_shows_the_call(tmp_path, has_ended):
    sent, readers = [], {}
    desk = SlotDesk(
        str(tmp_path),
        SimpleNamespace(send=sent.append),
        readers.__setitem__,
        os.close,
        lambda _: True,
        lambda _: False,
    )
    desk.expect(7)
    command = [
        sys.executable,
        "-IS",
        shim.__file__,
        desk.address,
        "7",
        "0",
        "213",
        "/bin/cat",
        "cat",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as tool:
        for _ in ("accept", "arrive"):
            readers.popitem()[1]()
        assert desk.grant(7)
        if has_ended:
            tool.communicate()
        desk.forget(7)
    assert [message["type"] for message in sent] == ["SlotWanted"] + ["SlotReleased"] * has_ended
