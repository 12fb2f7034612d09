"""Learn a PDE's solution map

You have a solver that turns one field into another, and you need many more answers from it. In this tutorial
you collect pairs from a small solver, train a multiscale network on them, and predict a new case.
"""

# ## Pairs from a solver
#
# Our equation is -Δu + V u = 1 on a square, with u = 0 on the walls. Think of a plate that is heated evenly
# and cooled where V is large. The map from V to u is not linear, and each point affects all the others.
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import spsolve

from tgx import plot
from tgx.tasks import predict_operator, train_operator

SIDE = 32
SAMPLES = 2000
MINUTES = 1.5
out = Path("tgx-demo")
out.mkdir(exist_ok=True)

rng = np.random.default_rng(0)
line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (SIDE, SIDE)) * (SIDE + 1) ** 2
minus_laplacian = sparse.kronsum(line, line)


def random_potential():
    return 100 * np.exp(10 * gaussian_filter(rng.normal(size=(SIDE, SIDE)), 3, mode="wrap"))


def solve(V):
    return spsolve((minus_laplacian + sparse.diags(V.ravel())).tocsc(), np.ones(V.size)).reshape(V.shape)


x = np.stack([random_potential() for _ in range(SAMPLES)])
y = np.stack([solve(V) for V in x])

figure = Figure(figsize=(9, 3.7), layout="constrained")
axes = figure.subplots(2, 5, subplot_kw={"xticks": [], "yticks": []})
for (top, bottom), V, u in zip(axes.T, x[:5], y[:5], strict=True):
    top.imshow(np.log(V), cmap="Blues")
    bottom.imshow(u, cmap="inferno")
axes[0, 0].set_ylabel("input, log V")
axes[1, 0].set_ylabel("target, u")
figure.savefig(out / "pde_pairs.png")

# ![Five potentials, and the solution for each](pde_pairs.png)
#
# ## Put them in a file
#
# tgx reads an `.npz` file with the inputs under `x` and the targets under `y`. Each is `[samples, height,
# width]`, or `[samples, channels, height, width]` for several fields. tgx standardises the values itself, but
# V spans several orders of magnitude, so we give it the logarithm.
np.savez(out / "pairs.npz", x=np.log(x), y=y)

# ## Train
#
# tgx holds out a tenth of the pairs to choose the best weights, and another tenth to score them. It also
# works out from the data whether the grid is periodic or has walls. In a shell, this step is:
#
# ```sh
# tgx operator train --data tgx-demo/pairs.npz --minutes 1.5 --out plate.safetensors
# ```
model = out / "plate.safetensors"
result = train_operator(data=out / "pairs.npz", minutes=MINUTES, out=model)
print(f"Boundary: {result.boundary}; {result.parameters:,} parameters")
print(f"Test error {result.relative_error:.2%}, where predicting the mean gives {result.baseline_error:.2%}")

# The error is the mean of ‖prediction - truth‖ / ‖truth‖, which the command prints as a fraction. Always read
# it beside that of predicting the mean, which shows how hard the problem is. A boundary of `zero` means that
# tgx found walls, whatever values the field has on them.
#
# ## Predict a new case
#
# The model takes an input in the form that it was trained on, and gives the field in your units. For the
# fields in an `.npy` file, the command is:
#
# ```sh
# tgx operator predict plate.safetensors input.npy --out output.npy
# ```
V = random_potential()
prediction = predict_operator(model, np.log(V))
plot.fields(prediction, solve(V)).savefig(out / "pde_prediction.png")

# ![The solver's answer, the prediction and their difference](pde_prediction.png)
#
# The difference has a much finer colour scale than the two fields. More minutes and more pairs both shrink
# it. The model only knows inputs like its training ones, so `predict_operator` refuses one that is far off.
#
# ## Where to go next
#
# - [Learning maps between fields](../operators.md) covers other files and grids, time and the settings.
# - [An H-matrix is a graph](../explained/h-matrix.md) explains how the network reaches across the grid.
