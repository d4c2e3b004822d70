"""This process's place in torch.distributed."""

import sys
from typing import Any

from .._errors import Error


class Ranks:
    """`distributed` is True for the default group if there is one, False for none, or a group."""

    def __init__(self, distributed: Any) -> None:
        self._distributed = distributed
        self._group = None if isinstance(distributed, bool) else distributed
        self.rank, self.count = self._place()
        if self.rank < 0:
            raise Error("this process is not a member of the given process group")

    def _place(self) -> tuple[int, int]:
        dist = sys.modules.get("torch.distributed")
        if self._distributed is False or not (
            dist and dist.is_available() and dist.is_initialized()
        ):
            return 0, 1
        return dist.get_rank(self._group), dist.get_world_size(self._group)

    def check(self, owner: str) -> None:
        """Or every rank would take itself for the only one."""
        if self.count == 1 and self._place()[1] > 1:
            raise Error(
                f"the {owner} was made before init_process_group; make it afterwards, or pass "
                "distributed=False if this process uses it alone"
            )

    def minimum(self, values: list[int]) -> list[int]:
        import torch
        import torch.distributed as dist

        # The configuration reads like "cpu:gloo,cuda:nccl". The CPU needs no wait for a GPU.
        types = [one.partition(":")[0] for one in dist.get_backend_config(self._group).split(",")]
        tensor = torch.tensor(values, device="cpu" if "cpu" in types else types[0])
        dist.all_reduce(tensor, dist.ReduceOp.MIN, self._group)
        return tensor.tolist()
