"""What the patch layers share: their input checks, and the fused and edge-by-edge routes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter
from torch_geometric.nn import Linear
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import SparseTensor

from tgx._ops.dispatch import cast, no_autocast, widened_dtype
from tgx._ops.patches.edge_weights import Kernels
from tgx._ops.patches.gathering import Neighbours
from tgx._ops.patches.operator import patch_conv
from tgx._ops.sparse.features import matmul, to_dense
from tgx.graph import Neighborhoods
from tgx.graph.coordinates import checked_edges, edge_coordinates
from tgx.nn._parts.inputs import check_features
from tgx.nn._parts.layer import Layer
from tgx.nn._parts.linear import apply_linear, is_plain, prepare_linear

Pair = tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None


class PatchLayer(Layer):
    dim: int | None  # the number of pseudo-coordinates, if it is fixed
    g: Parameter
    _width_at = "g", 0

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decomposed_layers = 1  # the kernel has blocks of its own, and needs all channels at once
        if self.node_dim not in (-2, 0):
            raise ValueError(
                f"node_dim must be -2 or 0, since x is [..., nodes, channels], got {self.node_dim}"
            )

    def _patch_weights(self, edge_attr: Tensor, dtype: torch.dtype) -> tuple[Tensor, Kernels]:
        """g as ``patch_conv`` takes it, and the kernels, all in ``dtype``."""
        raise NotImplementedError

    def message(self, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        """Σ_k w_k(u) x_j g_k for each edge."""
        return self._messages(x_j, edge_attr, torch.arange(x_j.size(-2), device=x_j.device))

    def _messages(self, x: Tensor, edge_attr: Tensor, source: Tensor) -> Tensor:
        """The same kernel, with every edge its own target."""
        edges = torch.arange(source.size(0), device=source.device)
        messages = self._sum(x, edge_attr, source, edges, source.size(0))
        learned = [] if self.aggr_module is None else list(self.aggr_module.parameters())
        return messages.to(learned[0].dtype) if learned else messages

    def _sum(
        self, x: Tensor, edge_attr: Tensor, source: Tensor, target: Tensor, num_targets: int,
        mean: bool = False, root: Tensor | None = None, bias: Tensor | None = None,
        groups: Sequence[Neighbours] = (),
    ) -> Tensor:  # fmt: skip
        dtype = widened_dtype(x)
        g, kernels = self._patch_weights(edge_attr, dtype)
        own = cast(root, dtype), cast(bias, dtype)
        return patch_conv(cast(x, dtype), g, kernels, source, target, num_targets, mean, *own, groups)

    def _pair(self, x: Tensor | Pair) -> Pair:
        if isinstance(x, (tuple, list)):
            return self._check(x[0]), None if x[1] is None else self._check(x[1])
        x = self._check(x)
        return x, x

    def _check(self, x: Tensor) -> Tensor:
        x = check_features(x)
        if self.node_dim == 0 and x.dim() != 2:
            raise ValueError(f"with node_dim=0, x must be [nodes, channels], got {list(x.shape)}")
        return x

    def _convolve(
        self,
        x: Pair,
        graph: Tensor | SparseTensor | Neighborhoods,
        edge_attr: Tensor | None,
        size: Size,
        root: Linear | None,
        bias: Tensor | None,
    ) -> Tensor:
        """The aggregated messages from ``x[0]``, plus ``root`` of ``x[1]`` and the bias."""
        sources, targets = x
        self._materialize(sources.size(-1))
        if sources.size(-1) != self.g.size(0):
            raise ValueError(f"x has {sources.size(-1)} channels, but the layer takes {self.g.size(0)}")
        if root is not None and targets is not None:
            prepare_linear(root, targets)
        prepared = graph if isinstance(graph, Neighborhoods) else None
        if prepared is not None:
            _check_prepared(prepared, sources, edge_attr)
            graph, edge_attr = prepared._edge_index, prepared._edge_attr
        edge_index, edge_attr, known = edge_coordinates(graph, edge_attr, self.dim)
        step = 1 if self.flow == "source_to_target" else -1  # from the order of edge_index to source, target
        known = known if prepared is None else prepared.size  # type: ignore[assignment]
        counts = _count_nodes(x, known[::step], tuple(size or (None, None))[::step])
        if prepared is None or not prepared._groups:
            edge_index, groups = checked_edges(edge_index, edge_attr, *counts[::step]), ()
        else:
            groups = prepared._groups_for(counts[::step])[::-step]  # type: ignore[assignment]
        source, target = edge_index.unbind()[::step]
        mean = type(self.aggr_module) is MeanAggregation
        if self._needs_edges(PatchLayer):
            pair = to_dense(sources), targets
            y = self.propagate(edge_index, x=pair[::step], edge_attr=edge_attr, size=counts[::step])
        elif not (mean or type(self.aggr_module) is SumAggregation):
            y = self.aggregate(self._messages(sources, edge_attr, source), target, dim_size=counts[1])
        elif root is not None and targets is sources and is_plain(root):
            return self._sum(sources, edge_attr, source, target, counts[1], mean, root.weight, bias, groups)
        else:
            y, bias = self._sum(sources, edge_attr, source, target, counts[1], mean, None, bias, groups), None
        y = y if bias is None else y + bias
        if root is None or targets is None:
            return y
        if not is_plain(root):
            return y + apply_linear(root, targets)
        with no_autocast(y):
            return y + matmul(targets.to(y.dtype), root.weight.T.to(y.dtype))


def _check_prepared(graph: Neighborhoods, x: Tensor, edge_attr: Tensor | None) -> None:
    if edge_attr is not None:
        raise ValueError("the Neighborhoods are already built: give edge_attr to them, not to the layer")
    if graph.device != x.device:
        raise ValueError(
            f"x is on {x.device} but the Neighborhoods are on {graph.device}; move them with .to()"
        )


def _count_nodes(x: Pair, *sizes: tuple[Any, ...]) -> tuple[int, int]:
    """The numbers of sources and targets. As in PyG, they are equal unless something says otherwise."""
    counts = []
    for side, name in enumerate(("sources", "targets")):
        features = x[side]
        known = [] if features is None else [features.size(-2)]
        known += [size[side] for size in sizes if size[side] is not None]
        if any(count != known[0] for count in known):
            raise ValueError(f"x, size and the graph disagree on the number of {name}: {known}")
        counts.append(known[0] if known else x[0].size(-2))
    return counts[0], counts[1]
