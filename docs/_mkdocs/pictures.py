"""Draw the pictures of the guides into docs/pictures/. Those of the tutorials come from tutorials.py."""

import io
import math
import tempfile
from pathlib import Path

import numpy as np
import torch
import tyro
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from scipy.spatial import Delaunay
from torch_geometric.data import Data
from torch_geometric.utils import grid, to_undirected

from tgx import datasets, filters, plot, tasks
from tgx.graph import Eigenbasis, coarsen, periodic_grid
from tgx.nn import GMMConv, PolyFilter
from tgx.plot.raster import render
from tgx.transforms import GeodesicPolar, HeatKernelSignature, WaveKernelSignature

FOLDER = Path(__file__).parents[1] / "pictures"
WIDEST = 1100  # pixels


def shrink(source, target):
    image = Image.open(source).convert("RGB")
    image.thumbnail((WIDEST, 10 * WIDEST), Image.Resampling.LANCZOS)
    palette = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    palette.save(target, optimize=True)


def save(figure, name):
    figure.savefig(buffer := io.BytesIO(), dpi=160, bbox_inches="tight")
    shrink(buffer, FOLDER / f"{name}.png")


def new_figure(width, height):
    return Figure(figsize=(width, height), layout="constrained")


def triangulated(pos):
    corners = torch.from_numpy(Delaunay(pos).simplices).long()
    edges = torch.cat([corners[:, :2], corners[:, 1:], corners[:, ::2]]).T
    length = (pos[edges[0]] - pos[edges[1]]).norm(dim=1)
    return to_undirected(edges[:, length < 1.8 * length.median()])


def jittered(side):
    steps = torch.arange(side, dtype=torch.float32)
    return torch.cartesian_prod(steps, steps) + 0.6 * torch.rand(side * side, 2)


def draw_graph(ax, pos, edge_index, title, **dots):
    ax.add_collection(LineCollection(np.asarray(pos[edge_index.T]), color="0.8", linewidth=0.6, zorder=0))
    ax.scatter(*pos.T, **dots)
    ax.set(title=title, aspect="equal")
    ax.axis("off")


def draw_signal(ax, pos, edge_index, title, values, size):
    limit = float(values.abs().max())
    options = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "edgecolors": "0.7", "linewidths": 0.3}
    draw_graph(ax, pos, edge_index, title, c=values, s=size, **options)


def draw_mesh(ax, mesh, title, colors):
    low, high = mesh.pos.aminmax(dim=0)
    scale = 500 / (high - low).max()
    width, height, _ = ((high - low) * scale + 10).int().tolist()
    image = render((mesh.pos - low) * scale + 5, mesh.face, torch.as_tensor(colors)[:, :3], height, width)
    ax.imshow(image, origin="lower")
    ax.set_title(title)
    ax.axis("off")


def jobs(table, shapes, pde):
    """The results of three tutorials, from their variables."""
    figure = new_figure(11, 2.9)
    left, middle, right = figure.subfigures(1, 3, width_ratios=[1, 1.45, 1.45], wspace=0.04)
    colors = np.array(["C0", "C1", "C2"])[table["predicted"]]
    draw_graph(left.subplots(), table["place"], table["links"].T, "", c=colors, s=6)

    scan = Data(pos=torch.tensor(shapes["pos"]), face=torch.tensor(shapes["face"]).T)
    matched = plot.correspondence(shapes["result"].model.template, scan, shapes["matches"])
    for ax, drawn, label in zip(middle.subplots(1, 2), matched.axes, ("template", "scan"), strict=True):
        ax.imshow(drawn.images[0].get_array(), origin="lower")
        ax.set(xticks=[], yticks=[], frame_on=False, xlabel=label)

    panels = ("input", np.log(pde["V"]), "Blues"), ("prediction", pde["prediction"], "inferno")
    for ax, (label, field, colormap) in zip(right.subplots(1, 2), panels, strict=True):
        ax.imshow(field, cmap=colormap, interpolation="bicubic")
        ax.set(xticks=[], yticks=[], xlabel=label)
    titles = "Classify nodes", "Match shapes", "Learn maps between fields"
    for part, title in zip((left, middle, right), titles, strict=True):
        part.suptitle(title, fontsize=14)
    return figure


