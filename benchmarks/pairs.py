"""Match pairs of test shapes that each have their own triangles: with a model, without one, and by pyFM."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Literal, get_args

import numpy as np
import torch
import tyro
from pyFM.functional import FunctionalMapping
from pyFM.mesh import TriMesh
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.matching import Name, isotropic, split, trained
from tgx.mesh import geodesic_distance
from tgx.mesh.surface import area, edge_graph, vertex_areas, vertex_components
from tgx.tasks import evaluate_matcher, match_pair

Method = Literal["supervised", "unlabelled", "no-model"]
POINTS = 400  # scored in a pair
FLIPPED = 0.1  # a pair's mean error


def remeshed(shape: Data, rng: np.random.Generator) -> Data:
    """A point becomes the nearest new vertex, unless that lies on another limb that passes through it."""
    mesh = isotropic(shape, rng)[0]
    nearest, areas = (
        KDTree(mesh.pos.numpy()).query(shape.pos.numpy(), 32)[1],
        vertex_areas(shape.pos, shape.face),
    )
    anchors = rng.choice(len(areas), 24, p=(areas / areas.sum()).numpy())
    before, after = (
        dijkstra(edge_graph(each.pos, each.face), indices=starts).T / area(each.pos, each.face) ** 0.5
        for each, starts in ((shape, anchors), (mesh, nearest[anchors, 0]))
    )
    with np.errstate(invalid="ignore"):  # the remesher may part a finger from its hand
        gaps = np.quantile(np.nan_to_num(np.abs(before[:, None] - after[nearest]), posinf=9), 0.9, axis=2)
    first = (gaps < gaps.min(1, keepdims=True) + 0.1).argmax(1)
    return mesh.update(
        {"point_index": torch.from_numpy(nearest[np.arange(len(first)), first]), "areas": areas}
    )


def cut_away(shape: Data, share: float, rng: np.random.Generator) -> Data:
    """The largest piece that a random plane leaves. A point that is gone has the vertex -1."""
    height = shape.pos @ torch.from_numpy(rng.normal(size=3))
    face = shape.face[:, (height >= height.quantile(share))[shape.face].all(0)]
    piece = torch.from_numpy(vertex_components(face, len(height)))[face[0]]
    used, face = face[:, piece == piece.mode().values].unique(return_inverse=True)
    new = torch.full((len(height),), -1).index_put_((used,), torch.arange(len(used)))
    return Data(pos=shape.pos[used], face=face, point_index=new[shape.point_index])


def pyfm(source: Data, target: Data) -> Tensor:
    """Wave signatures, 30 modes with the orientation term, and ZoomOut to 100."""
    meshes = (
        TriMesh(m.pos.numpy(), m.face.numpy().T, area_normalize=True, center=True) for m in (target, source)
    )
    mapping = FunctionalMapping(*(mesh.process(128, robust=True) for mesh in meshes))
    mapping.preprocess(n_descr=100, subsample_step=5, k_process=128)
    mapping.fit(K=(30, 30), w_descr=1, w_lap=1e-2, w_dcomm=1e-1, w_orient=1)
    return torch.from_numpy(mapping.get_p2p(mapping.zoomout_refine(nit=14, step=5)))


def report(
    label: str, match: Callable[[Data, Data], Tensor], test: list[Data], pairs: int, cut: float = 0
) -> None:
    rng, seconds, errors = np.random.default_rng(0), [], []
    for _ in range(pairs):
        source, target = (test[index] for index in rng.choice(len(test), 2, replace=False))
        source = cut_away(source, cut, rng) if cut else source
        start, matches = perf_counter(), match(source, target)
        seconds.append(perf_counter() - start)
        points = rng.permutation((source.point_index >= 0).nonzero()[:, 0].numpy())[:POINTS]
        found = geodesic_distance(target, target.point_index[points], matches[source.point_index[points]])
        found = (found / area(target.pos, target.face) ** 0.5).nan_to_num(posinf=1).numpy()
        errors.append([found.mean(), np.average(found, weights=target.areas[points])])
    (mean, by_area), each = np.mean(errors, 0), np.array(errors)[:, 0]
    print(
        f"| {label} | {pairs} | {mean:.4f} | {by_area:.4f} | {np.median(each):.4f} | "
        f"{(each > FLIPPED).mean():.0%} | {np.median(seconds):.1f} |",
        flush=True,
    )


def main(
    folder: tyro.conf.Positional[Path],
    names: tuple[Name, ...] = get_args(Name),
    methods: tuple[Method, ...] = get_args(Method),
    pairs: int = 40,
    minutes: float = 10,
    validate: bool = False,
    out: Path = Path("data/matchers"),
) -> None:
    """Print a row for each set and method.

    Args:
        folder: Holds bodies.npz, samba.npz, horse_gallop.npz and horse_poses.npz.
        names: The sets.
        methods: Supervised models are also scored on cut sources, and no-model beside pyFM.
        pairs: Drawn at random, and the same for all methods on whole shapes.
        minutes: For each model, preparation included.
        validate: Score the last quarter of the training shapes, for choosing settings.
        out: The models are kept here, and one that is there is not trained again.
    """
    print(f"{torch.get_num_threads()} threads; method, pairs, mean, by area, median, flipped, seconds")
    for name in names:
        rng, (train, test) = np.random.default_rng(0), split(folder, name, validate)
        test = [remeshed(shape, rng) for shape in test]
        if "no-model" in methods:
            report(f"{name}, no model", match_pair, test, pairs)
            report(f"{name}, pyFM", pyfm, test, pairs)
        for method in [each for each in methods if each != "no-model"]:
            unlabelled = method == "unlabelled"
            shapes = [isotropic(shape, rng)[0] for shape in train] if unlabelled else train
            design = "unlabelled" if unlabelled else "diffusion"
            file = out / f"{name}-{design}-{minutes:g}{'-validate' * validate}.safetensors"
            model = trained(file, shapes, minutes=minutes, unlabelled=unlabelled)
            for cut in (0,) if unlabelled else (0, 0.25, 0.45):
                report(f"{name}, {method}, {cut:.0%} cut", partial(match_pair, model=model), test, pairs, cut)
            print(f"pairwise_error {evaluate_matcher(model, test).pairwise_error:.4f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
