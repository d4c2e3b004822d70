"""How long a background save keeps the training waiting."""

from itertools import count
from pathlib import Path

import sealift
from cases import Contest, case, joined, transformer


class Written:
    """Waits for the disk when it is freed, which is not timed: a real run trains meanwhile."""

    def __init__(self, checkpoints: sealift.Checkpointer) -> None:
        self._checkpoints = checkpoints

    def __del__(self) -> None:
        self._checkpoints.wait()


@case("340 MB module: time that a background checkpoint blocks", repeats=False)
def _(folder: Path) -> Contest:
    state = {"model": transformer()}
    checkpoints = sealift.Checkpointer(folder, keep=1, background=True)
    steps = count()
    source = joined(transformer().state_dict())
    target = source.clone()

    def save() -> Written:
        checkpoints.save(state, next(steps))
        return Written(checkpoints)

    return {"sealift": save, "memcpy, on all threads": lambda: target.copy_(source)}
