import pytest
import torch
import torch.nn.functional as F

from tgx.datasets.nodes.generated import block_graph
from tgx.models import BernNet
from tgx.tasks.nodes.feeds import WholeGraph
from tgx.tasks.nodes.training import Run, has_stalled, should_stop


def test_stopping_follows_the_papers_rule():
    assert not should_stop([1, 1, 9], patience=2)  # epoch 2 is not yet after epoch 2
    assert should_stop([9, 1, 2, 1.6], patience=2)
    assert not should_stop([0, 1, 2, 1.5], patience=2)
    assert not should_stop([1, 2, 3, 4], patience=0)


def test_a_score_stalls_after_its_patience():
    assert not has_stalled([3, 1, 2], patience=2)
    assert has_stalled([3, 1, 2, 1], patience=2)
    assert not has_stalled([3, 1, 2, 0], patience=2)
    assert not has_stalled([1, 2, 3, 4], patience=0)


@pytest.mark.parametrize(("select", "consistency"), [("loss", 0), ("score", 0), ("loss", 9)])
def test_a_run_equals_a_plain_loop(select, consistency):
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
    for epoch in range(25):
        optimizer.zero_grad()
        logits = plain(x, edges)
        sharpened = F.normalize(logits.detach().softmax(1) ** 2, p=1)
        distance = (logits.softmax(1) - sharpened).square().sum(1).mean()
        (F.cross_entropy(logits[train], y[train]) + consistency * epoch / 100 * distance).backward()
        optimizer.step()
        history.append(plain(x, edges).detach())

    def rank(logits):
        margins = logits[val, 1] - logits[val, 0]
        ordered_pairs = (margins[y[val] == 1, None] > margins[y[val] == 0]).sum()
        return -ordered_pairs * (select == "score"), F.cross_entropy(logits[val], y[val])

    expected = min(history, key=rank)
    assert expected is not history[-1]

    settings = {
        "lr": 0.01,
        "filter_lr": 0.03,
        "filter_decay": 0.0,
        "weight_decay": 0.01,
        "consistency": consistency,
        "select": select,
        "epochs": 25,
        "patience": 0,
    }
    run = Run(model, WholeGraph(model, data, y), train, val, settings)
    while not run.is_over:
        run.epoch()
    model.load_state_dict(run.best["weights"])
    torch.testing.assert_close(model(x, edges), expected)
