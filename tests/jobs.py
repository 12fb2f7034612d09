"""A small job of each kind of training."""

from functools import cache

import torch
from torch_geometric.data import Data

from tests.surfaces import blob
from tgx import tasks
from tgx.datasets.nodes.generated import block_graph


def classify(**options):
    options = {"runs": 2, "epochs": 6, "K": 3, "device": "cpu"} | options
    return tasks.classify(block_graph(60, 0.8), **options)


def operator(**options):
    x = torch.randn(30, 16, generator=torch.Generator().manual_seed(0))
    options = {
        "steps": 20,
        "rank": 2,
        "depth": 1,
        "batch_size": 7,
        "augment": True,
        "device": "cpu",
    } | options
    return tasks.train_operator(data=(x, (x + x.roll(1, -1)).tanh()), **options)


def rollouts(**options):
    x = torch.randn(12, 1, 9, generator=torch.Generator().manual_seed(0))
    states = torch.cat([x, x.tanh(), x.tanh().tanh(), x.tanh().tanh().tanh()], 1)
    options = {"steps": 20, "width": 4, "depth": 1, "batch_size": 7, "device": "cpu"} | options
    return tasks.train_operator(data=states, trajectories=True, **options)


def match(**options):
    options = {"steps": 8, "width": 8, "depth": 1, "holdout": 0, "root": None, "device": "cpu"} | options
    return tasks.train_matcher(_shapes(), **options)


@cache
def _shapes():
    template = blob(100)
    return [Data(pos=template.pos * torch.tensor([1, 1, size]), face=template.face) for size in (1, 1.1, 1.2)]


def assert_same_weights(result, expected, tolerance=0.0):
    torch.testing.assert_close(result.model.state_dict(), expected.model.state_dict(), rtol=0, atol=tolerance)
