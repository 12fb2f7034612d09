"""What users store. With a release on the path, ``python -m tests.stored.cases FILE.zip`` writes it all.

The archive holds each object beside its inputs and its output, so that no test depends on a generator.
"""

import io
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest.mock import patch

import torch
from torch_geometric.data import Data

from tests.surfaces import blob
from tgx import filters, graph, models, nn, tasks
from tgx.datasets.nodes.generated import block_graph
from tgx.tasks.checkpoints import Checkpoint

RING = torch.tensor([[0, 1, 2, 3, 4, 5, 0], [1, 2, 3, 4, 5, 0, 2]])
EDGES = torch.cat([RING, RING.flip(0)], 1)
DIRECTED = torch.tensor([[0, 1, 2, 2, 4, 5], [1, 2, 0, 3, 3, 4]])  # node 3 has no outgoing edge
CLASSIFIERS = "BernNet ChebNet ChebNetII DecoupledNet FavardGNN GCN GPRGNN JacobiConv MoNet"


def grid():
    return graph.periodic_grid((16,), leaf=2)


def plane():
    return graph.periodic_grid((8, 8), leaf=2, boundary="zero")


def cloud():
    return graph.cluster_tree(torch.arange(60.0).view(30, 2).square().remainder(17), 4)


def cached_filter():
    return nn.PolyFilter(filters.Jacobi(3, 1.0, 0.5), channels=3, cached=True)


# How to build each module, and the kinds of input that it is called on.
MODULES = {
    "BernConv": (lambda: nn.BernConv(3, 2, K=3), "edges", "directed", "laplacian", "directed laplacian"),
    "ChebConv": (lambda: nn.ChebConv(3, 2, K=3), "edges", "directed", "laplacian", "directed laplacian"),
    "ChebConv rw": (lambda: nn.ChebConv(3, 2, K=3, normalization="rw"), "edges", "directed"),
    "PolyFilter": (cached_filter, "edges", "directed", "scaled laplacian"),
    "FavardFilter": (lambda: nn.FavardFilter(3, 3), "edges", "directed"),
    "GMMConv": (lambda: nn.GMMConv(3, 2, dim=2, kernel_size=3), "patches"),
    "GMMConv periodic": (lambda: nn.GMMConv(3, 2, 2, 3, True, period=(None, 0.7)), "patches"),
    "PatchConv": (lambda: nn.PatchConv(3, 2, torch.nn.Linear(2, 4), 4), "patches"),
    "SpectralConv": (lambda: nn.SpectralConv(3, 2, 3), "basis", "joined basis"),
    "SplineSpectralConv": (lambda: nn.SplineSpectralConv(3, 2, 4), "basis", "joined basis"),
    "BoxPool": (lambda: nn.BoxPool(grid(), 3, 2, nested=True), "points"),
    "BoxConv": (lambda: nn.BoxConv(grid(), 3, 2), "boxes"),
    "BoxUnpool": (lambda: nn.BoxUnpool(grid(), 3, 2, nested=True), "boxes"),
    "MNN": (lambda: models.MNN(grid(), 2, 2), "line"),
    "MNN nested": (lambda: models.MNN(plane(), 2, 2, "mixed", True, act="gelu"), "plane"),
    "MNN points": (lambda: models.MNN(cloud(), 2, 1), "cloud"),
    **{name: (lambda n=name: getattr(models, n)(3, 2), "edges", "directed") for name in CLASSIFIERS.split()},
    "ShapeMatcher diffusion": (lambda: models.ShapeMatcher(blob(70), width=4, depth=1), "mesh"),
    "ShapeMatcher paper": (lambda: models.ShapeMatcher(blob(70), "paper"), "mesh"),
    "ShapeMatcher extrinsic": (lambda: models.ShapeMatcher(blob(70), "extrinsic"), "mesh"),
}

# Each job's function and options, and the number of checkpoints after which it was stopped.
JOBS = {
    "directed": (tasks.classify, {"epochs": 6, "K": 3, "hidden_channels": 4, "directed": True}, 3),
    "amounts": (tasks.classify, {"epochs": 6, "K": 3, "hidden_channels": 4, "runs": 2}, 9),
    "wild value": (tasks.classify, {"epochs": 6, "K": 3, "hidden_channels": 4, "precompute": True}, 3),
    "walls": (tasks.train_operator, {"steps": 8, "rank": 2, "depth": 2, "optimizer": "adam"}, 4),
    "shapes": (tasks.train_matcher, {"steps": 6, "width": 4, "depth": 1, "root": None}, 4),
}


def call(module, inputs):
    if isinstance(module, models.ShapeMatcher):
        return module(module.prepare(inputs.mesh), torch.arange(0, 70, 9))
    return module(*(inputs[key] for key in ("x", "graph", "u") if key in inputs))


