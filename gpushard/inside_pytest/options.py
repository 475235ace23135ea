"""The role that only lists pytest's options, with those of its plugins and first conftests."""

from __future__ import annotations

import os
from typing import Any, Iterator

import pytest

from ..inside_lit.wire import Message, Wire
from .other_plugins import option_names


def take_over(plugins: Any, channel: Wire, setup: Message) -> None:
    class Lister:
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: Any, parser: Any) -> Iterator[None]:
            early_config.known_args_namespace.cov_source = []  # Or it would erase its data.
            yield
            channel.send({"options": option_names(parser)})
            os._exit(0)

    plugins.register(Lister())
