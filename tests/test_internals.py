"""A failure here means that torch or PyG has changed a private name that tgx/_internals.py reads."""

import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.modules import module as all_modules
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import SimpleConv

from tgx import _internals

HOOKS = ["forward", "forward_pre", "full_backward", "full_backward_pre"]
EDGE_HOOKS = [
    f"{step}_forward{when}" for step in ("propagate", "message", "aggregate") for when in ("", "_pre")
]


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("kind", HOOKS)
def test_torch_keeps_its_hooks_where_we_look(kind, is_global):
    module = torch.nn.Identity()
    owner, name = (
        (all_modules, f"register_module_{kind}_hook") if is_global else (module, f"register_{kind}_hook")
    )
    with getattr(owner, name)(print):
        assert _internals.has_hooks(module)
    assert not _internals.has_hooks(module)


@pytest.mark.parametrize("kind", EDGE_HOOKS)
def test_pyg_keeps_its_hooks_where_we_look(kind):
    layer = SimpleConv()
    with getattr(layer, f"register_{kind}_hook")(print):
        assert _internals.has_edge_hooks(layer)
    assert not _internals.has_edge_hooks(layer)


def test_pyg_keeps_an_explainers_masks_where_we_look():
    set_masks(layer := SimpleConv(), torch.tensor([0.5, 0.25]), torch.tensor([[0, 1], [0, 0]]))
    assert [mask.tolist() for mask in _internals.explainer_masks(layer)] == [[0.5, 0.25], [False, True]]


def test_pyg_still_has_the_method_that_layers_override():
    assert callable(SimpleConv._set_jittable_templates)


def test_torch_tells_when_it_transforms():
    seen = [_internals.is_transforming()]
    torch.func.vmap(lambda x: seen.append(_internals.is_transforming()) or x)(torch.ones(1))
    with torch.autograd.forward_ad.dual_level():
        seen.append(_internals.is_transforming())
    assert seen == [False, True, True]


def test_torch_counts_repeated_entries():
    assert _internals.stored_entries(torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (1,))) == 2


def test_a_state_dict_has_each_modules_metadata():
    state_dict = torch.nn.Sequential(torch.nn.BatchNorm1d(1)).state_dict()
    assert _internals.metadata_in(state_dict, "0.") == {"version": 2}


def test_a_symbolic_size_knows_its_example():
    class Size(torch.nn.Module):
        def forward(self, x):
            return x + _internals.size_in_example(x.size(0))

    program = torch.export.export(
        Size(), (torch.zeros(5),), dynamic_shapes=[[torch.export.Dim.DYNAMIC]], strict=False
    )
    assert program.module()(torch.zeros(3)).tolist() == [5, 5, 5]


def test_torch_tells_when_a_tracer_would_miss_the_engine():
    seen = [_internals.is_recording()]
    make_fx(lambda x: seen.append(_internals.is_recording()) or x)(torch.ones(1))
    with FlopCounterMode(display=False):
        seen.append(_internals.is_recording())
    assert seen == [False, True, False]


def test_torch_tells_which_tensors_have_memory():
    seen = [_internals.has_memory(torch.ones(1, device=device)) for device in ("cpu", "meta")]
    torch.func.vmap(lambda x: seen.append(_internals.has_memory(x)) or x)(torch.ones(1))
    assert seen == [True, False, False]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the engine may run on one thread")
def test_torchs_threads_can_be_reached():
    assert any(hasattr(_internals.torch_library(), name) for name in ("torch_parallel_for", "GOMP_parallel"))
