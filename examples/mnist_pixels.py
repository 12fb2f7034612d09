"""Classify MNIST on its pixel graph with Bruna's spectral CNN, Henaff's smooth one and ChebNet.

Each pixel is joined to its 8 neighbours, and a random fifth of the images is held out. The three models share
their widths, pooling and training settings, with no tuning.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import grid

from tgx.graph import Coarsening, Eigenbasis, Laplacian, coarsen
from tgx.nn import ChebConv, SpectralConv, SplineSpectralConv, cluster_pool

MODELS = ("Bruna", "Henaff", "ChebNet")
WIDTHS = ((1, 16), (16, 32))
MODES = (200, 80)  # of each level's graph, at most
TERMS = 10  # splines, or Chebyshev polynomials
BATCH_SIZE = 50


class Classifier(torch.nn.Module):
    """Two convolutions, each followed by max pooling over up to four nodes, and a dense layer."""

    def __init__(self, name: str, levels: list[Coarsening], device: str) -> None:
        super().__init__()
        self.convs, self.graphs = torch.nn.ModuleList(), []
        for level, widths, modes in zip(levels[:-1:2], WIDTHS, MODES, strict=True):
            edges, k = (level.edge_index, level.edge_weight, level.num_nodes), min(modes, level.num_nodes)
            if name == "ChebNet":
                graph, conv = Laplacian(*edges), ChebConv(*widths, K=TERMS)
            elif name == "Bruna":
                graph, conv = Eigenbasis(*edges, k=k), SpectralConv(*widths, k)
            else:
                graph, conv = Eigenbasis(*edges, k=k), SplineSpectralConv(*widths, TERMS)
            self.graphs.append(graph.to(device))
            self.convs.append(conv)
        self.pools = [[level.to(device) for level in pair] for pair in (levels[1:3], levels[3:5])]
        inputs = levels[-1].num_nodes * WIDTHS[-1][1]
        self.head = torch.nn.Sequential(
            torch.nn.Linear(inputs, 128), torch.nn.ReLU(), torch.nn.Dropout(0.3), torch.nn.Linear(128, 10)
        )
        self.to(device)

    def forward(self, images: Tensor) -> Tensor:
        x = images.flatten(1).unsqueeze(2) / 255  # [images, pixels, 1]: many signals on one graph
        for conv, graph, (first, second) in zip(self.convs, self.graphs, self.pools, strict=True):
            x = cluster_pool(cluster_pool(conv(x, graph), first), second).relu()
        return self.head(x.flatten(1))


def pixel_levels(height: int, width: int) -> list[Coarsening]:
    """The graph that joins each pixel to its 8 neighbours, and four coarsenings of it."""
    edge_index, pos = grid(height, width)
    weight = torch.exp(-(pos[edge_index[0]] - pos[edge_index[1]]).square().sum(1) / 2)
    levels = [Coarsening(torch.arange(len(pos)), edge_index, weight, len(pos))]
    for _ in range(4):
        levels.append(coarsen(levels[-1].edge_index, levels[-1].edge_weight, levels[-1].num_nodes))
    return levels


def read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes: it starts with {content[:4]!r}")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def read_folder(folder: Path) -> tuple[Tensor, Tensor]:
    images, labels = [], []
    for path in sorted(filter(Path.is_file, folder.glob("*-images-idx3-ubyte*"))):
        if not path.with_name(f"{path.name}.gz").exists():  # torchvision keeps both forms
            images.append(read_idx(path))
            labels.append(read_idx(path.with_name(path.name.replace("images-idx3", "labels-idx1"))))
    if (count := sum(map(len, images))) < 10:
        raise SystemExit(f"Found {count} images in {folder}, but at least 10 are needed")
    return torch.tensor(np.concatenate(images)), torch.tensor(np.concatenate(labels)).long()


def train(model: Classifier, images: Tensor, labels: Tensor, epochs: int, rate: float) -> None:
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(images)).split(BATCH_SIZE)]
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def accuracy(model: Classifier, images: Tensor, labels: Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH_SIZE)])
    return (guesses == labels).float().mean().item()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idx", type=Path, required=True, metavar="FOLDER", help="holds MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--rate", type=float, default=5e-3, help="the peak learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)

    images, labels = (tensor.to(args.device) for tensor in read_folder(args.idx))
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(args.seed))
    test, training = order.tensor_split([len(order) // 5])
    levels = pixel_levels(*images.shape[1:])
    print(f"{len(training)} training and {len(test)} test images", flush=True)
    for name in MODELS:
        torch.manual_seed(args.seed)
        model = Classifier(name, levels, args.device)
        train(model, images[training], labels[training], args.epochs, args.rate)
        size = sum(parameter.numel() for parameter in model.convs.parameters())
        score = accuracy(model, images[test], labels[test])
        print(f"{name}: {size} parameters in its convolutions, test {score:.1%}", flush=True)


if __name__ == "__main__":
    main()
