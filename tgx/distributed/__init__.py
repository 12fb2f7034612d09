"""Spectral layers on a graph that is split among the ranks of ``torch.distributed``."""

from tgx.distributed.laplacian import PartitionedLaplacian
from tgx.distributed.partitioning import partition

__all__ = ["PartitionedLaplacian", "partition"]
