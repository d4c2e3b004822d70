"""What a restore will change, and what doesn't fit."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from .._errors import MismatchError, in_context, printable
from .._parts import Part, Parts

_MOST_LISTED = 50


@dataclasses.dataclass
class RestoreReport:
    """What `restore(..., strict=False)` left alone. It is false if that is nothing."""

    missing: list[str] = dataclasses.field(default_factory=list)
    unexpected: list[str] = dataclasses.field(default_factory=list)
    mismatched: list[str] = dataclasses.field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.missing or self.unexpected or self.mismatched)

    def lines(self) -> list[str]:
        lines = [f"missing from the message: {name}" for name in self.missing]
        lines += [f"not in the target: {name}" for name in self.unexpected]
        return [printable(line) for line in lines + self.mismatched]


class RestorePlan:
    def __init__(self, parts: Parts, strict: bool) -> None:
        self.parts = parts
        self.strict = strict
        self.report = RestoreReport()
        self.sources: dict[int, Part] = {}  # By the id of a live tensor.
        self.taken: set[int] = set()  # The ids of saved tensors whose memory a meta one now has.
        # What a module's load hooks may yet put right, which only trying will show.
        self.doubts = RestoreReport()
        self.trials: list[Callable[[], None]] = []
        self.undo = contextlib.ExitStack()  # Of the trials.
        self.changes: list[Callable[[], Any]] = []

    def mismatch(self, name: str, problem: str) -> None:
        self.report.mismatched.append(f"{name or 'the target'} {problem}")

    def _check(self, *others: RestoreReport) -> None:
        if not (self.strict and self.report):
            return
        lines = [line for report in (self.report, *others) for line in report.lines()]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
        raise MismatchError(
            "the message does not fit the target, which is unchanged:\n"
            + "".join(f"  {line}\n" for line in lines)
            + "Pass strict=False to restore the rest, or at= to pick a part."
        )

    def apply(self) -> RestoreReport:
        self._check(self.doubts)
        with self.undo:
            for trial in self.trials:
                trial()
            self._check()
            self.undo.pop_all()
        try:
            for change in self.changes:
                change()
        except Exception as error:  # From one of the target's own methods.
            raise in_context(error, "the target is partly restored") from error
        return self.report
