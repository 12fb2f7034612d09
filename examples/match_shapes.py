"""Match two shapes

Which point of this scan is the left knee? In this tutorial you train a model on meshes whose points are
known, and use it to match a new mesh to a template. You need the extra `mesh`: `pip install '.[mesh]'`.
"""

# ## Training shapes
#
# Training takes a folder of *registered* meshes, in which vertex i is the same point of the body in every
# file. The first file in name order is the template. We generate creatures in random poses, and keep one
# aside. Your own meshes can be OFF, OBJ or PLY files. If they have different vertices, or come as arrays, see
# [the other layouts](../meshes.md#folders-of-shapes). If no matches are known, pass `unlabelled=True`.
from pathlib import Path

import fast_simplification
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from tgx.datasets import creatures
from tgx.mesh import match_scores, write
from tgx.tasks import match_pair, predict_matches, train_matcher

SHAPES = 24
MINUTES = 1.5
out = Path("tgx-demo")
(out / "shapes").mkdir(parents=True, exist_ok=True)

*registered, new = creatures(SHAPES + 1)
for number, shape in enumerate(registered):
    write(out / "shapes" / f"creature_{number}.ply", shape)

# ## Train
#
# The last fifth of the shapes is held out and scored. Training caches remeshed copies of the shapes in
# `data/matching`, unless you pass `root=None` as we do. In a shell, this step is:
#
# ```sh
# tgx match train tgx-demo/shapes --minutes 1.5 --out matcher.safetensors
# ```
model = out / "matcher.safetensors"
result = train_matcher(out / "shapes", minutes=MINUTES, out=model, root=None)
print(f"Held-out shapes: {result.scores.exact:.1%} exact, mean error {result.scores.mean_error:.4f}")

# An error is the distance along the template from the predicted vertex to the true one, divided by the square
# root of the template's area. These creatures are small and easy. Real meshes of many thousand vertices need
# the default of ten minutes, and the [benchmarks](../benchmarks.md#shape-correspondence) show what to expect.
#
# ## A mesh that looks like a scan
#
# A real scan has its own triangles, units and orientation. So we decimate the creature that we kept aside,
# turn it, and make it a hundred times as large.
pos, face = fast_simplification.simplify(new.pos.numpy(), new.face.T.numpy(), target_reduction=0.4)
truth = torch.from_numpy(KDTree(new.pos).query(pos)[1])
pos = 100 * Rotation.random(random_state=0).apply(pos)
write(out / "scan.obj", Data(pos=torch.tensor(pos), face=torch.tensor(face).T))

# ## Match it
#
# `matches[i]` is the template's vertex for vertex i of the scan, and `map.txt` holds the same numbers, one on
# each line. In a shell:
#
# ```sh
# tgx match predict matcher.safetensors tgx-demo/scan.obj --out map.txt --plot colors.png --ply colors.ply
# ```
matches = predict_matches(
    model, out / "scan.obj", out=out / "map.txt", plot=out / "match_colors.png", ply=out / "colors.ply"
)
scores = match_scores(result.model.template, matches, truth)
print(f"The scan has {len(matches)} vertices, with a mean error of {scores.mean_error:.4f}")

# ![The template, and the scan in the colours of its matches](match_colors.png)
#
# Each vertex of the scan takes the colour of its match. A good map gives each limb the colour that it has on
# the template, with no speckles. Open `colors.ply` in a mesh viewer to see the other side.
#
# The map carries anything else in the same way. If `values` has a row for each vertex of the template, such
# as a body part or a texture coordinate, then `values[matches]` has those rows for the scan.
#
# ## Two meshes, and no model
#
# `match_pair` needs no training, and takes about a second. It is less exact than a model, and both meshes
# must be whole. In a shell:
#
# ```sh
# tgx match pair tgx-demo/scan.obj tgx-demo/shapes/creature_0.ply --out map.txt
# ```
matches = match_pair(out / "scan.obj", registered[0])
print(f"With no model, the mean error is {match_scores(registered[0], matches, truth).mean_error:.4f}")

# ## Where to go next
#
# - [Matching shapes](../matching.md) says which meshes work, and how to get more exact matches.
# - [A Gaussian patch](../explained/patch.md) explains the convolution inside the network.
