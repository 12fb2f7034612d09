"""What the stages of the multiscale network share: a matrix on each edge of a fixed graph."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.nn.inits import reset

from tgx._checks import check_sizes
from tgx._migrations.layers import pickled_box_layer
from tgx._ops.blocks.operator import add_bias, block_product
from tgx._ops.blocks.plan import BlockPlan, Groups, plan_blocks, plan_of
from tgx._ops.devices import cpu_by_default, default_device
from tgx._ops.dispatch import is_portable
from tgx.graph.box_tree import BoxTree
from tgx.graph.grid import row_major
from tgx.nn._parts.inputs import check_not_pair
from tgx.nn._parts.layer import LAZY, Layer

_PLAN_BUFFERS = [f"{groups}_{name}" for groups in BlockPlan._fields for name in Groups._fields]


class Links(NamedTuple):
    """A layer's edges, and which of them share parameters. Every source and every target has an edge."""

    edge_index: Tensor
    kind: Tensor  # [edges]: the edge's matrix
    bias_kind: Tensor  # [targets, terms]: the biases that a target adds up
    owner: Tensor  # [edges]: the box, or with shared weights the level, whose linear map the edge is part of
    fans_out: bool = False  # the owners are sources, not targets


def number_kinds(level: Tensor, place: Tensor, shared: bool) -> Tensor:
    """Give each edge a matrix of its own, or one for each level and ``place``, which is ``[edges, axes]``."""
    if not shared:
        return torch.arange(len(level))
    place = torch.cat([level[:, None], place - place.min()], 1)
    return row_major(place, (place.amax(0) + 1).tolist()).unique(return_inverse=True)[1]


def check_tree(tree: BoxTree, shared: bool | None) -> tuple[BoxTree, bool]:
    """A copy of the tree on the CPU, and whether weights are shared: by default, on a grid."""
    if not isinstance(tree, BoxTree):
        raise TypeError(f"tree must come from periodic_grid or cluster_tree, got {type(tree).__name__}")
    if isinstance(tree, Batch):
        raise TypeError(f"a layer is built on one tree, got a batch of {tree.num_graphs}")
    if shared and tree.boundary is None:
        raise ValueError("the boxes of a cluster tree are all different, so they cannot share weights")
    return copy.copy(tree).cpu(), tree.boundary is not None if shared is None else shared


def keep_indices(module: torch.nn.Module, name: str, value: Tensor) -> None:
    """Outside the state_dict, and a copy: autograd cannot save a tree that was built in inference mode."""
    module.register_buffer(name, value.to(default_device(), copy=True), persistent=False)


@cpu_by_default
def _plan_buffers(edge_index: Tensor, kind: Tensor) -> dict[str, Tensor]:
    return dict(zip(_PLAN_BUFFERS, plan_blocks(edge_index, kind).tensors(), strict=True))


