"""The classifiers with one learned filter."""

from typing import Any

from torch import Tensor
from torch.nn import Linear

from tgx._ops.sparse.features import Features, dropout, linear
from tgx.graph import Laplacian
from tgx.models._parts.classifier import NodeClassifier
from tgx.nn import FavardFilter, PolyFilter


class FilteredMLP(NodeClassifier):
    """Two linear layers with a ReLU between them, and then the filter."""

    def __init__(self, graph_filter: PolyFilter | FavardFilter, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.dropout, self.filter_dropout = arguments["dropout"], arguments["filter_dropout"]
        self.lin1 = Linear(arguments["in_channels"], arguments["hidden_channels"])
        self.lin2 = Linear(arguments["hidden_channels"], arguments["out_channels"])
        self.filter = graph_filter

    def hidden(self, x: Features) -> Tensor:
        return linear(self.lin1, dropout(x, self.dropout, self.training)).relu()

    def logits(self, x: Features, graph: Laplacian) -> Tensor:
        h = self.lin2(dropout(self.hidden(x), self.dropout, self.training))
        return self.filter(dropout(h, self.filter_dropout, self.training), graph)

    def response(self, lam: Tensor) -> Tensor:
        """The learned filter at the eigenvalues ``lam`` in [0, 2]."""
        return self.filter.response(lam)
