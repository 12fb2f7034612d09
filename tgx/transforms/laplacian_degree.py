from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._ops.devices import float64_device, to_device, to_float64
from tgx._ops.series.laplacian_entries import degrees_of
from tgx.graph.edges import check_indices, check_length, check_positive, edge_list, graph_of
from tgx.graph.pattern import agree


class LaplacianDegree(BaseTransform):
    """Set ``data.degree`` to the degrees that normalise the Laplacian: the weights out of a node, less loops.

    A sampler such as ``NeighborLoader`` hands them on with the nodes. ``Laplacian(..., degree=batch.degree)``
    then weighs each sampled edge as the whole graph does. They are ``[nodes]``, or on a directed graph
    ``[nodes, 2]``, with the weights into each node in the second column.

    >>> import torch
    >>> path = Data(edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), num_nodes=3)
    >>> LaplacianDegree()(path).degree.tolist()
    [1.0, 2.0, 1.0]
    """

    def forward(self, data: Data) -> Data:
        edge_index, weight, _ = edge_list(graph_of(data), data.edge_weight, "edge_weight")
        check_indices(edge_index, data.num_nodes, "edge_index")
        check_length(weight, "edge_weight", edge_index.size(1), "edges")
        check_positive(weight, "edge_weight", allow_zero=True)
        weight = None if weight is None else to_float64(weight).flatten()
        degrees = degrees_of(edge_index.to(float64_device(edge_index.device)), weight, data.num_nodes)
        degrees = degrees[:, 0].contiguous() if agree(*degrees.unbind(1)) else degrees
        data.degree = to_device(degrees, edge_index.device)
        return data
