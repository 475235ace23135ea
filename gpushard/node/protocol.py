"""What the supervisor and an agent say to each other, and how long each waits for the other.

supervisor:  StartAgent,  commands...,  StopAgent,  Leave
agent:       NodeReady or NodeRefused,  events...,  Goodbye
"""

from msgspec import Struct

from gpushard import __version__
from gpushard.model.commands import Command
from gpushard.model.events import NodeEvent
from gpushard.model.settings import NodeSetup
from gpushard.store.cards import CardOutcome

IDENTITY = f"gpushard {__version__} (protocol 2)"

BEAT_SECONDS = 0.5

LEASE_SECONDS = 5.0
"""An agent ends its tests when nothing that it has sent for this long has been answered."""

HANDOVER_SECONDS = LEASE_SECONDS + 2.0
"""This long after we last wrote to an agent, its tests are gone and may run elsewhere."""

SILENCE_SECONDS = 10.0
"""The supervisor gives up on an agent that has answered nothing for this long."""

ABANDONED_SECONDS = 600.0
"""An agent that has ended its tests waits this long for a supervisor that is only paused."""


class _Message(Struct, frozen=True, tag=True):
    pass


class StartAgent(_Message, frozen=True, tag="Start"):
    setup: NodeSetup
    paths: dict[str, str]
    """Each path that must exist on the node, and what it is."""
    variables: dict[str, str | None]
    """To be set, or with None removed."""
    default_variables: dict[str, str]
    """To be set unless the node has its own."""


class StopAgent(_Message, frozen=True, tag="Stop"):
    """Ends all work."""


class Leave(_Message, frozen=True):
    cards: list[CardOutcome]
    """For the node's own record."""


class HoldClock(_Message, frozen=True):
    """A process there is stopped, or no longer is."""

    is_held: bool


class Goodbye(_Message, frozen=True):
    """The agent's last message. Its processes are gone, except those that the warnings name."""

    cause: str
    warnings: list[str]


ToAgent = StartAgent | Command | StopAgent | Leave
FromAgent = NodeEvent | HoldClock | Goodbye
