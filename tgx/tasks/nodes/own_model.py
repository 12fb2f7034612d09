"""A user's own module, in the place of one of tgx's classifiers."""

import inspect
import zlib
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from tgx._ops.sparse.features import Features, SparseFeatures
from tgx.graph.edges import check_indices, check_length, edge_list
from tgx.models._parts.classifier import NodeClassifier
from tgx.models._parts.registry import SAVED_MODELS

Build = Callable[[int, int], Module]


class OwnModel(NodeClassifier):
    """Scales the features as any classifier does, and calls ``module`` on plain dense tensors."""

    def __init__(self, module: Module, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels=in_channels, out_channels=out_channels)
        self.module = module

    def prepare(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> tuple[Features, Any]:
        features, graph = super().prepare(x, edge_index, edge_weight)
        return features.to_tensor().to_dense() if isinstance(features, SparseFeatures) else features, graph

    def prepare_graph(self, edge_index: Any, edge_weight: Tensor | None, num_nodes: int) -> Any:
        edges, weight, _ = edge_list(edge_index, edge_weight, "edge_weight")
        check_indices(edges, num_nodes, "edge_index")
        check_length(weight, "edge_weight", edges.size(1), "edges")
        if weight is None:
            return edges.long(), {}
        is_named = "edge_weight" in inspect.signature(self.module.forward).parameters
        if not (is_named and getattr(self.module, "supports_edge_weight", True)):  # PyG's models may drop it
            raise ValueError(
                f"the graph has edge weights, but {type(self.module).__name__} takes no edge_weight: "
                "use a module that does, or delete data.edge_weight"
            )
        return edges.long(), {"edge_weight": weight}

    def logits(self, x: Features, graph: Any) -> Tensor:
        assert isinstance(x, Tensor)
        out, wanted = self.module(x, graph[0], **graph[1]), [len(x), self.arguments["out_channels"]]
        if (found := list(out.shape) if isinstance(out, Tensor) else type(out).__name__) != wanted:
            raise ValueError(f"the model must return logits [nodes, classes], here {wanted}, not {found}")
        return out


class Builder:
    """Calls the user's function, and checks that each model starts afresh."""

    def __init__(self, build: Build) -> None:
        if isinstance(build, Module) or not callable(build):
            raise TypeError(
                "model must be a name, or a function that builds a new module from (in_channels, "
                f"out_channels), not a {type(build).__name__}"
            )
        self.build = build
        self.last: list[Tensor] = []

    def __call__(self, in_channels: int, out_channels: int) -> NodeClassifier:
        module = self.build(in_channels, out_channels)
        if not isinstance(module, Module):
            raise TypeError(f"the model's function must return a torch Module, not a {type(module).__name__}")
        trained = [each for each in module.parameters() if each.requires_grad]
        if not trained:
            raise ValueError(f"{type(module).__name__} has no parameters to train")
        if {*map(id, trained)} & {*map(id, self.last)}:
            raise ValueError(
                "the model's function returned the same parameters twice, so one run would start from what "
                "another has learned: create the module inside the function"
            )
        self.last = trained  # type: ignore[assignment]
        return module if isinstance(module, NodeClassifier) else OwnModel(module, in_channels, out_channels)


def check_saving(model: NodeClassifier, path: object) -> None:
    if path is not None and type(model) not in SAVED_MODELS.values():
        raise ValueError(
            "a model file cannot hold a module of your own: leave out save, and pass the result's "
            "model to torch.save"
        )


def outline(model: NodeClassifier) -> str:
    """Tells one user's network from another's, for a checkpoint."""
    kinds = [type(each).__name__ for each in model.modules()]
    shapes = [None if is_lazy(each) else list(each.shape) for each in model.parameters()]
    return f"{zlib.crc32(str((kinds, shapes)).encode()):08x}"
