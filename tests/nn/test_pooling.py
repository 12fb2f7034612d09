import pytest
import torch

from tests.oracles import P2, assert_same_with_gradients, leaf, random_graph
from tgx.graph import coarsen
from tgx.nn import cluster_pool

REDUCTIONS = {"max": torch.amax, "mean": torch.mean, "sum": torch.sum}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
each_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


@each_reduction
@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
@pytest.mark.parametrize("ties", [False, True])
def test_equals_a_loop_over_clusters(reduce, leading, ties):
    coarse = coarsen(*random_graph(20, 40), 20)
    x = torch.randn(*leading, 20, 5)
    x = x.round() if ties else x  # some maxima are then shared, and some are 0
    ours, theirs = leaf(x, device=DEVICE), leaf(x, torch.float64)
    rows = [REDUCTIONS[reduce](theirs[..., coarse.cluster == i, :], -2) for i in range(coarse.num_nodes)]
    pooled = cluster_pool(ours, coarse.to(DEVICE), reduce)
    assert_same_with_gradients(pooled, [ours], torch.stack(rows, -2), [theirs])


@each_reduction
def test_second_derivatives(reduce):
    coarse, x = coarsen(*random_graph(6, 8), 6), leaf(torch.randn(6, 2), torch.float64)
    assert torch.autograd.gradgradcheck(lambda x: cluster_pool(x, coarse, reduce), [x])


@each_reduction
def test_no_nodes_and_sparse_features(reduce):
    assert cluster_pool(torch.ones(2, 0, 3), coarsen(P2[:, :0]), reduce).shape == (2, 0, 3)
    x, coarse = torch.tensor([[-1.0, 0.0], [0.0, 2.0]]), coarsen(P2)
    assert torch.equal(cluster_pool(x.to_sparse(), coarse, reduce), cluster_pool(x, coarse, reduce))


@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_stay_and_do_not_overflow(reduce, dtype):
    x = torch.full((2, 1), torch.finfo(dtype).min, dtype=dtype)
    torch.testing.assert_close(cluster_pool(x, coarsen(P2), reduce), x[:1])


@each_reduction
def test_compiles_as_one_graph(reduce):
    coarse, x = coarsen(*random_graph(6, 8), 6), torch.randn(6, 2)
    compiled = torch.compile(cluster_pool, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, coarse, reduce), cluster_pool(x, coarse, reduce))


def test_bad_input_is_named():
    coarse = coarsen(P2)
    with pytest.raises(ValueError, match="got 'min'"):
        cluster_pool(torch.ones(2, 1), coarse, "min")
    with pytest.raises(ValueError, match="x has 3 nodes, but the coarsening was made for 2"):
        cluster_pool(torch.ones(3, 1), coarse)
    with pytest.raises(ValueError, match=r"\[..., nodes, channels\] floats, got \[2\]"):
        cluster_pool(torch.ones(2), coarse)
    with pytest.raises(TypeError, match="got Tensor"):
        cluster_pool(torch.ones(2, 1), coarse.cluster)
