import torch
import torch.nn.functional as F

from tgx.datasets.nodes.generated import block_graph
from tgx.models import BernNet
from tgx.tasks.nodes.feeds import WholeGraph
from tgx.tasks.nodes.training import Run, should_stop


def test_stopping_follows_the_papers_rule():
    assert not should_stop([1, 1, 9], patience=2)  # epoch 2 is not yet after epoch 2
    assert should_stop([9, 1, 2, 1.6], patience=2)
    assert not should_stop([0, 1, 2, 1.5], patience=2)
    assert not should_stop([1, 2, 3, 4], patience=0)


def test_a_run_equals_a_plain_loop():
    data = block_graph(60, 0.6)
    x, edges, y = data.x.double(), data.edge_index, data.y
    train, val = torch.arange(20), torch.arange(20, 40)
    model, plain = (BernNet(16, 2, dropout=0, filter_dropout=0).double() for _ in range(2))
    plain.load_state_dict(model.state_dict())
    groups = [
        {"params": [*plain.lin1.parameters(), *plain.lin2.parameters()], "lr": 0.01, "weight_decay": 0.01},
        {"params": [plain.filter.theta], "lr": 0.03},
    ]
    optimizer, history = torch.optim.Adam(groups), []
    for _ in range(25):
        optimizer.zero_grad()
        F.cross_entropy(plain(x, edges)[train], y[train]).backward()
        optimizer.step()
        history.append(plain(x, edges).detach())
    expected = min(history, key=lambda logits: F.cross_entropy(logits[val], y[val]))
    assert expected is not history[-1]

    settings = {
        "lr": 0.01,
        "filter_lr": 0.03,
        "filter_decay": 0.0,
        "weight_decay": 0.01,
        "epochs": 25,
        "patience": 0,
    }
    run = Run(model, WholeGraph(model, data, y), train, val, settings)
    while not run.is_over:
        run.epoch()
    model.load_state_dict(run.best["weights"])
    torch.testing.assert_close(model(x, edges), expected)
