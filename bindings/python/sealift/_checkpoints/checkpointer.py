"""The public Checkpointer."""

import numbers
import operator
import os
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import _core, _files
from .._errors import Error, in_context
from .._reduce import Reducer
from .._restore import restore
from . import rng
from .ranks import Ranks
from .stateful import with_state_dicts


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) < 1 << 63:
        raise Error(f"{name} must be a whole number from {least} up, but is {value!r:.80}")
    return operator.index(value)


def _finish(series: _core.Series) -> None:
    """When no caller is left to raise a failure to, Python prints it and the process fails."""
    try:
        series.close(True)
    except Error:
        _core.fail_at_exit()
        raise


class Checkpointer:
    """Saves a run's state in a folder, and restores the newest that is whole.

    `keep` steps stay in the folder, or all if it is None. `every_steps` and `every_seconds` are for
    `due` and `save_if_due`. With `background`, `save` returns once it has copied the state, and a
    later call raises its failure. With `rng`, the global generators of torch, NumPy and Python are
    saved and restored too. `codec` and `capture_globals` are as in `sealift.save`.

    Under torch.distributed every rank makes the same calls, and has its own file for each step.
    `distributed` may be a process group, or False for a process that saves alone.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        keep: int | None = 3,
        every_steps: int | None = None,
        every_seconds: float | None = None,
        background: bool = False,
        rng: bool = True,
        distributed: Any = True,
        codec: str = "none",
        capture_globals: bool = False,
    ) -> None:
        if not _files.is_path(folder) or not os.fspath(folder) or b"\0" in os.fsencode(folder):
            raise Error(f"the folder must be a path, but is {folder!r:.80}")
        if every_seconds is not None and not (
            isinstance(every_seconds, numbers.Real) and float(every_seconds) > 0
        ):
            raise Error(f"every_seconds must be a number above 0, but is {every_seconds!r:.80}")
        if not isinstance(codec, str):
            raise Error(f"codec must be a name, such as 'zstd', but is {codec!r}")
        self.folder = Path(os.fsdecode(folder)).absolute()
        self._background, self._rng, self._capture_globals = background, rng, capture_globals
        self._ranks = Ranks(distributed)
        self._guarded_process = 0
        self._series = _core.Series(
            os.fsencode(self.folder),
            0 if keep is None else whole_number("keep", keep, 1),
            bool(background),
            codec,
            0 if every_steps is None else whole_number("every_steps", every_steps, 1),
            float(every_seconds or 0),
            self._ranks.rank,
            self._ranks.count,
            self._ranks.minimum,
        )

    def restore(
        self,
        state: Any,
        step: int | None = None,
        *,
        allow: Iterable[Any] = (),
        trusted: bool = False,
    ) -> int:
        """Restores `state` as `sealift.restore` does, and returns the saved step, or 0 if there is
        no checkpoint. It takes `step`, or else the newest that is whole, and warns of those that
        it skips. If all are damaged, or that one doesn't fit, it raises.
        """

        def apply(path: bytes, generators: dict[str, str]) -> None:
            restore(state, os.fsdecode(path), allow=allow, trusted=trusted)
            try:
                if self._rng:
                    rng.set_states(generators)
            except Exception as error:
                context = "the target is restored, but not the generators (rng=False leaves them)"
                raise in_context(error, context) from error

        self._ranks.check("Checkpointer")
        found = self._series.restore(None if step is None else whole_number("step", step, 0), apply)
        for skipped, reason in self.skipped.items():
            message = f"skipped step {skipped} in {str(self.folder)!r}: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return found

    def save(self, state: Any, step: int) -> None:
        """Saves `state`, such as a dict of model, optimizer, loader and values, as `step`."""

        def write(to: _core.Handover) -> None:
            reducer = Reducer(self._capture_globals)
            try:
                _core.write(with_state_dicts(state), reducer, to, "none", False)
            except Exception as error:
                context = f"cannot save {_files.label(self.path(step))}"
                place = reducer.location()
                raise in_context(error, f"{context}: at {place}" if place else context) from error

        self._ranks.check("Checkpointer")
        self._guard_exit()
        self._series.save(
            whole_number("step", step, 0), rng.get_states() if self._rng else {}, write
        )
        if self._ranks.count == 1 and not threading.main_thread().is_alive():
            self.wait()  # In an exit handler, which may come after ours.

    def due(self, step: int) -> bool:
        """Whether `every_steps` or `every_seconds` asks for a save. All ranks get one answer."""
        return self._series.is_due(whole_number("step", step, 0))

    def save_if_due(self, state: Any, step: int) -> bool:
        if is_due := self.due(step):
            self.save(state, step)
        return is_due

    def wait(self) -> None:
        """Returns once the last save is durable on every rank, or raises its failure."""
        self._series.wait()

    def close(self) -> None:
        """As `wait`, and frees a background save's copy of the state."""
        self._series.close(False)

    def steps(self) -> list[int]:
        """The steps that this rank has a file for, oldest first."""
        return self._series.steps()

    def path(self, step: int) -> Path:
        """This rank's file for a step: an ordinary message with the state."""
        return Path(os.fsdecode(self._series.path(whole_number("step", step, 0))))

    @property
    def skipped(self) -> dict[int, str]:
        """The steps that the last `restore` passed over, newest first, each with the reason."""
        return self._series.skipped()

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._series.close(kind is not None)  # After an exception, the other ranks may never come.

    def __reduce__(self) -> Any:
        raise Error("a Checkpointer belongs to its process; send its folder, and make one there")

    def _guard_exit(self) -> None:
        if self._background and self._guarded_process != os.getpid():
            # Unlike weakref.finalize, this also runs when a child of multiprocessing ends.
            from multiprocessing.util import Finalize

            Finalize(self, _finish, (self._series,), exitpriority=0)
            self._guarded_process = os.getpid()
