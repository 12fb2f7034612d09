import torch
from torch import Tensor

from tgx._ops.sparse.features import to_dense
from tgx.graph import Coarsening
from tgx.nn._parts.inputs import check_features


def cluster_pool(x: Tensor, coarsening: Coarsening, reduce: str = "max") -> Tensor:
    """Reduce the features of each cluster's nodes to one row.

    Args:
        x: ``[..., nodes, channels]``. Leading dimensions hold more signals on the same graph.
        coarsening: What ``tgx.graph.coarsen`` returned for that graph.
        reduce: ``"max"``, ``"mean"`` or ``"sum"`` (also ``"add"``). Nodes that tie for the maximum
            share its gradient.

    Returns:
        ``[..., clusters, channels]``, in the dtype of ``x``.

    >>> from tgx.graph import coarsen
    >>> coarse = coarsen(torch.tensor([[0], [1]]), num_nodes=3)
    >>> cluster_pool(torch.tensor([[1.0], [2.0], [5.0]]), coarse).tolist()
    [[2.0], [5.0]]
    """
    reduce = "sum" if reduce == "add" else reduce
    if reduce not in ("max", "mean", "sum"):
        raise ValueError(f"reduce must be 'max', 'mean' or 'sum', got {reduce!r}")
    if not isinstance(coarsening, Coarsening):
        raise TypeError(f"coarsening must be what tgx.graph.coarsen returns, got {type(coarsening).__name__}")
    x, cluster = to_dense(check_features(x)), coarsening.cluster
    if x.size(-2) != len(cluster):
        raise ValueError(f"x has {x.size(-2)} nodes, but the coarsening was made for {len(cluster)}")
    shape = (*x.shape[:-2], coarsening.num_nodes, x.size(-1))
    index = cluster.unsqueeze(1).expand_as(x)
    if reduce == "max":
        # torch shares the gradient with a start that equals the maximum, even with include_self=False.
        return x.new_full(shape, -torch.inf).scatter_reduce(-2, index, x, "amax")
    if reduce == "mean":  # dividing first keeps float16 from overflowing
        sizes = cluster.new_zeros(coarsening.num_nodes).scatter_add(0, cluster, torch.ones_like(cluster))
        x = x / sizes[cluster].unsqueeze(1)
    return x.new_zeros(shape).scatter_add(-2, index, x)
