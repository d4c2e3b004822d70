"""Reading a message into live objects. All is checked before anything changes."""

from collections.abc import Iterable
from typing import Any

from .. import _core, _files
from .._assembler import Device
from .._parts import Parts
from .._policy import Policy
from .._reading import read
from .plan import RestorePlan, RestoreReport

__all__ = ["RestoreReport", "restore"]


def restore(
    target: Any,
    source: _files.Source,
    *,
    at: str = "",
    strict: bool = True,
    device: Device = None,
    allow: Iterable[Any] = (),
    trusted: bool = False,
    verify: bool = True,
) -> RestoreReport:
    """Puts saved state into a live model, or a dict of model, optimizer, scheduler and values.

    `source` is a path, a binary file, bytes or frames, with a message or safetensors; `at` picks a
    part of it, such as "model".

    If anything doesn't fit, one error lists it all and the target is unchanged. With
    `strict=False` the rest is restored, and the report has that list. The target stays on its
    devices; `device`, `allow` and `trusted` apply to what is made anew.
    """

    def work(message: _core.Message) -> RestoreReport:
        from .walk import Walk

        message.finish_stream()
        parts = Parts(message)
        plan = RestorePlan(parts, strict)
        try:
            Walk(plan).run(target, parts.find(at))
            message.verify()  # Whatever the walk has not read.
            return plan.apply()
        finally:  # Its steps refer back to it, which would keep the target and the file alive.
            vars(plan).clear()

    # A file is mapped, so that a model's weights are never in memory twice.
    mapped = _files.is_path(source)
    policy = Policy(allow, trusted, device, data_only=True)
    return read(source, _files.any_source, work, policy, mapped, verify, 0, at, "restore from")
