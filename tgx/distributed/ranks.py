"""The processes that share a job, with the same calls for a job that runs alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from inspect import signature
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel


class Ranks:
    """Each method is collective: all ranks call it, in the same order."""

    def __init__(self, distributed: bool, group: Any = None) -> None:
        if distributed and not dist.is_initialized():
            raise ValueError("there is no process group: call torch.distributed.init_process_group first")
        self.group = group
        self.count = dist.get_world_size(group) if distributed else 1
        self.rank = dist.get_rank(group) if distributed else 0
        self.leads = self.rank == 0

    def sum(self, value: Tensor) -> Tensor:
        """In place."""
        if self.count > 1:
            dist.all_reduce(value, group=self.group)
        return value

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def leaders(self, value: float, device: torch.device) -> float:
        """Rank 0's number. Clocks differ, and ranks that decided by their own would fall out of step."""
        if self.count == 1:
            return value
        return self.sum(torch.tensor(value if self.leads else 0, dtype=torch.float64, device=device)).item()

    def largest(self, value: int, device: torch.device) -> int:
        if self.count == 1:
            return value
        dist.all_reduce(shared := torch.tensor(value, device=device), dist.ReduceOp.MAX, self.group)
        return int(shared)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raise one rank's error over bad input on all. The block holds no collective call."""
        fault = None
        try:
            yield
        except (ValueError, TypeError, OSError, ModuleNotFoundError) as error:
            fault = error
        for rank, each in enumerate(self.gather(fault)):
            if each is not None:
                if rank and isinstance(each, ValueError):
                    raise ValueError(f"on rank {rank}, {each}")
                raise each

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """The others wait for rank 0, and then find what it has downloaded or cached."""
        if not self.leads:
            with self.failing_together():
                pass
        with self.failing_together():
            yield
        if self.leads:
            with self.failing_together():
                pass

    def replicate(self, model: Module) -> Module:
        """The model, with its gradients averaged over the ranks."""
        if self.count == 1:
            return model
        # The buffers are constants, which need no broadcast at every step. Newer torch renames the switch.
        renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
        switch: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        replica = DistributedDataParallel(model, process_group=self.group, **switch)
        if replica.device_type == "cpu":
            replica.register_comm_hook(self, _average_in_rank_order)
        return replica


def _average_in_rank_order(ranks: Ranks, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """An all-reduce rounds by a value's place in its bucket, which DDP changes after its first step.

    A resumed job has its first step later, and would then drift from one that was left alone.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(ranks.count)]
    work = dist.all_gather(parts, bucket.buffer(), ranks.group, async_op=True)

    def average(gathered: torch.futures.Future) -> Tensor:
        gathered.wait()  # raises if a rank has died
        return reduce(torch.add, parts) / ranks.count

    return work.get_future().then(average)


ALONE = Ranks(False)
