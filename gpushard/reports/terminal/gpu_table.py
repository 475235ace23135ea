"""Shows a machine's GPUs, and its record of cards, to people and as JSON."""

import io
import json
import sys
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpushard.devices.inventory import Inventory, OpenGpu
from gpushard.devices.selection import Selection
from gpushard.devices.sharing import Occupants
from gpushard.devices.telemetry import Telemetry
from gpushard.reports.wording import printable_line
from gpushard.store.cards import Card

_PIPED_WIDTH = 1000  # So that a log holds each row on one line.


def gpus_as_json(
    inventory: Inventory,
    selection: Selection,
    sensors: Mapping[int, Telemetry],
    occupants: Occupants,
) -> str:
    document = {
        "gpus": [
            {**_record(gpu, selection, sensors), "users": _users(occupants, gpu)}
            for gpu in inventory.gpus
        ],
        "unopened": [{"label": gpu.label, "reason": gpu.reason} for gpu in inventory.closed],
        "problem": selection.shortfall,
    }
    return json.dumps(document, indent=2)


def _users(occupants: Occupants, gpu: OpenGpu) -> list[dict[str, object]]:
    found = ((one, *one.identity()) for one in occupants.get(gpu.index, ()))
    return [
        {"pid": one.pid or None, "user": user, "program": program, "state": one.state}
        for one, user, program in found
    ]


def _record(
    gpu: OpenGpu, selection: Selection, sensors: Mapping[int, Telemetry]
) -> dict[str, object]:
    reading = sensors.get(gpu.index) or Telemetry(gpu.index)
    return {
        "index": gpu.index,
        "id": gpu.id,
        "arch": gpu.arch,
        "pci_address": gpu.pci_address,
        "render_minor": gpu.render_minor,
        "integrated": gpu.integrated,
        "selected": gpu.index not in selection.left_out,
        "reason": selection.left_out.get(gpu.index),
        "name": reading.name or gpu.name,
        "memory_bytes": reading.memory_bytes or gpu.memory_bytes,
        "memory_used_bytes": reading.memory_used_bytes,
        "load": reading.load,
        "temperature_c": reading.temperature_c,
    }


def print_gpus(
    inventory: Inventory,
    selection: Selection,
    sensors: Mapping[int, Telemetry],
    occupants: Occupants,
    runtime_version: str | None,
) -> None:
    console = _console()
    if inventory.gpus:
        rows = [_row(gpu, selection, sensors) for gpu in inventory.gpus]
        console.print(_table(rows, console.width))
    for index, found in occupants.items():
        if found:
            console.print(_text(f"On GPU {index}: {', '.join(map(str, found))}"))
    for gpu in inventory.closed:
        console.print(_text(f"Cannot open {gpu.label}: {gpu.reason}", "dim"))
    for note in inventory.notes:
        console.print(_text(note, "yellow"))
    if selection.shortfall:
        console.print(_text(f"A run would stop: {selection.shortfall}", "red"))
    elif inventory.is_empty:
        console.print("No GPU found. A run would use one pool, without a GPU.")
    elif not selection.selected and any(occupants.values()):
        console.print("A run would wait for the GPUs that are reserved.")
    else:
        total = len(inventory.gpus)
        runtime = f", with {runtime_version}" if runtime_version else ""
        noun = "GPU" if total == 1 else "GPUs"
        console.print(
            _text(f"A run would use {len(selection.selected)} of {total} {noun}{runtime}.")
        )


def _row(gpu: OpenGpu, selection: Selection, sensors: Mapping[int, Telemetry]) -> dict[str, Text]:
    reading = sensors.get(gpu.index) or Telemetry(gpu.index)
    reason = selection.left_out.get(gpu.index)
    cells = {
        "GPU": str(gpu.index),
        "Arch": gpu.arch,
        "Name": reading.name or gpu.name or "",
        "Id": gpu.id,
        "PCI": gpu.pci_address,
        "Memory": _memory(reading.memory_used_bytes, reading.memory_bytes or gpu.memory_bytes),
        "Load": "" if reading.load is None else f"{reading.load:.0%}",
        "Temp": "" if reading.temperature_c is None else f"{reading.temperature_c:.0f} C",
    }
    row = {title: _text(cell, "dim" if reason else "") for title, cell in cells.items()}
    return {
        **row,
        "Selected": _text(f"no: {reason}", "yellow") if reason else _text("yes", "green"),
    }


def _memory(used: int | None, total: int | None) -> str:
    if not total:
        return ""
    return (
        f"{total / 2**30:.1f} GiB"
        if used is None
        else f"{used / 2**30:.1f}/{total / 2**30:.1f} GiB"
    )


def _table(rows: Sequence[dict[str, Text]], width: int) -> Table:
    widths = {title: max(len(row[title]) for row in rows) for title in rows[0]}
    widths["Selected"] = min(widths["Selected"], 24)
    shown = {title: max(size, len(title)) + 2 for title, size in widths.items() if size}
    # In a narrow terminal, keep what a person acts on whole, and drop the rest.
    for title in ("PCI", "Name", "Temp", "Load", "Memory"):
        if sum(shown.values()) > width:
            shown.pop(title, None)
    table = Table(box=None, pad_edge=False)
    for title in shown:
        justify = title in ("GPU", "Memory", "Load", "Temp")
        table.add_column(
            title,
            justify="right" if justify else "left",
            no_wrap=title != "Selected",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(row[title] for title in shown))
    return table


def print_cards(cards: Sequence[Card]) -> None:
    console = _console()
    if not cards:
        console.print("No card has an incident on record, and none is out of service.")
    for card in sorted(cards, key=lambda card: (card.host, card.id)):
        title = _text(f"{card.id} ({card.arch} on {card.host}): ", "bold")
        console.print(title, _standing(card), sep="", soft_wrap=True)
        for line in _history(card):
            console.print(_text(f"  {line}"), soft_wrap=True)


def _standing(card: Card) -> Text:
    if card.kept_out is not None:
        return _text(f"out of service until released: {card.kept_out}", "red")
    if card.quarantined is not None:
        return _text(
            f"quarantined by its last run ({card.quarantined}); the next tries it", "yellow"
        )
    return _text("in service", "green")


def _history(card: Card) -> list[str]:
    count, kept = card.own_count, len(card.own_incidents)
    heading = f"{count or 'no'} incident{'' if count == 1 else 's'}"
    lines = [f"{heading}, of which the last {kept}" if kept < count else heading]
    for incident in card.own_incidents:
        lines.append(f"{incident.at}  {incident.kind}, blame: {incident.blame}  {incident.run_dir}")
        lines.extend(f"    suspect: {name}" for name in incident.suspects)
    if explained := len(card.incidents) - kept:
        lines.append(f"not counted: {explained} that a guilty test caused")
        culprits = dict.fromkeys(incident.culprit for incident in card.incidents)
        lines.extend(f"    culprit: {name}" for name in culprits if name)
    return lines


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # CI jobs often have an ASCII locale.
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def _text(text: str, style: str = "") -> Text:
    """Names come from tests, drivers and the environment: no markup, and no escapes."""
    return Text(printable_line(text), style)
