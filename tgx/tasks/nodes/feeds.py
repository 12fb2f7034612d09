"""The three ways in which a graph reaches a classifier: whole, as a rank's part, or in mini-batches."""

import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from tgx._ops.sparse.features import SparseFeatures
from tgx._storage import StrPath
from tgx.distributed import PartitionedLaplacian, partition
from tgx.distributed.ranks import Ranks
from tgx.graph.edges import check_indices, check_length, edge_list, graph_of
from tgx.models._parts.classifier import NodeClassifier
from tgx.tasks.nodes import inputs
from tgx.tasks.nodes.settings import Partition
from tgx.transforms.chebyshev_terms import chebyshev_terms

CHUNK_VALUES = 2**22  # of the terms, in one forward pass of an evaluation

Penalty = Callable[[Tensor], Tensor]  # from the logits of the nodes in this process to a sum over them


class WholeGraph:
    """One step an epoch. The inputs are prepared once, and serve every model that is built as this one is."""

    def __init__(self, model: NodeClassifier, data: Data, y: Tensor) -> None:
        self.inputs, self.y = inputs.prepare(model, data), y
        self.local_nodes = len(y)

    def gradients(self, model: Any, train: Tensor, penalty: Penalty | None) -> Iterator[None]:
        """Set the gradients for each step of an epoch in turn."""
        logits = model.logits(*self.inputs)
        loss = self._loss(logits, train)
        (loss if penalty is None else loss + penalty(logits) / len(self.y)).backward()
        yield

    def evaluate(self, model: Any, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of ``nodes``, and those that a penalty is given."""
        logits = model.logits(*self.inputs)
        return logits.index_select(0, nodes), logits

    def logits(self, model: Any) -> Tensor:
        """Of all nodes, on the CPU."""
        return model.logits(*self.inputs).cpu()

    def _loss(self, logits: Tensor, nodes: Tensor) -> Tensor:
        return F.cross_entropy(logits.index_select(0, nodes), self.y[nodes])


class GraphPart(WholeGraph):
    """The same steps, with each rank holding the activations of its own nodes only."""

    def __init__(self, model: NodeClassifier, data: Data, y: Tensor, ranks: Ranks, method: Any) -> None:
        edges, weight, _ = edge_list(graph_of(data), data.edge_weight, "edge_weight")
        check_indices(edges, len(y), "edge_index")
        check_length(weight, "edge_weight", edges.size(1), "edges")
        with ranks.failing_together():
            owner = partition(edges, ranks.count, len(y), method=method).cpu() if ranks.leads else None
        self.owner, self.ranks, self.y = ranks.gather(owner)[0], ranks, y
        self.local_nodes = int(self.owner.bincount().max())
        own = (self.owner == ranks.rank).to(y.device)
        nodes, self.rows = own.nonzero().flatten(), torch.where(own, own.cumsum(0) - 1, -1)

        near = own.to(edges.device)[edges].any(0)  # an edge out of a node may have to be turned round
        weight = None if weight is None else weight.detach()[near].to(y.device)
        with ranks.failing_together():
            edges, weight = model.preprocessing.edges(edges[:, near].to(y.device), weight, len(y))
        laplacian = PartitionedLaplacian(edges, nodes, weight, self_loops=model.self_loops)
        x, graph = model.prepare(inputs.features(model, data.x, nodes), laplacian)
        self.inputs = inputs.moved(x, y.device), graph

    def gradients(self, model: Any, train: Tensor, penalty: Penalty | None) -> Iterator[None]:
        next(super().gradients(model, train, penalty))
        grads = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        total = self.ranks.sum(torch.cat([grad.flatten() for grad in grads]))
        for grad, summed in zip(grads, total.split([grad.numel() for grad in grads]), strict=True):
            grad.copy_(summed.view_as(grad))
        yield

    def evaluate(self, model: Any, nodes: Tensor) -> tuple[Tensor, Tensor]:
        logits, rows = model.logits(*self.inputs), self.rows[nodes]
        return self.ranks.sum(torch.where(rows[:, None] >= 0, logits[rows], 0)), logits

    def logits(self, model: Any) -> Tensor:
        by_owner = torch.cat(self.ranks.gather(super().logits(model)))
        return torch.empty_like(by_owner).index_copy_(0, self.owner.argsort(stable=True), by_owner)

    def _loss(self, logits: Tensor, nodes: Tensor) -> Tensor:
        """This rank's share of it."""
        own = nodes[self.rows[nodes] >= 0]
        return F.cross_entropy(logits.index_select(0, self.rows[own]), self.y[own], reduction="sum") / len(
            nodes
        )


class MiniBatches:
    """Rows of the precomputed terms, which stay in the host's memory or in a file."""

    def __init__(
        self, model: NodeClassifier, data: Data, y: Tensor, batch_size: int, file: StrPath | None
    ) -> None:
        x, laplacian = inputs.prepare(model, data, torch.device("cpu"))
        x = x.to_tensor().to_dense() if isinstance(x, SparseFeatures) else x
        self.terms = chebyshev_terms(x, laplacian, model.arguments["K"], file, model.source_degrees)
        self.y, self.batch_size, self.local_nodes = y, batch_size, len(y)

    def gradients(self, model: Any, train: Tensor, penalty: Penalty | None) -> Iterator[None]:
        shuffled = train.cpu()[torch.randperm(len(train))]
        for batch in shuffled.tensor_split(-(-len(train) // self.batch_size)):  # no small last batch
            F.cross_entropy(self._logits(model, batch), self.y[batch]).backward()
            yield

    def evaluate(self, model: Any, nodes: Tensor) -> tuple[Tensor, None]:
        return self._in_chunks(model, nodes.cpu()), None

    def logits(self, model: Any) -> Tensor:
        return self._in_chunks(model, torch.arange(len(self.y))).cpu()

    def _logits(self, model: Any, nodes: Tensor) -> Tensor:
        return model.from_terms(self.terms.index_select(0, nodes).to(self.y.device))

    def _in_chunks(self, model: Any, nodes: Tensor) -> Tensor:
        chunks = nodes.split(max(1, CHUNK_VALUES // self.terms[0].numel()))
        return torch.cat([self._logits(model, chunk) for chunk in chunks])


Feed = WholeGraph | MiniBatches


def default_partition(ranks: Ranks) -> Partition:
    """METIS if rank 0, which cuts the graph, has it."""
    if ranks.gather(find_spec("pymetis") is not None)[0]:
        return "metis"
    if ranks.leads:
        warnings.warn(
            "pymetis is not installed (the extra 'distributed'), so the ranks get ranges of node numbers, "
            "which may cut many edges",
            stacklevel=1,
        )
    return "ranges"
