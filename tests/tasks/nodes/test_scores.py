import numpy as np
import pytest
import torch

from tgx.tasks.nodes.scores import ci95, roc_auc


def test_roc_auc_counts_pairs_and_halves_ties():
    logits, y = torch.randint(4, (50, 2)).float(), torch.randint(2, (50,))
    margin = logits[:, 1] - logits[:, 0]
    wins = (margin[y == 1, None] - margin[y == 0]).sign().mean().item()
    assert roc_auc(logits, y) == pytest.approx((1 + wins) / 2)
    assert roc_auc(logits, torch.ones_like(y)) is None
    assert roc_auc(torch.randn(50, 3), y) is None


def test_the_interval_nears_the_normal_one():
    scores = np.random.default_rng(1).normal(0.8, 0.02, 100)
    assert ci95(scores) == pytest.approx(1.96 * scores.std() / 10, rel=0.05)
    assert ci95([0.7]) == 0
