"""`gpushard quarantine`: each card's incidents, and taking cards out of service by hand."""

import os
import time

import click

from gpushard.devices.discovery import survey
from gpushard.devices.inventory import OpenGpu, card_id
from gpushard.model.errors import InputError
from gpushard.node.machine import host_name
from gpushard.reports.terminal.gpu_table import print_cards
from gpushard.store import cards
from gpushard.store.cards import Card


@click.group("quarantine")
def command() -> None:
    """Show each card's incidents; take a card out of service.

    GPU is an index or an id, as `gpushard gpus` and `quarantine list` show them. A partition
    stands for its whole card.
    """


@command.command("list")
def list_cards() -> int:
    """Show each card's incidents across runs."""
    trouble: list[str] = []
    record = cards.load_cards(trouble.append)
    if trouble:  # An empty list would read as a clean bill of health.
        raise InputError(trouble[0])
    print_cards(record.cards)
    return 0


@command.command("add")
@click.argument("gpu")
@click.option("--reason", metavar="TEXT", help="Shown wherever the card is left out.")
def add(gpu: str, reason: str | None) -> int:
    """Keep a card out of every run here, until it is released."""
    named = _find_card(gpu, cards.load_cards(_warn))
    today = time.strftime("%Y-%m-%d", time.gmtime())
    if not cards.keep_out(named, reason or f"by hand on {today}", _warn):
        raise InputError(f"GPU {gpu} is still in service, since the record could not be written")
    for card in named:
        click.echo(f"{card.id} is out of service until `gpushard quarantine release {card.id}`.")
    return 0


@command.command("release")
@click.argument("gpu")
def release(gpu: str) -> int:
    """Put a card back in service. Its incidents stay on record."""
    record = cards.load_cards(_warn)
    names = [card.id for card in _find_card(gpu, record)]
    out = [
        name for name in record.kept_out | record.quarantined_by_last_run if card_id(name) in names
    ]
    if not cards.release(out, _warn):
        raise InputError(f"GPU {gpu} was not released, since the record could not be written")
    for name in out:
        click.echo(f"{name} is back in service.")
    if not out:
        click.echo(f"{names[0]} was not out of service.")
    return 0


def _find_card(name: str, record: cards.CardBook) -> list[Card]:
    """More than one where the driver gives each partition of the card a UUID of its own."""
    gpus = survey(os.environ)[1].gpus
    wanted = name.strip().lower()
    for gpu in gpus:
        if wanted in (str(gpu.index), gpu.id.lower(), card_id(gpu.id).lower()):
            parts = (other for other in gpus if other.pci_address == gpu.pci_address)
            return list({card.id: card for card in map(_as_card, parts)}.values())
    # A card that has fallen off the bus, or that this container lacks, is known only by its record.
    for card in record.cards:
        if wanted in (card.id.lower(), card_id(card.id).lower()):
            return [Card(card_id(card.id), card.host, card.arch)]
    raise InputError(
        f"no GPU has the index or id {name!r}; see `gpushard gpus` and `gpushard quarantine list`"
    )


def _as_card(gpu: OpenGpu) -> Card:
    return Card(card_id(gpu.id), host_name(), gpu.arch)


def _warn(message: str) -> None:
    click.echo(f"[gpushard] warning: {message}", err=True)
