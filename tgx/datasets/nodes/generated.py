"""A generated graph for the demo and the tests."""

from statistics import NormalDist

import torch
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from tgx._ops.devices import cpu_by_default


@cpu_by_default
def block_graph(
    num_nodes: int,
    homophily: float,
    seed: int = 0,
    *,
    degree: float = 10,
    num_features: int = 16,
    feature_accuracy: float = 0.7,
) -> Data:
    """Generate an undirected graph of two equal classes, with Gaussian features of either sign.

    Args:
        num_nodes: The number of nodes, at least 4.
        homophily: The expected share of edges that stay within a class.
        seed: The same seed gives the same graph.
        degree: The mean degree, before loops and repeated edges are dropped.
        num_features: The number of features.
        feature_accuracy: The best accuracy that is possible without the edges.
    """
    if num_nodes < 4:
        raise ValueError(f"num_nodes must be at least 4, not {num_nodes}")
    if not 0 <= homophily <= 1:
        raise ValueError(f"homophily must be between 0 and 1, not {homophily}")
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(num_nodes) % 2

    num_edges = round(num_nodes * degree / 2)
    source = torch.randint(num_nodes, (num_edges,), generator=generator)
    target_class = y[source] ^ (torch.rand(num_edges, generator=generator) >= homophily)
    rank_in_class = torch.randint(2**62, (num_edges,), generator=generator) % y.bincount()[target_class]
    edge_index, _ = remove_self_loops(torch.stack([source, 2 * rank_in_class + target_class]))

    # Class means at distance d from the midpoint, under unit noise, allow an accuracy of Φ(d).
    shift = NormalDist().inv_cdf(feature_accuracy) / num_features**0.5
    x = torch.randn(num_nodes, num_features, generator=generator) + shift * (2 * y[:, None] - 1)
    return Data(x=x, edge_index=to_undirected(edge_index, num_nodes=num_nodes), y=y)