def run_job(name, data, **more):
    job, options, _ = JOBS[name]
    options = options | more | {"device": "cpu"}
    return job(data=data, **options) if job is tasks.train_operator else job(data, **options)


def describe_trees(data):
    """Outputs of new layers on the stored trees and coarsening."""
    outputs = [nn.cluster_pool(data.x, data.coarsening, "mean"), data.coarsening.edge_weight]
    for tree in data.trees:
        points = len(tree.point_slot)
        matrix = torch.arange(points**2.0).view(points, points).cos()
        field = torch.linspace(0, 1, points).view(1, *tree.field_shape)
        outputs.append(models.MNN.from_matrix(matrix, tree, 2)(field).detach())
    return outputs


def _inputs():
    x, weight = torch.randn(6, 3), torch.rand(7).add(0.5).repeat(2)
    basis, path = graph.Eigenbasis(EDGES, weight, k=3), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    joined = graph.Eigenbasis.concatenate([basis, graph.Eigenbasis(path, k=3)])
    return {
        "edges": Data(x=x, graph=EDGES),
        "directed": Data(x=x, graph=DIRECTED),
        "laplacian": Data(x=x, graph=graph.Laplacian(EDGES, weight)),
        "directed laplacian": Data(x=x, graph=graph.Laplacian(DIRECTED)),
        "scaled laplacian": Data(x=x, graph=graph.Laplacian(EDGES, weight, normalization=None)),
        "patches": Data(x=x, graph=DIRECTED, u=torch.rand(6, 2)),
        "basis": Data(x=x, graph=basis),
        "joined basis": Data(x=torch.randn(9, 3), graph=joined),
        "points": Data(x=torch.randn(2, 16, 3)),
        "boxes": Data(x=torch.randn(2, grid().num_nodes, 3)),
        "line": Data(x=torch.randn(2, 16)),
        "plane": Data(x=torch.randn(2, 8, 8)),
        "cloud": Data(x=torch.randn(2, 30)),
        "mesh": Data(mesh=blob(70)),
    }


def _job_data():
    directed, amounts, wild = (block_graph(30, 0.8) for _ in range(3))
    directed.edge_index = directed.edge_index[:, directed.edge_index[0] < directed.edge_index[1]]
    amounts.x = torch.eye(10)[torch.randint(10, (30,))] * torch.randint(2, 1002, (30, 1))
    wild.x[0, 0] = 999999
    load = torch.randn(6, 1, 16).repeat(3, 1, 1)  # every sample is there three times
    stiffness = 2 * torch.eye(16) - torch.ones(15).diag(1) - torch.ones(15).diag(-1)
    walls = load, torch.cat([1000 + load @ stiffness.inverse(), 0.01 * load.tanh()], 1)
    shapes = [Data(pos=blob(70).pos * torch.tensor([1, 1, size]), face=blob(70).face) for size in (1, 1.1)]
    return {"directed": directed, "amounts": amounts, "wild value": wild, "walls": walls, "shapes": shapes}


@torch.no_grad()
def _as_if_trained(module):
    """The offsets repeat, so that the large designs compress to next to nothing."""
    for parameter in module.parameters():
        offsets = torch.randn(13)[torch.arange(parameter.numel()) % 13].view_as(parameter)
        large = parameter.numel() > 300
        parameter.copy_(offsets / parameter.numel() ** 0.3 if large else parameter + 0.2 * offsets)
    return module.eval()


def _stopped_checkpoint(name, data, file):
    save, states = Checkpoint.save, []

    def save_and_keep(self, state):
        save(self, state)
        states.append(file.read_bytes())

    with patch.object(Checkpoint, "save", save_and_keep):
        result = run_job(name, data, checkpoint=file, checkpoint_seconds=0)
    return states[JOBS[name][2] - 1], result


def _write(archive, folder):
    def keep(name, value):
        torch.save(value, content := io.BytesIO())
        archive.writestr(f"{name}.pt", content.getvalue())

    keep("inputs", inputs := _inputs())
    for name, (build, *kinds) in MODULES.items():
        module = _as_if_trained(build())
        keep(f"{name}/outputs", {kind: call(module, inputs[kind]).detach() for kind in kinds})
        keep(f"{name}/module", module)
        keep(f"{name}/state_dict", module.state_dict())
        if hasattr(module, "to_config"):
            models.save(module, folder / "model")
            archive.write(folder / "model", f"{name}/model.safetensors")
    trees = Data(x=torch.randn(6, 3), coarsening=graph.coarsen(EDGES), trees=[grid(), plane(), cloud()])
    keep("trees", (trees, describe_trees(trees)))
    for name, data in _job_data().items():
        checkpoint, result = _stopped_checkpoint(name, data, folder / name)
        archive.writestr(f"{name}/checkpoint", checkpoint)
        keep(f"{name}/job", (data, result.model.state_dict(), getattr(result, "probabilities", None)))


if __name__ == "__main__":
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_LZMA) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        _write(archive, Path(folder))
