"""Train BernNet in a plain PyTorch loop, then save it and load it again.

The graph is Zachary's karate club, which comes with PyG. For Cora, use ``Planetoid("data", "Cora")``.
"""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.datasets import KarateClub

from tgx.graph import Laplacian
from tgx.models import BernNet, load, save

torch.manual_seed(0)
dataset = KarateClub()
data = dataset[0]
train = torch.arange(data.num_nodes) % 2 == 0  # the club's own four labels are too few to learn a filter
laplacian = Laplacian(data.edge_index, num_nodes=data.num_nodes)  # prepared once, for all epochs

model = BernNet(dataset.num_features, dataset.num_classes)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(200):
    optimizer.zero_grad()
    F.cross_entropy(model(data.x, laplacian)[train], data.y[train]).backward()
    optimizer.step()

with tempfile.TemporaryDirectory() as folder:
    save(model, Path(folder, "bernnet.safetensors"))
    model = load(Path(folder, "bernnet.safetensors"))

with torch.no_grad():
    correct = model(data.x, data.edge_index).argmax(1) == data.y
    print(f"Accuracy on the nodes not trained on: {correct[~train].float().mean():.0%}")
    print("Response at λ = 0, 1 and 2:", model.response(torch.tensor([0.0, 1.0, 2.0])))
