"""Train each correspondence design for the same time, and score it on moved and remeshed test shapes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

import fast_simplification
import gpytoolbox
import numpy as np
import torch
import tyro
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data

from tgx.datasets import read_shapes
from tgx.mesh import match_scores
from tgx.mesh.surface import area
from tgx.models import ShapeMatcher, load
from tgx.tasks import train_matcher

Name = Literal["bodies", "samba", "horse"]
Design = Literal["diffusion", "paper", "extrinsic"]
Changed = tuple[Data, Tensor]  # a mesh, and the true template vertex of each of its vertices
ISOTROPIC_VERTICES = 5000


def split(folder: Path, name: Name, validate: bool) -> tuple[list[Data], list[Data]]:
    if name == "horse":
        train, test = (read_shapes(folder / f"horse_{part}.npz") for part in ("gallop", "poses"))
    else:
        shapes, held = read_shapes(folder / f"{name}.npz"), {"bodies": 20, "samba": 18}[name]
        train, test = shapes[:-held], shapes[-held:]
    return (train[: -len(train) // 4], train[-len(train) // 4 :]) if validate else (train, test)


def given(shape: Data, rng: np.random.Generator) -> Changed:
    return shape, shape.point_index


def moved(shape: Data, rng: np.random.Generator) -> Changed:
    pos = Rotation.random(random_state=rng).apply(shape.pos.numpy()) + rng.normal(size=3) * 10
    return Data(pos=torch.tensor(pos * 10 ** rng.uniform(-2, 2)).float(), face=shape.face), shape.point_index


def decimated(shape: Data, rng: np.random.Generator) -> Changed:
    return _shuffled(shape, *fast_simplification.simplify(shape.pos.numpy(), shape.face.numpy().T, 0.4), rng)


def isotropic(shape: Data, rng: np.random.Generator) -> Changed:
    """Botsch and Kobbelt's remesher, which training never uses."""
    edge = (area(shape.pos, shape.face) / ISOTROPIC_VERTICES / 0.75**0.5) ** 0.5
    face = shape.face.numpy().T.astype(np.int32)
    return _shuffled(shape, *gpytoolbox.remesh_botsch(shape.pos.numpy(), face, 5, edge, True), rng)


def _shuffled(shape: Data, pos: np.ndarray, face: np.ndarray, rng: np.random.Generator) -> Changed:
    order = rng.permutation(len(pos))
    mesh = Data(pos=torch.tensor(pos[order]), face=torch.tensor(order.argsort()[face.T]))
    return mesh, torch.from_numpy(KDTree(shape.pos.numpy()).query(pos[order])[1])


def trained(file: Path, shapes: list[Data], **options: Any) -> ShapeMatcher:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        print(train_matcher(shapes, holdout=0, out=file, root=None, **options), flush=True)
    return load(file)


def score(model: ShapeMatcher, test: list[Data], change: Callable[..., Changed], refine: bool = True) -> str:
    rng = np.random.default_rng(0)
    meshes, truth = zip(*(change(shape, rng) for shape in test), strict=True)
    predicted = torch.cat([model.match(mesh, refine=refine, force=True) for mesh in meshes])
    scores = match_scores(model.template, predicted, torch.cat(truth))
    return f"{scores.exact:.1%}, {scores.mean_error:.4f}"


def main(
    folder: tyro.conf.Positional[Path],
    names: tuple[Name, ...] = get_args(Name),
    designs: tuple[Design, ...] = get_args(Design),
    minutes: float = 10,
    validate: bool = False,
    out: Path = Path("data/matchers"),
) -> None:
    """Print a row of exact matches and mean errors for each set and design.

    Args:
        folder: Holds bodies.npz, samba.npz, horse_gallop.npz and horse_poses.npz.
        names: The sets.
        designs: The networks.
        minutes: For each model, preparation included.
        validate: Score the last quarter of the training shapes, for choosing settings.
        out: The models are kept here, and one that is there is not trained again.
    """
    changes = given, moved, decimated, isotropic
    print(f"{torch.get_num_threads()} threads; set, design,", ", ".join(each.__name__ for each in changes))
    for name in names:
        train, test = split(folder, name, validate)
        for design in designs:
            file = out / f"{name}-{design}-{minutes:g}{'-validate' * validate}.safetensors"
            model = trained(file, train, minutes=minutes, design=design)
            print(f"| {name} | {design} |", *(f"{score(model, test, c)} |" for c in changes), flush=True)
            if design == "diffusion":
                print(f"| {name} | not refined |", *(f"{score(model, test, c, False)} |" for c in changes))


if __name__ == "__main__":
    tyro.cli(main)
