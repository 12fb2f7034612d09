"""The patches of every path against the dense formula in float64."""

import math
from types import SimpleNamespace

import pytest
import torch

from tgx._ops.csr import Csr, group_edges
from tgx._ops.dispatch import choose_path
from tgx._ops.patches import compiled
from tgx._ops.patches.edge_weights import Kernels
from tgx._ops.patches.gathering import Neighbours
from tgx._ops.patches.routes import make_patches

DEGREES = (0, 3, 1, 0, 16, 17, 35, 2, 0)
COLUMNS = 11

pytestmark = pytest.mark.usefixtures("small_graphs_have_pieces")


def make_case(
    device, degrees=DEGREES, count=6, width=5, period=(0, 0), dtype=torch.float32, index=torch.int32
):
    """Gaussians over as many coordinates as there are periods; with none, explicit weights."""
    edges, dims = sum(degrees), len(period)
    structure = torch.tensor([0, *degrees]).cumsum(0), torch.randint(COLUMNS, (edges,)), torch.randperm(edges)

    def draw(*shape):
        return (2 * torch.rand(shape, dtype=dtype) - 1).to(device)

    kernels = Kernels(draw(edges, count))
    if dims:
        kernels = Kernels(draw(edges, dims), draw(count, dims), dims / (draw(count, dims) + 2), period)
    graph = Neighbours(*(part.to(device, index) for part in structure))
    return SimpleNamespace(
        graph=graph, kernels=kernels, x=draw(COLUMNS, width), grad=draw(len(degrees), count, width)
    )


def formula(case):
    rowptr, col, order = (part.long() for part in case.graph)
    given = zip(("x", "u", "mu", "sigma"), (case.x, *case.kernels[:3]), strict=True)
    leaves = {name: value.double().clone().requires_grad_() for name, value in given if value is not None}
    weights = leaves["u"][order]
    if "mu" in leaves:
        difference, period = weights[:, None] - leaves["mu"], weights.new_tensor(case.kernels.period)
        wrapped = (difference + period / 2) % period.where(period != 0, 1) - period / 2
        weights = (
            -0.5
            * (wrapped.where(period != 0, difference) * (leaves["sigma"] ** 2 + 1e-15).rsqrt())
            .square()
            .sum(2)
        ).exp()
    entry = torch.arange(len(col), device=col.device)
    incidence = (rowptr[:-1, None] <= entry) & (entry < rowptr[1:, None])
    patches = torch.einsum("ie,ek,ec->ikc", incidence.double(), weights, leaves["x"][col])
    grads = torch.autograd.grad(patches, list(leaves.values()), case.grad.double())
    return {"patches": patches.detach(), **dict(zip(leaves, grads, strict=True))}


def run(case, wanted=("x", "u", "mu", "sigma")):
    """The patches and the wanted gradients."""
    if choose_path(case.x.device) == "cpu":
        needs = [name in wanted for name in ("x", "g", "u", "mu", "sigma", "root", "bias")]
        operands = case.graph, case.kernels
        grad_x, _, *others = compiled.gather_backward(*operands, case.x.shape, case.x, None, case.grad, needs)
        found = dict(zip(("x", "u", "mu", "sigma"), (grad_x, *others), strict=False))
        patches = {"patches": compiled.gather(*operands, case.x, None)}
        return patches | {name: value for name, value in found.items() if value is not None}
    patches = make_patches(case.graph, case.kernels)
    rowptr, col, order = group_edges(case.graph.col, Csr(*case.graph).rows(), COLUMNS, len(case.grad))
    reverse = make_patches(Neighbours(rowptr, col, case.graph.order[order]), case.kernels)
    found = patches.weight_gradients(case.grad.__getitem__, case.x, "u" in wanted)._asdict()
    found["x"] = reverse.collect(case.grad)
    blocks = [block for _, block in patches.gather(case.x)]
    return {"patches": torch.cat(blocks)} | {name: found[name] for name in wanted if found[name] is not None}


def check(case, **options):
    expected, tolerance = formula(case), 1e-5 if case.x.dtype == torch.float32 else 1e-12
    for name, value in run(case, **options).items():
        assert value.dtype == case.x.dtype
        assert (value - expected[name]).abs().max() <= tolerance * expected[name].abs().max(), name


@pytest.fixture
def tiny_blocks(device, monkeypatch):
    if choose_path(device) == "triton":
        monkeypatch.setattr("tgx._ops.patches.gpu.BLOCK_BYTES", 1)


@pytest.mark.parametrize(
    ("count", "width", "period", "dtype", "index"),
    [
        (1, 1, (0,), torch.float32, torch.int32),
        (25, 64, (0, 0.7), torch.float32, torch.int64),
        (33, 67, (1.3, 0, 0), torch.float32, torch.int32),
        (70, 6, (0, 0, 0.9, 0, 0), torch.float64, torch.int32),
        (5, 130, (math.pi / 3, 0.7), torch.float64, torch.int64),
        (1, 3, (), torch.float64, torch.int64),
        (35, 68, (), torch.float32, torch.int32),
    ],
)
def test_awkward_sizes(device, count, width, period, dtype, index):
    check(make_case(device, DEGREES, count, width, period, dtype, index))


@pytest.mark.parametrize(
    ("period", "wanted"),
    [
        ((0, 0), ["x"]),
        ((0, 0), ["mu", "sigma"]),
        ((0, 0), ["u", "mu", "sigma"]),
        ((0, 0), ["x", "mu", "sigma"]),
        ((), ["x"]),
        ((), ["u"]),
    ],
)
def test_some_gradients_alone(device, period, wanted):
    check(make_case(device, (2, 0, 19), period=period), wanted=wanted)


@pytest.mark.parametrize("degrees", [(1,), (512,), (513,), (511, 0, 514), (3, 1600, 0, 445)])
def test_rows_around_the_length_of_a_piece(device, degrees):
    check(make_case(device, degrees, period=(0,)))


@pytest.mark.usefixtures("tiny_blocks")
@pytest.mark.parametrize("period", [(0,), ()])
def test_several_blocks_with_hubs_at_their_ends(device, period):
    case = make_case(device, (1, 0, 2, 1030, 1020, 5, 0, 0, 0, 0, 0, 0, 4), period=period)
    blocks = list(make_patches(case.graph, case.kernels).gather(case.x))
    assert len(blocks) > 3 or choose_path(device) != "triton"
    check(case)


def test_coordinates_far_from_zero(device):
    case = make_case(device, period=(0, 0.75))
    case.kernels.u.add_(1e4)
    case.kernels.mu.add_(1e4)
    check(case)


def test_a_kernel_of_no_width(device):
    case = make_case(device)
    u, mu, sigma, _ = case.kernels
    sigma[:2], mu[0], mu[1] = 1e-8, u[0], 0  # one is centred on an edge, one on what idle lanes load
    check(case)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("period", [(0, 0), ()])
def test_a_bad_value_reaches_only_its_neighbours(device, period, bad):
    case = make_case(device, (2, 3, 1, 18), period=period)
    _, col, order = case.graph
    col.clamp_(min=2)
    col[2], col[5] = 0, 1  # the only entries of these columns, in rows 1 and 2
    expected = formula(case)
    case.x[0], case.grad[2] = bad, bad
    found = run(case)
    for name, spoilt in {"patches": [1], "x": [1], "u": order[[2, 5]].tolist()}.items():
        assert not found[name][spoilt].isfinite().any()
        found[name][spoilt] = expected[name][spoilt] = 0
        torch.testing.assert_close(found[name], expected[name].float())
