"""The block-sparse product on every path against a dense matrix in float64."""

from itertools import product
from types import SimpleNamespace

import pytest
import torch

from tgx._ops.blocks.operator import block_product
from tgx._ops.blocks.plan import plan_blocks, plan_of
from tgx._ops.dispatch import choose_path


def packed(degrees, sources, kinds=None):
    """Shuffled edges, some of them repeated. With no ``kinds``, each has a block of its own."""
    target = torch.repeat_interleave(torch.tensor(degrees))
    edges = len(target)
    edge_index = torch.stack([torch.randperm(edges) % sources, target[torch.randperm(edges)]])
    kind = torch.randperm(edges) % (kinds or edges)
    return edge_index, kind


def sliding(shapes, band, periodic=True, shared=True):
    """A stencil on each of several grids, which stand for levels."""
    edges, cells = [], []
    for level, shape in enumerate(shapes):
        node = {cell: len(cells) + i for i, cell in enumerate(product(*map(range, shape)))}
        cells += node
        for cell, offset in product(node, product(*(range(-b, b + 1) for b in band))):
            moved = tuple(
                (c + o) % n if periodic else c + o for c, o, n in zip(cell, offset, shape, strict=True)
            )
            if moved in node:
                edges.append((node[moved], node[cell], level, *offset))
    table = torch.tensor(edges)
    kind = table[:, 2:].unique(dim=0, return_inverse=True)[1] if shared else torch.arange(len(table))
    return table[:, :2].T, kind


LAYOUTS = {
    "one edge": lambda: packed([1], 1),
    "even": lambda: packed([3] * 4, 6, kinds=3),
    "ragged": lambda: packed([1, 7, 2, 2, 13, 1, 3], 9),
    "hubs": lambda: packed([1, 700, 2, 90] + [2] * 30, 300, kinds=11),
    "line": lambda: sliding([(9,)], (1,)),
    "lines": lambda: sliding([(4,), (8,), (16,)], (3,)),
    "local lines": lambda: sliding([(4,), (8,)], (2,), periodic=False, shared=False),
    "planes": lambda: sliding([(2, 3), (4, 6)], (1, 2)),
    "padded plane": lambda: sliding([(4, 5)], (3, 3), periodic=False),
}


def make_case(device, layout="ragged", batch=3, in_channels=5, out_channels=3, dtype=torch.float32):
    edge_index, kind = LAYOUTS[layout]()
    plan = plan_of([part.to(device) for part in plan_blocks(edge_index, kind).tensors()])

    def draw(*shape):
        return torch.randn(shape, dtype=dtype).to(device)

    return SimpleNamespace(
        edge_index=edge_index,
        kind=kind,
        plan=plan,
        x=draw(batch, plan.by_source.size, in_channels).requires_grad_(),
        weight=draw(int(kind.max()) + 1, out_channels, in_channels).requires_grad_(),
        grad=draw(batch, plan.by_target.size, out_channels),
    )


def formula(case):
    x, weight = (t.detach().cpu().double().requires_grad_() for t in (case.x, case.weight))
    source, target = case.edge_index
    matrix = weight.new_zeros(case.grad.size(1), x.size(1), *weight.shape[1:])
    matrix = matrix.index_put((target, source), weight[case.kind], accumulate=True)
    y = torch.einsum("tsoi,bsi->bto", matrix, x)
    return y.detach(), *torch.autograd.grad(y, (x, weight), case.grad.cpu().double())


def assert_close(got, expected):
    # Half types are rounded once, at the end. The tolerance of float32 is far below the error of TF32.
    tolerance = torch.finfo(got.dtype).eps * (1 if got.itemsize == 2 else 20)
    scale = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(got.cpu().double(), expected, rtol=0, atol=tolerance * scale)


def check(case):
    y = block_product(case.plan, case.x, case.weight)
    assert y.dtype == case.x.dtype
    assert y.permute(1, 2, 0).is_contiguous()
    results = y, *torch.autograd.grad(y, (case.x, case.weight), case.grad)
    for got, expected in zip(results, formula(case), strict=True):
        assert_close(got, expected)


