from typing import Any

from torch import Tensor

from tgx._internals import metadata_in
from tgx._migrations.layers import layer_metadata
from tgx._ops.sparse.features import Features, SparseFeatures, dropout
from tgx.graph import Laplacian
from tgx.models._parts.classifier import NodeClassifier
from tgx.nn import ChebConv


class ChebNet(NodeClassifier):
    """ChebNet (Defferrard, Bresson and Vandergheynst, 2016): two layers Σ_{k<K} T_k(L - I) x W_k with a ReLU
    between them.

    On a directed graph every edge carries its message. For PyG's numbers, set ``source_degrees`` to True.

    Paper: [Convolutional Neural Networks on Graphs with Fast Localized Spectral
    Filtering](https://arxiv.org/abs/1606.09375).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The width between the layers.
        K: Terms in each layer, as in ``ChebConv``: the degree is K - 1.
        dropout: The rate before each layer.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, path = torch.ones(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> ChebNet(16, 7)(x, path).shape
    torch.Size([3, 7])
    """

    _version = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 32,
        K: int = 2,
        dropout: float = 0.5,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            K=K,
            dropout=dropout,
        )
        self.dropout = dropout
        self.conv1 = ChebConv(in_channels, hidden_channels, K)
        self.conv2 = ChebConv(hidden_channels, out_channels, K)
        self.source_degrees = False

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        metadata_in(destination, prefix)["source_degrees"] = self.source_degrees  # ChebConv's stays PyG's

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        layer_metadata(metadata := dict(args[0]))
        if any(key.startswith(f"{prefix}conv") for key in state_dict):
            self.source_degrees = metadata.get("source_degrees", self.source_degrees)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        x = dropout(x, self.dropout, self.training)
        h = self.conv1(x.to_tensor() if isinstance(x, SparseFeatures) else x, graph).relu()
        return self.conv2(dropout(h, self.dropout, self.training), graph)