def series():
    pos = jittered(11)
    edge_index, impulse = triangulated(pos), torch.eye(len(pos))[:, 60:61]
    basis, h, lam = filters.Chebyshev(3), filters.heat(2), torch.linspace(0, 2, 200)
    figure = new_figure(10, 4.2)
    columns = [(f"$T_{k}$", torch.eye(4)[k]) for k in range(4)] + [("a weighted sum", basis.fit(h))]
    for (top, bottom), (title, theta) in zip(figure.subplots(2, 5).T, columns, strict=True):
        layer = PolyFilter(basis, init=theta).requires_grad_(False)
        top.axhline(0, color="0.85")
        top.plot(lam, layer.response(lam), color="C0" if "$" in title else "C3", linewidth=2)
        top.set(title=title, xlabel="λ", ylim=(-1.15, 1.15), xticks=[0, 1, 2], yticks=[-1, 0, 1])
        values = layer(impulse, edge_index)[:, 0]
        draw_signal(bottom, pos, edge_index, "", values.sign() * values.abs().sqrt(), 30)
    return figure


def patch():
    pos = jittered(9)
    center = pos[40]
    offsets = (pos - center)[((pos - center).norm(dim=1) < 2.3) & (pos != center).any(1)]
    means = 1.3 * torch.tensor([[0.0, 1], [-0.87, -0.5], [0.87, -0.5]])
    figure = new_figure(10, 2.9)
    first, *others = figure.subplots(1, 4)
    draw_graph(first, pos - center, triangulated(pos), "a node's neighbours", c="0.8", s=12)
    first.scatter(*offsets.T, c="0.25", s=25)
    first.annotate("", offsets[-1], (0, 0), arrowprops={"arrowstyle": "->", "color": "C3", "linewidth": 2})
    first.text(*(offsets[-1] / 2 + torch.tensor([-0.3, 0.2])), "u", color="C3", fontsize=14)
    plane = torch.cartesian_prod(*2 * [torch.linspace(-2.8, 2.8, 100)])
    for k, (ax, mean, name) in enumerate(zip(others, means, ("Blues", "Oranges", "Greens"), strict=True)):
        field, weights = ((-(u - mean).square().sum(1) / 1.4).exp() for u in (plane, offsets))
        ax.imshow(field.view(100, 100).T, origin="lower", extent=(-2.8, 2.8) * 2, cmap=name, vmax=1.8)
        spokes = torch.stack([offsets, 0 * offsets], 1).numpy()
        ax.add_collection(LineCollection(spokes, color="0.2", linewidths=(0.1 + 3 * weights).tolist()))
        ax.scatter(*offsets.T, c="0.25", s=6 + 110 * weights)
        ax.set(title=f"weights $w_{k + 1}(u)$", xticks=[], yticks=[])
    for ax in first, *others:
        ax.scatter(0, 0, c="C3", s=70, zorder=3)
        ax.set(xlim=(-2.8, 2.8), ylim=(-2.8, 2.8))
    return figure


def h_matrix():
    tree, figure = periodic_grid((64,), leaf=4, boundary="zero"), new_figure(10, 3.8)
    matrix, graph = figure.subplots(1, 2, width_ratios=[1, 1.8])
    width = 16 / 2**tree.level
    start = tree.cell.flatten() * width
    pos = torch.stack([start + width / 2, -tree.level.float()], 1)
    first_leaf = int((tree.level < tree.level.max()).sum())
    far = [(*edge, f"C{tree.level[edge[0]]}") for edge in tree.edge_index[:, tree.admissible].T.tolist()]
    near = [(*edge, "0.35") for edge in (tree.near_index + first_leaf).T.tolist()]
    for source, target, color in far + near:
        side = float(width[source])
        matrix.add_patch(Rectangle((start[source], start[target]), side, side, fc=color, ec="white"))
        if source < target:
            bend = 0 if color == "0.35" else -0.55 * side**-0.4
            style = {"arrowstyle": "-", "color": color, "connectionstyle": f"arc3,rad={bend}", "lw": 1.6}
            graph.annotate("", pos[target], pos[source], arrowprops=style, zorder=1)
    children = torch.arange(len(pos))[tree.parent >= 0]
    links = torch.stack([children, tree.parent[children]])
    colors = [f"C{level}" for level in tree.level.tolist()]
    draw_graph(
        graph, pos, links, "the same blocks as edges between boxes", c=colors, s=14 * width, marker="s"
    )
    graph.set(aspect="auto", ylim=(-2.2, 0.75))
    matrix.set(xlim=(0, 64), ylim=(64, 0), aspect="equal", title="a matrix on 64 points")
    matrix.axis("off")
    return figure


