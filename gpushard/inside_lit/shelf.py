"""Keeps a pool's tests in a file: lit's objects take a kilobyte a test, in every pool."""

from __future__ import annotations

import copy
import hashlib
import heapq
import os
import pickle
import tempfile
from array import array
from operator import itemgetter
from typing import Any, Callable, Sequence

import lit.Test

_SORTED_AT_ONCE = 2048
_SIZE_BITS = 28
"""A record's place is its offset, and in these low bits its size."""


class _Kind:
    """What the tests of one class and config have in common."""

    def __init__(self, number: int, test: Any) -> None:
        self.number = number
        self.suite = test.suite
        self.usual = vars(lit.Test.Test(test.suite, (), test.config))
        self._class = type(test)
        self._lists = [name for name, value in self.usual.items() if isinstance(value, list)]

    def build(self, own_fields: dict[str, Any]) -> Any:
        test = object.__new__(self._class)
        fields = test.__dict__ = {**self.usual, **own_fields}
        for name in self._lists:
            fields[name] = copy.copy(fields[name])
        return test


class Shelf(Sequence[Any]):
    """After `sort`, it gives a new copy of any test, by its position in name order."""

    def __init__(self, directory: str) -> None:
        self.marks: list[Callable[[Any], None]] = []
        """Each is applied to a test as it is taken."""
        self.samples: list[Any] = []
        """In name order, and with the first test of each suite and config among them."""
        self.names_digest = ""
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 (workers read it)
        self._size = 0
        self._kinds: list[_Kind] = []
        self._kind_of: dict[tuple[type, Any, Any], _Kind] = {}
        self._unpicklable: list[dict[str, Any]] = []
        self._unsorted: list[tuple[str, int]] = []
        self._runs: list[array[int]] = []
        self._places = array("Q")

    def add(self, test: Any) -> None:
        key = (type(test), test.suite, test.config)
        kind = self._kind_of.get(key)
        if kind is None:
            kind = self._kind_of[key] = _Kind(len(self._kinds), test)
            self._kinds.append(kind)
        name, usual = test.getFullName(), kind.usual
        own = {k: v for k, v in vars(test).items() if k not in usual or v != usual[k]}
        try:
            record = pickle.dumps((name, kind.number, own))
        except Exception:  # lit minds only if the test is selected.
            record = pickle.dumps((name, kind.number, len(self._unpicklable)))
            self._unpicklable.append(own)
        self._unsorted.append((name, self._size << _SIZE_BITS | len(record)))
        self._size += self._file.write(record)
        if len(self._unsorted) == _SORTED_AT_ONCE:
            self._end_run()

    def sort(self) -> None:
        """By merging, since all pools would otherwise hold all names at the same moment."""
        self._end_run()
        self._file.flush()
        checksum = hashlib.sha256()
        suites: dict[Any, int] = {}
        unseen = set(range(len(self._kinds)))
        runs = (((*self._read(place), place) for place in run) for run in self._runs)
        for name, kind, _, place in heapq.merge(*runs, key=itemgetter(0)):
            self._places.append(place)
            suite = suites.setdefault(self._kinds[kind].suite, len(suites))
            checksum.update(f"{suite} {name}\0".encode("utf-8", "surrogatepass"))
            if kind in unseen:
                unseen.remove(kind)
                self.samples.append(self[-1])
        self._runs.clear()
        self.names_digest = checksum.hexdigest()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: Any) -> Any:
        _, kind, own = self._read(self._places[position])
        test = self._kinds[kind].build(self._unpicklable[own] if isinstance(own, int) else own)
        for mark in self.marks:
            mark(test)
        return test

    def _end_run(self) -> None:
        self._runs.append(array("Q", [place for _, place in sorted(self._unsorted)]))
        self._unsorted.clear()

    def _read(self, place: int) -> Any:
        offset, size = divmod(place, 1 << _SIZE_BITS)
        return pickle.loads(os.pread(self._file.fileno(), size, offset))
