"""Learn five filters from images and their filtered copies, with a free filter and with BernNet's model.

After He, Wei, Huang and Xu, "BernNet: learning arbitrary graph spectral filters via Bernstein approximation"
(2021). A score is an image's sum of squared errors inside a border of 2 pixels, and nothing is held out.
The floor is the least-squares error of any polynomial of the degree. It does not bound the paper's model,
which filters twice and has dense layers. The default images come from scikit-image, the extra "examples".
"""

import math
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure
from scipy.io import loadmat
from torch import Tensor, nn
from torch_geometric.utils import grid

from tgx import filters, plot
from tgx.graph import Laplacian
from tgx.nn import PolyFilter

TARGETS = {
    "low": filters.low_pass(),
    "high": filters.high_pass(),
    "band": filters.band_pass(),
    "reject": filters.band_reject(),
    "comb": filters.comb(),
}
PICTURES = ("camera", "astronaut", "chelsea", "coffee", "coins", "moon", "rocket", "brick", "grass", "text")
BORDER, PATIENCE = 2, 100
TINY = 1e-100  # in place of 0 / 0, for an image that is already fitted


def load_images(data: Path | None, size: int) -> Tensor:
    """``[side, side, images]`` in float64."""
    if data is not None:
        pixels = torch.tensor(loadmat(str(data / "raw" / "2Dgrid.mat"), variable_names=["F"])["F"]).double()
        return pixels.unflatten(0, 2 * [math.isqrt(len(pixels))]).contiguous()
    if size % 2 or size < 10:
        raise ValueError(f"size must be even and at least 10, got {size}")
    import skimage

    pictures = (np.atleast_3d(getattr(skimage.data, name)()).mean(2) / 255 for name in PICTURES)
    return torch.tensor(np.dstack([skimage.transform.resize(picture, (size, size)) for picture in pictures]))


def filter_exactly(images: Tensor, responses: list) -> Tensor:
    """U h(Λ) Uᵀ x for each h, as ``[responses, pixels, images]``.

    The grid is its own mirror image both ways. So L splits into four blocks, for signals that are even or odd
    across each mirror, and their eigenvectors cost a sixteenth of the whole matrix's.
    """
    half = len(images) // 2
    eye = torch.eye(half, dtype=torch.float64)
    path = torch.ones(half - 1).diag(1) + torch.ones(half - 1).diag(-1)
    neighbours = 2 - eye[0]
    scale = (neighbours[:, None] + neighbours).flatten().rsqrt()
    out = images.new_zeros(len(responses), *images.shape)
    for signs in product((1, -1), repeat=2):
        rows, columns = (torch.cat([eye, sign * eye.flip(0)]) / math.sqrt(2) for sign in signs)
        down, across = (path + sign * eye[-1].diag() for sign in signs)  # the last node meets its own image
        mu, modes = torch.linalg.eigh(scale[:, None] * (down.kron(eye) + eye.kron(across)) * scale)
        spectrum = modes.T @ torch.einsum("ia,ijc,jb->abc", rows, images, columns).flatten(0, 1)
        for y, h in zip(out, responses, strict=True):
            quarter = (modes @ (h(1 - mu)[:, None] * spectrum)).unflatten(0, (half, half))
            y += torch.einsum("ia,abc,jb->ijc", rows, quarter, columns)
    return out.flatten(1, 2)


