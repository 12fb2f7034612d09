"""What the node classifiers share."""

from typing import Any, Self

import torch
from torch import Tensor

from tgx._ops.features import Features
from tgx.graph import Laplacian
from tgx.models.preprocessing import Preprocessing
from tgx.nn.fused import check_features


class NodeClassifier(torch.nn.Module):
    """A network from node features to class scores.

    The work that depends on no parameter is in ``prepare``, so that a training loop does it once. A subclass
    passes on its constructor's arguments and defines ``logits``, and ``prepare_graph`` if it needs to.
    """

    self_loops = False  # whether the Laplacian is built with them

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        for name, value in arguments.items():
            if name.endswith("channels") and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
            if name.endswith("dropout") and not 0 <= value < 1:
                raise ValueError(f"{name} must be in [0, 1), not {value}")
        self.arguments = arguments
        self.preprocessing = Preprocessing(arguments["in_channels"])
        self.class_names: list[str] | None = None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """Logits ``[nodes, out_channels]`` from dense or sparse features ``[nodes, in_channels]``."""
        return self.logits(*self.prepare(x, edge_index, edge_weight))

    def prepare(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> tuple[Features, Any]:
        x = check_features(x)
        explained = any(getattr(layer, "explain", None) for layer in self.modules())
        edge_index, edge_weight = self.preprocessing.edges(edge_index, edge_weight, x.size(-2), explained)
        return self.preprocessing.features(x), self.prepare_graph(edge_index, edge_weight, x.size(-2))

    def prepare_graph(self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int) -> Any:
        if not isinstance(edge_index, Laplacian):
            return Laplacian(edge_index, edge_weight, num_nodes, self_loops=self.self_loops)
        if edge_weight is not None:
            raise ValueError("a Laplacian holds its own weights: leave out edge_weight")
        return edge_index

    def logits(self, x: Features, graph: Any) -> Tensor:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        for layer in self.children():
            if callable(reset := getattr(layer, "reset_parameters", None)):
                reset()

    def to_config(self) -> dict[str, Any]:
        steps = {"normalize": self.preprocessing.normalize, "undirected": self.preprocessing.undirected}
        return {"arguments": self.arguments, "preprocessing": steps, "class_names": self.class_names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = cls(**config["arguments"])
        model.preprocessing = Preprocessing(model.arguments["in_channels"], **config["preprocessing"])
        if (names := config["class_names"]) is not None:
            if len(names) != model.arguments["out_channels"]:
                raise ValueError(f"{len(names)} class names for {model.arguments['out_channels']} classes")
            model.class_names = [str(name) for name in names]
        return model
