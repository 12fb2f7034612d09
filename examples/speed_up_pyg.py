"""Speed up a PyG model

You have a model with PyG's `ChebConv` or `GMMConv` in it. In this tutorial you switch it to tgx's layers with
one call, check that its numbers stay the same, and measure what you gained.
"""

# ## A model and a graph
#
# The model is plain PyG. The graph joins each of 5000 points to its nearest neighbours, and each edge carries
# the offset between its ends. Put your own model and data here.
import copy
import timeit
from pathlib import Path

import torch
import torch_geometric.nn as pyg
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from torch_geometric.data import Data
from torch_geometric.transforms import Cartesian
from torch_geometric.utils import to_undirected

import tgx

NODES = 5000


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.patch = pyg.GMMConv(32, 32, dim=2, kernel_size=9)
        self.spectral = pyg.ChebConv(32, 32, K=6)
        self.head = torch.nn.Linear(32, 4)

    def forward(self, x, edge_index, edge_attr):
        x = self.patch(x, edge_index, edge_attr).relu()
        return self.head(self.spectral(x, edge_index).relu())


torch.manual_seed(0)
pos = torch.rand(NODES, 2)
nearest = torch.from_numpy(KDTree(pos).query(pos, k=11)[1][:, 1:])
edges = torch.stack([nearest.flatten(), torch.arange(NODES).repeat_interleave(10)])
data = Cartesian()(Data(x=torch.randn(NODES, 32), pos=pos, edge_index=to_undirected(edges)))
inputs = data.x, data.edge_index, data.edge_attr
original = Net()

# ## Switch the layers
#
# `tgx.accelerate` finds PyG's two layers anywhere in a model and turns them into tgx's. It works in place, so
# we give it a copy and keep the original to compare with. In a model that you write yourself, you can import
# the layers from `tgx.nn` instead. Other layers, such as `GCNConv`, stay as they are and get no faster.
fast = tgx.accelerate(copy.deepcopy(original))
for name, layer in fast.named_children():
    print(name, "comes from", type(layer).__module__)

# ## Check that nothing else changed
#
# The outputs and the gradients agree up to rounding. The `state_dict` has the same keys too, so checkpoints
# move between the two models in either direction.
torch.testing.assert_close(fast(*inputs), original(*inputs), atol=1e-4, rtol=1e-4)


def step(model):
    model.zero_grad()
    model(*inputs).square().mean().backward()


step(original)
step(fast)
for old, new in zip(original.parameters(), fast.parameters(), strict=True):
    torch.testing.assert_close(new.grad, old.grad, atol=1e-4, rtol=1e-3)
print(original.load_state_dict(fast.state_dict()))

# ## Measure it
#
# We time a forward and a backward pass, and count the tensors that autograd saves between the two. PyG saves
# a message for every edge, kernel and channel. tgx saves little more than each layer's input. It also keeps a
# sorted copy of the edges, which this count leaves out.


def milliseconds(model):
    return 1000 * min(timeit.repeat(lambda: step(model), number=1, repeat=10))


def megabytes(model):
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(*inputs)
    return sum(kept.values()) / 1e6


figure = Figure(figsize=(8, 2), layout="constrained")
measures = {"Time of a step, ms": milliseconds, "Kept for the backward pass, MB": megabytes}
for ax, (title, measure) in zip(figure.subplots(1, 2), measures.items(), strict=True):
    bars = ax.barh(["tgx", "PyG"], [measure(fast), measure(original)], color=["C0", "silver"])
    ax.bar_label(bars, fmt="%.1f", padding=3)
    ax.margins(x=0.15)
    ax.set_title(title)

out = Path("tgx-demo")
out.mkdir(exist_ok=True)
figure.savefig(out / "speed.png")

# ![Bars of the time and memory of a step, with PyG's layers and with tgx's](speed.png)
#
# The gain depends on the layers and the sizes, which the [benchmarks](../benchmarks.md) vary. If you see
# none, run `tgx info`. It should say `CPU engine: compiled`, and [Installing](../install.md) tells you what
# to do if it does not.
#
# ## Where to go next
#
# - If your graph never changes, [prepare it once](../spectral.md#prepare-a-graph-once) to save more time.
# - [Moving from PyG](../from-pyg.md) lists the few inputs on which tgx corrects PyG.
# - [In a PyG pipeline](../pipelines.md) shows how to compile the model or export it to ONNX.