def squared_errors(y: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    return ((y - target) * mask).square().sum(0)


def least_squares_floor(terms: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The least errors of any sum of ``terms``, which are ``[K + 1, pixels, images]``."""
    matrices = (terms * mask).permute(2, 1, 0)
    theta = torch.linalg.lstsq(matrices, (target * mask).T[..., None], driver="gelsd").solution
    return squared_errors((matrices @ theta)[..., 0].T, target, mask)


def train_free(x: Tensor, target: Tensor, mask: Tensor, graph: Laplacian, K: int, steps: int) -> PolyFilter:
    """Conjugate gradient steps from the all-pass filter. With one filter a channel, all images learn at once.

    An image's energy is nearly all at λ = 0, which makes the loss too ill-conditioned for Adam.
    """
    layer = PolyFilter(filters.ChebyshevNodes(K), channels=x.size(1)).to(x)
    direction, last_size = torch.zeros_like(layer.theta), 1.0
    for _ in range(steps):
        (grad,) = torch.autograd.grad(squared_errors(layer(x, graph), target, mask).sum(), layer.theta)
        with torch.no_grad():
            size = grad.square().sum(0).clamp(min=TINY)
            direction, last_size = size / last_size * direction - grad, size
            # The output is linear in theta, so one more pass gives the best length for each image's step.
            change = torch.func.functional_call(layer, {"theta": direction}, (x, graph))
            curvature = 2 * (change * mask).square().sum(0).clamp(min=TINY)
            layer.theta -= (grad * direction).sum(0) / curvature * direction
    return layer.requires_grad_(False)


class PaperModel(nn.Module):
    """Applies one non-negative filter twice, between small dense layers."""

    def __init__(self, K: int) -> None:
        super().__init__()
        self.filter = PolyFilter(filters.Bernstein(K), constraint="relu")
        self.widen = nn.Sequential(nn.Linear(1, 32), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, x: Tensor, graph: Laplacian) -> Tensor:
        return self.head(self.filter(self.widen(self.filter(x, graph)), graph))


def train_paper_model(
    x: Tensor, target: Tensor, mask: Tensor, graph: Laplacian, K: int, epochs: int
) -> float:
    """The least error that a fresh model reaches on one image."""
    x, target, model = x.float(), target.float(), PaperModel(K).to(x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    best, best_epoch = math.inf, 0
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss = squared_errors(model(x, graph), target, mask).sum()
        if loss.item() < best:
            best, best_epoch = loss.item(), epoch
        elif epoch - best_epoch >= PATIENCE:
            break
        loss.backward()
        optimizer.step()
    return best


def scores(errors: Tensor, target: Tensor, mask: Tensor) -> str:
    """The mean error and R² of the first ``len(errors)`` images."""
    inside = target[mask[:, 0] > 0, : len(errors)]
    r2 = 1 - errors / (inside - inside.mean(0)).square().sum(0)
    return f"{errors.mean():.4g} (R² {r2.mean():.5f})"


def main(
    data: Path | None = None,
    out: Path = Path("learn_filters.png"),
    size: int = 64,
    degree: int = 10,
    steps: int = 30,
    paper_images: int = 1,
    paper_epochs: int = 2000,
    device: str = "cpu",
) -> None:
    """
    Args:
        data: The paper's 2Dgrid folder, which holds raw/2Dgrid.mat. By default, ten pictures of scikit-image.
        out: Where to draw the learned responses.
        size: The side of scikit-image's pictures in pixels, an even number.
        degree: K.
        steps: Gradient steps for the free filters.
        paper_images: Train the paper's model on each of this many images, the first ones.
        paper_epochs: The most epochs for each.
        device: Where to train.
    """
    torch.manual_seed(0)
    images = load_images(data, size)
    side, count = images.shape[1:]
    pairs, _ = grid(side, side)
    rows, columns = pairs // side, pairs % side
    graph = Laplacian(pairs[:, (rows.diff(dim=0).abs() + columns.diff(dim=0).abs())[0] == 1]).to(device)
    mask = nn.functional.pad(torch.ones(2 * [side - 2 * BORDER]), 4 * [BORDER]).view(-1, 1)

    print(f"{count} images of {side} × {side}, K = {degree}: mean sums of squared errors")
    cosines = [lambda lam, k=k: (k * (lam - 1).clamp(-1, 1).acos()).cos() for k in range(degree + 1)]
    targets, terms = filter_exactly(images, [*TARGETS.values(), *cosines]).split([len(TARGETS), degree + 1])
    x, inside = images.flatten(0, 1).to(device), mask.to(device)

    figure = Figure(figsize=(15, 7.5), layout="constrained")
    *axes, spare = figure.subplots(2, 3).flat
    spare.remove()
    for (name, h), target, ax in zip(TARGETS.items(), targets, axes, strict=True):
        y = target.to(device)
        layer = train_free(x, y, inside, graph, degree, steps)
        errors, floor = (
            squared_errors(layer(x, graph).cpu(), target, mask),
            least_squares_floor(terms, target, mask),
        )
        print(
            f"{name:6} floor {floor.mean():.4g}, free filter {scores(errors, target, mask)}: "
            f"{errors.mean() / floor.mean():.4f} of the floor, {(errors / floor).max():.4f} at worst"
        )
        if (few := min(paper_images, count)) > 0:
            start = time.perf_counter()
            best = [
                train_paper_model(x[:, [i]], y[:, [i]], inside, graph, degree, paper_epochs)
                for i in range(few)
            ]
            print(
                f"       on the first {few}: paper's model {scores(torch.tensor(best), target, mask)} in "
                f"{(time.perf_counter() - start) / few:.1f} s an image, free filter {errors[:few].mean():.4g}"
            )
        plot.responses({"learned": layer.response}, wanted=h, graph=graph, ax=ax)
        ax.set_title(name)
    figure.savefig(out, dpi=120)
    print(f"Saved {out}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
