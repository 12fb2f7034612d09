"""What a training step asks of a GPU: launches, and waits for the host. With no GPU, CPU tensors stand in."""

import os
from collections import Counter
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.utils import to_undirected

from tgx import models, nn
from tgx._ops import dispatch
from tgx._ops.series.rounding import compute_dtype
from tgx.filters import Bernstein
from tgx.graph import Laplacian, Neighborhoods, periodic_grid

pytestmark = pytest.mark.filterwarnings("ignore:the graph is directed")
on_triton = pytest.mark.parametrize("device", ["triton"], indirect=True)
on_a_gpu_path = pytest.mark.parametrize("device", ["triton", "reference"], indirect=True)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

NODES = 12
SORT_LAUNCHES = 8  # a radix sort's passes over 32 bits, and its set-up
FREE = {"empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view", "lift_fresh", "_assert_async"}
SIZED_BY_VALUES = {"nonzero", "masked_select", "equal", "_unique2", "unique_dim", "bincount"}


class Tally(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.waits, self._computed = Counter(), 0, WeakIdKeyDictionary()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, out = func.overloadpacket.__name__, func(*args, **(kwargs or {}))
        if name == "_local_scalar_dense":
            self.waits += args[0] in self._computed  # and not a flag that is kept on the host
        elif not (func.is_view or name in FREE):
            self.launches[name] += SORT_LAUNCHES if name == "sort" else 1
        masks = args[1] if name in ("index", "index_put_") else ()
        is_masked = any(getattr(each, "dtype", None) == torch.bool for each in masks)
        self.launches["nonzero"] += 2 * (is_masked and name == "index")  # it counts, and then selects
        self.waits += name in SIZED_BY_VALUES or is_masked
        self.waits += name == "repeat_interleave" and "output_size" not in (kwargs or {})
        if isinstance(out, torch.Tensor) and name not in ("lift_fresh", "zeros_like"):
            self._computed[out] = True
        return out


@contextmanager
def tallied():
    tally, tolist = Tally(), torch.Tensor.tolist

    def read(tensor):
        tally.waits += 1
        with _disable_current_modes():
            return tolist(tensor)

    with patch.object(torch.Tensor, "tolist", read), tally:
        if dispatch._forced != "triton":
            yield tally
            return
        from tgx._ops.gpu_launch import Launcher

        launch = Launcher.__call__

        def count(self, *arguments, **constants):
            tally.launches["triton"] += 1
            with _disable_current_modes():
                launch(self, *arguments, **constants)

        with patch.object(Launcher, "__call__", count):
            yield tally


def train(layer, x, *graph, **options):
    y = layer(x, *graph, **options)
    return torch.autograd.grad(y, [x, *layer.parameters()], y.detach())


def tally_of(layer, device, *graph, warm=False, **options):
    x = torch.randn(NODES, 4, device=device, requires_grad=True)
    if warm:
        train(layer.to(device), x, *graph, **options)
    layer.to(device)
    with tallied() as tally:
        train(layer, x, *graph, **options)
    return tally


def edges(device, directed=False):
    edge_index = torch.stack([torch.arange(30) % NODES, torch.randint(NODES, (30,))])
    return (edge_index if directed else to_undirected(edge_index)).to(device)


def test_the_tally_sees_each_kind_of_wait():
    x = torch.ones(3)
    with tallied() as tally:
        x.sum().item(), x.tolist(), x[x > 0], bool(x[0]), x.long().repeat_interleave(x.long())
    assert tally.waits == 5


def chebyshev_case(device, form):
    edge_index = edges(device, directed=form != "plain")
    options = {} if form == "plain" else {"edge_weight": torch.rand(edge_index.size(1), device=device)}
    if form == "batched":
        options["batch"] = torch.zeros(NODES, dtype=torch.long, device=device)
    if form == "bounded":
        options["lambda_max"] = torch.tensor(2.5, device=device)
    return edge_index, None if form == "batched" else "sym", options


@on_triton
@pytest.mark.parametrize("K", [2, 3, 6])
@pytest.mark.parametrize("form", ["plain", "directed", "batched", "bounded"])
def test_chebconv_from_a_new_graph_waits_once_and_launches_less_than_pygs(device, K, form):
    edge_index, normalization, options = chebyshev_case(device, form)
    ours, theirs = (
        tally_of(each.ChebConv(4, 4, K, normalization), device, edge_index, **options) for each in (nn, pyg)
    )
    assert ours.waits == 1 <= theirs.waits
    assert ours.launches.total() < theirs.launches.total(), (ours.launches, theirs.launches)


@on_triton
@pytest.mark.parametrize("learns_coordinates", [False, True])
def test_gmmconv_from_a_new_graph_waits_once_and_launches_less_than_pygs(device, learns_coordinates):
    edge_index = edges(device)
    u = torch.rand(edge_index.size(1), 2, device=device, requires_grad=learns_coordinates)
    ours, theirs = (tally_of(each.GMMConv(4, 4, 2, 3), device, edge_index, u) for each in (nn, pyg))
    assert ours.waits == 1
    assert ours.launches.total() < theirs.launches.total(), (ours.launches, theirs.launches)


@on_a_gpu_path
@pytest.mark.parametrize("normalization", ["sym", None])
def test_learned_weights_on_an_undirected_graph_cost_one_wait(device, normalization):
    edge_index, batch = edges(device), torch.zeros(NODES, dtype=torch.long, device=device)
    weight = torch.ones(edge_index.size(1), device=device, requires_grad=True)
    assert tally_of(nn.ChebConv(4, 4, 3, normalization), device, edge_index, weight, batch).waits == 1


def laplacian(device, directed=False):
    return Laplacian(edges(device, directed), num_nodes=NODES)


def neighborhoods(device):
    return Neighborhoods(edges(device, True), torch.rand(30, 2, device=device))


PREPARED = {
    "ChebConv": (lambda: nn.ChebConv(4, 4, 3), laplacian),
    "ChebConv, directed": (lambda: nn.ChebConv(4, 4, 3), partial(laplacian, directed=True)),
    "PolyFilter": (lambda: nn.PolyFilter(Bernstein(4)), laplacian),
    "GMMConv": (lambda: nn.GMMConv(4, 4, 2, 3, period=(None, 1)), neighborhoods),
    "GMMConv, narrowing": (lambda: nn.GMMConv(4, 1, 2, 3), neighborhoods),
    "GMMConv, separate": (lambda: nn.GMMConv(4, 2, 2, 2, separate_gaussians=True), neighborhoods),
    "PatchConv": (lambda: nn.PatchConv(4, 4, torch.nn.Linear(2, 3), 3), neighborhoods),
}


@on_a_gpu_path
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", PREPARED)
def test_a_step_on_a_prepared_graph_never_waits(device, name, deterministic, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: deterministic)
    layer, graph = PREPARED[name]
    assert tally_of(layer(), device, graph(device), warm=True).waits == 0


@on_a_gpu_path
def test_the_mnn_never_waits(device):
    model, x = models.MNN(periodic_grid([20], 5), 2, 2).to(device), torch.randn(2, 20, device=device)
    with tallied() as tally:
        train(model, x.requires_grad_())
    assert tally.waits == 0 < tally.launches.total()


def test_off_the_cpu_no_coefficient_is_read():
    assert nn.FavardFilter(3, 4).to("meta")._chebyshev().shape == (4, 4)
    x, coef = torch.empty(3, device="meta"), torch.empty(30, 1, device="meta")
    assert (compute_dtype(x, coef[:10]), compute_dtype(x, coef)) == (torch.float32, torch.float64)


@needs_cuda
@pytest.mark.parametrize("name", PREPARED)
def test_a_step_on_a_prepared_graph_replays_from_a_cuda_graph(name):
    layer, graph = PREPARED[name][0]().cuda(), PREPARED[name][1]("cuda")
    x, captured, side = (
        torch.randn(NODES, 4, device="cuda", requires_grad=True),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        train(layer, x, graph)
    with torch.cuda.graph(captured, stream=side):
        replayed = train(layer, x, graph)
    x.data.normal_()
    captured.replay()
    torch.testing.assert_close(replayed, train(layer, x, graph))


@on_a_gpu_path
def test_capturing_a_plain_edge_index_names_the_cure(device, monkeypatch):
    monkeypatch.setattr(dispatch, "is_capturing", lambda tensor: True)
    x, edge_index = torch.ones(NODES, 4, device=device), edges(device, True)
    with pytest.raises(RuntimeError, match=r"build a tgx\.graph\.Laplacian"):
        nn.ChebConv(4, 4, 3).to(device)(x, edge_index)
    with pytest.raises(RuntimeError, match=r"build a tgx\.graph\.Neighborhoods"):
        nn.GMMConv(4, 4, 1, 3).to(device)(x, edge_index, x.new_ones(30))


@pytest.mark.skipif(torch.__version__ < "2.8", reason="torch has no such tag")
def test_the_ops_that_wait_are_kept_out_of_compiled_cuda_graphs():
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    def first_unsafe(layer, *graph):
        program = torch.export.export(layer, (torch.ones(NODES, 4), *graph))
        return str(getattr(get_first_incompatible_cudagraph_node(program.graph_module), "target", None))

    gmm, edge_index = nn.GMMConv(4, 4, 2, 3), edges("cpu", True)
    assert "laplacian_pattern" in first_unsafe(nn.ChebConv(4, 4, 3), edge_index)
    assert "chebyshev_series" in first_unsafe(nn.ChebConv(4, 4, 3), laplacian("cpu"))
    assert "checked_edges" in first_unsafe(gmm, edge_index, torch.ones(30, 2))
    assert first_unsafe(gmm, neighborhoods("cpu")) == "None"


@on_triton
def test_tuning_happens_once_and_leaves_the_result_alone(device, monkeypatch):
    import triton

    from tgx._ops import gpu_launch
    from tgx._ops.sparse import gpu

    timed = []

    def last_is_quickest(launch, quantiles):
        launch(), launch(), timed.append(launch)
        return [1 / len(timed)] * 3

    def gradients(nodes):
        torch.manual_seed(nodes)
        graph = Laplacian(to_undirected(torch.randint(nodes, (2, 3 * nodes))), num_nodes=nodes).to(device)
        layer = nn.PolyFilter(Bernstein(3), init=[1, 0.2, 0.7, 0.1]).to(device)
        return train(layer, torch.randn(nodes, 4).to(device).requires_grad_(), graph)

    monkeypatch.setattr(gpu_launch, "_may_tune", lambda tensor: False)
    expected = gradients(9), gradients(70)
    monkeypatch.setattr(gpu_launch, "_may_tune", lambda tensor: True)
    monkeypatch.setattr(triton, "autotune", partial(triton.autotune, do_bench=last_is_quickest))
    monkeypatch.setattr(gpu._step, "_chosen", {})
    torch.testing.assert_close((gradients(9), gradients(70)), expected)
    assert list(gpu._step._chosen.values()) == [gpu._step.choices[-1]] * 2  # forward and backward
    assert len(timed) == 2 * len(gpu._step.choices)


@pytest.mark.skipif(not dispatch.HAS_TRITON, reason="Triton is not installed")
@pytest.mark.parametrize(
    ("kind", "has_triton", "capability", "compiler", "reason"),
    [
        ("mps", True, (9, 0), "sh", "need CUDA"),
        ("cuda", False, (9, 0), "sh", "Triton is not installed"),
        ("cuda", True, (6, 1), "sh", "this GPU has 6.1"),
        ("cuda", True, (9, 0), "no-such-compiler", "needs a C compiler"),
        ("cuda", True, (9, 0), "sh", "cannot run a kernel"),
    ],
)
def test_where_triton_cannot_serve_one_warning_says_why(
    monkeypatch, kind, has_triton, capability, compiler, reason
):
    monkeypatch.setattr(dispatch, "HAS_TRITON", has_triton)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setitem(os.environ, "CC", compiler)
    missing = torch.device(kind, 99)
    dispatch._path_of.cache_clear()
    with pytest.warns(UserWarning, match=reason) as caught:
        assert dispatch.choose_path(missing) == dispatch.choose_path(missing) == "reference"
    assert len(caught) == 1
