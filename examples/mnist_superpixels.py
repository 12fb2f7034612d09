"""Classify MNIST superpixel graphs with MoNet and with ChebNet, at equal parameters and tuning effort.

By default the graphs are PyG's MNISTSuperpixels, the set of Monti et al. (2017). With --idx they are made
from MNIST's images by scikit-image's SLIC, which the extra "examples" installs.
"""

import argparse
import copy
import gzip
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import MNISTSuperpixels
from torch_geometric.nn import global_mean_pool
from torch_geometric.transforms import Polar
from torch_geometric.utils import scatter, to_undirected

from tgx.graph import Coarsening, coarsen
from tgx.nn import ChebConv, GMMConv, cluster_pool

KERNELS = 25
SUPERPIXELS = 75
NEIGHBOURS = 8
BATCH_SIZE = 64
REACH = 7.0  # pixels: about the length of a long edge before pooling


class Minibatch(NamedTuple):
    graphs: list[Data]  # from fine to coarse; the first has x and y
    coarsenings: list[Coarsening]  # from each graph to the next

    def to(self, device: str) -> "Minibatch":
        graphs = [copy.copy(graph).to(device) for graph in self.graphs]  # Data.to works in place
        return Minibatch(graphs, [coarsening.to(device) for coarsening in self.coarsenings])


class Classifier(torch.nn.Module):
    """Convolutions 1 → 32 → 64 → 64 with pooling between them, a global mean and a dense layer."""

    def __init__(self, name: str) -> None:
        super().__init__()
        widths = [(1, 32), (32, 64), (64, 64)]
        if name == "MoNet":  # Polar scales a full turn to 1
            convs = [GMMConv(*pair, 2, KERNELS, aggr="add", period=(None, 1.0)) for pair in widths]
        else:  # a term for each Gaussian, and one for GMMConv's root weight
            convs = [ChebConv(*pair, K=KERNELS + 1) for pair in widths]
        self.convs = torch.nn.ModuleList(convs)
        self.edge_key = "edge_attr" if name == "MoNet" else "edge_weight"
        self.head = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ELU(), torch.nn.Linear(128, 10))

    def forward(self, batch: Minibatch) -> Tensor:
        x = batch.graphs[0].x
        for level, (conv, graph) in enumerate(zip(self.convs, batch.graphs, strict=True)):
            if level > 0:
                x = cluster_pool(x, batch.coarsenings[level - 1])
            x = F.elu(conv(x, graph.edge_index, graph[self.edge_key]))
        return self.head(global_mean_pool(x, graph.batch))


def read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes: it starts with {content[:4]!r}")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def superpixel_graph(image: np.ndarray, label: int) -> Data:
    """A node for each superpixel, with its mean intensity and centre, and edges from its nearest ones."""
    from skimage.segmentation import slic

    segments = slic(image / 255, SUPERPIXELS, compactness=0.25, channel_axis=None, start_label=0)
    row, column = np.indices(image.shape)
    pixels = torch.tensor(np.stack([image / 255, column, row], axis=-1), dtype=torch.float32)
    means = scatter(pixels.flatten(0, 1), torch.tensor(segments).flatten().long(), reduce="mean")
    x, pos = means.split([1, 2], dim=1)
    nearest = (pos[:, None] - pos).norm(dim=2).fill_diagonal_(math.inf).argsort(stable=True)[:, :NEIGHBOURS]
    edge_index = torch.stack([nearest.flatten(), torch.arange(len(x)).repeat_interleave(nearest.size(1))])
    return Data(x, edge_index, y=torch.tensor([label]), pos=pos)


def idx_graphs(folder: Path) -> list[Data]:
    graphs = []
    for path in sorted(filter(Path.is_file, folder.glob("*-images-idx3-ubyte*"))):
        if path.with_name(f"{path.name}.gz").exists():  # torchvision keeps both forms
            continue
        labels = read_idx(path.with_name(path.name.replace("images-idx3", "labels-idx1")))
        graphs += [superpixel_graph(*pair) for pair in zip(read_idx(path), labels.tolist(), strict=True)]
    return graphs


