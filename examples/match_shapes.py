"""Learn a correspondence on generated creatures, and match a new one that is turned, scaled and remeshed.

It needs the extra ``mesh`` and no download. The shapes are written as files, so ``tgx match`` can take them.
"""

from pathlib import Path

import fast_simplification
import torch
import tyro
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from tgx.datasets import creatures
from tgx.mesh import match_scores, write
from tgx.tasks import predict_matches, train_matcher


def main(out: Path = Path("tgx-demo"), shapes: int = 24, minutes: float = 2) -> None:
    *registered, new = creatures(shapes + 1)
    (out / "shapes").mkdir(parents=True, exist_ok=True)
    for number, shape in enumerate(registered):
        write(out / "shapes" / f"creature_{number}.ply", shape)

    model = out / "matcher.safetensors"
    result = train_matcher(out / "shapes", out=model, minutes=minutes, plot=out / "curve.png", root=None)
    print(f"Held-out shapes: {result.scores.exact:.1%} exact, mean error {result.scores.mean_error:.4f}")

    pos, face = fast_simplification.simplify(new.pos.numpy(), new.face.T.numpy(), target_reduction=0.4)
    truth = torch.from_numpy(KDTree(new.pos).query(pos)[1])
    pos = 100 * Rotation.random(random_state=0).apply(pos)
    write(out / "new.obj", Data(pos=torch.tensor(pos), face=torch.tensor(face).T))
    matches = predict_matches(
        model, out / "new.obj", out=out / "map.txt", plot=out / "colors.png", ply=out / "colors.ply"
    )
    print(f"The new shape: mean error {match_scores(result.model.template, matches, truth).mean_error:.4f}")
    print(f"The model, the curve, the map and its colours are in {out}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
