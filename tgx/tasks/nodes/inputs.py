"""The checks on a graph that is to be classified, and its tensors as a model takes them."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.sparse.features import Features, Pattern, SparseFeatures
from tgx.graph.edges import graph_of
from tgx.models._parts.classifier import NodeClassifier

# Below this share of non-zeros, sparse dropout and products are the quicker ones.
SPARSE_DENSITY = 0.2


def check_graph(data: Data) -> None:
    if not isinstance(data, Data):
        raise TypeError(f"the graph must be a PyG Data, such as dataset[0], not a {type(data).__name__}")
    if not isinstance(data.x, Tensor) or data.x.dim() != 2 or 0 in data.x.shape:
        found = list(data.x.shape) if isinstance(data.x, Tensor) else type(data.x).__name__
        raise ValueError(f"the graph needs features x, a tensor of shape [nodes, channels], not {found}")
    if (values := _values(data.x)).is_floating_point() and not all(
        block.isfinite().all() for block in values.split(2**16)
    ):
        raise ValueError("the features hold NaN or infinite values")
    if graph_of(data) is None:
        raise ValueError("the graph has no edge_index")
    if "node_names" in data and len(data.node_names) != len(data.x):
        raise ValueError(f"there are {len(data.node_names)} node names for {len(data.x)} nodes")


def labels_of(data: Data) -> Tensor:
    """Each node's class, negative where it is unknown."""
    y, num_nodes = data.y, data.x.size(0)
    if y is None:
        return torch.full((num_nodes,), -1)
    if y.shape not in ((num_nodes,), (num_nodes, 1)) or y.is_floating_point():
        raise ValueError(
            f"y must be one integer for each of {num_nodes} nodes, not {y.dtype} {list(y.shape)}"
        )
    return y.flatten().long().cpu()


def class_names_of(data: Data) -> list[str]:
    count = int(labels_of(data).max()) + 1
    if "class_names" not in data:
        if count > max(data.x.size(0), 10_000):
            raise ValueError(f"the largest label is {count - 1}: number the classes from 0")
        return [str(label) for label in range(count)]
    if len(data.class_names) < count:
        raise ValueError(
            f"the largest label is {count - 1}, but there are {len(data.class_names)} class names"
        )
    return [str(name) for name in data.class_names]


def check_classes(y: Tensor, names: list[str]) -> None:
    """Refuse names, and measurements in whole numbers. Those leave gaps, where numbered classes do not."""
    classes, labelled = y[y >= 0].unique().tolist(), int((y >= 0).sum())
    values = [int(names[each]) for each in classes if names[each].removeprefix("-").isdecimal()]
    has_gaps = len(values) == len(classes) > 100 and max(values) - min(values) > 1.1 * len(values)
    if len(classes) > max(20, labelled / (5 if has_gaps else 2)):
        raise ValueError(
            f"{labelled} nodes have {len(classes)} different labels, which look like a measurement or like "
            "names; group them into classes of at least 3 labelled nodes, or choose another --label"
        )


def is_sparse(x: Tensor) -> bool:
    """Whether few of its values are non-zero, whatever its layout."""
    return int(_values(x).count_nonzero()) / x.numel() < SPARSE_DENSITY


def prepare(model: NodeClassifier, data: Data, device: torch.device | None = None) -> tuple[Features, Any]:
    """The model's inputs, in its dtype and by default on its device."""
    parameter, weight = next(model.parameters()), data.edge_weight
    device = device or parameter.device
    if weight is not None:
        weight = weight.detach().to(device, torch.promote_types(parameter.dtype, torch.float32))
    x, graph = model.prepare(features(model, data.x), graph_of(data).to(device), weight)
    return moved(x, device), graph


def moved(x: Features, device: torch.device) -> Features:
    if isinstance(x, Tensor):
        return x.to(device)
    rowptr, col, value = (each.to(device) for each in (x.pattern.rowptr, x.pattern.col, x.value))
    return SparseFeatures(Pattern(rowptr, col, x.pattern.shape), value)


def features(model: NodeClassifier, x: Tensor, nodes: Tensor | None = None) -> Tensor:
    """The raw rows of ``nodes``, by default all. All of x decides their layout, so that ranks agree on it.

    They are on the CPU, since scaling them may need float64 or a sparse layout, which not every device has.
    """
    parameter, x = next(model.parameters()), x.detach().cpu()
    sparse, dtype = is_sparse(x), torch.promote_types(_exact_dtype(x), parameter.dtype)
    if nodes is not None:
        x = (x if x.layout == torch.strided else x.to_sparse_coo()).index_select(0, nodes.to(x.device))
    return (x.to_sparse_csr() if sparse else x).to(dtype)


def _exact_dtype(x: Tensor) -> torch.dtype:
    """The model rounds its features only after it has scaled them."""
    if x.is_floating_point():
        return x.dtype
    has_large = any((block.float().abs() >= 2**24).any() for block in _values(x).split(2**16))
    return torch.float64 if has_large else torch.float32


def _values(x: Tensor) -> Tensor:
    return x if x.layout == torch.strided else x.to_sparse_csr().values()
