import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from tgx._ops.series.laplacian_entries import sum_at
from tgx.graph.edges import check_indices, edge_list, is_sparse


class DegreeCoordinates(BaseTransform):
    """Set ``data.edge_attr`` to MoNet's pseudo-coordinates for graphs, u = (deg(x)^-½, deg(y)^-½) on y → x.

    A degree counts the edges into a node, loops and repeats included and whatever their weights, and is at
    least 1. So u lies in (0, 1], the range that ``GMMConv`` covers at the start.

    Args:
        cat: Append to an existing ``edge_attr``, instead of replacing it.

    >>> star = Data(edge_index=torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]), num_nodes=5)
    >>> DegreeCoordinates()(star).edge_attr[0]
    tensor([0.5000, 1.0000])
    """

    def __init__(self, cat: bool = True) -> None:
        self.cat = cat

    def forward(self, data: Data) -> Data:
        if "edge_index" not in data or is_sparse(data.edge_index):
            raise ValueError(
                "DegreeCoordinates needs an edge_index [2, edges]: apply it before ToSparseTensor"
            )
        edge_index, _, _ = edge_list(data.edge_index, None, "edge_attr")
        check_indices(edge_index, data.num_nodes, "edge_index")
        old = data.edge_attr if self.cat else None
        if old is not None and (old.dim() not in (1, 2) or old.size(0) != edge_index.size(1)):
            raise ValueError(
                f"edge_attr needs a row for each of {edge_index.size(1)} edges, got shape {list(old.shape)}"
            )
        dtype = old.dtype if old is not None and old.is_floating_point() else torch.get_default_dtype()
        u = degree_coordinates(edge_index, data.num_nodes, dtype)
        data.edge_attr = u if old is None else torch.column_stack([old.to(dtype), u])
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(cat={self.cat})"


def degree_coordinates(edge_index: Tensor, num_nodes: int, dtype: torch.dtype) -> Tensor:
    source, target = edge_index[0], edge_index[1]
    degree = sum_at(target, torch.ones_like(target), num_nodes).clamp(min=1)
    scale = degree.to(torch.promote_types(dtype, torch.float32)).rsqrt().to(dtype)  # a hub overflows float16
    return torch.stack([scale[target], scale[source]], dim=1)