class BoxLayer(Layer):
    """y_i = Σ_{j → i} W_kind(j → i) x_j + b_i. ``weight`` is ``[kinds, out_channels, in_channels]``.

    With no ``out_channels``, the output is as wide as the input.
    """

    edge_index: Tensor
    kind: Tensor
    bias_kind: Tensor
    owner: Tensor
    weight: torch.nn.Parameter
    bias: torch.nn.Parameter | None
    _width_at = "weight", 2

    def __init__(self, links: Links, in_channels: int, out_channels: int | None, bias: bool) -> None:
        super().__init__(aggr="add", node_dim=-2)
        check_in_channels(in_channels)
        if out_channels is not None:
            check_sizes(out_channels=out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels or in_channels
        self.fans_out = links.fans_out
        self.num_sources, self.num_targets = (links.edge_index.amax(1) + 1).tolist()
        for name, value in zip(Links._fields[:4], links[:4], strict=True):
            keep_indices(self, name, value)
        for name, value in _plan_buffers(links.edge_index, links.kind).items():
            keep_indices(self, name, value)
        self._out, self._has_bias = out_channels, bias
        self._num_kinds, self._num_biases = int(links.kind.max()) + 1, int(links.bias_kind.max()) + 1
        for name in "weight", "bias":
            self.register_parameter(name, None)
        self._create_parameters(in_channels)

    def _shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        out = self._out or width
        bias = {"bias": (self._num_biases, out)} if self._has_bias else {}
        return {"weight": (self._num_kinds, out, width), **bias}

    def _record_width(self, width: int) -> None:
        self.in_channels = width
        if self._out is None:
            self.out_channels = width

    def _start_parameters(self) -> None:
        """Weights that keep the variance of a target's inputs, and zero biases."""
        if self.weight.is_meta:
            return
        target = self.edge_index[1]
        degree = self.kind.new_zeros(len(self.weight))
        degree.scatter_reduce_(0, self.kind, target.bincount()[target], "amax")
        bound = (3 / (self.weight.size(2) * degree)).sqrt()
        self.weight.uniform_(-1, 1).mul_(bound.to(self.weight)[:, None, None])
        if self.bias is not None:
            self.bias.zero_()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for layers in self.children():
            if isinstance(layers, torch.nn.ModuleList):
                reset(layers)

    def forward(self, x: Tensor) -> Tensor:
        if self.in_channels == LAZY:
            check_nodes(x, self.num_sources, LAZY)
            self._materialize(x.size(-1))
        check_nodes(x, self.num_sources, self.weight.size(2))
        if self._needs_edges(BoxLayer) or is_portable():
            self._check_mask()
            y = self.propagate(self.edge_index, x=(x, None), size=(self.num_sources, self.num_targets))
            return add_bias(y, self.bias, self.bias_kind)
        plan = plan_of([getattr(self, name) for name in _PLAN_BUFFERS])
        if x.dim() == 3:
            return block_product(plan, x, self.weight, self.bias, self.bias_kind)
        y = block_product(plan, x[None].flatten(0, -3), self.weight, self.bias, self.bias_kind)
        return y.reshape(*x.shape[:-2], *y.shape[1:])

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_box_layer(attributes, _plan_buffers)
        super().__setstate__(attributes)

    def message(self, x_j: Tensor) -> Tensor:
        return torch.einsum("eoi,...ei->...eo", self.weight[self.kind].to(x_j.dtype), x_j).to(x_j.dtype)

    def _check_mask(self) -> None:
        if (mask := self._foreign_mask(self.edge_index)) is not None:
            raise ValueError(
                f"the edge mask has {len(mask)} entries for other edges than the "
                f"{self.edge_index.size(1)} that {self} takes from its tree. Explain layer.edge_index or, "
                "to mask edges in other layers, set this one's explain to False"
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


def level_steps(links: Iterable[Links], channels: int, bias: bool) -> torch.nn.ModuleList:
    """A nested layer's maps between levels. An explainer's mask is for the layer's own edges, not theirs."""
    steps = [BoxLayer(own, channels, None, bias) for own in links]
    for step in steps:
        step.explain = False
    return torch.nn.ModuleList(steps)


def check_in_channels(in_channels: int) -> None:
    if in_channels < 1 and in_channels != LAZY:
        raise ValueError(f"in_channels must be at least 1, or -1 for the first input's, got {in_channels}")


def check_nodes(x: Tensor, nodes: int, channels: int) -> None:
    if not isinstance(x, Tensor):
        check_not_pair(x, "a box layer runs on its own tree, not on a bipartite graph")
        raise TypeError(f"x must be a tensor, got {type(x).__name__}")
    fits = x.shape[-2:-1] == (nodes,) if channels == LAZY else x.shape[-2:] == (nodes, channels)
    if not fits or not x.is_floating_point():
        wanted = f"{nodes}, {'channels' if channels == LAZY else channels}"
        stacked = x.dim() == 2 and x.size(0) > nodes and x.size(0) % nodes == 0
        advice = (
            f". If a DataLoader stacked several samples, pass x.view(-1, {nodes}, {x.size(1)})"
            if stacked
            else ""
        )
        raise ValueError(f"x must be [..., {wanted}] floats, got {list(x.shape)} of {x.dtype}{advice}")