@pytest.fixture(autouse=True)
def fill_new_buffers_with_nan(monkeypatch):
    new_empty = torch.Tensor.new_empty

    def poisoned(self, *args, **kwargs):
        out = new_empty(self, *args, **kwargs)
        return out.fill_(torch.nan) if type(out) is torch.Tensor and out.is_floating_point() else out

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture
def gpu_blocks(device):
    if choose_path(device) != "triton":
        pytest.skip("concerns the Triton path only")
    return pytest.importorskip("tgx._ops.blocks.gpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout, dtype):
    check(make_case(device, layout, dtype=dtype))


@pytest.mark.parametrize("sizes", [(1, 1, 1), (32, 6, 6), (70, 1, 9), (18, 25, 17), (5, 33, 35)], ids=str)
@pytest.mark.parametrize("layout", ["ragged", "line"])
def test_awkward_sizes(device, layout, sizes):
    check(make_case(device, layout, *sizes))


@pytest.mark.parametrize(("lanes", "programs"), [(1, 1), (1, 20), (4, 9)])
@pytest.mark.parametrize("layout", ["ragged", "lines"])
def test_sums_shared_among_programs_as_on_a_gpu(device, gpu_blocks, monkeypatch, layout, lanes, programs):
    monkeypatch.setattr(gpu_blocks, "MAX_LANES", min(lanes, gpu_blocks.MAX_LANES))
    monkeypatch.setattr(gpu_blocks, "MIN_PROGRAMS", programs)
    monkeypatch.setattr(gpu_blocks, "SHORTEST_PIECE", 2)
    check(make_case(device, layout, in_channels=2, out_channels=2))


def test_strided_operands(device):
    case = make_case(device)
    case.weight = torch.randn(5, 2 * len(case.weight), 4, device=device).permute(1, 2, 0)[::2, 1:]
    case.weight.requires_grad_()
    case.grad = case.grad[:1, :, :1].expand_as(case.grad)
    check(case)


@pytest.mark.parametrize(("wanted", "frozen", "place"), [("x", "weight", 1), ("weight", "x", 2)])
def test_one_gradient_alone(device, wanted, frozen, place):
    case = make_case(device)
    getattr(case, frozen).requires_grad_(False)
    block_product(case.plan, case.x, case.weight).backward(case.grad)
    assert_close(getattr(case, wanted).grad, formula(case)[place])


def test_a_nan_stays_in_its_sample(device):
    case = make_case(device, "planes")
    expected = formula(case)[0]
    case.x.detach()[0] = torch.nan
    assert_close(block_product(case.plan, case.x, case.weight)[1:], expected[1:])


def test_empty_batch(device):
    check(make_case(device, batch=0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_summed_in_float32(device, dtype):
    check(make_case(device, "hubs", dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_costs_no_precision(device, dtype):
    case = make_case(device)
    case.x, case.grad = case.x.to(dtype), case.grad.to(dtype)
    with torch.autocast(device.type, torch.bfloat16):
        check(case)


@pytest.mark.parametrize("layout", ["ragged", "line"])
def test_second_derivatives(device, layout):
    case = make_case(device, layout, 2, 2, 3, torch.float64)
    assert torch.autograd.gradgradcheck(
        lambda x, weight: block_product(case.plan, x, weight),
        (case.x, case.weight),
        fast_mode=True,
        nondet_tol=1e-12,
    )


def test_opcheck(device):
    case = make_case(device, "even", dtype=torch.float64)
    inputs = case.x, case.weight, case.plan.tensors()
    torch.library.opcheck(torch.ops.tgx.block_product, inputs)
    torch.library.opcheck(
        torch.ops.tgx.block_product_backward, (case.grad.requires_grad_(), *inputs, True, True)
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("layout", ["hubs", "planes"])
def test_cuda_graph(layout):
    case, graph = make_case("cuda", layout), torch.cuda.CUDAGraph()

    def step():
        x, weight = (t.detach().requires_grad_() for t in (case.x, case.weight))
        y = block_product(case.plan, x, weight)
        return y.detach(), *torch.autograd.grad(y, (x, weight), case.grad)

    step()  # compiles
    with torch.cuda.graph(graph):
        results = step()
    for _ in range(2):
        case.x.detach().normal_()
        graph.replay()
        for got, expected in zip(results, formula(case), strict=True):
            assert_close(got, expected)
