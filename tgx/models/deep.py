import warnings
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList

from tgx._checks import check_choice, check_count, check_sizes
from tgx._ops.sparse.features import Features, divide_rows, dropout, linear, quick_dropout, row_norms
from tgx.filters import Monomial
from tgx.graph import Laplacian
from tgx.models._parts.classifier import NodeClassifier
from tgx.nn import PolyFilter

Direction = Literal["both", "along", "against"]

MAX_LAYERS = 1000
MANY_FEATURES = 500
ROW_LENGTH = 4.0  # that of a bag of 16 words
BRANCH_START = 0.1  # the network starts nearly linear, which suits graphs with few labels
FLOWS = {"along": "source_to_target", "against": "target_to_source"}


class DeepSpectralNet(NodeClassifier):
    """Residual blocks, in which a node's own features are kept apart from its neighbours'.

        h = f(Ã) x W + log-degree · w,    then for each block    h += MLP([z, g(Ã) z]) with z = LayerNorm(h).

    Ã is the normalised adjacency, and each channel of f and of every g is a learned polynomial. The degree
    counts a node's edges, whatever their weights. A linear map of LayerNorm(h) gives the logits.

    From 500 features up, as in a bag of words, a network can tell each node by its features and learn its
    label by heart. So the defaults are then ``alpha=0`` and ``input_dropout=0.6``, and otherwise 1 and 0.
    Such rows are also scaled to one length, so that counts and frequencies train alike, and their number
    of words joins the degree.

    Papers: [A Critical Look at the Evaluation of GNNs under Heterophily](https://arxiv.org/abs/2302.11640),
    and for directed graphs [Edge Directionality Improves Learning on Heterophilic
    Graphs](https://arxiv.org/abs/2305.10498).

    Args:
        in_channels: Features a node.
        out_channels: Classes.
        hidden_channels: The width of the blocks.
        num_layers: Their number.
        K: The degree of each g, which starts as one step. f has degree 2K.
        alpha: The weight of a node's own features that f starts with. Walks of each length share the rest.
        dropout: The rate inside and after each block's MLP, and before the last linear map.
        input_dropout: The rate on the features.
        filter_dropout: The rate at which whole nodes are dropped before f.
        directed: Give each direction of the edges its own filters and degrees.
        direction: Which of them to use then. ``"along"`` lets a node hear those that point to it, and
            ``"against"`` those that it points to.

    Shapes:
        x ``[nodes, in_channels]``, edge_index ``[2, edges]``, edge_weight ``[edges]`` → logits ``[nodes,
        out_channels]``.

    >>> import torch
    >>> x, chain = torch.ones(3, 16), torch.tensor([[0, 1], [1, 2]])
    >>> DeepSpectralNet(16, 7, directed=True)(x, chain).shape
    torch.Size([3, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 64,
        num_layers: int = 8,
        K: int = 1,
        alpha: float | None = None,
        dropout: float = 0.3,
        input_dropout: float | None = None,
        filter_dropout: float = 0.0,
        directed: bool = False,
        direction: Direction = "both",
    ) -> None:
        defaults = input_defaults(in_channels)
        alpha = defaults["alpha"] if alpha is None else alpha
        input_dropout = defaults["input_dropout"] if input_dropout is None else input_dropout
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            hidden_channels=hidden_channels,
            num_layers=num_layers,
            K=K,
            alpha=alpha,
            dropout=dropout,
            input_dropout=input_dropout,
            filter_dropout=filter_dropout,
            directed=directed,
            direction=direction,
        )
        check_sizes(K=K)
        check_count("num_layers", num_layers, 0, MAX_LAYERS)
        check_choice("direction", direction, Direction)
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be in [0, 1], not {alpha}")
        if direction != "both" and not directed:
            raise ValueError(f"the direction {direction!r} needs directed, or both directions are the same")
        self.dropout, self.input_dropout, self.filter_dropout = dropout, input_dropout, filter_dropout
        self.directed, self.is_wide = directed, in_channels >= MANY_FEATURES
        self.ways: list[str] = ["along"] if not directed else [*FLOWS] if direction == "both" else [direction]

        self.embed = Linear(in_channels, hidden_channels)
        self.embed_counts = Linear(len(self.ways) + self.is_wide, hidden_channels, bias=False)
        start = [alpha / len(self.ways)] + [(1 - alpha) / (2 * K)] * (2 * K)
        self.filter = _filters(start, hidden_channels, self.ways)
        self.blocks = ModuleList(Block(hidden_channels, K, self.ways, dropout) for _ in range(num_layers))
        self.norm, self.head = LayerNorm(hidden_channels), Linear(hidden_channels, out_channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for layer in *self.filter, *self.blocks:
            layer.reset_parameters()

    def prepare(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> tuple[Features, Any]:
        features, (laplacian, counts) = super().prepare(x, edge_index, edge_weight)
        if self.is_wide:
            exact = features.to(torch.promote_types(features.dtype, torch.float32))
            lengths = row_norms(exact, 2)
            features = divide_rows(exact, lengths / ROW_LENGTH).to(features.dtype)
            words = (row_norms(exact, 1) / lengths).square()  # for zeros and ones, the number of ones
            counts = [*counts, words.float().to(laplacian.device)]
        # Fixed constants, since the graph's own statistics would tie its output to its batch mates.
        return features, (laplacian, (torch.stack(torch.broadcast_tensors(*counts), -1).log1p() - 2.5) / 1.5)

    def prepare_graph(self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int) -> Any:
        if self.directed and not torch.compiler.is_compiling():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the graph is directed")
                laplacian = super().prepare_graph(edge_index, edge_weight, num_nodes)
        else:
            laplacian = super().prepare_graph(edge_index, edge_weight, num_nodes)
        counts = dict(zip(FLOWS, laplacian._edge_counts(), strict=True))
        return laplacian, [counts[way] for way in self.ways]

    def logits(self, x: Features, graph: tuple[Laplacian, Tensor]) -> Tensor:
        laplacian, counts = graph
        own = linear(self.embed, dropout(x, self.input_dropout, self.training))
        if self.training and self.filter_dropout:
            own = own * dropout(torch.ones_like(own[..., :1]), self.filter_dropout, True)
        h = self.embed_counts(counts.to(own.dtype))
        for each in self.filter:
            h = h + each(own, laplacian)
        for block in self.blocks:
            h = block(h, laplacian)
        return self.head(quick_dropout(self.norm(h), self.dropout, self.training))


class Block(Module):
    def __init__(self, channels: int, K: int, ways: list[str], dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.norm = LayerNorm(channels)
        self.filters = _filters([0.0, 1.0] + [0.0] * (K - 1), channels, ways)
        self.lin1, self.lin2 = Linear(channels * (1 + len(ways)), channels), Linear(channels, channels)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for layer in self.norm, *self.filters, self.lin1, self.lin2:
            layer.reset_parameters()
        self.lin2.weight.mul_(BRANCH_START)
        self.lin2.bias.zero_()

    def forward(self, h: Tensor, laplacian: Laplacian) -> Tensor:
        z = self.norm(h)
        hidden = F.gelu(self.lin1(torch.cat([z, *(each(z, laplacian) for each in self.filters)], -1)))
        change = self.lin2(quick_dropout(hidden, self.dropout, self.training))
        return h + quick_dropout(change, self.dropout, self.training)


def input_defaults(in_channels: int) -> dict[str, float]:
    is_wide = in_channels >= MANY_FEATURES
    return {"alpha": 0.0 if is_wide else 1.0, "input_dropout": 0.6 if is_wide else 0.0}


def _filters(start: list[float], channels: int, ways: list[str]) -> ModuleList:
    return ModuleList(PolyFilter(Monomial(len(start) - 1), channels, start, flow=FLOWS[way]) for way in ways)
