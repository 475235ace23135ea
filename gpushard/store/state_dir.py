"""Files that outlive a run, shared by all the runs of a machine.

A run does not depend on them: whatever goes wrong here is a warning. Readers take no lock, since a
file is only ever replaced whole.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from gpushard.store.text import decoded_chunks

T = TypeVar("T")
Warn = Callable[[str], None]

STATE_WAY_OUT = "set GPUSHARD_STATE_DIR to a directory of your own"


def state_directory() -> Path:
    if chosen := os.environ.get("GPUSHARD_STATE_DIR"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_state_path

    # A container's user may have no home; some releases of platformdirs then answer `~/...`.
    with contextlib.suppress(RuntimeError):
        if (default := user_state_path("gpushard")).is_absolute():
            return default
    raise FileNotFoundError("this user has no home directory")


class _Envelope(msgspec.Struct):
    version: int
    data: msgspec.Raw = msgspec.Raw(b"null")


class _Damaged(Exception):
    pass


class _Newer(Exception):
    pass


class StateFile(Generic[T]):
    """One JSON file in the state directory. `schema()` is its content before the first write."""

    def __init__(
        self,
        name: str,
        schema: type[T],
        *,
        version: int,
        limit_mb: int,
        lock_timeout_s: float = 3.0,
    ) -> None:
        self._name = name
        self._schema = schema
        self._version = version
        self._limit_mb = limit_mb
        self._lock_timeout_s = lock_timeout_s

    @property
    def path(self) -> Path:
        return state_directory() / self._name

    def load(self, warn: Warn) -> T:
        try:
            return self._read()
        except _Damaged as error:
            warn(f"{self.path} is damaged ({error}), so it is ignored; mend or delete it")
        except _Newer:
            way_out = f"upgrade, or {STATE_WAY_OUT}"
            warn(f"{self.path} is from a newer gpushard, so it is ignored; {way_out}")
        except OSError as error:
            warn(f"cannot read the state file {self._name} ({error}); {STATE_WAY_OUT}")
        return self._schema()

    def update(self, change: Callable[[T], T], warn: Warn) -> bool:
        """Says whether the change is on disk. `change` returns a new value, and may run twice.

        Where it would change nothing, no lock is taken and nothing is written.
        """
        try:
            with contextlib.suppress(_Damaged):
                if change(current := self._read()) == current:
                    return True
            with self._locked():
                self._write(change(self._read_or_set_aside(warn)))
            return True
        except _Newer:
            warn(f"{self.path} is from a newer gpushard, so it was not updated; {STATE_WAY_OUT}")
        except TimeoutError:
            warn(f"{self.path} was not updated: locked for over {self._lock_timeout_s:g} s")
        except OSError as error:
            warn(f"cannot update the state file {self._name} ({error}); {STATE_WAY_OUT}")
        return False

    def _read(self) -> T:
        try:
            with self.path.open("rb") as stream:
                if os.fstat(stream.fileno()).st_size > self._limit_mb << 20:
                    raise _Damaged(f"over {self._limit_mb} MB")
                envelope = msgspec.json.decode("".join(decoded_chunks(stream)), type=_Envelope)
            if envelope.version > self._version:
                raise _Newer
            return msgspec.json.decode(envelope.data, type=self._schema)
        except FileNotFoundError:
            return self._schema()
        except (msgspec.DecodeError, RecursionError) as error:
            raise _Damaged(error) from None

    def _read_or_set_aside(self, warn: Warn) -> T:
        try:
            return self._read()
        except _Damaged:
            kept = self.path.rename(f"{self.path}.damaged-{time.time_ns()}")
            warn(f"the damaged {self._name} is now {kept}, and a new one was begun")
            return self._schema()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        # Not filelock: importing it costs a short run more than all the rest of its history.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + self._lock_timeout_s
        with open(f"{self.path}.lock", "ab") as lock:
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.01)
            yield

    def _write(self, data: T) -> None:
        draft = Path(f"{self.path}.draft")  # The lock makes it ours.
        try:
            with draft.open("wb") as stream:
                stream.write(msgspec.json.encode({"version": self._version, "data": data}))
                stream.flush()
                os.fsync(stream.fileno())  # A node with a sick GPU is often power-cycled next.
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
