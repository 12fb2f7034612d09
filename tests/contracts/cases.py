"""Every public layer, the graphs to run it on, and the limits that it declares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch_geometric.data import Data

from tests.oracles import random_graph
from tgx import nn
from tgx.filters import Bernstein, Chebyshev
from tgx.graph import Eigenbasis, Laplacian, cluster_tree, periodic_grid

WIDTH, OUT, MODES = 6, 3, 4
GRID = periodic_grid((16,), 2)
POINTS = cluster_tree(torch.rand(29, 2, generator=torch.Generator().manual_seed(0)), 4)


@dataclass(frozen=True)
class Limit:
    """The part of a contract that cannot apply. The error holds ``words``."""

    title: str
    words: str
    reason: str


BIPARTITE = Limit(
    "Relations between two node types",
    "bipartite",
    "A spectral filter is a function of the Laplacian, which a bipartite graph does not have. Relations "
    "within one node type work. For an `Eigenbasis` or a `Laplacian` of each relation, give `to_hetero` an "
    '`input_map` such as `{"basis": "edge"}`.',
)
OWN_GRAPH = Limit(
    "Box layers read no relation's edges",
    "bipartite",
    "Their graph is the tree that they are built on. `to_hetero` makes a copy for each relation within one "
    "node type, and all copies run on that tree. A relation between two types is refused.",
)
LAPLACIANS = Limit(
    "Prepared Laplacians are not joined",
    "batch's edge_index",
    "A `DataLoader` returns them as a list, which the layers refuse. Pass the batch's `edge_index`, or build "
    "one `Laplacian` from it with `batch`.",
)
STACKED = Limit(
    "Samples on one tree need an axis of their own",
    "x.view(",
    "A `DataLoader` stacks their rows, which a layer could not tell from one field on a larger grid. Pass "
    "`batch.x.view(batch.num_graphs, -1, channels)`. A layer is built on one tree, and refuses a `Batch` of "
    "trees.",
)
PAIRS = Limit(
    "Eigenbasis layers mask node-mode pairs",
    "pair_index",
    "The graph's edges carry no messages, so a mask over them is refused. Give the explainer "
    "`basis.pair_index` as its `edge_index`, or set the layer's `explain = False`. Node masks need neither.",
)
TREE_EDGES = Limit(
    "Box layers mask their own edges",
    "layer.edge_index",
    "A mask over any other edges is refused. Give the explainer `layer.edge_index`, and set "
    "`explain = False` on the model's other stages. A nested layer's edges join the leaves to their points, "
    "and its steps between levels stay unmasked.",
)


def graph(nodes, edges):
    """Unsorted edges with loops and duplicates, and all that any layer takes with them."""
    edge_index, weight = random_graph(nodes, edges)
    return Data(
        x=torch.randn(nodes, WIDTH),
        edge_index=edge_index,
        edge_weight=weight,
        edge_attr=torch.rand(len(weight), 2),
        basis=Eigenbasis(edge_index, weight, nodes, k=MODES),
        laplacian=Laplacian(edge_index, weight, nodes, "rw"),
    )


@dataclass(eq=False)
class Case:
    """``make`` takes the input's width, and ``arguments`` names what the layer takes from a ``Data``."""

    label: str
    make: Callable
    arguments: tuple[str, ...]
    ops: set[str]
    limits: dict[str, Limit] = field(default_factory=dict)
    rows: int | None = None  # of x, where a tree fixes them
    autocasts: bool = False  # it holds a linear map that follows autocast

    def layer(self):
        """With no parameter at a start, such as zero or all-pass, that would hide a fault."""
        layer = self.make(WIDTH)
        for parameter in layer.parameters():
            parameter.data.uniform_(0.3, 1)
        return layer

    def data(self, size=0):
        if self.rows:
            return Data(x=torch.randn(self.rows, WIDTH))
        fewest = 40 if "basis" in self.arguments else 8  # modes need a graph of few pieces
        return graph(*[(13, 20), (17, 33), (29, fewest)][size])

    def inputs(self, data):
        given = {"batch": torch.arange(data.num_nodes) * 0, **data.to_dict()}
        return tuple(given[name] for name in self.arguments)


def patch_conv(width):
    weights = torch.nn.Sequential(torch.nn.Linear(2, 5), torch.nn.Tanh())
    return nn.PatchConv(width, OUT, weights, 5)


SERIES = {"laplacian_pattern", "chebyshev_series", "chebyshev_series_backward"}
polynomial = partial(
    Case,
    arguments=("x", "edge_index", "edge_weight"),
    ops=SERIES | {"chebyshev_series_value_gradient"},
    limits={"to_hetero": BIPARTITE},
)
patch = partial(
    Case,
    arguments=("x", "edge_index", "edge_attr"),
    ops={"checked_edges", "group_edges", "patch_conv", "patch_conv_backward"},
)
modal = partial(
    Case,
    arguments=("x", "basis"),
    ops=set(),
    limits={"to_hetero": BIPARTITE, "GNNExplainer": PAIRS, "Captum": PAIRS},
)
box = partial(
    Case,
    arguments=("x",),
    ops={"block_product", "block_product_backward"},
    limits={"DataLoader": STACKED, "to_hetero": OWN_GRAPH, "GNNExplainer": TREE_EDGES, "Captum": TREE_EDGES},
)

CASES = [
    polynomial("PolyFilter", lambda n: nn.PolyFilter(Chebyshev(2), n, [0.5, 0.2, 0.1], "softplus")),
    polynomial("FavardFilter", lambda n: nn.FavardFilter(2, n)),
    polynomial("BernConv", lambda n: nn.BernConv(n, OUT, 2, cached=True), autocasts=True),
    polynomial("ChebConv", lambda n: nn.ChebConv(n, OUT, 3)),
    polynomial(
        "ChebConv, unnormalised",
        lambda n: nn.ChebConv(n, OUT, 3, None),
        arguments=("x", "edge_index", "edge_weight", "batch"),
    ),
    polynomial(
        "PolyFilter, on a Laplacian",
        lambda n: nn.PolyFilter(Bernstein(2)),
        arguments=("x", "laplacian"),
        ops=SERIES - {"laplacian_pattern"},
        limits={"DataLoader": LAPLACIANS, "to_hetero": BIPARTITE},
    ),
    patch("GMMConv", lambda n: nn.GMMConv(n, OUT, 2, 5)),
    patch("GMMConv, widening", lambda n: nn.GMMConv(n, 9, 2, 5, aggr="add", root_weight=False)),
    patch("GMMConv, separate Gaussians", lambda n: nn.GMMConv(n, OUT, 2, 2, separate_gaussians=True)),
    patch("GMMConv, max", lambda n: nn.GMMConv(n, OUT, 2, 5, aggr="max", period=(None, 1))),
    patch("PatchConv", patch_conv, autocasts=True),
    modal("SpectralConv", lambda n: nn.SpectralConv(n, OUT, MODES)),
    modal("SplineSpectralConv", lambda n: nn.SplineSpectralConv(n, OUT, 5)),
    box("BoxPool", lambda n: nn.BoxPool(POINTS, n, OUT), rows=29),
    box("BoxPool, nested", lambda n: nn.BoxPool(GRID, n, OUT, nested=True), rows=16),
    box("BoxConv", lambda n: nn.BoxConv(GRID, n, OUT), rows=GRID.num_nodes),
    box("BoxUnpool", lambda n: nn.BoxUnpool(POINTS, n, OUT), rows=POINTS.num_nodes),
    box("BoxUnpool, nested", lambda n: nn.BoxUnpool(GRID, n, OUT, nested=True), rows=GRID.num_nodes),
]