def load_splits(args: argparse.Namespace) -> list[list[Data]]:
    """The training, validation and test graphs."""
    if args.idx:
        print("Making graphs with SLIC. This is not the paper's set, so accuracies do not compare with its.")
        graphs, held_out = idx_graphs(args.idx), 2
    else:
        graphs, held_out = list(MNISTSuperpixels(args.root, train=True)), 1
    if len(graphs) < 10:
        raise SystemExit(f"Found {len(graphs)} images in {args.idx or args.root}, but at least 10 are needed")
    order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(args.seed))
    graphs, tenth = [graphs[i] for i in order.tolist()], len(graphs) // 10
    test = graphs[tenth : 2 * tenth] if args.idx else list(MNISTSuperpixels(args.root, train=False))
    return [graphs[held_out * tenth :], graphs[:tenth], test]


def prepare(images: list[Data]) -> Minibatch:
    """Coarsen twice. MoNet reads each level's polar offsets, and ChebNet its weights."""
    graph = Batch.from_data_list(images)
    source, target = graph.edge_index = to_undirected(graph.edge_index, num_nodes=graph.num_nodes)
    graph.edge_weight = torch.exp(-(graph.pos[source] - graph.pos[target]).square().sum(1) / REACH**2)
    graphs, coarsenings = [graph], []
    for _ in range(2):
        coarse = coarsen(graph.edge_index, graph.edge_weight, pos=graph.pos, batch=graph.batch)
        graph = Data(
            edge_index=coarse.edge_index, edge_weight=coarse.edge_weight, pos=coarse.pos, batch=coarse.batch
        )
        graphs.append(graph)
        coarsenings.append(coarse)
    # A fixed scale keeps a graph's offsets independent of its batch mates. Halving the nodes spreads them √2.
    graphs = [Polar(max_value=REACH * 2 ** (i / 2), cat=False)(graph) for i, graph in enumerate(graphs)]
    return Minibatch(graphs, coarsenings)


@torch.no_grad()
def accuracy(model: Classifier, batches: list[Minibatch], device: str) -> float:
    correct = [model(batch.to(device)).argmax(1).cpu() == batch.graphs[0].y for batch in batches]
    return torch.cat(correct).float().mean().item()


def train(name: str, rate: float, batches: list[Minibatch], args: argparse.Namespace) -> Classifier:
    torch.manual_seed(args.seed)
    model = Classifier(name).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=args.epochs * len(batches))
    for _ in range(args.epochs):
        for i in torch.randperm(len(batches)).tolist():
            batch = batches[i].to(args.device)
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.graphs[0].y).backward()
            optimizer.step()
            schedule.step()
    return model


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--root", default="data/MNISTSuperpixels", help="where PyG keeps its set")
    source.add_argument("--idx", type=Path, metavar="FOLDER", help="make the graphs from MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[1e-3, 3e-3, 1e-2], help="peak rates to try"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)

    splits = load_splits(args)
    print("{} training, {} validation and {} test images".format(*map(len, splits)))
    print(f"{np.mean([graph.num_nodes for graph in splits[0]]):.1f} superpixels an image", flush=True)
    # Minibatches keep their members, so that one coarsening serves every epoch of every run.
    training, validation, test = (
        [prepare(split[i : i + BATCH_SIZE]) for i in range(0, len(split), BATCH_SIZE)] for split in splits
    )
    for name in "MoNet", "ChebNet":
        runs = []
        for rate in args.rates:
            model = train(name, rate, training, args)
            runs.append((accuracy(model, validation, args.device), rate, model))
            print(f"  {name} at rate {rate:g}: validation {runs[-1][0]:.1%}", flush=True)
        _, rate, model = max(runs, key=lambda run: run[0])
        size = sum(parameter.numel() for parameter in model.parameters())
        print(f"{name}: {size} parameters, rate {rate:g}, test {accuracy(model, test, args.device):.1%}")


if __name__ == "__main__":
    main()
