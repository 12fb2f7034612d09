"""What the eigenbasis layers share: their weights, and the two routes from nodes to modes and back."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter
from torch_geometric.nn.inits import glorot, zeros

from tgx._checks import check_count
from tgx.graph.eigenbasis import Eigenbasis, widened
from tgx.nn._parts.inputs import check_features, check_not_pair
from tgx.nn._parts.layer import LAZY, Layer


class ModalLayer(Layer):
    """y = Φ mix(ΦᵀM x) + b, where ``_mix`` makes each mode's map from ``count`` matrices."""

    weight: Parameter
    _width_at = "weight", 1

    def __init__(self, in_channels: int, out_channels: int, count: int, bias: bool, **kwargs: Any) -> None:
        super().__init__(**{"aggr": "add"} | kwargs)
        self._check_sum("a Fourier transform is a sum")
        if self.node_dim != -2:
            raise ValueError(f"x is [..., nodes, channels], so node_dim must be -2, got {self.node_dim}")
        if in_channels != LAZY:
            check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        self.in_channels: int = in_channels
        self.out_channels: int = out_channels
        self._count = count
        self._create_parameters(in_channels)
        self.register_parameter("bias", Parameter(torch.zeros(out_channels)) if bias else None)

    def _shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (self._count, width, self.out_channels)}

    def _start_parameters(self) -> None:
        glorot(self.weight)

    def _record_width(self, width: int) -> None:
        self.in_channels = width

    def reset_parameters(self) -> None:
        super().reset_parameters()
        zeros(self.bias)

    def forward(self, x: Tensor, basis: Eigenbasis | list[Eigenbasis]) -> Tensor:
        check_not_pair(x, "the modes are the Laplacian's, which a bipartite graph lacks")
        if isinstance(basis, list):
            basis = Eigenbasis.concatenate(basis)
        if not isinstance(basis, Eigenbasis):
            raise TypeError(
                f"basis must be an Eigenbasis, got {type(basis).__name__}: no layer solves for eigenvectors, "
                "so build tgx.graph.Eigenbasis(edge_index, k=...) once and pass that"
            )
        x = check_features(x)
        basis._check(x, "x", basis.num_nodes)
        self._materialize(x.size(-1))
        if x.size(-1) != self.in_channels:
            raise ValueError(f"x has {x.size(-1)} channels, but the layer takes {self.in_channels}")
        with torch.autocast(x.device.type, enabled=False):
            if self._needs_edges(ModalLayer):
                y = self._pass_messages(widened(x), basis)
            else:
                y = basis._to_nodes(self._mix(basis._to_modes(widened(x)), basis))
        return (y if self.bias is None else y + self.bias).to(x.dtype).contiguous()

    def message(self, x_j: Tensor, entry: Tensor) -> Tensor:
        return x_j * entry.unsqueeze(1)

    def _mix(self, spectrum: Tensor, basis: Eigenbasis) -> Tensor:
        """``[..., graphs, k, in_channels]`` → ``[..., graphs, k, out_channels]``."""
        raise NotImplementedError

    def _pass_messages(self, x: Tensor, basis: Eigenbasis) -> Tensor:
        pairs, modes = basis.pair_index, basis._whole.shape
        if (mask := self._foreign_mask(pairs)) is not None:
            raise ValueError(
                f"the edge mask has {len(mask)} entries for other edges: this layer's messages "
                f"run between nodes and modes, in {pairs.size(1)} pairs. Explain basis.pair_index or, to "
                "mask the graph's edges in other layers, set this one's explain to False"
            )
        sizes = basis.num_nodes, basis._whole.numel()
        spectrum = self._send(x, basis._analysis(), pairs, sizes).unflatten(-2, modes)
        return self._send(
            self._mix(spectrum, basis).flatten(-3, -2), basis.vectors, pairs.flip(0), sizes[::-1]
        )

    def _send(self, x: Tensor, entries: Tensor, pairs: Tensor, sizes: tuple[int, int]) -> Tensor:
        if self.flow == "target_to_source":  # the graph is undirected, so the flow must change nothing
            pairs, sizes = pairs.flip(0), sizes[::-1]
        return self.propagate(pairs, x=x, entry=entries.flatten().to(x.dtype), size=sizes)
