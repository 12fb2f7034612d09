"""What the node classifiers share."""

from typing import Any, Self

import torch
from torch import Tensor

from tgx._migrations.nodes import pickled_classifier
from tgx._ops.sparse.features import Features
from tgx.graph import Laplacian
from tgx.models._parts.columns import Column, check_columns
from tgx.models.preprocessing import Preprocessing
from tgx.nn._parts.inputs import check_features
from tgx.nn._parts.polynomial import PolynomialLayer

HASHES = 6  # for each node in `seen_nodes`


class NodeClassifier(torch.nn.Module):
    """The base of the networks from node features to class scores.

    The work that depends on no parameter is in ``prepare``, so that a training loop does it once. A subclass
    passes on its constructor's arguments and defines ``logits``, and ``prepare_graph`` if it needs to.

    A model that ``classify`` has trained keeps its feature scaling, its handling of edge direction, its
    ``class_names`` and the ``columns`` of its table. So call it on raw features and edges.
    """

    self_loops = False  # whether the Laplacian is built with them
    seen_nodes: Tensor | None  # hashes of the nodes that `classify` trained and chose these weights on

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
        self.columns: list[Column] | None = None  # of the table that it was trained on
        self.register_buffer("seen_nodes", None)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        pickled_classifier(attributes)
        super().__setstate__(attributes)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        record = state_dict.get(f"{prefix}seen_nodes")  # it goes with the weights, whatever its length
        self.seen_nodes = (
            None
            if record is None
            else torch.empty_like(record, device=next(self.parameters(), record).device)
        )
        super()._load_from_state_dict(state_dict, prefix, *args)

    @property
    def source_degrees(self) -> bool:
        """Whether the filters normalise a directed graph by its out-degrees alone, as PyG does."""
        return any(layer.source_degrees for layer in self.modules() if isinstance(layer, PolynomialLayer))

    @source_degrees.setter
    def source_degrees(self, value: bool) -> None:
        for layer in self.modules():
            if isinstance(layer, PolynomialLayer):
                layer.source_degrees = value

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """Logits ``[nodes, out_channels]`` from dense or sparse features ``[nodes, in_channels]``."""
        return self.logits(*self.prepare(x, edge_index, edge_weight))

    def prepare(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> tuple[Features, Any]:
        x = check_features(x)
        explained = any(getattr(layer, "explain", None) for layer in self.modules())
        edge_index, edge_weight = self.preprocessing.edges(edge_index, edge_weight, x.size(-2), explained)
        own = next(self.parameters(), x).dtype
        features = self.preprocessing.features(x, own if x.itemsize > own.itemsize else None)
        return features, self.prepare_graph(edge_index, edge_weight, x.size(-2))

    def prepare_graph(self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int) -> Any:
        if not isinstance(edge_index, Laplacian):
            return Laplacian(edge_index, edge_weight, num_nodes, self_loops=self.self_loops)
        if edge_weight is not None:
            raise ValueError("a Laplacian holds its own weights: leave out edge_weight")
        return edge_index

    def logits(self, x: Features, graph: Any) -> Tensor:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        self.seen_nodes = None
        for layer in self.children():
            if callable(reset := getattr(layer, "reset_parameters", None)):
                reset()

    def to_config(self) -> dict[str, Any]:
        return {
            "arguments": self.arguments,
            "preprocessing": {
                key: getattr(self.preprocessing, key) for key in ("normalize", "undirected", "limit")
            },
            "class_names": self.class_names,
            "columns": self.columns,
            "source_degrees": self.source_degrees,
            "seen_nodes": 0 if self.seen_nodes is None else len(self.seen_nodes),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = cls(**config["arguments"])
        model.preprocessing = Preprocessing(model.arguments["in_channels"], **config["preprocessing"])
        model.source_degrees = bool(config["source_degrees"])
        if config["seen_nodes"]:
            model.seen_nodes = torch.zeros(config["seen_nodes"], HASHES, dtype=torch.int64)
        if (columns := config.get("columns")) is not None:
            check_columns(columns, model.arguments["in_channels"])
            model.columns = columns
        if (names := config["class_names"]) is not None:
            if len(names) != model.arguments["out_channels"]:
                raise ValueError(f"{len(names)} class names for {model.arguments['out_channels']} classes")
            model.class_names = [str(name) for name in names]
        return model
