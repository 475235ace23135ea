"""Keeps the pin in each config's environment, from which lit leaves it out.

A config may list the devices with that environment, and may replace it or set a mask of its own.
"""

from __future__ import annotations

from typing import Any, MutableMapping

from lit.TestingConfig import TestingConfig

from . import seams


class Pin:
    def __init__(self, variables: dict[str, str | None]) -> None:
        self._variables = variables
        self._overridden: dict[tuple[Any, str], None] = {}

    def install(self) -> None:
        def assign(config: Any, environment: dict[str, str]) -> None:
            vars(config)["environment"] = environment
            self.restore(config)

        TestingConfig.environment = property(lambda config: vars(config)["environment"], assign)
        seams.wrap(TestingConfig, "load_from_path", self._load)

    def apply(self, environment: MutableMapping[str, str]) -> list[str]:
        """Returns the names that had another value."""
        overridden = []
        for name, value in self._variables.items():
            if environment.pop(name, value) != value:
                overridden.append(name)
            if value is not None:
                environment[name] = value
        return overridden

    def restore(self, config: Any) -> None:
        for name in self.apply(config.environment):
            self._overridden[config, name] = None

    def warnings(self) -> list[str]:
        """Worded last, since a site config has no name until it has loaded the main one."""
        return [
            f"a config of '{config.name}' sets {name}, which gpushard overrides"
            for config, name in self._overridden
        ]

    def _load(self, call: seams.LitCall) -> Any:
        self.restore(call["self"])
        result = call.proceed()
        self.restore(call["self"])
        return result
