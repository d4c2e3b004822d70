"""A DataLoader that resumes in mid-epoch."""

import dataclasses
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from .._errors import Error, MismatchError
from .checkpointer import whole_number
from .ranks import Ranks


def _arrive(indices: list[int], key: str) -> list[int]:
    import torch

    if torch.utils.data.get_worker_info() is not None:
        random.seed(key)
        torch.default_generator.manual_seed(random.getrandbits(63))
        seed = random.getrandbits(32)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)
    return indices


class _Batch(list[int]):
    """Indices that seed the worker that receives them. A random transform then depends on the
    batch, and not on what that worker has loaded before, which a restart would change."""

    key: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (list(self), self.key)


@dataclasses.dataclass
class _Sampler:
    """Batches from `position` on. Workers run ahead, so only the loader moves that."""

    size: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    rank: int
    ranks: int
    seed: int
    epoch: int = 0
    position: int = 0  # In this rank's samples.

    def starts(self, first: int) -> range:
        share = -(-self.size // self.ranks)
        return range(first, share - (self.batch_size - 1) * self.drop_last, self.batch_size)

    def __len__(self) -> int:
        return len(self.starts(0))

    def __iter__(self) -> Iterator[list[int]]:
        epoch = self.epoch
        order = _core.epoch_order(self.size, self.shuffle, self.seed, epoch, self.rank, self.ranks)
        indices = memoryview(order).cast("q")
        for start in self.starts(self.position):
            batch = _Batch(indices[start : start + self.batch_size])
            batch.key = f"{self.seed} {epoch} {self.rank} {start}"
            yield batch


class ResumableLoader:
    """A DataLoader over a data set with a length. In a checkpoint, it resumes after the last batch
    that it handed out, however many its workers had prefetched.

    Each pass is the rest of the present epoch. The order depends only on `seed` and the epoch.
    Under torch.distributed each rank gets its own share; `distributed` is as in Checkpointer.
    Other options, such as `num_workers`, go to DataLoader.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        distributed: Any = True,
        **options: Any,
    ) -> None:
        import torch
        from torch.utils.data import DataLoader, IterableDataset

        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise Error(
                "ResumableLoader needs a data set with indices and a length; for a stream, put "
                "torchdata's StatefulDataLoader in the checkpoint"
            )
        if {"sampler", "batch_sampler", "generator"} & set(options) or not options.get(
            "in_order", 1
        ):
            raise Error(
                "ResumableLoader sets the order itself, so it takes no sampler, batch_sampler, "
                "generator or in_order=False"
            )
        self.dataset = dataset
        self._ranks = Ranks(distributed)
        self._sampler = _Sampler(
            len(dataset),
            whole_number("batch_size", batch_size, 1),
            bool(shuffle),
            bool(drop_last),
            self._ranks.rank,
            self._ranks.count,
            whole_number("seed", seed, 0),
        )
        # Each pass draws a seed. From the global generator, a resumed run would draw one more.
        self._generator = torch.Generator()
        self._loader = DataLoader(
            dataset, batch_sampler=self._sampler, generator=self._generator, **options
        )

    @property
    def epoch(self) -> int:
        """How many passes have run to their end."""
        return self._sampler.epoch

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        self._ranks.check("ResumableLoader")
        sampler = self._sampler
        epoch, position = sampler.epoch, sampler.position
        key = f"{sampler.seed} {epoch} {sampler.rank}"
        self._generator.manual_seed(random.Random(key).getrandbits(63))
        for batch in self._loader:
            sampler.position = position = position + sampler.batch_size
            yield batch
            if (sampler.epoch, sampler.position) != (epoch, position):
                raise Error("the loader was restored or used elsewhere during a pass; begin anew")
        sampler.epoch, sampler.position = epoch + 1, 0

    def state_dict(self) -> dict[str, int]:
        names = ("size", "ranks", "shuffle", "seed", "epoch", "position")
        return {name: getattr(self._sampler, name) for name in names}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        ours = self._sampler
        if set(state) != set(self.state_dict()):
            raise MismatchError(f"the saved state is not a ResumableLoader's: it has {list(state)}")
        if (state["size"], state["ranks"]) != (ours.size, ours.ranks):
            raise MismatchError(
                f"the loader has {ours.size} samples for {ours.ranks} rank(s), but the saved one "
                f"had {state['size']} for {state['ranks']}"
            )
        ours.seed, ours.epoch, ours.position = (
            whole_number(name, state[name], 0) for name in ("seed", "epoch", "position")
        )
        ours.shuffle = bool(state["shuffle"])
