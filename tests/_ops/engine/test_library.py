import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tgx
from tests.oracles import P3, assert_near, random_graph
from tgx._ops import dispatch
from tgx._ops.engine import library
from tgx.nn import BernConv, ChebConv, GMMConv

pytestmark = pytest.mark.skipif(library.find_engine().library is None, reason="the engine is not built")


class Count(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("layer", "others", "most"),
    [
        (ChebConv(8, 8, 3), [], (7, 4)),
        (ChebConv(8, 8, 3), [torch.rand(4)], (7, 4)),
        (GMMConv(8, 8, 2, 3), [torch.rand(4, 2)], (5, 6)),
    ],
    ids=["ChebConv", "directed and weighted", "GMMConv"],
)
@pytest.mark.filterwarnings("ignore:the graph is directed")
def test_a_small_call_takes_a_handful_of_torch_operations(layer, others, most):
    x, grad = torch.randn(3, 8, requires_grad=True), torch.ones(3, 8)
    with Count() as forward:
        y = layer(x, P3, *others)
    with Count() as backward:
        torch.autograd.grad(y, [x, *layer.parameters()], grad)
    assert (forward.calls, backward.calls) == most


def test_edits_in_place_reach_the_next_call_but_not_the_last_ones_gradient():
    conv, x, edges = ChebConv(2, 2, 3), torch.randn(4, 2, requires_grad=True), P3.clone()
    before = conv(x, edges)
    edges.numpy()[:] += 1  # no version counter sees this
    assert torch.equal(conv(x, edges), conv(x, P3 + 1))
    assert not torch.equal(conv(x, edges), before)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (before, conv(x, P3))))


def large_call():
    torch.manual_seed(0)
    conv, x, (edges, _) = ChebConv(64, 64, 4), torch.randn(4000, 64), random_graph(4000, 20000)
    return lambda: conv(x, edges).detach()


@pytest.mark.parametrize("threads", [1, 3])
def test_it_works_on_as_many_threads_as_torch_has(threads, set_threads):
    call, process = large_call(), psutil.Process()
    set_threads(threads)
    call()
    before = {thread.id: thread.user_time for thread in process.threads()}
    shares, busy = [], 0
    while sum(shares) < (0.9 if busy >= threads else 20):  # with few cores, some threads seldom get a turn
        call()
        shares = [thread.user_time - before.get(thread.id, 0) for thread in process.threads()]
        busy = sum(share > 0.1 for share in shares)
    assert busy == threads


def test_calls_from_several_python_threads_agree(set_threads):
    set_threads(2)
    call = large_call()
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, call()) for y in pool.map(lambda _: call(), range(12)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_loader_workers_call_it_after_their_parent(set_threads):
    set_threads(2)
    call = large_call()
    expected = call()
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    results = list(torch.utils.data.DataLoader(range(2), collate_fn=lambda _: call(), **options))
    assert_near(torch.stack(results), expected.expand(2, -1, -1), 1e-6)


def test_without_it_the_first_call_warns_and_says_what_to_do(monkeypatch, request):
    conv, x = BernConv(2, 2, init=torch.rand(11)), torch.randn(3, 2)
    expected = conv(x, P3)
    monkeypatch.setattr(library, "_folders", list)
    for cached in library.find_engine, dispatch._path_of:
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_near(conv(x, P3), expected, 1e-5)
        conv(x, P3).sum().backward()
    (message,) = (str(each.message) for each in caught if "tgx" in str(each.message))
    assert "slow" in message
    assert "pip install" in message


def test_a_library_of_other_sources_is_not_used(tmp_path):
    shutil.copytree(Path(tgx.__file__).parent, tmp_path / "tgx", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "tgx/_ops/engine/dense.cpp").open("a") as source:
        source.write("// changed\n")
    report = subprocess.check_output([sys.executable, "-m", "tgx", "info"], cwd=tmp_path, text=True)
    assert "CPU engine: reference (its C++ has changed" in report
