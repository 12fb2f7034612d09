import pytest
import torch
from torch_geometric.utils import to_dense_adj

from tgx.models.preprocessing import Preprocessing


def test_rows_keep_signs_and_survive_zero_sums():
    x = torch.tensor([[1.0, 3], [2, -2], [0, 0], [-0.1, 0]])
    expected = torch.tensor([[0.25, 0.75], [0.5, -0.5], [0, 0], [-1, 0]])
    rows = Preprocessing(2, normalize="rows")
    torch.testing.assert_close(rows.features(x), expected)
    torch.testing.assert_close(rows.features(x.to_sparse()).to_tensor().to_dense(), expected)


def test_standard_keeps_the_training_graphs_statistics():
    standard = Preprocessing(2, normalize="standard")
    standard.fit(torch.tensor([[10.0, 5], [14, 5]]))
    assert standard.features(torch.tensor([[16.0, 5]])).tolist() == [[2, 0]]


def test_sparse_features_that_need_a_gradient_get_it():
    x = torch.eye(2).to_sparse().requires_grad_()
    Preprocessing(2).features(x).sum().backward()
    assert x.grad.to_dense().diagonal().tolist() == [1, 1]


def test_undirected_does_not_double_edges_listed_both_ways():
    edge_index, weight = torch.tensor([[0, 1, 1, 1], [1, 0, 2, 2]]), torch.tensor([2.0, 2, 3, 1])
    steps = Preprocessing(1, undirected=True)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (3, 3))
    for form in (edge_index, weight), (adj_t, None):
        edges, weights = steps.edges(*form, 3)
        assert to_dense_adj(edges, edge_attr=weights)[0].tolist() == [[0, 2, 0], [2, 0, 4], [0, 4, 0]]
    assert to_dense_adj(steps.edges(edge_index, None, 3)[0])[0].tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    with pytest.raises(ValueError, match="-2"):
        steps.edges(edge_index, torch.tensor([-2.0, 2, 3, 1]), 3)
