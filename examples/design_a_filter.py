"""Design a filter and see what it does

Sensors on a ring measure a smooth quantity with a lot of noise. In this tutorial you design a filter that
removes the noise, look at what other filters keep, and then let a layer learn a better one from examples.
"""

# ## A signal on a graph
#
# A signal is a tensor of floats with a row for each node and a column for each channel, so turn plain values
# into one with `torch.as_tensor(values).float().reshape(-1, 1)`. Fill any gaps first, because a NaN spreads.
# The graph must list each edge both ways. PyG's `to_undirected` does that for your own edges, and its
# `grid(height, width)[0]` gives the edges of an image.
from pathlib import Path

import torch
from matplotlib.figure import Figure

from tgx import filters, plot
from tgx.graph import Laplacian
from tgx.nn import PolyFilter

STEPS = 300
out = Path("tgx-demo")
out.mkdir(exist_ok=True)

torch.manual_seed(0)
pos = 2 * torch.rand(3000, 2) - 1
pos = pos[(pos.norm(dim=1) > 0.35) & (pos.norm(dim=1) < 1)]
edge_index = (torch.cdist(pos, pos) < 0.09).nonzero().T
graph = Laplacian(edge_index, num_nodes=len(pos))

clean = (4 * pos[:, :1]).sin() * (3 * pos[:, 1:]).cos()
noisy = clean + 0.5 * torch.randn_like(clean)

# ## Say what to keep
#
# A graph's frequencies are the eigenvalues λ of its normalised Laplacian, which lie between 0 and 2. Smooth
# signals lie near 0, and noise is spread over all of them. A filter's *response* h(λ) says how much of each
# frequency passes. It can be any smooth function of a tensor; `filters.heat(8)` is exp(-8λ).
#
# A layer applies a polynomial, and a degree of K costs K sparse products. `degree_for` finds the lowest
# degree that comes close enough to your response, and `fit` finds the coefficients.
h = filters.heat(8)
degree = filters.degree_for(h, error=1e-3)
print("Degree", degree, "is enough")


def layer_for(h, degree):
    basis = filters.Chebyshev(degree)
    return PolyFilter(basis, init=basis.fit(h)).requires_grad_(False)


smooth, crude = layer_for(h, degree), layer_for(h, 3)
curves = {f"degree {degree}": smooth.response, "degree 3": crude.response}
plot.responses(curves, wanted=h, graph=graph).savefig(out / "filter_response.png")

# ![Two polynomial fits to the response, over a histogram of the eigenvalues](filter_response.png)
#
# The histogram shows where this graph's eigenvalues lie. The fit of degree 3 would weaken the smoothest
# patterns by a third, and let some noise through where most of the eigenvalues are.
#
# ## Apply it


def error(signal):
    return float((signal - clean).square().mean().sqrt())


denoised = smooth(noisy, graph)
print(f"Error {error(noisy):.3f} before the filter, and {error(denoised):.3f} after it")
plot.signals(noisy, denoised, pos=pos).savefig(out / "filter_signal.png")

# ![The noisy signal, and the smooth one that the filter recovers](filter_signal.png)
#
# Our signal is centred on 0. If yours is not, such as temperatures in kelvin, subtract its mean before the
# filter and add it back afterwards. Otherwise the offset turns into noise wherever neighbours differ in their
# numbers of edges.
#
# ## See what other responses keep
#
# Filtering pure noise shows which patterns a response lets through. The higher the band, the finer they are.
noise = torch.randn(len(pos), 1)
figure = Figure(figsize=(9, 3.5), layout="constrained")
for ax, center in zip(figure.subplots(1, 3), (0, 0.15, 1.2), strict=True):
    band = filters.band_pass(center, sharpness=500)
    kept = layer_for(band, filters.degree_for(band, error=1e-3))(noise, graph)
    limit = float(kept.abs().quantile(0.98))
    ax.scatter(*pos.T, c=kept, s=14, cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.set(title=f"A band around λ = {center}", aspect="equal")
    ax.axis("off")
figure.savefig(out / "filter_bands.png")

# ![Noise filtered in three bands gives broad, medium and fine patterns](filter_bands.png)
#
# ## Learn a filter instead
#
# If you have pairs of inputs and targets, a layer can find the response itself. Here it sees new noise in
# each step. The layer starts by passing everything. In the `Bernstein` basis, coefficients that stay at 0 or
# more give a response that does too.
learned = PolyFilter(filters.Bernstein(10), constraint="relu")
optimizer = torch.optim.Adam(learned.parameters(), lr=0.02)
for _ in range(STEPS):
    optimizer.zero_grad()
    examples = clean + 0.5 * torch.randn(len(pos), 8)
    (learned(examples, graph) - clean).square().mean().backward()
    optimizer.step()

print(f"Error {error(learned(noisy, graph).detach()):.3f} after the learned filter")
curves = {"designed": smooth.response, "learned": learned.response}
plot.responses(curves, graph=graph).savefig(out / "filter_learned.png")

# ![The learned response beside the designed one](filter_learned.png)
#
# Nobody told the layer that the signal is smooth, yet it became a low-pass filter. It also found that a
# gentler slope than ours keeps more of the signal.
#
# ## Where to go next
#
# - [A filter is a Chebyshev series](../explained/series.md) explains why this needs no eigenvectors.
# - [Bases and filter design](../filters.md) has the other responses and bases.