def bases():
    figure = new_figure(10, 2.6)
    kinds = filters.Bernstein, filters.ChebyshevNodes, filters.Chebyshev, filters.Monomial
    for ax, kind in zip(figure.subplots(1, 4), kinds, strict=True):
        lam = torch.linspace(0, 2, 200, dtype=torch.float64)
        ax.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, 5)))
        ax.plot(lam, kind(4).evaluate(lam), linewidth=2)
        ax.set(title=f"{kind.__name__}(4)", xlabel="λ", xticks=[0, 1, 2])
    return figure


def modes():
    basis, figure = Eigenbasis(grid(20, 28)[0], k=24), new_figure(10, 1.9)
    for ax, i in zip(figure.subplots(1, 5), (1, 2, 3, 8, 20), strict=True):
        ax.imshow(basis.vectors[:, i].view(20, 28), cmap="RdBu_r")
        ax.set(title=f"λ = {basis.values[i]:.3f}", xticks=[], yticks=[])
    return figure


def pooling():
    pos, figure = jittered(8), new_figure(9, 3.1)
    edge_index, weight = triangulated(pos), None
    for level, ax in enumerate(figure.subplots(1, 3, sharex=True, sharey=True)):
        draw_graph(ax, pos, edge_index, f"{len(pos)} nodes", c="0.25", s=16 * 2**level)
        coarse = coarsen(edge_index, weight, pos=pos)
        pairs = edge_index[:, coarse.cluster[edge_index[0]] == coarse.cluster[edge_index[1]]]
        ax.add_collection(LineCollection(pos[pairs.T].numpy(), color="C1", linewidth=4, zorder=0.5))
        pos, edge_index, weight = coarse.pos, coarse.edge_index, coarse.edge_weight
    return figure


def kernels():
    return plot.kernels(GMMConv(1, 1, dim=2, kernel_size=9, period=(None, math.tau)), polar=True)


def geodesic():
    mesh, figure = datasets.creatures(2)[1], new_figure(6, 3.2)
    patches = GeodesicPolar(0.16 * float(mesh.pos[:, 1].max() - mesh.pos[:, 1].min()))(mesh)
    chest = int((mesh.pos - mesh.pos.mean(0) - torch.tensor([0, 1, 3])).norm(dim=1).argmin())
    inside = patches.edge_index[1] == chest
    rho, theta = patches.edge_attr[inside].T
    panels = ("distance ρ", colormaps["viridis"](rho), 0), ("angle θ", colormaps["hsv"](theta / math.tau), 1)
    for ax, (title, paint, middle) in zip(figure.subplots(1, 2), panels, strict=True):
        colors = np.full((len(mesh.pos), 4), 0.85)
        colors[patches.edge_index[0, inside]], colors[chest] = paint, middle
        draw_mesh(ax, mesh, title, colors)
    return figure


def descriptors():
    figure, meshes = new_figure(10, 2.9), datasets.creatures(3)[::2]
    axes = iter(figure.subplots(1, 4))
    for name, transform, channel in ("heat", HeatKernelSignature(), 5), ("wave", WaveKernelSignature(), 7):
        values = [transform(mesh).x[:, channel] for mesh in meshes]
        low, high = torch.cat(values).aminmax()
        for mesh, value, pose in zip(meshes, values, ("straight", "bent"), strict=True):
            draw_mesh(next(axes), mesh, f"{name}, {pose}", colormaps["plasma"]((value - low) / (high - low)))
    return figure


def problems():
    figure, names = new_figure(10, 4), ("nlse1d", "ks1d", "nlse2d", "ks2d", "darcy2d")
    for column, name in zip(figure.subplots(2, 5).T, names, strict=True):
        pair = getattr(datasets, name)(1, progress=False)
        for ax, (field,), colormap in zip(column, pair, ("Blues_r", "inferno"), strict=True):
            ax.plot(field) if field.dim() == 1 else ax.imshow(field, cmap=colormap)
            ax.set(xticks=[], yticks=[], box_aspect=1)
        column[0].set_title(name)
    figure.axes[0].set_ylabel("input")
    figure.axes[5].set_ylabel("solution")
    return figure


def demo():
    with tempfile.TemporaryDirectory() as folder:
        shrink(tasks.demo(out=folder, progress=False).figure, FOLDER / "demo.png")


DRAWINGS = {
    draw.__name__: draw
    for draw in (
        series,
        patch,
        h_matrix,
        bases,
        modes,
        pooling,
        kernels,
        geodesic,
        descriptors,
        problems,
        demo,
    )
}


def main(names: tyro.conf.Positional[tuple[str, ...]] = tuple(DRAWINGS)) -> None:
    for name in names:
        torch.manual_seed(0)
        if figure := DRAWINGS[name]():
            save(figure, name)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
